"""Whether autocast is on, and in which dtype, for the current thread or task."""

from collections.abc import Mapping
from contextvars import ContextVar

from minitorch_backends.backend import DType
from minitorch_backends.backend.dtypes import FLOAT32, HALVES
from minitorch_backends.core import devices, dtypes
from minitorch_backends.dispatch.stack import Stack, current_stack, set_stack
from minitorch_backends.transforms.autocast import Precisions

__all__ = [
    "get_autocast_cpu_dtype", "get_autocast_dtype", "get_autocast_gpu_dtype", "is_autocast_cpu_enabled",
    "is_autocast_enabled", "set_autocast_dtype", "set_autocast_enabled",
]  # fmt: skip

_defaults: ContextVar[Mapping[str, dtypes.dtype]] = ContextVar("autocast", default={"cpu": dtypes.bfloat16})  # noqa: B039


def device_type_of(op: str, name: str) -> str:
    """The type of device that a name stands for, which may be that of a backend."""
    if not isinstance(name, str):
        raise ValueError(f"{op}: device_type must be a string such as 'cpu' or 'cuda', got {name!r}")
    found = devices.device(name).type
    return found if found in devices.TYPES else devices.backend_for(name).device_type


def check_dtype(op: str, dtype: dtypes.dtype) -> None:
    """Refuse a dtype that autocast cannot run in."""
    if dtypes.numpy_dtype(op, dtype) not in HALVES | {FLOAT32}:
        raise ValueError(f"{op}: dtype must be bfloat16, float16 or float32, got {dtype}")


def _enabled() -> Mapping[str, DType]:
    layer = current_stack().layers.autocast
    return layer.by_device_type if isinstance(layer, Precisions) else {}


def stack_with(device_type: str, dtype: dtypes.dtype | None) -> Stack:
    """The current stack with autocast on for one type of device, or with no `dtype`, off."""
    chosen = {name: own for name, own in _enabled().items() if name != device_type}
    if dtype is not None:
        chosen[device_type] = dtype._numpy
    return current_stack().changed(autocast=Precisions(chosen) if chosen else None)


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether autocast is on for a type of device."""
    return device_type_of("is_autocast_enabled", device_type) in _enabled()


def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    """The dtype that autocast runs products in, or would if it were on."""
    name = device_type_of("get_autocast_dtype", device_type)
    return dtypes.FROM_NUMPY[_enabled()[name]] if name in _enabled() else _defaults.get().get(name, dtypes.float16)


def set_autocast_enabled(device_type: str | bool, enabled: bool | None = None) -> None:
    """Switch autocast without a block. A lone argument is `enabled`, for "cuda"."""
    if isinstance(device_type, bool):
        return set_autocast_enabled("cuda", device_type)
    name = device_type_of("set_autocast_enabled", device_type)
    set_stack(stack_with(name, get_autocast_dtype(name) if enabled else None))


def set_autocast_dtype(device_type: str, dtype: dtypes.dtype) -> None:
    """Change the dtype of the enclosing block, or outside any, the default."""
    name = device_type_of("set_autocast_dtype", device_type)
    check_dtype("set_autocast_dtype", dtype)
    if name in _enabled():
        set_stack(stack_with(name, dtype))
    else:
        _defaults.set({**_defaults.get(), name: dtype})


def is_autocast_cpu_enabled() -> bool:
    """`is_autocast_enabled("cpu")`."""
    return is_autocast_enabled("cpu")


def get_autocast_cpu_dtype() -> dtypes.dtype:
    """`get_autocast_dtype("cpu")`."""
    return get_autocast_dtype("cpu")


def get_autocast_gpu_dtype() -> dtypes.dtype:
    """`get_autocast_dtype("cuda")`."""
    return get_autocast_dtype("cuda")
