"""Holds Ctrl-C back from work that cannot be left half done."""

import contextlib
import importlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType, ModuleType

_whole: dict[str, ModuleType] = {}


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Deliver Ctrl-C when the block ends. A half-imported or half-set-up compiler stays broken for the process."""
    handler = signal.getsignal(signal.SIGINT)
    # Python runs signal handlers in the main thread alone.
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    presses: list[FrameType | None] = []
    try:
        signal.signal(signal.SIGINT, lambda number, frame: presses.append(frame))
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if presses:
            handler(signal.SIGINT, presses[0])


def imported(name: str) -> ModuleType:
    """A module that is imported on first use, and then whole."""
    if name in _whole:
        return _whole[name]
    with uninterrupted():
        return _whole.setdefault(name, importlib.import_module(name))
