"""Switching autocast on and off."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

from minitorch_backends.backend.dtypes import BFLOAT16, FLOAT16, HALVES
from minitorch_backends.core import devices, dtypes
from minitorch_backends.dispatch.stack import current_stack, use_stack
from minitorch_backends.transforms.autocast import Precisions

Function = TypeVar("Function", bound=Callable[..., Any])


class autocast:
    """A block or function in which products and convolutions on one type of device run in a half type.

    `dtype` defaults to that of an enclosing block, or else to bfloat16 on "cpu" and float16 elsewhere.
    `cache_enabled` only permits casts of weights to be reused, and none ever is.
    """

    def __init__(
        self,
        device_type: str,
        dtype: dtypes.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"autocast: device_type must be a string such as 'cpu' or 'cuda', got {device_type!r}")
        self._device_type = devices.device(device_type).type
        if self._device_type not in ("cpu", "cuda"):
            self._device_type = devices.backend_for(device_type).device_type
        self._dtype = None if dtype is None else dtypes.numpy_dtype("autocast", dtype)
        if enabled and self._dtype is not None and self._dtype not in HALVES | {dtypes.float32._numpy}:
            raise ValueError(f"autocast: dtype must be bfloat16, float16 or float32, got {dtype}")
        self._enabled = enabled
        self._open: list[contextlib.AbstractContextManager[None]] = []

    def _block(self) -> contextlib.AbstractContextManager[None]:
        stack = current_stack()
        outer = stack.layers.autocast
        chosen = dict(outer.by_device_type) if isinstance(outer, Precisions) else {}
        inherited = chosen.pop(self._device_type, BFLOAT16 if self._device_type == "cpu" else FLOAT16)
        if self._enabled:
            chosen[self._device_type] = inherited if self._dtype is None else self._dtype
        return use_stack(stack.changed(autocast=Precisions(chosen) if chosen else None))

    def __enter__(self) -> Self:
        self._open.append(self._block())
        self._open[-1].__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._open.pop().__exit__(None, None, None)

    def __call__(self, function: Function) -> Function:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self._block():
                return function(*args, **kwargs)

        return cast(Function, call)
