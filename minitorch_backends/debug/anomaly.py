"""Finds the first op that makes a NaN."""

import contextlib
from collections.abc import Iterator
from typing import Any

from minitorch_backends.backend import Decorator, Op
from minitorch_backends.backend.dtypes import FLOATS
from minitorch_backends.debug.calls import OpError, signature, user_line
from minitorch_backends.dispatch.stack import current_stack, set_stack
from minitorch_backends.tape.engine import current_pass


class _AnomalyBackend(Decorator):
    """Raises when a NaN comes from arguments that have none, or when a gradient has one for any reason."""

    def intercept(self, op: Op, args: tuple[Any, ...]) -> Any:
        if op.boundary:
            return super().intercept(op, args)
        # An op that overwrites destroys the evidence, so its arguments are looked at first.
        source = self._source(op, args) if op.writes else None
        result = super().intercept(op, args)
        if any(map(self._has_nan, result if isinstance(result, tuple) else (result,))):
            source = source if op.writes else self._source(op, args)
            if source is None or current_pass() is not None:
                what = "made a NaN" if source is None else f"passed on a NaN from its argument {source} to a gradient"
                raise OpError(f"{op.name}: {what}\n  in {signature(op, args)}\n  called from {user_line()}")
        return result

    def _source(self, op: Op, args: tuple[Any, ...]) -> str | None:
        return next((name for name, value in zip(op.parameters, args, strict=True) if self._has_nan(value)), None)

    def _has_nan(self, x: Any) -> bool:
        if isinstance(x, list | tuple):
            return any(map(self._has_nan, x))
        if isinstance(x, float):
            return x != x
        if getattr(x, "dtype", None) not in FLOATS or 0 in x.shape:
            return False
        flags = self.inner.isnan(x)
        return bool(
            self.inner.to_numpy(self.inner.amax(flags, tuple(range(len(x.shape))), False) if x.shape else flags)
        )


class set_detect_anomaly:
    """Switch anomaly detection on or off in this thread, from now on, or in a `with` until the block ends.

    With `check_nan=False`, nothing is checked, but errors in a backward pass still name the forward line.
    """

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        layers = current_stack().layers
        self._before = layers.locate is not None, _AnomalyBackend in layers.watchers
        _switch(mode, check_nan)

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        _switch(*self._before)


@contextlib.contextmanager
def detect_anomaly(check_nan: bool = True) -> Iterator[None]:
    """A block or function in which the first op to make a NaN raises `RuntimeError`, forward or backward."""
    with set_detect_anomaly(True, check_nan):
        yield


def _switch(mode: bool, check_nan: bool) -> None:
    stack = current_stack()
    watchers = tuple(watcher for watcher in stack.layers.watchers if watcher is not _AnomalyBackend)
    if mode and check_nan:
        watchers = (*watchers, _AnomalyBackend)
    set_stack(stack.changed(watchers=watchers, locate=user_line if mode else None))
