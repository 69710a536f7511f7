"""Schedules that rise and fall."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from minitorch_backends.optim.optimizer import Group, Optimizer
from minitorch_backends.optim.schedules.base import (
    LRScheduler,
    checked_optimizer,
    for_each_group,
    half_cosine,
    require,
    saved_attributes,
)


class CosineAnnealingLR(LRScheduler):
    """Lowers the rate to `eta_min` along half a cosine, in `T_max` epochs. After that it rises again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        require(self, T_max > 0, "T_max > 0", T_max)
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        """The present rates, changed for `last_epoch`."""
        if self._is_initial:
            return self._rates()
        height, floor = half_cosine(self.last_epoch / self.T_max), self.eta_min
        if (self.last_epoch - 1) % (2 * self.T_max) == self.T_max:
            # At the bottom there is no height left to scale.
            return [rate + (base - floor) * height for rate, base in zip(self._rates(), self.base_lrs, strict=True)]
        change = height / half_cosine((self.last_epoch - 1) / self.T_max)
        return [floor + (rate - floor) * change for rate in self._rates()]

    def _lr_after_jump(self) -> list[float]:
        height = half_cosine(self.last_epoch / self.T_max)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half a cosine down to `eta_min` in `T_0` epochs, again and again, each `T_mult` times as long as the last.

    From Loshchilov and Hutter, 2017.
    """

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        require(self, isinstance(T_0, int) and T_0 > 0, "a positive integer T_0", T_0)
        require(self, isinstance(T_mult, int) and T_mult > 0, "a positive integer T_mult", T_mult)
        require(self, isinstance(eta_min, int | float), "a number for eta_min", eta_min)
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self._locate(last_epoch)
        super().__init__(optimizer, last_epoch)

    def _locate(self, epoch: float) -> None:
        """Find the length of the cycle that `epoch` is in, and how far into it."""
        self.T_i, self.T_cur = self.T_0, epoch % self.T_0 if self.T_mult == 1 and epoch > 0 else epoch
        while self.T_cur >= self.T_i:
            self.T_i, self.T_cur = self.T_i * self.T_mult, self.T_cur - self.T_i

    def get_lr(self) -> list[float]:
        """The rates at the present point of the cycle."""
        return [self.eta_min + (base - self.eta_min) * half_cosine(self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Go to the next epoch, or to the given one, which may be a fraction."""
        if epoch is not None or self.last_epoch < 0:
            self._jump(epoch or 0)
            return
        self.last_epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
        if self.T_cur >= self.T_i:
            self.T_i, self.T_cur = self.T_i * self.T_mult, self.T_cur - self.T_i
        self._set_rates(self.get_lr())

    def _jump(self, epoch: float) -> None:
        require(self, 0 <= epoch < math.inf, "an epoch of at least 0", epoch)
        self.last_epoch = math.floor(epoch)
        self._locate(epoch)
        self._set_rates(self.get_lr())


def _cycles_beta1(scheduler: LRScheduler, optimizer: Optimizer, cycle_momentum: bool) -> bool:
    """Whether the optimizer's momentum is the first of its `betas`."""
    options = checked_optimizer(scheduler, optimizer).defaults
    has_momentum = "momentum" in options or "betas" in options
    require(scheduler, has_momentum or not cycle_momentum, "momentum or betas to cycle", list(options))
    return "betas" in options


def _set_momentum(group: Group, is_beta1: bool, momentum: float) -> None:
    group.update({"betas": (momentum, *group["betas"][1:])} if is_beta1 else {"momentum": momentum})


