"""Which classes a file may have rebuilt: those that the program has admitted, and a few kinds that it has imported."""

import contextlib
import enum
import functools
import sys
import types
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any, Self, TypeAlias

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.random import Generator
from minitorch_backends.serialization import names
from minitorch_backends.serialization.pickles import Name
from minitorch_backends.serialization.reading import FileFormatError, quoted

Entry: TypeAlias = Any
"""A class or a function, or a pair of one and the full name that files know it by."""

_entries: list[Entry] = []

_NAMESPACES = ("argparse.Namespace", "types.SimpleNamespace")
_BASES = (OrderedDict, dict, tuple, types.SimpleNamespace, object)
_IMMUTABLE_TYPE = 1 << 8
"""The flag that classes written in C have."""


def add_safe_globals(safe_globals: Iterable[Entry]) -> None:
    """Trust these classes and functions: `load` calls them as `pickle` would, with whatever a file gives."""
    for entry in list(safe_globals):
        _spellings(entry)
        if entry not in _entries:
            _entries.append(entry)


def get_safe_globals() -> list[Entry]:
    """What has been admitted."""
    return list(_entries)


def clear_safe_globals() -> None:
    """Forget all that has been admitted."""
    _entries.clear()


class safe_globals(contextlib.ContextDecorator):
    """`add_safe_globals` for the length of a `with` block."""

    def __init__(self, safe_globals: Iterable[Entry]) -> None:
        self.safe_globals = list(safe_globals)

    def __enter__(self) -> Self:
        for entry in self.safe_globals:
            _spellings(entry)
        _entries.extend(self.safe_globals)
        return self

    def __exit__(self, *exception: object) -> None:
        for entry in self.safe_globals:
            if entry in _entries:
                _entries.remove(entry)


def _spellings(entry: Entry) -> dict[str, Any]:
    if isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], str):
        return {entry[1]: entry[0]}
    if not hasattr(entry, "__qualname__"):
        raise TypeError(f"safe_globals: expected a class, a function, or a pair of one and its name, got {entry!r}")
    return dict.fromkeys([f"{entry.__module__}.{entry.__qualname__}", str(names.torch_name(entry))], entry)


def admitted() -> dict[str, Any]:
    """What has been admitted, by full name."""
    return {name: value for entry in _entries for name, value in _spellings(entry).items()}


def refusal(name: Name, reason: str, imported_would_do: bool = False) -> FileFormatError:
    """The error for a name that is not rebuilt, with the way out."""
    flag = "pass weights_only=False, or " if imported_would_do else ""
    return FileFormatError(
        f"the pickle names {quoted(str(name))}, which {reason}. Code is never run because a file names it. If you "
        f"trust the file, {flag}import that and admit it with serialization.safe_globals([...]) or add_safe_globals."
    )


def is_class(value: Any) -> bool:
    """`isinstance(value, type)`, which would ask a proxy for its `__class__`."""
    return issubclass(type(value), type)


def inherited(cls: type, name: str) -> Any:
    """An attribute as a class or its bases hold it, or None. No descriptor or `__getattr__` runs."""
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)


def imported(name: Name) -> Any:
    """What a module that is already imported holds under a name, or None. A lazy module is not woken."""
    first, *rest = name.name.split(".")
    if (found := names.ours(name)) is not None or name.module.partition(".")[0] == "torch":
        return found
    if not issubclass(type(module := sys.modules.get(name.module)), types.ModuleType):
        return None
    found = vars(types.ModuleType)["__dict__"].__get__(module).get(first)
    for part in rest:
        if not is_class(found):
            return None
        found = vars(found).get("_member_map_", {}).get(part, vars(found).get(part))
    return found


@functools.cache
def _our_bases() -> set[type]:
    from minitorch_backends import nn, optim

    return {Tensor, Generator, nn.Module, optim.Optimizer, optim.lr_scheduler.LRScheduler}


def is_ours(value: Any) -> bool:
    """Whether a class or function is defined in this package."""
    return str(value.__module__).partition(".")[0] == names.PACKAGE


def allocator(cls: type) -> Any:
    """The built-in class that holds the memory of an instance of `cls`."""
    return next(base for base in cls.__mro__ if base.__flags__ & _IMMUTABLE_TYPE)


def objection(cls: Any) -> str | None:
    """Why instances of `cls` cannot be rebuilt by setting their attributes alone, or None if they can."""
    if not is_class(cls):
        return "is not a class"
    if enum.Enum in cls.__mro__:
        return None
    if not (
        f"{cls.__module__}.{cls.__qualname__}" in _NAMESPACES
        or inherited(cls, "__dataclass_fields__") is not None
        or (tuple in cls.__mro__ and inherited(cls, "_fields") is not None)
        or not _our_bases().isdisjoint(cls.__mro__)
        or names.torch_name(cls) is not None
    ):
        return "is not a module, an optimizer, a namespace, a path, an enum, a dataclass or a named tuple"
    if inherited(cls, "__del__") is not None:
        return "has a __del__ that would run on the file's values"
    if allocator(cls) not in _BASES:
        return f"is built on {allocator(cls).__name__}"
    for base in cls.__mro__:
        # Ours only bring old states up to date, and that of a dataclass with slots only sets its fields.
        restore = vars(base).get("__setstate__")
        if restore is not None and not is_ours(base) and getattr(restore, "__module__", "") != "dataclasses":
            return "has a __setstate__ that would run on the file's values"
    return None
