"""Coins, and the counts that tossing them gives."""

import math
from collections.abc import Sequence
from typing import Any

import minitorch_backends as mt
from minitorch_backends import Tensor
from minitorch_backends.distributions import constraints
from minitorch_backends.distributions.distribution import ByProbsOrLogits, ExponentialFamily
from minitorch_backends.distributions.gamma import log_standard_gamma
from minitorch_backends.distributions.utils import broadcast_all, softplus


class Coin(ByProbsOrLogits):
    """Succeeds with probability `probs`, or with log-odds `logits`."""

    arg_constraints: Any = {"probs": constraints.unit_interval, "logits": constraints.real}

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, given = self._take(probs, logits)
        (vars(self)[name],) = broadcast_all(given)
        super().__init__(vars(self)[name].shape, validate_args=validate_args)

    def _log_probs(self) -> tuple[Tensor, Tensor]:
        """Of failure and of success."""
        return -softplus(self.logits), -softplus(-self.logits)

    def _log_chance(self, failures: Any, successes: Any) -> Tensor:
        """Of one sequence of tosses. What never happens in it counts for nothing, even if it is impossible."""
        lowest = mt.finfo(self.logits.dtype).min
        of_failure, of_success = (x.clamp_min(lowest) for x in self._log_probs())
        return of_failure * failures + of_success * successes


class Bernoulli(Coin, ExponentialFamily):
    """1 with probability `probs`, or with log-odds `logits`, and otherwise 0."""

    has_enumerate_support = True
    support = constraints.boolean
    mean = property(lambda self: self.probs)
    mode = property(lambda self: (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs == 0.5, math.nan))
    variance = property(lambda self: self.probs * (1 - self.probs))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_chance(1 - self._checked(value), value)

    def entropy(self) -> Tensor:
        return -self._log_chance(1 - self.probs, self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(self._param.new_tensor([0, 1]), expand)


class Geometric(Coin):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        if self._validate_args and probs is not None:
            self._check("probs", self.probs, constraints.positive)

    mean = property(lambda self: 1 / self.probs - 1)
    mode = property(lambda self: mt.zeros_like(self.probs))
    variance = property(lambda self: self.mean / self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        probs = self.probs.detach().double()
        return (self._uniform(sample_shape, probs).log() / (-probs).log1p()).floor().to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._is_logits:
            return self._log_chance(self._checked(value), 1)
        return (
            self._checked(value) * (-self.probs).masked_fill((self.probs == 1) & (value == 0), 0).log1p()
            + self.probs.log()
        )

    def entropy(self) -> Tensor:
        return -self._log_chance(1 - self.probs, self.probs) / self.probs


class _Counted(Coin):
    def __init__(
        self,
        total_count: Tensor | float,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, given = self._take(probs, logits)
        given, count = broadcast_all(given, total_count)
        self.total_count = count.to(given.dtype)
        super().__init__(**{name: given}, validate_args=validate_args)


def log_choose(n: Tensor, k: Tensor) -> Tensor:
    """The logarithm of a binomial coefficient. Its terms cancel, so they are in float64."""
    wide_n, wide_k = n.double(), k.double()
    return ((wide_n + 1).lgamma() - (wide_k + 1).lgamma() - (wide_n - wide_k + 1).lgamma()).to(n.dtype)


class Binomial(_Counted):
    """The number of successes in `total_count` tosses."""

    has_enumerate_support = True
    arg_constraints = {"total_count": constraints.nonnegative_integer, **Coin.arg_constraints}

    def __init__(
        self,
        total_count: Tensor | float = 1,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(total_count, probs, logits, validate_args)

    support = constraints.dependent_property(
        lambda self: constraints.integer_interval(0, self.total_count), is_discrete=True, event_dim=0
    )
    mean = property(lambda self: self.total_count * self.probs)
    mode = property(lambda self: ((self.total_count + 1) * self.probs).floor().clamp_max(self.total_count))
    variance = property(lambda self: self.mean * (1 - self.probs))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return mt.binomial(self.total_count.detach().expand(shape), self.probs.detach().expand(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return log_choose(self.total_count, self._checked(value)) + self._log_chance(self.total_count - value, value)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if (count := int(self.total_count.max())) != self.total_count.min():
            raise NotImplementedError("Binomial: to go through every value, all total counts must be equal")
        return self._enumerated(mt.arange(count + 1, dtype=self._param.dtype, device=self._param.device), expand)

    def entropy(self) -> Tensor:
        log_probs = self.log_prob(self.enumerate_support(False))
        return -(log_probs.exp() * log_probs).sum(0)


class NegativeBinomial(_Counted):
    """The number of successes before `total_count` failures."""

    support = constraints.nonnegative_integer
    arg_constraints = {
        "total_count": constraints.greater_than_eq(0),
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    mean = property(lambda self: self.total_count * self.logits.exp())
    mode = property(lambda self: ((self.total_count - 1) * self.logits.exp()).floor().clamp_min(0))
    variance = property(lambda self: self.mean / (-self.logits).sigmoid())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        count = self.total_count.detach().expand(self._extended_shape(sample_shape))
        rate = (log_standard_gamma(count) + self.logits.detach()).exp().masked_fill(count == 0, 0)
        return mt.poisson(rate).to(count.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        tosses = (self.total_count + self._checked(value)).masked_fill((self.total_count + value) == 0, 1)
        return log_choose(tosses - 1, value) + self._log_chance(self.total_count, value)


class Poisson(ExponentialFamily):
    """The number of events that come at a constant `rate`."""

    support = constraints.nonnegative_integer
    arg_constraints = {"rate": constraints.nonnegative}

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    mean = variance = property(lambda self: self.rate)
    mode = property(lambda self: self.rate.floor())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return mt.poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return mt.xlogy(self._checked(value), self.rate) - self.rate - (value + 1).lgamma()

    def entropy(self) -> Tensor:
        self._lacks("entropy")
