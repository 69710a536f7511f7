"""There is no cuDNN. Convolutions have one algorithm, which is deterministic, so only `allow_tf32` changes anything."""

import contextlib
import sys
from typing import Any

from minitorch_backends.backends.switches import Precision, Switch, attach, temporarily
from minitorch_backends.cuda.precision import switches

__all__ = [
    "allow_tf32", "benchmark", "benchmark_limit", "conv", "deterministic", "enabled", "flags", "fp32_precision",
    "is_acceptable", "is_available", "rnn", "version",
]  # fmt: skip

enabled, benchmark, benchmark_limit, deterministic = True, False, 10, False
allow_tf32: bool
fp32_precision: str


def _allow_tf32(allowed: bool) -> None:
    switches.tf32_in_layers = allowed


_PRECISION = Precision(lambda: switches.tf32_in_layers, _allow_tf32)
attach(__name__, allow_tf32=Switch(lambda: switches.tf32_in_layers, _allow_tf32), fp32_precision=_PRECISION)


class _Layers:
    __slots__ = ()
    fp32_precision = _PRECISION


conv = rnn = _Layers()


def is_available() -> bool:
    """False."""
    return False


def is_acceptable(tensor: Any) -> bool:
    """False, for any tensor."""
    return False


def version() -> None:
    """None, as in a PyTorch that was built without cuDNN."""


def flags(
    enabled: bool = False, benchmark: bool = False, benchmark_limit: int = 10, deterministic: bool = False,
    allow_tf32: bool = True,
) -> contextlib.AbstractContextManager[None]:  # fmt: skip
    """Set all the switches for a block."""
    return temporarily(
        sys.modules[__name__], enabled=enabled, benchmark=benchmark, benchmark_limit=benchmark_limit,
        deterministic=deterministic, allow_tf32=allow_tf32,
    )  # fmt: skip
