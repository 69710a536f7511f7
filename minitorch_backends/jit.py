"""TorchScript's entry points and annotations. Nothing is scripted or traced: code is handed back, and runs eagerly."""

import builtins
import copy
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any, Final, TypeVar

from minitorch_backends.nn import Module

__all__ = [
    "Attribute", "Final", "ScriptModule", "annotate", "export", "fork", "freeze", "ignore", "interface",
    "is_scripting", "is_tracing", "isinstance", "optimize_for_inference", "script", "script_if_tracing",
    "script_method", "trace", "trace_module", "unused", "wait",
]  # fmt: skip

T = TypeVar("T")


class ScriptModule(Module):
    """The base of modules in TorchScript's older style, which are ordinary ones here."""


def is_scripting() -> bool:
    """False: code is always run by Python."""
    return False


def is_tracing() -> bool:
    """False: nothing is traced."""
    return False


def _runnable(op: str, code: T) -> T:
    if not callable(code):
        raise TypeError(f"{op}: expected a function, a class or a module, got {type(code).__name__}")
    return code


def script(
    obj: T, optimize: bool | None = None, _frames_up: int = 0, _rcb: Any = None, example_inputs: Any = None
) -> T:
    """`obj` itself."""
    return obj


def trace(
    func: T, example_inputs: Any = None, optimize: bool | None = None, check_trace: bool = True,
    check_inputs: Any = None, check_tolerance: float = 1e-5, strict: bool = True, example_kwarg_inputs: Any = None,
) -> T:  # fmt: skip
    """`func` itself. It is not run on the examples, and its branches stay free to follow their inputs."""
    return _runnable("trace", func)


def trace_module(
    mod: T, inputs: dict[str, Any], optimize: bool | None = None, check_trace: bool = True, check_inputs: Any = None,
    check_tolerance: float = 1e-5, strict: bool = True, example_inputs_is_kwarg: bool = False,
) -> T:  # fmt: skip
    """`mod` itself, as with `trace`."""
    return _runnable("trace_module", mod)


def freeze(mod: Module, preserved_attrs: Sequence[str] | None = None, optimize_numerics: bool = True) -> Module:
    """A copy of a module in evaluation mode, whose weights need no gradients."""
    if mod.training:
        raise RuntimeError("freeze: the module must be in evaluation mode. Call eval() first.")
    return copy.deepcopy(mod).requires_grad_(False)


def optimize_for_inference(mod: Module, other_methods: Sequence[str] | None = None) -> Module:
    """A frozen copy of a module, in evaluation mode."""
    return freeze(mod.eval())


def export(fn: T) -> T:
    """`fn` itself: no function needs marking to be kept, or to be left to Python."""
    return fn


unused = interface = script_method = script_if_tracing = export


def ignore(drop: Any = False, **kwargs: Any) -> Any:
    """A decorator, with or without brackets, that leaves its function as it is."""
    return drop if callable(drop) or builtins.isinstance(drop, property | staticmethod | classmethod) else export


def annotate(the_type: Any, the_value: T) -> T:
    """`the_value`."""
    return the_value


def Attribute(value: T, type: Any) -> T:
    """`value`, as a scripted module would show it."""
    return value


def isinstance(obj: Any, target_type: Any) -> bool:
    """Python's `isinstance`, for types such as `list[Tensor]` too."""
    origin, parts = typing.get_origin(target_type), typing.get_args(target_type)
    if builtins.isinstance(target_type, tuple) or origin in (typing.Union, types.UnionType):
        return any(isinstance(obj, part) for part in parts or target_type)
    if target_type is Any or not builtins.isinstance(obj, origin or target_type):
        return target_type is Any
    if not parts:
        return True
    if origin is dict:
        return all(isinstance(key, parts[0]) and isinstance(value, parts[1]) for key, value in obj.items())
    if origin is tuple and parts[-1] is not ...:
        return len(obj) == len(parts) and all(map(isinstance, obj, parts))
    return all(isinstance(item, parts[0]) for item in obj)


class _Finished(typing.NamedTuple):
    result: Any

    def wait(self) -> Any:
        return self.result


def fork(func: Callable[..., Any], *args: Any, **kwargs: Any) -> _Finished:
    """Call `func` at once, and keep its result for `wait`."""
    return _Finished(func(*args, **kwargs))


def wait(future: _Finished) -> Any:
    """The result of a `fork`."""
    return future.wait()
