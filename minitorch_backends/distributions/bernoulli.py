"""Coins, and the counts that tossing them gives."""

import math
from collections.abc import Sequence
from typing import Any

import minitorch_backends as mt
from minitorch_backends import Tensor
from minitorch_backends.distributions import constraints
from minitorch_backends.distributions.distribution import ByProbsOrLogits, ExponentialFamily
from minitorch_backends.distributions.gamma import log_standard_gamma
from minitorch_backends.distributions.utils import as_parameters, softplus, times_log


def _log_probs_of(logits: Tensor) -> tuple[Tensor, Tensor]:
    return -softplus(logits), -softplus(-logits)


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
        (vars(self)[name],) = as_parameters(given)
        super().__init__(vars(self)[name].shape, validate_args=validate_args)

    def _log_probs(self) -> tuple[Tensor, Tensor]:
        """Of failure and of success."""
        return _log_probs_of(self.logits)

    def _log_chance(self, failures: Any, successes: Any) -> Tensor:
        """Of one sequence of tosses. What never happens in it counts for nothing, even if it is impossible."""
        of_failure, of_success = self._log_probs()
        return times_log(failures, of_failure) + times_log(successes, of_success)


class _Tossed(Coin):
    """Counts of many tosses, which multiply any error in the logarithm of a probability. So that is in float64."""

    def _log_probs(self) -> tuple[Tensor, Tensor]:
        given = self._param.double()
        if self._is_logits:
            return _log_probs_of(given)
        # As with `logits`, what is impossible counts as just very unlikely.
        eps = mt.finfo(self._param.dtype).eps
        return (-given.masked_fill(given == 1, 1 - eps)).log1p(), given.masked_fill(given == 0, eps).log()

    def _rounded(self, result: Tensor, value: Any = 0) -> Tensor:
        return result.to(mt.result_type(self._param, value))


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


class Geometric(_Tossed):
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
            return self._rounded(self._log_chance(self._checked(value), 1), value)
        return (
            self._checked(value) * (-self.probs).masked_fill((self.probs == 1) & (value == 0), 0).log1p()
            + self.probs.log()
        )

    def entropy(self) -> Tensor:
        return self._rounded(-self._log_chance(1 - self.probs, self.probs) / self.probs)


class _Counted(_Tossed):
    def __init__(
        self,
        total_count: Tensor | float,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, given = self._take(probs, logits)
        given, count = as_parameters(given, total_count)
        self.total_count = count.to(given.dtype)
        super().__init__(**{name: given}, validate_args=validate_args)


def _log_choose(n: Tensor, k: Tensor) -> Tensor:
    return (n + 1).lgamma() - (k + 1).lgamma() - (n - k + 1).lgamma()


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
        n, k = self.total_count.double(), self._checked(value).double()
        return self._rounded(_log_choose(n, k) + self._log_chance(n - k, k), value)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if (count := int(self.total_count.max())) != self.total_count.min():
            raise NotImplementedError("Binomial: to go through every value, all total counts must be equal")
        return self._enumerated(mt.arange(count + 1, dtype=self._param.dtype, device=self._param.device), expand)

    def entropy(self) -> Tensor:
        log_probs = self.log_prob(self.enumerate_support(False))
        return -times_log(log_probs.exp(), log_probs).sum(0)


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
        n, k = self.total_count.double(), self._checked(value).double()
        return self._rounded(_log_choose((n + k).masked_fill(n + k == 0, 1) - 1, k) + self._log_chance(n, k), value)


class Poisson(ExponentialFamily):
    """The number of events that come at a constant `rate`."""

    support = constraints.nonnegative_integer
    arg_constraints = {"rate": constraints.nonnegative}

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        (self.rate,) = as_parameters(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    mean = variance = property(lambda self: self.rate)
    mode = property(lambda self: self.rate.floor())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return mt.poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        count = mt.as_tensor(self._checked(value), device=self.rate.device)
        return mt.xlogy(count, self.rate) - self.rate - (count + 1).lgamma()

    def entropy(self) -> Tensor:
        self._lacks("entropy")
