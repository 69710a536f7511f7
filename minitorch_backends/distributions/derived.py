"""Named distributions that are transforms of simpler ones."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import minitorch_backends as mt
from minitorch_backends import Tensor
from minitorch_backends.distributions import constraints
from minitorch_backends.distributions.bernoulli import Coin
from minitorch_backends.distributions.bounded import Exponential, Uniform
from minitorch_backends.distributions.categorical import OverChoices
from minitorch_backends.distributions.combined import TransformedDistribution
from minitorch_backends.distributions.gamma import Gamma
from minitorch_backends.distributions.normal import Cauchy, Normal
from minitorch_backends.distributions.transforms import (
    AbsTransform,
    AffineTransform,
    ExpTransform,
    PowerTransform,
    SigmoidTransform,
    StickBreakingTransform,
)
from minitorch_backends.distributions.utils import as_parameters, euler_constant, lazy_property, log_beta, softplus

_LOCATED = {"loc": constraints.real, "scale": constraints.positive}


def _of_base(name: str) -> Any:
    return property(lambda self: getattr(self.base_dist, name))


class LogNormal(TransformedDistribution):
    """`exp` of a normal draw."""

    support, arg_constraints = constraints.positive, _LOCATED

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    loc, scale = _of_base("loc"), _of_base("scale")
    mean = property(lambda self: (self.loc + self.scale.square() / 2).exp())
    mode = property(lambda self: (self.loc - self.scale.square()).exp())
    variance = property(lambda self: self.scale.square().expm1() * self.mean.square())

    def entropy(self) -> Tensor:
        return mt.add(self.base_dist.entropy(), self.loc)


class LogisticNormal(TransformedDistribution):
    """Probability vectors, by stick-breaking from normal draws."""

    support, arg_constraints = constraints.simplex, _LOCATED

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        base = Normal(loc, scale, validate_args)
        super().__init__(base if base.batch_shape else base.expand((1,)), StickBreakingTransform(), validate_args)

    loc = property(lambda self: self.base_dist.base_dist.loc)
    scale = property(lambda self: self.base_dist.base_dist.scale)


class _Half(TransformedDistribution):
    support, arg_constraints = constraints.nonnegative, {"scale": constraints.positive}
    _whole: ClassVar[type[Normal | Cauchy]]

    def __init__(self, scale: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(self._whole(0, scale, False), AbsTransform(), validate_args)

    scale = _of_base("scale")
    mode = property(lambda self: mt.zeros_like(self.scale))

    def log_prob(self, value: Tensor) -> Tensor:
        x = self._checked(as_parameters(value, self.scale)[0])
        return mt.where(x >= 0, self.base_dist.log_prob(x) + math.log(2), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return mt.sub(2 * self.base_dist.cdf(self._checked(value)), 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf((value + 1) / 2)

    def entropy(self) -> Tensor:
        return mt.sub(self.base_dist.entropy(), math.log(2))


class HalfNormal(_Half):
    """The size of a normal draw around 0."""

    _whole = Normal
    mean = property(lambda self: self.scale * math.sqrt(2 / math.pi))
    variance = property(lambda self: self.scale.square() * (1 - 2 / math.pi))


class HalfCauchy(_Half):
    """The size of a Cauchy draw around 0."""

    _whole = Cauchy
    mean = variance = _of_base("variance")


class Gumbel(TransformedDistribution):
    """The limit of the largest of many draws."""

    support, arg_constraints = constraints.real, _LOCATED

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = as_parameters(loc, scale)
        steps = [ExpTransform().inv, AffineTransform(self.loc, -self.scale)]
        super().__init__(Exponential(mt.ones_like(self.loc), False), steps, validate_args)

    mean = property(lambda self: self.loc + self.scale * euler_constant)
    mode = property(lambda self: self.loc)
    variance = property(lambda self: (self.scale * math.pi).square() / 6)

    def log_prob(self, value: Tensor) -> Tensor:
        depth = (self.loc - self._checked(value)) / self.scale
        return depth - depth.exp() - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return (-((self.loc - value) / self.scale).exp()).exp()

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + euler_constant)


class InverseGamma(TransformedDistribution):
    """One over a gamma draw."""

    support, arg_constraints = constraints.positive, Gamma.arg_constraints

    def __init__(self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None) -> None:
        base = Gamma(concentration, rate, validate_args)
        super().__init__(base, PowerTransform(base.rate.new_full((), -1)), validate_args)

    concentration, rate = _of_base("concentration"), _of_base("rate")
    mean = property(lambda self: (self.rate / (self.concentration - 1)).masked_fill(self.concentration <= 1, math.inf))
    mode = property(lambda self: self.rate / (self.concentration + 1))

    @property
    def variance(self) -> Tensor:
        alpha = self.concentration
        return mt.where(alpha > 2, (self.rate / (alpha - 1)).square() / (alpha - 2), math.inf)

    def entropy(self) -> Tensor:
        alpha: Tensor = self.concentration
        return alpha + self.rate.log() + alpha.lgamma() - (1 + alpha) * alpha.digamma()


class _ByMoments(TransformedDistribution):
    def _moment(self, order: int) -> Tensor:
        """The mean of a power, in float64, since the variance is a difference of two."""
        raise NotImplementedError

    mean = property(lambda self: self._moment(1).to(self.base_dist.mean.dtype))
    variance = property(
        lambda self: (self._moment(2) - self._moment(1).square()).clamp_min(0).to(self.base_dist.mean.dtype)
    )


class Kumaraswamy(_ByMoments):
    """Like `Beta`, but with the simple distribution function `1 - (1 - x ** concentration1) ** concentration0`."""

    support = constraints.unit_interval
    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}

    def __init__(
        self, concentration1: Tensor | float, concentration0: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = a, b = as_parameters(concentration1, concentration0)
        steps = [PowerTransform(1 / b), AffineTransform(1.0, -1.0), PowerTransform(1 / a)]
        super().__init__(Uniform(mt.zeros_like(a), 1, False), steps, validate_args)

    def _moment(self, order: int) -> Tensor:
        a, b = self.concentration1.double(), self.concentration0.double()
        return b * log_beta(1 + order / a, b).exp()

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (((a - 1) / (a * b - 1)) ** (1 / a)).masked_fill((a < 1) | (b < 1), math.nan)

    def log_prob(self, value: Tensor) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (a * b).log() + mt.xlogy(a - 1, self._checked(value)) + mt.special.xlog1py(b - 1, -(value**a))

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return 1 - 1 / b + (1 - 1 / a) * ((b + 1).digamma() + euler_constant) - (a * b).log()


class Pareto(TransformedDistribution):
    """A power-law tail from `scale` on."""

    arg_constraints = {"alpha": constraints.positive, "scale": constraints.positive}

    def __init__(self, scale: Tensor | float, alpha: Tensor | float, validate_args: bool | None = None) -> None:
        self.scale, self.alpha = as_parameters(scale, alpha)
        super().__init__(
            Exponential(self.alpha, False), [ExpTransform(), AffineTransform(0, self.scale)], validate_args
        )

    support = constraints.dependent_property(
        lambda self: constraints.greater_than_eq(self.scale), is_discrete=False, event_dim=0
    )
    mean = property(lambda self: self.scale / (1 - 1 / self.alpha.clamp_min(1)))
    mode = property(lambda self: self.scale)

    @property
    def variance(self) -> Tensor:
        alpha = self.alpha.clamp_min(2)
        return (self.scale / (alpha - 1)).square() * alpha / (alpha - 2)

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha


class Weibull(_ByMoments):
    """Waiting times at a rate that is a power of the time."""

    support = constraints.positive
    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}

    def __init__(self, scale: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None) -> None:
        self.scale, self.concentration = as_parameters(scale, concentration)
        steps = [PowerTransform(self.concentration_reciprocal), AffineTransform(0, self.scale)]
        super().__init__(Exponential(mt.ones_like(self.scale), False), steps, validate_args)

    def _moment(self, order: int) -> Tensor:
        return self.scale.double() ** order * (1 + order / self.concentration.double()).lgamma().exp()

    mode = property(lambda self: self.scale * (1 - 1 / self.concentration) ** (1 / self.concentration))

    @lazy_property
    def concentration_reciprocal(self) -> Tensor:
        """The power that turns an exponential draw into one of these."""
        return 1 / self.concentration

    def entropy(self) -> Tensor:
        return euler_constant * (1 - 1 / self.concentration) + (self.scale / self.concentration).log() + 1


class LogitRelaxedBernoulli(Coin):
    """The log-odds of a `RelaxedBernoulli` draw."""

    has_rsample, support = True, constraints.real

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature = mt.as_tensor(temperature, device=self._param.device)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return (self.logits + self._uniform(sample_shape, self.logits).logit()) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        gap = self.logits - self._checked(value) * self.temperature
        return self.temperature.log() - softplus(gap) - softplus(-gap)


class ExpRelaxedCategorical(OverChoices):
    """The logarithm of a `RelaxedOneHotCategorical` draw."""

    has_rsample, support = True, constraints.real_vector

    def __init__(
        self,
        temperature: Tensor | float,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature = mt.as_tensor(temperature, device=self._param.device)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        gumbel = -(-self._uniform(sample_shape, self.logits).log()).log()
        return ((gumbel + self.logits) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        count, scores = self.event_shape[0], -(self._checked(value) * self.temperature) + self.logits
        return scores.log_softmax(-1).sum(-1) + math.lgamma(count) + (count - 1) * self.temperature.log()


class _Relaxed(TransformedDistribution):
    _unsquashed: ClassVar[Any]
    _squash: ClassVar[Any]

    def __init__(
        self, temperature: Tensor | float, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(self._unsquashed(temperature, probs, logits, validate_args), self._squash(), validate_args)

    temperature, probs, logits = _of_base("temperature"), _of_base("probs"), _of_base("logits")


class RelaxedBernoulli(_Relaxed):
    """A differentiable coin, which nears 0 or 1 as `temperature` falls (Maddison, Mnih and Teh, 2017)."""

    support, arg_constraints = constraints.unit_interval, Coin.arg_constraints
    _unsquashed, _squash = LogitRelaxedBernoulli, SigmoidTransform


class RelaxedOneHotCategorical(_Relaxed):
    """A differentiable choice, which nears a one-hot vector as `temperature` falls."""

    support, arg_constraints = constraints.simplex, OverChoices.arg_constraints
    _unsquashed, _squash = ExpRelaxedCategorical, ExpTransform
