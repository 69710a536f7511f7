"""The table of rules, and the router that looks calls up in it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from minitorch_backends.core.calling import RIGHT_FOR_COMPLEX
from minitorch_backends.core.pairs import Pairs
from minitorch_backends.core.routing import Call, Router
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.dispatch.stack import current_stack, use_stack
from minitorch_backends.functions.complex_numbers import NEVER_COMPLEX, holds_complex

Function = TypeVar("Function", bound=Callable[..., Any])

RULES: dict[str, Router] = {}
"""By the name of the call."""

signature = functools.cache(inspect.signature)


def enter(names: str, take: Router) -> None:
    """Make `take` the rule of each of these calls, which are separated by spaces."""
    for name in names.split():
        if RULES.setdefault(name, take) is not take:
            raise RuntimeError(f"{name} has two complex rules")


def bind(call: Call) -> inspect.BoundArguments:
    """The arguments of a call, by the names of its function's parameters."""
    try:
        return signature(call.function).bind(*call.args, **call.kwargs)
    except TypeError as error:
        raise TypeError(f"{call.name}: {error}") from None


def rule(names: str) -> Callable[[Function], Function]:
    """Declare a rule that takes the call, and then the arguments of the public function."""

    def declare(function: Function) -> Function:
        def take(call: Call) -> Any:
            if not call.kwargs:
                return function(call, *call.args)
            bound = bind(call)
            return function(call, *bound.args, **bound.kwargs)

        enter(names, take)
        return function

    return declare


def formula(names: str) -> Callable[[Function], Function]:
    """Declare a rule that takes just the arguments of the public function."""

    def declare(function: Function) -> Function:
        rule(names)(lambda _, *args, **kwargs: function(*args, **kwargs))
        return function

    return declare


def route_complex(call: Call) -> Any:
    """Take a call that has a complex tensor, number, array or dtype among its arguments."""
    for x in (*call.args, *call.kwargs.values()) if call.kwargs else call.args:
        if type(x._value) is Pairs if type(x) is Tensor else type(x) not in NEVER_COMPLEX and holds_complex(x):
            break
    else:
        return NotImplemented
    name = call.name
    if (take := RULES.get(name)) is None:
        if name in RIGHT_FOR_COMPLEX or name.startswith(("fft.", "linalg.")):
            return NotImplemented
        raise NotImplementedError(f"{name}: not supported for complex tensors or numbers")
    stack = current_stack()
    if stack.layers.autocast is None:
        return take(call)
    # There is no complex half type to cast to.
    with use_stack(stack.for_backward(None)):
        return take(call)
