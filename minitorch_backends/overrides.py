"""Taking over the package's functions with `__torch_function__`, and letting others take over yours."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from minitorch_backends.core import calling
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions import overriding
from minitorch_backends.functions.overriding import state
from minitorch_backends.functions.subclasses import unwrapped_getters as get_default_nowrap_functions

__all__ = [
    "BaseTorchFunctionMode", "TorchFunctionMode", "get_default_nowrap_functions", "handle_torch_function",
    "has_torch_function", "has_torch_function_unary", "has_torch_function_variadic", "is_tensor_like",
    "is_tensor_method_or_property", "resolve_name", "wrap_torch_function",
]  # fmt: skip


class TorchFunctionMode:
    """Inside its `with` block, its `__torch_function__` gets every call of this thread, but for those that it makes."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __torch_function__")

    def __enter__(self) -> Self:
        overriding.switch_on()
        state.modes = (*state.modes, self)
        return self

    def __exit__(self, *exception: object) -> None:
        state.modes = state.modes[:-1]


class BaseTorchFunctionMode(TorchFunctionMode):
    """A mode that passes every call on."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        return func(*args, **(kwargs or {}))


def _takers(values: Iterable[Any]) -> list[Any]:
    return overriding.overriders(values, depth=0) if state.classes_on else []


def has_torch_function(relevant_args: Iterable[Any], /) -> bool:
    """Whether a mode or one of these values would take over a call."""
    return bool(_takers(relevant_args)) or overriding.active_mode() is not None


def has_torch_function_unary(value: Any, /) -> bool:
    """`has_torch_function` of one value."""
    return has_torch_function((value,))


def has_torch_function_variadic(*values: Any) -> bool:
    """`has_torch_function` of its arguments."""
    return has_torch_function(values)


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    """Hand the call `public_api(*args, **kwargs)` to the active mode, or to the `relevant_args` that override."""
    name = getattr(public_api, "__name__", repr(public_api))
    return overriding.dispatch(name, public_api, _takers(relevant_args), args, kwargs)


def wrap_torch_function(dispatcher: Callable[..., Iterable[Any]]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that lets a function be overridden. `dispatcher` picks the relevant ones from its arguments."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def offered(*args: Any, **kwargs: Any) -> Any:
            relevant = tuple(dispatcher(*args, **kwargs))
            if has_torch_function(relevant):
                return handle_torch_function(offered, relevant, *args, **kwargs)
            return function(*args, **kwargs)

        return offered

    return decorate


def is_tensor_like(inp: Any) -> bool:
    """Whether `inp` is a tensor, or has a `__torch_function__`."""
    return hasattr(type(inp), "__torch_function__")


def is_tensor_method_or_property(func: Callable[..., Any]) -> bool:
    """Whether the `func` of an override belongs to `Tensor`. Here `Tensor.add` is `add` itself."""
    owner = getattr(func, "__self__", func)
    return any(member is owner for member in vars(Tensor).values())


def resolve_name(f: Callable[..., Any]) -> str | None:
    """The name that PyTorch has for the `func` of an override, such as "torch.add", or None."""
    owner, own = getattr(f, "__self__", None), getattr(f, "__name__", "")
    tables = {
        namespace: {name: declared.value for name, declared in table.items()}
        for namespace, table in calling.DECLARED.items()
        if namespace != calling.METHODS
    }
    for namespace, table in (*sorted(tables.items()), (calling.METHODS, vars(Tensor))):
        prefix = f"torch.{namespace}." if namespace else "torch."
        if table.get(own) is f:
            return prefix + own
        for name, member in table.items():
            if isinstance(member, property) and member is owner:
                return f"{prefix}{name}.{own}"
    return None
