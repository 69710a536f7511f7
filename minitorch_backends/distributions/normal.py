"""The normal distribution."""

import math
from collections.abc import Sequence

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.distributions.distribution import Distribution, as_parameters, is_number
from minitorch_backends.functions.random import randn

__all__ = ["Normal"]

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Normal(Distribution):
    """Gaussians with mean `loc` and standard deviation `scale`."""

    has_rsample = True
    _PARAMETERS = ("loc", "scale")

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = as_parameters("Normal", loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)
        self._check("loc", self.loc, "real", is_number)
        self._check("scale", self.scale, "above 0", lambda x: x > 0)

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return self.loc

    mode = mean

    @property
    def stddev(self) -> Tensor:
        """The standard deviation."""
        return self.scale

    @property
    def variance(self) -> Tensor:
        """The variance."""
        return self.scale.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws that are differentiable in `loc` and `scale`."""
        noise = randn(self._extended_shape(sample_shape), dtype=self.loc.dtype, device=self.loc.device)
        return self.loc + noise * self.scale

    def _standardized(self, value: Tensor) -> Tensor:
        self._check_value(value, "real", is_number)
        return (value - self.loc) / self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        return -0.5 * self._standardized(value).square() - self.scale.log() - _LOG_ROOT_TWO_PI

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw below `value`."""
        return 0.5 * (1 + (self._standardized(value) / math.sqrt(2)).erf())

    def icdf(self, value: Tensor) -> Tensor:
        """The point below which a draw falls with probability `value`."""
        return self.loc + self.scale * (math.sqrt(2) * _erfinv(2 * value.double() - 1)).to(value.dtype)

    def entropy(self) -> Tensor:
        """The entropy in nats."""
        return self.scale.log() + (0.5 + _LOG_ROOT_TWO_PI)


def _erfinv(y: Tensor) -> Tensor:
    """Winitzki's estimate, which has three digits, and then Newton's method, which also carries the gradient."""
    at_end, shape = y.abs() == 1, 0.147
    inside = y.masked_fill(at_end, 0)
    logarithm = (-inside.detach().square()).log1p()
    middle = 2 / (math.pi * shape) + logarithm / 2
    x = inside.detach().sign() * ((middle.square() - logarithm / shape).sqrt() - middle).abs().sqrt()
    for _ in range(5):
        x = x - (x.erf() - inside) * x.square().exp() * (math.sqrt(math.pi) / 2)
    return (y.detach() * math.inf).where(at_end, x)
