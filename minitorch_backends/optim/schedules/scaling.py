"""Schedules that multiply the rate by a factor."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from minitorch_backends.optim.optimizer import Optimizer
from minitorch_backends.optim.schedules.base import LRScheduler, for_each_group, require, saved_attributes


class _Scaling(LRScheduler):
    """A schedule that multiplies all rates by one factor."""

    def _factor(self, epoch: int) -> float:
        """The rate at `epoch` over the initial rate."""
        raise NotImplementedError

    def _change(self, epoch: int) -> float:
        """The rate at `epoch` over the rate before."""
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        """The present rates, changed for `last_epoch`."""
        change = self._change(self.last_epoch) if self.last_epoch else self._factor(0)
        return [rate * change for rate in self._rates()]

    def _lr_after_jump(self) -> list[float]:
        return [rate * self._factor(self.last_epoch) for rate in self.base_lrs]


class StepLR(_Scaling):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        require(self, step_size > 0, "step_size > 0", step_size)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)

    def _change(self, epoch: int) -> float:
        return 1.0 if epoch % self.step_size else self.gamma


class MultiStepLR(_Scaling):
    """Multiplies the rate by `gamma` at each milestone."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** sum(count for milestone, count in self.milestones.items() if milestone <= epoch)

    def _change(self, epoch: int) -> float:
        return self.gamma ** self.milestones.get(epoch, 0)


class ExponentialLR(_Scaling):
    """Multiplies the rate by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma**epoch

    def _change(self, epoch: int) -> float:
        return 1.0 if self._is_initial else self.gamma


class ConstantLR(_Scaling):
    """Multiplies the rate by `factor` for the first `total_iters` epochs."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        require(self, 0 <= factor <= 1, "a factor from 0 to 1", factor)
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1.0

    def _change(self, epoch: int) -> float:
        return 1 / self.factor if epoch == self.total_iters else 1.0


class LinearLR(_Scaling):
    """Multiplies the rate by a factor that goes from `start_factor` to `end_factor` in `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        require(self, 0 < start_factor <= 1, "0 < start_factor <= 1", start_factor)
        require(self, 0 <= end_factor <= 1, "0 <= end_factor <= 1", end_factor)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        progress = min(epoch / self.total_iters, 1.0) if self.total_iters else 0.0
        return self.start_factor + (self.end_factor - self.start_factor) * progress

    def _change(self, epoch: int) -> float:
        return 1.0 if self._is_initial or epoch > self.total_iters else self._factor(epoch) / self._factor(epoch - 1)


class PolynomialLR(_Scaling):
    """Lowers the rate to zero in `total_iters` epochs, as the share of them that is left to the `power`."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return math.pow(1 - min(epoch / self.total_iters, 1.0), self.power) if self.total_iters else 1.0

    def _change(self, epoch: int) -> float:
        if self._is_initial or epoch > self.total_iters:
            return 1.0
        return math.pow((self.total_iters - epoch) / (self.total_iters - epoch + 1), self.power)


class _ByFunction(LRScheduler):
    """A schedule that has a function of the epoch, or one for each group."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = for_each_group(self, optimizer, "lr_lambda", lr_lambda)
        if not all(map(callable, self.lr_lambdas)):
            raise TypeError(f"{type(self).__name__}: lr_lambda must be a function of the epoch, got {lr_lambda!r}")
        super().__init__(optimizer, last_epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position, and the attributes of any callable objects. Functions are not saved."""
        return super().state_dict() | {"lr_lambdas": [saved_attributes(function) for function in self.lr_lambdas]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore a `state_dict`."""
        for function, attributes in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True):
            if attributes:
                vars(function).update(attributes)
        super().load_state_dict({name: value for name, value in state_dict.items() if name != "lr_lambdas"})


class LambdaLR(_ByFunction):
    """Sets the rate to the initial one times a function of the epoch, or a function for each group."""

    def get_lr(self) -> list[float]:
        """The rates for `last_epoch`."""
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas, strict=True)]


class MultiplicativeLR(_ByFunction):
    """Multiplies the rate by a function of the epoch, or a function for each group, every epoch."""

    def get_lr(self) -> list[float]:
        """The present rates, changed for `last_epoch`."""
        if self._is_initial:
            return self._rates()
        return [rate * factor(self.last_epoch) for rate, factor in zip(self._rates(), self.lr_lambdas, strict=True)]
