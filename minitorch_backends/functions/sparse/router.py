"""The table of what public functions do with sparse tensors."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from minitorch_backends.core import calling, routing
from minitorch_backends.core.routing import Call, Encoded
from minitorch_backends.core.storage import lock
from minitorch_backends.core.tensor import Tensor

Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[[Call], Any]] = {}


class SparseValue(Encoded):
    """What the router looks for."""

    __slots__ = ()

    kind = "sparse"


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Declare what some functions do with a sparse argument. The rule takes their arguments."""

    def declare(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, lambda call: function(*call.args, **call.kwargs)))
        return function

    return declare


def shared_rule(*names: str) -> Callable[[Rule], Rule]:
    """As `rule`, but the rule takes the call first, since it treats several functions alike."""

    def declare(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, lambda call: function(call, *call.args, **call.kwargs)))
        return function

    return declare


def pass_on(*names: str) -> None:
    """Declare functions whose own bodies are right for sparse tensors."""
    RULES.update(dict.fromkeys(names, lambda call: call.body(*call.args, **call.kwargs)))


def unsupported(op: str, what: str = "sparse tensors") -> NotImplementedError:
    """The error for a call that has no rule."""
    return NotImplementedError(f"{op}: not supported for {what}. Use to_dense() first.")


def _has_sparse(arguments: Any) -> bool:
    for x in arguments:
        if isinstance(x, Tensor):
            if isinstance(x._value, SparseValue):
                return True
        elif (type(x) is list or type(x) is tuple) and x and isinstance(x[0], Tensor) and _has_sparse(x):
            return True
    return False


def _route(call: Call) -> Any:
    if not _has_sparse(call.args) and not (call.kwargs and _has_sparse(call.kwargs.values())):
        return NotImplemented
    if (found := RULES.get(call.name)) is None:
        raise unsupported(call.name)
    if call.name.endswith(("_", "=")) and not call.name.startswith("__"):
        with lock:
            return found(call)
    return found(call)


@functools.cache
def switch_on() -> None:
    """Load the rules and start taking calls."""
    calling.load(__name__.rpartition(".")[0])
    routing.switch_on(_route, rank=10)
