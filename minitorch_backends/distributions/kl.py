"""The Kullback-Leibler divergence: the table of pairs that have a formula, and the formulas."""

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import minitorch_backends as mt
from minitorch_backends import Tensor
from minitorch_backends.distributions.bernoulli import Bernoulli, Binomial, Geometric, Poisson
from minitorch_backends.distributions.bounded import ContinuousBernoulli, Exponential, Uniform
from minitorch_backends.distributions.categorical import Categorical, OneHotCategorical
from minitorch_backends.distributions.combined import Independent, TransformedDistribution
from minitorch_backends.distributions.constraints import bounds_of
from minitorch_backends.distributions.derived import Gumbel, HalfNormal, Pareto
from minitorch_backends.distributions.distribution import Distribution, ExponentialFamily
from minitorch_backends.distributions.gamma import Beta, Dirichlet, Gamma
from minitorch_backends.distributions.multivariate import Gaussian, LowRankMultivariateNormal, whitened
from minitorch_backends.distributions.normal import Cauchy, Laplace, Normal
from minitorch_backends.distributions.utils import _sum_rightmost, euler_constant

__all__ = ["kl_divergence", "register_kl"]

Formula = TypeVar("Formula", bound=Callable[[Any, Any], Any])

_KL_REGISTRY: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Formula], Formula]:
    """Decorates the formula for a pair of classes. The pair nearest to the arguments' own classes is used."""
    if not all(isinstance(kind, type) for kind in (type_p, type_q)):
        raise TypeError(f"register_kl: expected two classes, got {type_p} and {type_q}")

    def register(formula: Formula) -> Formula:
        _KL_REGISTRY[type_p, type_q] = formula
        return formula

    return register


