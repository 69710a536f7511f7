"""Streams and events. A device has one queue, so work already runs in an order that any of them could ask for."""

import contextlib
import time
from typing import Any, Self

from minitorch_backends.core.devices import DeviceLike, backend_for, device_of, same_device


class Stream:
    """The queue of a device. `priority` has nothing to compete with."""

    def __init__(self, device: DeviceLike = None, priority: int = 0) -> None:
        self._backend = backend_for("cuda" if device is None else device)
        self.device, self.priority = device_of(self._backend), priority

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and same_device(self._backend, other._backend)

    def __hash__(self) -> int:
        return hash(self.device)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def synchronize(self) -> None:
        """Wait for the queued work."""
        self._backend.synchronize()

    def query(self) -> bool:
        """True, after waiting for the queued work."""
        self.synchronize()
        return True

    def wait_stream(self, stream: "Stream") -> None:
        """Make later work wait for what is queued on `stream`."""
        if stream != self:
            stream.synchronize()

    def wait_event(self, event: "Event") -> None:
        """Nothing to wait for: an event is complete once it is recorded."""

    def record_event(self, event: "Event | None" = None) -> "Event":
        """Record `event`, or a new one."""
        event = event or Event()
        event.record(self)
        return event


class Event:
    """A point in a device's work. Recording one waits for that work, and reads the host's clock."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        self._timed = enable_timing
        self._time: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Mark the end of what is queued now."""
        (stream or Stream()).synchronize()
        self._time = time.perf_counter()

    def wait(self, stream: Stream | None = None) -> None:
        """Nothing to wait for."""

    def synchronize(self) -> None:
        """Nothing to wait for."""

    def query(self) -> bool:
        """True."""
        return True

    def elapsed_time(self, end_event: "Event") -> float:
        """The milliseconds from this event to another."""
        if self._time is None or end_event._time is None or not (self._timed and end_event._timed):
            raise ValueError("elapsed_time: both events must be made with enable_timing=True, and recorded")
        return 1000 * (end_event._time - self._time)


def current_stream(device: DeviceLike = None) -> Stream:
    """The queue of a device."""
    return Stream(device)


def stream(stream: Stream | None) -> contextlib.AbstractContextManager[Any]:
    """A block whose work goes to the queue of its device, as all work does."""
    return contextlib.nullcontext()