class CyclicLR(LRScheduler):
    """Moves the rate from `base_lr` to `max_lr` and back in straight lines, against the momentum (Smith, 2017).

    Step it after every batch. `mode`, or else `scale_fn` of the cycle's or the step's number, scales the height.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | Sequence[float],
        max_lr: float | Sequence[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.8,
        max_momentum: float | Sequence[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        modes = ("triangular", "triangular2", "exp_range")
        require(self, mode in modes or scale_fn is not None, f"a scale_fn or a mode in {modes}", mode)
        floors = for_each_group(self, optimizer, "base_lr", base_lr)
        self.max_lrs = for_each_group(self, optimizer, "max_lr", max_lr)
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self._scale_fn_custom = mode, gamma, scale_fn
        self.scale_mode = scale_mode if scale_fn is not None else "iterations" if mode == "exp_range" else "cycle"
        self.cycle_momentum, self.use_beta1 = cycle_momentum, _cycles_beta1(self, optimizer, cycle_momentum)
        if cycle_momentum:
            self.base_momentums = for_each_group(self, optimizer, "base_momentum", base_momentum)
            self.max_momentums = for_each_group(self, optimizer, "max_momentum", max_momentum)
        if last_epoch == -1:
            self.optimizer = optimizer
            self._set_rates(floors)
            for number, group in enumerate(optimizer.param_groups if cycle_momentum else ()):
                group.update(max_momentum=self.max_momentums[number], base_momentum=self.base_momentums[number])
        super().__init__(optimizer, last_epoch)
        self.base_lrs = floors

    def scale_fn(self, x: float) -> float:
        """The share of the full height in a cycle or at a step, as `scale_mode` says."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        return (
            math.pow(self.gamma, x)
            if self.mode == "exp_range"
            else math.pow(0.5, x - 1)
            if self.mode == "triangular2"
            else 1.0
        )

    def get_lr(self) -> list[float]:
        """The rates for `last_epoch`. This sets the momentum too."""
        finished, into = divmod(self.last_epoch, self.total_size)
        progress, top = into / self.total_size, self.step_ratio
        height = progress / top if progress < top else (1 - progress) / (1 - top)
        height *= self.scale_fn(int(finished) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            for group, low, high in zip(
                self.optimizer.param_groups, self.base_momentums, self.max_momentums, strict=True
            ):
                _set_momentum(group, self.use_beta1, high - (high - low) * height)
        return [low + (high - low) * height for low, high in zip(self.base_lrs, self.max_lrs, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        """The position, and the attributes of a `scale_fn` that is an object. A function is not saved."""
        return super().state_dict() | {"_scale_fn_custom": saved_attributes(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore a `state_dict`."""
        if attributes := state_dict["_scale_fn_custom"]:
            vars(self._scale_fn_custom).update(attributes)
        super().load_state_dict({name: value for name, value in state_dict.items() if name != "_scale_fn_custom"})


class OneCycleLR(LRScheduler):
    """Raises the rate to `max_lr` and then lowers it, with momentum doing the opposite (Smith and Topin, 2019).

    Step it after every batch.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        counts: list[Any] = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        valid = all(isinstance(count, int) and count > 0 for count in counts)
        require(self, valid, "positive integers for total_steps, or for epochs and steps_per_epoch", counts)
        require(self, 0 <= pct_start <= 1, "pct_start from 0 to 1", pct_start)
        require(self, anneal_strategy in ("cos", "linear"), "anneal_strategy 'cos' or 'linear'", anneal_strategy)
        self.cycle_momentum, self.use_beta1 = cycle_momentum, _cycles_beta1(self, optimizer, cycle_momentum)
        peaks = for_each_group(self, optimizer, "max_lr", max_lr)
        lows = for_each_group(self, optimizer, "base_momentum", base_momentum)
        highs = for_each_group(self, optimizer, "max_momentum", max_momentum)

        self.total_steps: int = math.prod(counts)
        top, end = pct_start * self.total_steps - 1.0, self.total_steps - 1
        self._schedule_phases = [_phase(top, "initial_lr", "max_lr")]
        if three_phase:
            self._schedule_phases += [_phase(2 * top, "max_lr", "initial_lr"), _phase(end, "initial_lr", "min_lr")]
        else:
            self._schedule_phases += [_phase(end, "max_lr", "min_lr")]
        self._anneal_func_type = anneal_strategy
        if last_epoch == -1:
            for group, peak, low, high in zip(optimizer.param_groups, peaks, lows, highs, strict=True):
                group.update(initial_lr=peak / div_factor, max_lr=peak, min_lr=peak / div_factor / final_div_factor)
                if cycle_momentum:
                    group.update(max_momentum=high, base_momentum=low)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        """The rates for `last_epoch`. This sets the momentum too."""
        step, start = self.last_epoch, 0.0
        require(self, step <= self.total_steps, f"at most {self.total_steps} steps", step)
        for phase in self._schedule_phases:
            if step <= phase["end_step"] or phase is self._schedule_phases[-1]:
                break
            start = phase["end_step"]
        progress = (step - start) / (phase["end_step"] - start) if phase["end_step"] != start else 1.0
        left = half_cosine(progress) if self._anneal_func_type == "cos" else 1 - progress

        def annealed(group: Group, what: str) -> float:
            first, last = group[phase[f"start_{what}"]], group[phase[f"end_{what}"]]
            return float(last + (first - last) * left)

        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            _set_momentum(group, self.use_beta1, annealed(group, "momentum"))
        return [annealed(group, "lr") for group in self.optimizer.param_groups]


def _phase(end_step: float, start_lr: str, end_lr: str) -> dict[str, Any]:
    """One stretch of the cycle, which names the options of a group to go from and to."""
    first, last = ("base_momentum" if lr == "max_lr" else "max_momentum" for lr in (start_lr, end_lr))
    return {"end_step": end_step, "start_lr": start_lr, "end_lr": end_lr, "start_momentum": first, "end_momentum": last}
