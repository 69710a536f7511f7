"""Holds Ctrl-C back from work that cannot be left half done."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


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
