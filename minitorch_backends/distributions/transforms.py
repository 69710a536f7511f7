"""Invertible maps of numbers, vectors and matrices."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import minitorch_backends as mt
from minitorch_backends import Size, Tensor
from minitorch_backends.distributions import constraints
from minitorch_backends.distributions.distribution import Distribution
from minitorch_backends.distributions.transform import (
    CatTransform,
    ComposeTransform,
    IndependentTransform,
    StackTransform,
    Transform,
    _InverseTransform,  # noqa: F401 - people's own transforms subclass it
    identity_transform,
    with_dims,
)
from minitorch_backends.distributions.utils import (
    _sum_rightmost,
    broadcast_all,
    softplus,
    tril_matrix_to_vec,
    vec_to_tril_matrix,
)

__all__ = [
    "AbsTransform", "AffineTransform", "CatTransform", "ComposeTransform", "CorrCholeskyTransform",
    "CumulativeDistributionTransform", "ExpTransform", "IndependentTransform", "LowerCholeskyTransform",
    "PositiveDefiniteTransform", "PowerTransform", "ReshapeTransform", "SigmoidTransform", "SoftmaxTransform",
    "SoftplusTransform", "StackTransform", "StickBreakingTransform", "TanhTransform", "Transform", "identity_transform",
]  # fmt: skip


class _Plain(Transform):
    """Has no settings, so all of one class are equal."""

    _SETTINGS: ClassVar[Any] = ()
    domain: Any = constraints.real


class _Increasing(_Plain):
    bijective, sign = True, 1


def _inside_unit_interval(x: Tensor) -> Tensor:
    limits = mt.finfo(x.dtype)
    return x.clamp(limits.tiny, 1 - limits.eps)


class ExpTransform(_Increasing):
    """`exp(x)`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(_Increasing):
    """`sigmoid(x)`, kept off 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _inside_unit_interval(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        inside = _inside_unit_interval(y)
        return inside.log() - (-inside).log1p()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -softplus(x) - softplus(-x)


class SoftplusTransform(_Increasing):
    """`log(1 + exp(x))`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -softplus(-x)


class TanhTransform(_Increasing):
    """`tanh(x)`. It rounds to 1 soon, so `cache_size=1` helps."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return math.log(4) - softplus(2 * x) - softplus(-2 * x)


class AbsTransform(_Plain):
    """`abs(x)`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class _Broadcasting(Transform):
    bijective = True

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return mt.broadcast_shapes(shape, *(getattr(getattr(self, name), "shape", ()) for name in self._SETTINGS or ()))

    inverse_shape = forward_shape