def _unknown(p: Distribution, q: Distribution) -> NotImplementedError:
    return NotImplementedError(f"kl_divergence: not implemented for {type(p).__name__} and {type(q).__name__}")


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of `p.log_prob(x) - q.log_prob(x)` over draws from `p`."""
    for pair in itertools.product(type(p).__mro__, type(q).__mro__):
        if pair in _KL_REGISTRY:
            return _KL_REGISTRY[pair](p, q)
    raise _unknown(p, q)


def _infinite(p: Any, q: Any) -> Tensor:
    return mt.full_like(p.variance + q.variance, math.inf)


def _term(p: Tensor, not_in_q: Tensor, log_ratio: Tensor) -> Tensor:
    """What one outcome adds: nothing if `p` rules it out, and infinity if only the other does."""
    return (p * log_ratio.masked_fill(p == 0, 0)).masked_fill(not_in_q & (p != 0), math.inf)


def _coins(p: Any, q: Any) -> Tensor:
    (p_zero, p_one), (q_zero, q_one) = p._log_probs(), q._log_probs()
    # Finite logits rule nothing out, even where `probs` rounds to 0 or 1.
    ones, zeros = (q_one == -math.inf, q_zero == -math.inf) if q._is_logits else (q.probs == 0, q.probs == 1)
    total = _term(p.probs, ones, p_one - q_one) + _term(1 - p.probs, zeros, p_zero - q_zero)
    return total.to(mt.result_type(p.probs, q.probs))


def _binomials(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise NotImplementedError("kl_divergence: not implemented for a Binomial with a larger total_count in q")
    return (p.total_count * _coins(p, q)).masked_fill(p.total_count > q.total_count, math.inf)


def _normals(p: Normal, q: Normal) -> Tensor:
    ratio = (p.scale / q.scale).square()
    return 0.5 * (ratio + ((p.loc - q.loc) / q.scale).square() - 1 - ratio.log())


def _gaussians(p: Any, q: Any) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: events of shapes {list(p.event_shape)} and {list(q.event_shape)} differ")
    if isinstance(q, LowRankMultivariateNormal):
        # The trace of the ratio of the covariances, by Woodbury's identity.
        spread = whitened(q._capacitance_tril, q._weighted)
        if isinstance(p, LowRankMultivariateNormal):
            lost = (spread.square() * p.cov_diag.unsqueeze(-2)).sum((-2, -1)) + _squares(spread @ p.cov_factor)
        else:
            lost = _squares(spread @ p._unbroadcasted_scale_tril)
        trace = (p.variance / q.cov_diag).sum(-1) - lost
    else:
        trace = _squares(whitened(q._unbroadcasted_scale_tril, p._unbroadcasted_scale_tril))
    return (trace + q._squared_length(p.loc - q.loc) - p.event_shape[0]) / 2 + q._half_log_det() - p._half_log_det()


def _squares(matrices: Tensor) -> Tensor:
    return matrices.square().sum((-2, -1))


def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _unknown(p, q)
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise _unknown(p, q)
    return kl_divergence(p.base_dist, q.base_dist)


def _one_family(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        raise _unknown(p, q)
    return q._log_normalizer(*q._natural_params) - p._tangent_plane(q._natural_params)


# Between the simple continuous families, the divergence is a cross-entropy less an entropy. The density of `q` says
# which means under `p` that takes, and these tables hold the ones that have a closed form.


def _between(p: Uniform, integral: Callable[[Tensor], Tensor]) -> Tensor:
    return (integral(p.high) - integral(p.low)) / (p.high - p.low)


def _folded_normal(p: Normal, centre: Tensor) -> Tensor:
    z = (p.loc - centre) / p.scale
    return p.scale * (math.sqrt(2 / math.pi) * (-z.square() / 2).exp() + z * (z / math.sqrt(2)).erf())


_MEAN_LOG: dict[type, Callable[..., Tensor]] = {
    Beta: lambda p: p._dirichlet._mean_log()[..., 0],
    Exponential: lambda p: -euler_constant - p.rate.log(),
    Gamma: lambda p: p.concentration.digamma() - p.rate.log(),
    Pareto: lambda p: p.scale.log() + 1 / p.alpha,
    Uniform: lambda p: _between(p, lambda x: mt.xlogy(x, x) - x),
}
_MEAN_LOG_OF_REST: dict[type, Callable[..., Tensor]] = {
    Beta: lambda p: p._dirichlet._mean_log()[..., 1],
    Uniform: lambda p: _between(p, lambda x: -mt.xlogy(1 - x, 1 - x) - x),
}
_MEAN_DISTANCE: dict[type, Callable[..., Tensor]] = {
    Laplace: lambda p, centre: (p.loc - centre).abs() + p.scale * (-(p.loc - centre).abs() / p.scale).exp(),
    Normal: _folded_normal,
}
_MEAN_DECAY: dict[type, Callable[..., Tensor]] = {  # of exp((centre - x) * t)
    Exponential: lambda p, centre, t: (centre * t).exp() / (1 + t / p.rate),
    Gamma: lambda p, centre, t: (centre * t - p.concentration * (t / p.rate).log1p()).exp(),
    Gumbel: lambda p, centre, t: ((centre - p.loc) * t + (1 + p.scale * t).lgamma()).exp(),
    Normal: lambda p, centre, t: ((centre - p.loc) * t + (p.scale * t).square() / 2).exp(),
    Uniform: lambda p, centre, t: _between(p, lambda x: -((centre - x) * t).exp() / t),
}
_CROSS_ENTROPY: dict[type, Callable[[Any, Any, Callable[..., Tensor]], Tensor]] = {
    Beta: lambda p, q, mean: (
        q._dirichlet._log_beta()
        - (q.concentration1 - 1) * mean(_MEAN_LOG)
        - (q.concentration0 - 1) * mean(_MEAN_LOG_OF_REST)
    ),
    ContinuousBernoulli: lambda p, q, mean: q._log_integral() - q.logits * p.mean,
    Exponential: lambda p, q, mean: q.rate * p.mean - q.rate.log(),
    Gamma: lambda p, q, mean: (
        q.concentration.lgamma()
        - q.concentration * q.rate.log()
        - (q.concentration - 1) * mean(_MEAN_LOG)
        + q.rate * p.mean
    ),
    Gumbel: lambda p, q, mean: q.scale.log() + (p.mean - q.loc) / q.scale + mean(_MEAN_DECAY, q.loc, 1 / q.scale),
    Laplace: lambda p, q, mean: (2 * q.scale).log() + mean(_MEAN_DISTANCE, q.loc) / q.scale,
    Normal: lambda p, q, mean: q.entropy() + ((p.variance + (p.mean - q.loc).square()) / q.variance - 1) / 2,
    Pareto: lambda p, q, mean: (q.alpha + 1) * mean(_MEAN_LOG) - q.alpha.log() - q.alpha * q.scale.log(),
    Uniform: lambda p, q, mean: q.entropy(),
}


def _by_cross_entropy(kind_p: type, kind_q: type) -> Callable[[Any, Any], Tensor]:
    def formula(p: Any, q: Any) -> Tensor:
        def mean(table: dict[type, Callable[..., Tensor]], *arguments: Tensor) -> Tensor:
            if kind_p not in table:
                raise _unknown(p, q)
            return table[kind_p](p, *arguments)

        (low, high), (floor, ceiling) = bounds_of(p.support), bounds_of(q.support)
        outside = p.variance.new_zeros((), dtype=mt.bool) | (low < floor) | (high > ceiling)
        try:
            return (_CROSS_ENTROPY[kind_q](p, q, mean) - p.entropy()).masked_fill(outside, math.inf)
        except NotImplementedError:
            if not outside.all():
                raise
            return _infinite(p, q)

    return formula


_KL_REGISTRY.update({(p, q): _by_cross_entropy(p, q) for p in _CROSS_ENTROPY for q in _CROSS_ENTROPY})
_KL_REGISTRY.update({(Poisson, kind): _infinite for kind in (Bernoulli, Binomial)})
_KL_REGISTRY[Bernoulli, Poisson] = lambda p, q: q.rate - p.probs * q.rate.log() - p.entropy()
_WITHIN: dict[type, Callable[[Any, Any], Tensor]] = {
    Bernoulli: _coins,
    Binomial: _binomials,
    Categorical: lambda p, q: _term(p.probs, q.probs == 0, p.logits - q.logits).sum(-1),
    Cauchy: lambda p, q: (((p.scale + q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)).log(),
    Dirichlet: lambda p, q: (
        q._log_beta() - p._log_beta() + ((p.concentration - q.concentration) * p._mean_log()).sum(-1)
    ),
    ExponentialFamily: _one_family,
    Gaussian: _gaussians,
    Geometric: lambda p, q: _coins(p, q) / p.probs,
    HalfNormal: lambda p, q: _normals(p.base_dist, q.base_dist),
    Independent: _independents,
    Normal: _normals,
    OneHotCategorical: lambda p, q: kl_divergence(p._categorical, q._categorical),
    Poisson: lambda p, q: mt.xlogy(p.rate, p.rate / q.rate) + q.rate - p.rate,
    TransformedDistribution: _transformed,
}
_KL_REGISTRY.update({(kind, kind): formula for kind, formula in _WITHIN.items()})
