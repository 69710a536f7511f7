"""What all distributions share: shapes and the checks of arguments."""

import copy
import numbers
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

from minitorch_backends.core.checks import broadcast
from minitorch_backends.core.dtypes import finfo, get_default_dtype
from minitorch_backends.core.interop import holds_everywhere
from minitorch_backends.core.size import Size
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.dispatch.grad_mode import no_grad
from minitorch_backends.functions.creation import tensor
from minitorch_backends.functions.views import broadcast_tensors

__all__ = ["Distribution"]


class Distribution:
    """A batch of independent distributions. `validate_args=False` skips the checks, which wait for the device."""

    has_rsample = False
    _validate_args = True
    _PARAMETERS: ClassVar[tuple[str, ...]] = ()
    """The attributes that hold tensors, whose shapes start with `batch_shape`."""

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Choose whether distributions check their parameters and samples."""
        Distribution._validate_args = value

    def _check(self, name: str, values: Tensor, rule: str, holds: Callable[[Tensor], Tensor]) -> None:
        if self._validate_args and not holds_everywhere(holds(values.detach())):
            raise ValueError(f"{type(self).__name__}: expected {name} to be {rule}, but found:\n{values}")

    def _check_value(self, value: Tensor, rule: str, holds: Callable[[Tensor], Tensor]) -> None:
        name = type(self).__name__
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: the value must be a Tensor, not {type(value).__name__}")
        try:
            broadcast(name, tuple(value.shape), tuple(self.batch_shape))
        except RuntimeError as error:
            raise ValueError(str(error)) from None
        self._check("the value", value, rule, holds)

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def _tensors(self) -> dict[str, Tensor]:
        return {name: vars(self)[name] for name in self._PARAMETERS if name in vars(self)}

    def expand(self, batch_shape: Sequence[int]) -> Self:
        """The same distributions, broadcast to a larger batch."""
        result = copy.copy(self)
        result.batch_shape = Size(batch_shape)
        for name, values in self._tensors().items():
            setattr(result, name, values.expand((*batch_shape, *values.shape[len(self.batch_shape) :])))
        return result

    @property
    def variance(self) -> Tensor:
        """The variance."""
        raise NotImplementedError(f"{type(self).__name__} has no variance")

    @property
    def stddev(self) -> Tensor:
        """The standard deviation."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws of shape `sample_shape + batch_shape`, outside the graph."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws that are differentiable in the parameters."""
        raise NotImplementedError(f"{type(self).__name__} has no rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density or probability of `value`."""
        raise NotImplementedError(f"{type(self).__name__} has no log_prob")

    def entropy(self) -> Tensor:
        """The entropy in nats."""
        raise NotImplementedError(f"{type(self).__name__} has no entropy")

    def perplexity(self) -> Tensor:
        """The exponential of the entropy."""
        return self.entropy().exp()

    def __repr__(self) -> str:
        shown = (f"{name}: {x.item() if x.numel() == 1 else x.shape}" for name, x in self._tensors().items())
        return f"{type(self).__name__}({', '.join(shown)})"


def as_parameters(op: str, *values: Tensor | float) -> Sequence[Tensor]:
    """Numbers and tensors, as tensors of one shape. Numbers take the dtype and device of the first tensor."""
    if not all(isinstance(value, Tensor | numbers.Real) for value in values):
        raise ValueError(f"{op}: parameters must be numbers or tensors, got {[type(x).__name__ for x in values]}")
    like = next((value for value in values if isinstance(value, Tensor)), None)
    dtype = like.dtype if like is not None and like.is_floating_point() else get_default_dtype()
    device = None if like is None else like.device
    return broadcast_tensors(*(x if isinstance(x, Tensor) else tensor(x, dtype=dtype, device=device) for x in values))


def one_of(op: str, probs: Any, logits: Any) -> Any:
    """The one of the two that is given."""
    if (probs is None) == (logits is None):
        raise ValueError(f"{op}: either probs or logits must be given, but not both")
    return logits if probs is None else probs


def inside_unit_interval(probs: Tensor) -> Tensor:
    """Probabilities moved just off 0 and 1, so that their logarithms are finite."""
    eps = finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def is_number(values: Tensor) -> Tensor:
    """Where `values` is not NaN."""
    return ~values.isnan()