class PowerTransform(_Broadcasting):
    """`x ** exponent`, for positive `x`."""

    _SETTINGS = ("exponent",)
    domain = codomain = constraints.positive
    sign = property(lambda self: self.exponent.sign())

    def __init__(self, exponent: Tensor | float, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()


class AffineTransform(_Broadcasting):
    """`loc + scale * x`, on events of `event_dim` dimensions."""

    _SETTINGS = ("loc", "scale", "_event_dim")

    def __init__(self, loc: Tensor | float, scale: Tensor | float, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale, self._event_dim = loc, scale, event_dim

    @constraints.dependent_property(is_discrete=False)
    def domain(self) -> constraints.Constraint:
        return constraints.independent(constraints.real, self._event_dim) if self._event_dim else constraints.real

    codomain = domain
    sign = property(
        lambda self: self.scale.sign() if isinstance(self.scale, Tensor) else (self.scale > 0) - (self.scale < 0)
    )

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        scale = self.scale if isinstance(self.scale, Tensor) else x.new_full((), self.scale)
        return _sum_rightmost(mt.broadcast_tensors(scale.abs().log(), x)[0], self._event_dim)


class CumulativeDistributionTransform(_Increasing):
    """The `cdf` of a distribution, as in a copula."""

    _SETTINGS = ("distribution",)
    domain = property(lambda self: self.distribution.support)
    codomain = constraints.unit_interval

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution = distribution

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)


class ReshapeTransform(Transform):
    """Gives the last dimensions another shape."""

    _SETTINGS = ("in_shape", "out_shape")
    bijective = True

    def __init__(self, in_shape: Sequence[int], out_shape: Sequence[int], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        if self.in_shape.numel() != self.out_shape.numel():
            raise ValueError(
                f"ReshapeTransform: {list(in_shape)} and {list(out_shape)} differ in their number of elements"
            )
        self.domain, self.codomain = (constraints.independent(constraints.real, len(x)) for x in (in_shape, out_shape))

    def _replaced(self, shape: Sequence[int], old: Size, new: Sequence[int]) -> Size:
        kept = len(with_dims(self, shape, len(old))) - len(old)
        if tuple(shape[kept:]) != old:
            raise ValueError(f"ReshapeTransform: expected a shape that ends in {list(old)}, got {list(shape)}")
        return Size((*shape[:kept], *new))

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._replaced(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._replaced(shape, self.out_shape, self.in_shape)

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(self._replaced(x.shape, self.in_shape, ()))


class SoftmaxTransform(_Plain):
    """`softmax(x)`, which is no bijection."""

    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return Size(with_dims(self, shape, 1))

    inverse_shape = forward_shape


def _before(factors: Tensor) -> Tensor:
    """The product of the factors before each, and then that of all."""
    return mt.cat([factors.new_ones((*factors.shape[:-1], 1)), factors.cumprod(-1)], -1)


class StickBreakingTransform(_Plain):
    """From n numbers to n + 1 probabilities. Each says what share of the rest to break off, and 0 an even one."""

    bijective, domain, codomain = True, constraints.real_vector, constraints.simplex

    def _shifted(self, x: Tensor, sign: int) -> Tensor:
        return x + sign * mt.arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()

    def _call(self, x: Tensor) -> Tensor:
        shares = _inside_unit_interval(self._shifted(x, -1).sigmoid())
        return mt.cat([shares, x.new_ones((*x.shape[:-1], 1))], -1) * _before(1 - shares)

    def _inverse(self, y: Tensor) -> Tensor:
        left = (1 - y[..., :-1].cumsum(-1)).clamp_min(mt.finfo(y.dtype).tiny)
        return self._shifted(y[..., :-1].log() - left.log(), 1)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (y[..., :-1].log() - softplus(self._shifted(x, -1))).sum(-1)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return Size((*with_dims(self, shape, 1)[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return Size((*with_dims(self, shape, 1)[:-1], shape[-1] - 1))


class LowerCholeskyTransform(_Plain):
    """Keeps the lower triangle of a matrix, with `exp` of its diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()


class PositiveDefiniteTransform(LowerCholeskyTransform):
    """The matrix whose Cholesky factor `LowerCholeskyTransform` gives."""

    codomain = constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        factor = super()._call(x)
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return super()._inverse(mt.linalg.cholesky(y))


class CorrCholeskyTransform(_Plain):
    """From numbers, through partial correlations, to the Cholesky factor of a correlation matrix."""

    bijective, domain, codomain = True, constraints.real_vector, constraints.corr_cholesky

    def _call(self, x: Tensor) -> Tensor:
        limit = 1 - mt.finfo(x.dtype).eps
        partial = vec_to_tril_matrix(x.tanh().clamp(-limit, limit), -1)
        room = _before((1 - partial.square()).sqrt())[..., :-1]
        return (partial + mt.eye(partial.shape[-1], dtype=x.dtype, device=x.device)) * room

    def _room(self, y: Tensor) -> Tensor:
        """The squared length that each row has left at each element below the diagonal."""
        return tril_matrix_to_vec(1 - y.square().cumsum(-1) + y.square(), -1)

    def _inverse(self, y: Tensor) -> Tensor:
        return (tril_matrix_to_vec(y, -1) / self._room(y).sqrt()).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self._room(y).log() / 2 + TanhTransform().log_abs_det_jacobian(x, y)).sum(-1)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        size = (math.isqrt(8 * with_dims(self, shape, 1)[-1] + 1) + 1) // 2
        if size * (size - 1) // 2 != shape[-1]:
            raise ValueError(f"CorrCholeskyTransform: {shape[-1]} numbers fill no triangle")
        return Size((*shape[:-1], size, size))

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        if with_dims(self, shape, 2)[-1] != shape[-2]:
            raise ValueError(f"CorrCholeskyTransform: expected square matrices, got shape {list(shape)}")
        return Size((*shape[:-2], shape[-1] * (shape[-1] - 1) // 2))
