"""Distributions that are made of others."""

import functools
from collections.abc import Sequence
from typing import Any, Self

import minitorch_backends as mt
from minitorch_backends import Tensor
from minitorch_backends.distributions import constraints
from minitorch_backends.distributions.categorical import Categorical
from minitorch_backends.distributions.distribution import Distribution
from minitorch_backends.distributions.transform import ComposeTransform, Transform
from minitorch_backends.distributions.utils import _sum_rightmost


class Independent(Distribution):
    """Counts the last dimensions of a batch as part of one event."""

    _PARAMETERS = ("base_dist",)

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        batch = base_distribution.batch_shape
        if (kept := len(batch) - reinterpreted_batch_ndims) < 0:
            raise ValueError(
                f"Independent: a batch of shape {list(batch)} has no {reinterpreted_batch_ndims} dimensions"
            )
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        super().__init__(batch[:kept], batch[kept:] + base_distribution.event_shape, validate_args)

    has_rsample: Any = property(lambda self: self.base_dist.has_rsample)
    has_enumerate_support: Any = property(
        lambda self: self.base_dist.has_enumerate_support and not self.reinterpreted_batch_ndims
    )
    mean = property(lambda self: self.base_dist.mean)
    mode = property(lambda self: self.base_dist.mode)
    variance = property(lambda self: self.base_dist.variance)

    @constraints.dependent_property
    def support(self) -> Any:
        base, count = self.base_dist.support, self.reinterpreted_batch_ndims
        return constraints.independent(base, count) if count else base

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            self._lacks("enumerate_support")
        return self.base_dist.enumerate_support(expand)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"


class TransformedDistribution(Distribution):
    """Draws from one distribution, put through transforms."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms: list[Any] = list(transforms) if isinstance(transforms, list | tuple) else [transforms]
        if not all(isinstance(part, Transform) for part in self.transforms):
            raise ValueError(f"TransformedDistribution: expected a Transform or a list of them, got {transforms!r}")
        whole, base = ComposeTransform(self.transforms), base_distribution
        shape, event_dim = base.batch_shape + base.event_shape, len(base.event_shape)
        if len(shape) < whole.domain.event_dim:
            raise ValueError(
                f"TransformedDistribution: the transforms take {whole.domain.event_dim} dimensions, "
                f"but the draws have shape {list(shape)}"
            )
        result = whole.forward_shape(shape)
        if (needed := tuple(whole.inverse_shape(result))) != shape:
            base = base.expand(needed[: len(needed) - event_dim])
        extra = whole.domain.event_dim - event_dim
        self.base_dist: Any = Independent(base, extra) if extra > 0 else base
        kept = len(result) - whole.codomain.event_dim + min(extra, 0)
        super().__init__(result[:kept], result[kept:], validate_args)

    has_rsample: Any = property(lambda self: self.base_dist.has_rsample)

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> Any:
        if not self.transforms:
            return self.base_dist.support
        last = self.transforms[-1].codomain
        extra = len(self.event_shape) - last.event_dim
        return constraints.independent(last, extra) if extra > 0 else last

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        result = super().expand(batch_shape, _instance)
        needed = ComposeTransform(self.transforms).inverse_shape(mt.Size((*batch_shape, *self.event_shape)))
        result.base_dist = self.base_dist.expand(needed[: len(needed) - len(self.base_dist.event_shape)])
        return result

    def _pushed(self, x: Tensor) -> Tensor:
        return functools.reduce(lambda value, part: part(value), self.transforms, x)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with mt.no_grad():
            return self._pushed(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._pushed(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, event_dim, stretch = self._checked(value), len(self.event_shape), []
        for part in reversed(self.transforms):
            x = part.inv(y)
            stretch.append(_sum_rightmost(part.log_abs_det_jacobian(x, y), event_dim - part.codomain.event_dim))
            y, event_dim = x, event_dim + part.domain.event_dim - part.codomain.event_dim
        base = _sum_rightmost(self.base_dist.log_prob(y), event_dim - len(self.base_dist.event_shape))
        return functools.reduce(mt.sub, stretch, base)

    def _monotonize_cdf(self, value: Tensor) -> Tensor:
        sign = ComposeTransform(self.transforms).sign
        return value if isinstance(sign, int) and sign == 1 else (value - 0.5) * sign + 0.5

    def cdf(self, value: Tensor) -> Tensor:
        return self._monotonize_cdf(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._pushed(self.base_dist.icdf(self._monotonize_cdf(value)))


class MixtureSameFamily(Distribution):
    """A `Categorical` picks one along the last batch dimension of the components."""

    _PARAMETERS = ("_mixture_distribution", "_component_distribution")

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: bool | None = None
    ) -> None:
        if not isinstance(mixture_distribution, Categorical) or not isinstance(component_distribution, Distribution):
            raise ValueError("MixtureSameFamily: expected a Categorical and then a Distribution")
        weights, parts = mixture_distribution.param_shape, component_distribution.batch_shape
        sizes = list(zip(reversed(weights), reversed(parts), strict=False))
        if not sizes or sizes[0][0] != sizes[0][1] or any(m != n and 1 not in (m, n) for m, n in sizes):
            raise ValueError(f"MixtureSameFamily: weights of shape {list(weights)} do not fit components {list(parts)}")
        shape = mt.broadcast_shapes(weights, parts)
        self._mixture_distribution = (
            mixture_distribution if weights == shape else mixture_distribution.expand(shape[:-1])
        )
        self._component_distribution = (
            component_distribution if parts == shape else component_distribution.expand(shape)
        )
        super().__init__(shape[:-1], component_distribution.event_shape, validate_args)

    mixture_distribution = property(lambda self: self._mixture_distribution)
    component_distribution = property(lambda self: self._component_distribution)
    support = constraints.dependent_property(
        lambda self: constraints.MixtureSameFamilyConstraint(self._component_distribution.support)
    )
    mean = property(lambda self: self._average(self._component_distribution.mean))

    @property
    def variance(self) -> Tensor:
        parts = self._component_distribution
        return self._average(parts.variance + (parts.mean - self._pad(self.mean)).square())

    def _pad(self, x: Tensor) -> Tensor:
        return x.unsqueeze(-1 - len(self.event_shape))

    def _average(self, x: Tensor) -> Tensor:
        probs = self._mixture_distribution.probs
        return (x * probs.reshape(*probs.shape, *(1,) * len(self.event_shape))).sum(-1 - len(self.event_shape))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        picks, draws = (
            self._mixture_distribution.sample(sample_shape),
            self._component_distribution.sample(sample_shape),
        )
        index = picks.reshape(*picks.shape, *(1,) * (1 + len(self.event_shape)))
        return draws.take_along_dim(index, picks.ndim).squeeze(picks.ndim)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self._component_distribution.log_prob(self._pad(self._checked(value)))
        return (each + self._mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._average(self._component_distribution.cdf(self._pad(value)))

    def __repr__(self) -> str:
        return f"MixtureSameFamily(\n  {self._mixture_distribution},\n  {self._component_distribution})"
