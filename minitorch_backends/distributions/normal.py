"""The normal distribution, and the others that a location and a scale place on the whole line."""

import math
from collections.abc import Sequence
from typing import Any

import minitorch_backends as mt
from minitorch_backends import Tensor
from minitorch_backends.distributions import constraints
from minitorch_backends.distributions.distribution import Distribution, ExponentialFamily
from minitorch_backends.distributions.gamma import log_standard_gamma
from minitorch_backends.distributions.utils import LOG_ROOT_TWO_PI, as_parameters, log_beta


class _Located(Distribution):
    has_rsample = True
    support = constraints.real
    arg_constraints: Any = {"loc": constraints.real, "scale": constraints.positive}

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = as_parameters(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)

    mean = mode = property(lambda self: self.loc)

    def _standardized(self, value: Tensor) -> Tensor:
        return (self._checked(value) - self.loc) / self.scale

    def _noise(self, sample_shape: Sequence[int]) -> Tensor:
        return mt.randn(self._extended_shape(sample_shape), dtype=self.loc.dtype, device=self.loc.device)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(self._uniform(sample_shape, self.loc))


class Normal(_Located, ExponentialFamily):
    """Gaussians with mean `loc` and standard deviation `scale`."""

    stddev = property(lambda self: self.scale)
    variance = property(lambda self: self.scale.square())

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self._noise(sample_shape) * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * self._standardized(value).square() - self.scale.log() - LOG_ROOT_TWO_PI

    def cdf(self, value: Tensor) -> Tensor:
        return 0.5 * (1 + (self._standardized(value) / math.sqrt(2)).erf())

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * mt.special.ndtri(value)

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + LOG_ROOT_TWO_PI)


class Cauchy(_Located):
    """Has its median at `loc` and its quartiles `scale` away. It has no mean."""

    mean = property(lambda self: mt.full_like(self.loc, math.nan))
    variance = property(lambda self: mt.full_like(self.loc, math.inf))

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardized(value).square().log1p() - (self.scale * math.pi).log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._standardized(value).atan() / math.pi + 0.5

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * ((value - 0.5) * math.pi).tan()

    def entropy(self) -> Tensor:
        return (self.scale * (4 * math.pi)).log()


class Laplace(_Located):
    """Falls off exponentially on both sides of `loc`."""

    variance = property(lambda self: 2 * self.scale.square())

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardized(value).abs() - (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        z = self._standardized(value)
        tail = 0.5 * mt.where(z < 0, z, -z).exp()
        return mt.where(z < 0, tail, 1 - tail)

    def icdf(self, value: Tensor) -> Tensor:
        depth = (2 * mt.where(value < 0.5, value, 1 - value)).log()
        return self.loc + self.scale * mt.where(value < 0.5, depth, -depth)

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()


class StudentT(_Located):
    """Student's t with `df` degrees of freedom."""

    arg_constraints = {"df": constraints.positive, **_Located.arg_constraints}

    def __init__(
        self,
        df: Tensor | float,
        loc: Tensor | float = 0.0,
        scale: Tensor | float = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        self.df, loc, scale = as_parameters(df, loc, scale)
        super().__init__(loc, scale, validate_args)

    mean = property(lambda self: self.loc.masked_fill(self.df <= 1, math.nan))

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / (self.df - 2).masked_fill(self.df <= 2, 1)
        return finite.masked_fill(self.df <= 2, math.inf).masked_fill(self.df <= 1, math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        half = self.df.expand(self._extended_shape(sample_shape)) / 2
        spread = ((half.log() - log_standard_gamma(half)) / 2).exp().to(half.dtype)
        return self.loc + self.scale * self._noise(sample_shape) * spread

    def _log_normalizer(self) -> Tensor:
        return self.scale.log() + self.df.log() / 2 + log_beta(self.df / 2, self.df.new_full((), 0.5))

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.df + 1) / -2 * (self._standardized(value).square() / self.df).log1p() - self._log_normalizer()

    def entropy(self) -> Tensor:
        half = (self.df + 1) / 2
        return half * (half.digamma() - (self.df / 2).digamma()) + self._log_normalizer()
