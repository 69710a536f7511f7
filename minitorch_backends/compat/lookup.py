"""What a name below `torch` is here: the package's own, an entry of a table, or missing. This needs no alias."""

import functools
import importlib
import importlib.util
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from minitorch_backends.compat.names import PACKAGE, Entry, joined, tables

_own_getattr: dict[ModuleType, Any] = {}
"""For each module that has been given the tables' names, the `__getattr__` that it came with, or None."""


def missing(path: str) -> str:
    """The sentence for a name that is nowhere."""
    return (
        f"{path} is not provided by {PACKAGE}, which stands in for PyTorch here "
        "(`minitorch scan PATH` lists every such name in a program)."
    )


def own_spec(path: str) -> ModuleSpec | None:
    """Where the package's own module of this path is, if it has one."""
    try:
        return importlib.util.find_spec(joined(PACKAGE, path))
    except ModuleNotFoundError as error:
        if (error.name or "").startswith(PACKAGE):
            return None
        raise


@functools.cache
def _table_module(path: str) -> ModuleType:
    spec = ModuleSpec(joined("torch", path), None, is_package=True)
    module = importlib.util.module_from_spec(spec)
    vars(module)["__all__"] = [name for name in tables()[path] if not name.startswith("_")]
    extend(module, path)
    return module


def find_module(path: str) -> ModuleType | None:
    """The module that `torch.<path>` is."""
    if own_spec(path):
        return importlib.import_module(joined(PACKAGE, path))
    return _table_module(path) if path in tables() else None


def find_member(module: ModuleType, path: str, name: str) -> tuple[Any, Entry | None]:
    """A name of the module `torch.<path>`, and its entry if it comes from a table."""
    entry = tables().get(path, {}).get(name)
    if name in vars(module):
        value = vars(module)[name]
        return value, entry if entry and module in _own_getattr and value is entry.value() else None
    if own := _own_getattr.get(module, vars(module).get("__getattr__")):
        try:
            return own(name), None
        except AttributeError:
            pass
    if entry:
        return entry.value(), entry
    is_module_name = joined(path, name) in tables() or (name.isidentifier() and not name.startswith("__"))
    if is_module_name and (child := find_module(joined(path, name))):
        return child, None
    raise AttributeError(missing(joined("torch", path, name)), name=name, obj=module)


def extend(module: ModuleType, path: str) -> None:
    """Give a module the names of its table, and its submodules as attributes, as PyTorch has imported its own."""
    if module not in _own_getattr:
        _own_getattr[module] = vars(module).get("__getattr__")
        vars(module)["__getattr__"] = lambda name: find_member(module, path, name)[0]
    if any(other.startswith(f"{path}.") for other in tables()):
        vars(module).setdefault("__path__", [])
