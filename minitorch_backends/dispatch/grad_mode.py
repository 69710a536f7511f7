"""Switching recording on and off, for the current thread or task."""

import functools
import inspect
from collections.abc import Callable, Generator
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from minitorch_backends.backend.levels import next_level_number
from minitorch_backends.dispatch.stack import current_stack
from minitorch_backends.tape.mode import muted_below

Function = TypeVar("Function", bound=Callable[..., Any])

_inference: ContextVar[bool] = ContextVar("inference", default=False)


def is_inference_mode_enabled() -> bool:
    """Whether this is inside `inference_mode`."""
    return _inference.get()


def is_grad_enabled() -> bool:
    """Whether ops are being recorded."""
    return current_stack().newest_tape >= muted_below.get()


class _GradMode:
    """A context manager, and a decorator of functions and generator functions."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._previous: list[int] = []

    def __enter__(self) -> None:
        self._previous.append(muted_below.get())
        muted_below.set(0 if self._enabled else next_level_number())

    def __exit__(self, *exception: object) -> None:
        muted_below.set(self._previous.pop())

    def clone(self) -> "_GradMode":
        """A block of the same mode that has not been entered."""
        return _GradMode(self._enabled)

    def __call__(self, function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self.clone():
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator = function(*args, **kwargs)
            resume, message = generator.send, None
            while True:
                try:
                    with self.clone():
                        item = resume(message)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, message = generator.send, (yield item)
                except BaseException as error:
                    resume, message = generator.throw, error

        return cast(Function, functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call))


class _BareDecorator(_GradMode):
    """Also works as a decorator without brackets."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls()(args[0]) if args and callable(args[0]) else super().__new__(cls)


class no_grad(_BareDecorator):
    """Record nothing in a block or function."""

    def __init__(self) -> None:
        super().__init__(False)


class enable_grad(_BareDecorator):
    """Record in a block or function, even inside `no_grad`."""

    def __init__(self) -> None:
        super().__init__(True)


class inference_mode(_BareDecorator):
    """As `no_grad` if `mode` is true, and as `enable_grad` if not."""

    def __init__(self, mode: bool = True) -> None:
        super().__init__(not mode)
        self._outer: list[bool] = []

    def __enter__(self) -> None:
        super().__enter__()
        self._outer.append(_inference.get())
        _inference.set(not self._enabled)

    def __exit__(self, *exception: object) -> None:
        _inference.set(self._outer.pop())
        super().__exit__()

    def clone(self) -> "inference_mode":
        """A block of the same mode that has not been entered."""
        return inference_mode(not self._enabled)


class set_grad_enabled(_GradMode):
    """Switch recording at once. As a context manager or decorator, it switches back afterwards."""

    def __init__(self, mode: bool) -> None:
        super().__init__(mode)
        super().__enter__()

    def __enter__(self) -> None:
        if not self._previous:
            super().__enter__()

    def __call__(self, function: Function) -> Function:
        self.__exit__()
        return super().__call__(function)
