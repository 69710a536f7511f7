"""Loss scaling, which keeps small float16 gradients from rounding to zero."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypeVar, cast

from minitorch_backends.core import devices, dtypes
from minitorch_backends.core.promotion import widened
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.dispatch.grad_mode import no_grad

Outputs = TypeVar("Outputs", bound=Tensor | Iterable[Any])

_FLOAT32 = dtypes.finfo(dtypes.float32)
_STATE_KEYS = ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")


class _Optimizer(Protocol):
    @property
    def param_groups(self) -> list[dict[str, Any]]: ...

    def step(self) -> Any: ...


class GradScaler:
    """Multiplies the loss by a large number, divides the gradients by it, and skips the steps that overflow.

    The scale is a number on the host, so one scaler serves every device, whichever `device` names.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        devices.device(device)
        self._enabled = enabled
        self._configure(init_scale, growth_factor, backoff_factor, growth_interval, 0)
        self._overflowed: dict[int, bool] = {}
        """For each optimizer unscaled since the last update, whether a gradient was not finite."""
        self._stepped: set[int] = set()

    def _configure(self, scale: float, growth: float, backoff: float, interval: int, clean_steps: int) -> None:
        if self._enabled and not (0 < scale < math.inf and growth > 1 and 0 < backoff < 1 and interval >= 1):
            raise ValueError(
                "GradScaler: expected a positive, finite scale, growth_factor > 1, 0 < backoff_factor < 1 and "
                f"growth_interval >= 1, got {scale}, {growth}, {backoff} and {interval}"
            )
        self._scale, self._growth_factor, self._backoff_factor = float(scale), growth, backoff
        self._growth_interval, self._clean_steps = interval, clean_steps

    def scale(self, outputs: Outputs) -> Outputs:
        """A tensor, or each of several, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            return cast(Outputs, (outputs if outputs.ndim else widened(outputs)) * self._scale)
        if isinstance(outputs, str) or not isinstance(outputs, Iterable):
            raise ValueError(f"scale: expected a tensor or an iterable of tensors, got {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        return cast(Outputs, type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled)

    def unscale_(self, optimizer: _Optimizer) -> None:
        """Divide an optimizer's gradients by the scale, such as to clip them. Otherwise `step` does it."""
        if not self._enabled:
            return
        if id(optimizer) in self._overflowed:
            called = "step()" if id(optimizer) in self._stepped else "unscale_()"
            raise RuntimeError(f"unscale_: {called} has already been called on this optimizer since the last update()")
        grads = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        if any(grad.dtype == dtypes.float16 for grad in grads):
            raise ValueError("unscale_: float16 gradients cannot be unscaled. Keep the parameters in float32.")
        finite: dict[devices.device, Tensor] = {}
        with no_grad():
            for grad in grads:
                grad.mul_(1 / self._scale)
                flag = (grad._values() if grad.is_sparse else grad).isfinite().all()
                finite[grad.device] = finite[grad.device] & flag if grad.device in finite else flag
        self._overflowed[id(optimizer)] = not all(finite.values())

    def step(self, optimizer: _Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscale the gradients, and run `optimizer.step` unless one of them is infinite or NaN."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs or any(map(callable, args)):
            raise RuntimeError("step: a closure is not supported, because its gradients would not be unscaled")
        if id(optimizer) in self._stepped:
            raise RuntimeError("step: step() has already been called on this optimizer since the last update()")
        if id(optimizer) not in self._overflowed:
            self.unscale_(optimizer)
        self._stepped.add(id(optimizer))
        return None if self._overflowed[id(optimizer)] else optimizer.step(*args, **kwargs)

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """End an iteration: shrink the scale after an overflow, and grow it after `growth_interval` without one."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._change("scale", float(new_scale))
        elif not self._overflowed:
            raise RuntimeError("update: no gradients were checked. Call step() or unscale_() first.")
        elif any(self._overflowed.values()):
            self._scale, self._clean_steps = max(self._scale * self._backoff_factor, _FLOAT32.tiny), 0
        else:
            self._clean_steps += 1
            if self._clean_steps >= self._growth_interval:
                grown = self._scale * self._growth_factor
                self._scale, self._clean_steps = grown if grown <= _FLOAT32.max else self._scale, 0
        self._overflowed.clear()
        self._stepped.clear()

    def is_enabled(self) -> bool:
        """Whether this scaler does anything."""
        return self._enabled

    def get_scale(self) -> float:
        """The present scale, or 1 if scaling is off."""
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        """What the scale is multiplied by when it grows."""
        return self._growth_factor

    def get_backoff_factor(self) -> float:
        """What the scale is multiplied by after an overflow."""
        return self._backoff_factor

    def get_growth_interval(self) -> int:
        """How many iterations without an overflow make the scale grow."""
        return self._growth_interval

    def set_growth_factor(self, new_factor: float) -> None:
        """Change the growth factor."""
        self._change("growth_factor", new_factor)

    def set_backoff_factor(self, new_factor: float) -> None:
        """Change the backoff factor."""
        self._change("backoff_factor", new_factor)

    def set_growth_interval(self, new_interval: int) -> None:
        """Change the growth interval."""
        self._change("growth_interval", new_interval)

    def _change(self, key: str, value: float) -> None:
        self.load_state_dict({**self.state_dict(), key: value})

    def state_dict(self) -> dict[str, Any]:
        """The scale and its settings, or nothing if scaling is off."""
        values = self._scale, self._growth_factor, self._backoff_factor, self._growth_interval, self._clean_steps
        return dict(zip(_STATE_KEYS, values, strict=True)) if self._enabled else {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go back to a state from `state_dict`."""
        if not self._enabled:
            return
        if missing := [key for key in _STATE_KEYS if key not in state_dict]:
            raise RuntimeError(f"load_state_dict: {missing} are missing. Was the state saved by a disabled GradScaler?")
        self._configure(*(state_dict[key] for key in _STATE_KEYS))
