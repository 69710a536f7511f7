"""The distribution of a biased coin."""

import math
from collections.abc import Sequence
from functools import cached_property

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.dispatch.grad_mode import enable_grad
from minitorch_backends.distributions.distribution import (
    Distribution,
    as_parameters,
    inside_unit_interval,
    is_number,
    one_of,
)
from minitorch_backends.functions.arithmetic import logaddexp
from minitorch_backends.functions.creation import zeros_like

__all__ = ["Bernoulli"]


class Bernoulli(Distribution):
    """1 with probability `probs`, or with log-odds `logits`, and otherwise 0."""

    _PARAMETERS = ("probs", "logits")

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        [given] = as_parameters("Bernoulli", one_of("Bernoulli", probs, logits))
        super().__init__(given.shape, validate_args=validate_args)
        if probs is None:
            self._check("logits", given, "real", is_number)
            self.logits = given
        else:
            self._check("probs", given, "from 0 to 1", lambda x: (x >= 0) & (x <= 1))
            self.probs = given

    # These are kept, so they must be in the graph even if they are first needed under `no_grad`.
    @cached_property
    @enable_grad()
    def probs(self) -> Tensor:
        """The probability of 1."""
        return self.logits.sigmoid()

    @cached_property
    @enable_grad()
    def logits(self) -> Tensor:
        """The log-odds of 1."""
        probs = inside_unit_interval(self.probs)
        return probs.log() - (-probs).log1p()

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return self.probs

    @property
    def mode(self) -> Tensor:
        """The likelier value, or NaN for a fair coin."""
        return (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs == 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        """The variance."""
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Zeros and ones, as floats."""
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def _log_probs(self) -> tuple[Tensor, Tensor]:
        """Of 0 and of 1."""
        zero = zeros_like(self.logits)
        return -logaddexp(self.logits, zero), -logaddexp(-self.logits, zero)

    def _cross_entropy(self, target: Tensor) -> Tensor:
        of_zero, of_one = self._log_probs()
        return -((1 - target) * of_zero + target * of_one)

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the probability of `value`."""
        self._check_value(value, "0 or 1", lambda x: (x == 0) | (x == 1))
        return -self._cross_entropy(value)

    def entropy(self) -> Tensor:
        """The entropy in nats."""
        return self._cross_entropy(self.probs)
