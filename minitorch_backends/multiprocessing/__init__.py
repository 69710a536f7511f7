"""Python's `multiprocessing`, in which a tensor that goes to another process shares its memory with it."""

import multiprocessing as _standard
from multiprocessing import *  # noqa: F403
from multiprocessing import connection, context, managers, pool, queues  # noqa: F401

from minitorch_backends import nn as _nn  # noqa: F401  (so that its classes of tensors exist)
from minitorch_backends.functions.shared.segments import send_by_reference as _send_by_reference
from minitorch_backends.multiprocessing.spawn import (
    ProcessContext,
    ProcessExitedException,
    ProcessRaisedException,
    SpawnContext,
    spawn,
    start_processes,
)

__all__ = [
    "ProcessContext", "ProcessExitedException", "ProcessRaisedException", "SpawnContext", "get_all_sharing_strategies",
    "get_sharing_strategy", "set_sharing_strategy", "spawn", "start_processes",
]  # fmt: skip
__all__ += _standard.__all__

_send_by_reference()
_strategy = "file_descriptor"


def get_all_sharing_strategies() -> set[str]:
    """PyTorch's names for the ways to share. Both mean the same here: files without names, which cannot leak."""
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    """What `set_sharing_strategy` was last given."""
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """Choose one of `get_all_sharing_strategies`. A `DataLoader` needs neither, as its batches come through pipes."""
    global _strategy
    if new_strategy not in get_all_sharing_strategies():
        raise AssertionError(f"set_sharing_strategy: expected 'file_descriptor' or 'file_system', got {new_strategy!r}")
    _strategy = new_strategy
