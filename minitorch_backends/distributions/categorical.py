"""The distribution of one choice among several."""

import math
from collections.abc import Sequence
from functools import cached_property

from minitorch_backends.core import dtypes
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.dispatch.grad_mode import enable_grad
from minitorch_backends.distributions.distribution import Distribution, inside_unit_interval, is_number, one_of
from minitorch_backends.functions.creation import full, zeros
from minitorch_backends.functions.views import broadcast_shapes

__all__ = ["Categorical"]


class Categorical(Distribution):
    """A position along the last dimension of `probs` or `logits`, which need not be normalized."""

    _PARAMETERS = ("probs", "logits")

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        given = require_tensor("Categorical", "probs or logits", one_of("Categorical", probs, logits))
        if not given.ndim:
            raise ValueError("Categorical: probs or logits must have at least one dimension")
        super().__init__(given.shape[:-1], validate_args=validate_args)
        self._choices = given.shape[-1]
        if probs is None:
            self.logits = given.log_softmax(-1)
            self._check("logits", self.logits, "real once normalized", is_number)
        else:
            self.probs = given / given.sum(-1, keepdim=True)
            self._check("probs", self.probs, "at least 0 once normalized", lambda x: x >= 0)

    # These are kept, so they must be in the graph even if they are first needed under `no_grad`.
    @cached_property
    @enable_grad()
    def probs(self) -> Tensor:
        """The probability of each choice."""
        return self.logits.softmax(-1)

    @cached_property
    @enable_grad()
    def logits(self) -> Tensor:
        """The logarithm of the probability of each choice."""
        return inside_unit_interval(self.probs).log()

    @property
    def mean(self) -> Tensor:
        """NaN, since choices are not quantities."""
        return full(self.batch_shape, math.nan, dtype=self.probs.dtype, device=self.probs.device)

    @property
    def variance(self) -> Tensor:
        """NaN, like the mean."""
        return self.mean

    @property
    def mode(self) -> Tensor:
        """The likeliest choice."""
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Choices, as int64."""
        shape = self._extended_shape(sample_shape)
        if 0 in shape:
            return zeros(shape, dtype=dtypes.int64, device=self.probs.device)
        rows = self.probs.detach().reshape(-1, self._choices)
        return rows.multinomial(math.prod(sample_shape), replacement=True).t().reshape(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the probability of each choice in `value`."""
        count = self._choices
        self._check_value(
            value, f"integers below {count}", lambda x: (x.long() >= 0) & (x.long() < count) & (x == x.long())
        )
        shape = broadcast_shapes(value.shape, self.batch_shape)
        return self.logits.expand((*shape, count)).gather(-1, value.long().expand(shape).unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        """The entropy in nats."""
        # A masked choice has a logit of minus infinity, and must add 0, not NaN.
        return -(self.logits.clamp(min=dtypes.finfo(self.logits.dtype).min) * self.probs).sum(-1)
