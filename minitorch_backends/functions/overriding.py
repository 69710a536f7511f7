"""`__torch_function__`: the router that offers calls to modes, subclasses of `Tensor` and other such classes."""

import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FrameType
from typing import Any

from minitorch_backends.core import routing
from minitorch_backends.core.routing import Call, Declined
from minitorch_backends.core.tensor import Tensor

_PLAIN = frozenset({Tensor, bool, int, float, str, slice, type(None), type(Ellipsis)})

# These take a subclass as mere data, so only a mode sees them.
_FOR_MODES = frozenset({"tensor", "as_tensor", "asarray"})
_FOR_NOBODY = frozenset({"__copy__", "as_subclass", "from_numpy", "frombuffer", "from_dlpack"})
_MADE_OF_OTHERS = frozenset({"__iter__"})

_METHOD_OF_OPERATOR = {
    "__add__": "add", "__radd__": "add", "__sub__": "sub", "__mul__": "mul", "__rmul__": "mul", "__truediv__": "div",
    "__matmul__": "matmul", "__mod__": "remainder", "__pow__": "pow", "__ne__": "ne", "__lt__": "lt", "__le__": "le",
    "__gt__": "gt", "__ge__": "ge",
}  # fmt: skip
"""The operators that an override sees as a method. It sees the rest as themselves."""


class _State(threading.local):
    modes: tuple[Any, ...] = ()
    modes_on = classes_on = True


state = _State()


class DisableTorchFunctionSubclass:
    """Inside this block, calls ignore the `__torch_function__` of their arguments. Modes still see them."""

    def __enter__(self) -> None:
        self._before = state.classes_on, state.modes_on
        state.classes_on = False

    def __exit__(self, *exception: object) -> None:
        state.classes_on, state.modes_on = self._before


class DisableTorchFunction(DisableTorchFunctionSubclass):
    """Inside this block, calls ignore every `__torch_function__`."""

    def __enter__(self) -> None:
        super().__enter__()
        state.modes_on = False


def disabled_torch_function_impl(
    func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
) -> Any:
    """As a subclass's `__torch_function__`, this makes functions treat it as a plain tensor."""
    with DisableTorchFunctionSubclass():
        return func(*args, **(kwargs or {}))


def overrides(cls: type) -> bool:
    """Whether instances of a class take over the calls that they are passed to."""
    found = getattr(cls, "__torch_function__", disabled_torch_function_impl)
    return found is not disabled_torch_function_impl and cls is not Tensor


def overriders(values: Iterable[Any], found: list[Any] | None = None, depth: int = 2) -> list[Any]:
    """One value of each class that overrides, from left to right, but with a subclass ahead of its parents."""
    found = [] if found is None else found
    for value in values:
        if (cls := type(value)) in _PLAIN:
            continue
        if overrides(cls):
            if all(type(other) is not cls for other in found):
                parents = (place for place, other in enumerate(found) if issubclass(cls, type(other)))
                found.insert(next(parents, len(found)), value)
        elif depth and isinstance(value, list | tuple) and not _PLAIN.issuperset(map(type, value)):
            overriders(value, found, depth - 1)
    return found


def active_mode() -> Any:
    """The innermost mode, or None."""
    return state.modes[-1] if state.modes and state.modes_on else None


def dispatch(
    name: str, func: Callable[..., Any], takers: Sequence[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """The first answer from the active mode and then `takers`."""
    types, given = tuple(map(type, takers)), (args, kwargs) if kwargs else (args,)
    if (mode := active_mode()) is not None:
        modes = state.modes
        state.modes = modes[:-1]
        try:
            if (result := mode.__torch_function__(func, types, *given)) is not NotImplemented:
                return result
        finally:
            state.modes = modes
    for taker in takers:
        if (result := taker.__torch_function__(func, types, *given)) is not NotImplemented:
            return result
    asked = [cls.__name__ for cls in (*([] if mode is None else [type(mode)]), *types)]
    raise Declined(f"{name}: no implementation found, since __torch_function__ returned NotImplemented for {asked}")


def _as_shown(call: Call) -> Callable[..., Any]:
    """What an override gets as `func`. For an attribute that is the `__get__` or `__set__` of its descriptor."""
    member = vars(Tensor).get(call.name.removesuffix("="))
    if isinstance(member, property) and call.function in (member.fget, member.fset):
        return (
            member.__get__ if call.function is member.fget else member.__set__ if call.args[1:] else member.__delete__
        )
    method = _METHOD_OF_OPERATOR.get(call.name)
    return call.function if method is None else getattr(Tensor, method)


def _route(call: Call) -> Any:
    name, function, _, args, kwargs = call
    takers = overriders((*args, *kwargs.values()) if kwargs else args) if state.classes_on else []
    if (not takers and active_mode() is None) or name in _MADE_OF_OTHERS:
        return NotImplemented
    if name in _FOR_NOBODY or (name in _FOR_MODES and active_mode() is None):
        with DisableTorchFunction():
            return function(*args, **kwargs)
    return dispatch(name, _as_shown(call), [] if name in _FOR_MODES else takers, args, kwargs)


def switch_on() -> None:
    """Look at the arguments of every call from now on."""
    routing.switch_on(_route, rank=0)


def _public_calls_that_hold_one(frame: FrameType | None) -> int:
    count = 0
    while frame is not None:
        if frame.f_code.co_qualname == "_routed.<locals>.checked":
            count += bool(overriders((*frame.f_locals["args"], *frame.f_locals["kwargs"].values())))
        frame = frame.f_back
    return count


def _wake(value: Any) -> None:
    # An inner call lets its error through, so that the call that starts again is the one that the user made.
    is_first = _route not in routing.routers and overriders([value], depth=4)
    if is_first and _public_calls_that_hold_one(sys._getframe()) < 2:
        switch_on()


routing.wakers.append(_wake)
