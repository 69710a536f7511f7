"""Settings of the whole process that the package has at its top level."""

import operator
from typing import Any

from minitorch_backends.core import devices, dtypes
from minitorch_backends.cuda import precision
from minitorch_backends.functions.conversion import TYPE_NAMES

_DEBUG_MODES = ("default", "warn", "error")
_interop_threads = 1


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Make every op give the same bits on every run. Only a GPU's scatters do not already, and they get slower.

    No op is left that would have to raise, so `warn_only` finds nothing to warn of.
    """
    if not isinstance(mode, bool):
        raise TypeError(f"use_deterministic_algorithms: mode must be a bool, got {mode!r}")
    precision.switches.deterministic, precision.switches.warn_only = mode, warn_only


def are_deterministic_algorithms_enabled() -> bool:
    """Whether `use_deterministic_algorithms` is on."""
    return precision.switches.deterministic


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """The `warn_only` that `use_deterministic_algorithms` was last given."""
    return precision.switches.warn_only


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    """`use_deterministic_algorithms`, as "default", "warn" or "error", or 0, 1 or 2."""
    if debug_mode not in (*_DEBUG_MODES, 0, 1, 2):
        raise RuntimeError(
            f"set_deterministic_debug_mode: expected one of {_DEBUG_MODES} or 0 to 2, got {debug_mode!r}"
        )
    use_deterministic_algorithms(debug_mode not in ("default", 0), warn_only=debug_mode in ("warn", 1))


def get_deterministic_debug_mode() -> int:
    """The number that `set_deterministic_debug_mode` would take for the present setting."""
    return 2 - precision.switches.warn_only if precision.switches.deterministic else 0


def set_default_tensor_type(t: Any, /) -> None:
    """Choose the default dtype and device by a class such as `cuda.DoubleTensor`, or its name."""
    *package, name = (t if isinstance(t, str) else f"{getattr(t, '__module__', '')}.{getattr(t, '__name__', t)}").split(
        "."
    )
    dtype = next((dtype for dtype, own in TYPE_NAMES.items() if f"{own}Tensor" == name), None)
    if dtype is None or not dtype.is_floating_point:
        raise TypeError(f"set_default_tensor_type: expected a floating point type such as FloatTensor, got {t!r}")
    if "cuda" in package or devices.get_default_device().type == "cuda":
        devices.set_default_device("cuda" if "cuda" in package else "cpu")
    dtypes.set_default_dtype(dtype)


def set_num_interop_threads(count: int, /) -> None:
    """Limit the threads that run ops side by side. No limit is ever passed: an op runs on the thread that calls it."""
    global _interop_threads
    if operator.index(count) < 1:
        raise RuntimeError(f"set_num_interop_threads: expected at least 1 thread, got {count}")
    _interop_threads = count


def get_num_interop_threads() -> int:
    """The limit, which is 1 at first."""
    return _interop_threads
