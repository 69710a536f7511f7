"""How a table states a name: it works, it has no effect here, or it raises when used.

A module is named by its path below `torch`, with "" for the top. A table's module needs no file. Its entries are read
only where the package has no such name, so they give way to the real one.
"""

import enum
import functools
import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from minitorch_backends.core.calling import load

PACKAGE = "minitorch_backends"


class Kind(enum.Enum):
    """What using a name does."""

    WORKS = "works"
    NO_EFFECT = "has no effect"
    RAISES = "raises"


class Entry(NamedTuple):
    """One name of a table. `value` makes it, once."""

    kind: Kind
    reason: str
    value: Callable[[], Any]


_entries: dict[str, dict[str, Entry]] = {}


@functools.cache
def tables() -> dict[str, dict[str, Entry]]:
    """Every entry, by module and then by name."""
    load(f"{__package__}.tables")
    return _entries


def joined(*parts: str) -> str:
    """A dotted path, without its empty parts."""
    return ".".join(filter(None, parts))


def _module(path: str) -> dict[str, Entry]:
    if path:
        _module(path.rpartition(".")[0])
    return _entries.setdefault(path, {})


def _enter(module: str, name: str, kind: Kind, reason: str, make: Callable[[], Any]) -> None:
    _module(module)[name] = Entry(kind, reason, functools.cache(make))


def _itself(value: Any) -> Any:
    return value


def works(module: str, /, **values: Any) -> None:
    """Names that do what PyTorch's do, or answer truthfully."""
    _module(module)
    for name, value in values.items():
        _enter(module, name, Kind.WORKS, "", functools.partial(_itself, value))


def same_as(module: str, home: str, names: str = "", /, **renamed: str) -> None:
    """Names that are those of the package's module `home`, which is imported when one of them is first used."""
    for name, own in ({name: name for name in names.split()} | renamed).items():
        _enter(module, name, Kind.WORKS, "", functools.partial(pkgutil.resolve_name, f"{joined(PACKAGE, home)}:{own}"))


def no_effect(module: str, reason: str, /, **values: Any) -> None:
    """Names that do nothing, with the reason that this is right. A value is often `nothing`, `unchanged` or `Block`."""
    for name, value in values.items():
        _enter(module, name, Kind.NO_EFFECT, reason, functools.partial(_itself, value))


def raises(module: str, reason: str, names: str, /) -> None:
    """Names that can be imported, subclassed and put in annotations, and raise when called. "A.b" gives A a member."""
    members: dict[str, list[str]] = {}
    for name, _, member in (path.partition(".") for path in names.split()):
        members.setdefault(name, []).extend(filter(None, [member]))
    for name, own in members.items():
        _enter(
            module, name, Kind.RAISES, reason, functools.partial(_refusal, joined("torch", module), name, reason, own)
        )


def unusable(module: str, reason: str, /, **values: Any) -> None:
    """As `raises`, for values that do their own refusing."""
    for name, value in values.items():
        _enter(module, name, Kind.RAISES, reason, functools.partial(_itself, value))


def refuse(path: str, reason: str) -> NoReturn:
    """Raise the error of a name that is only there to be imported."""
    raise NotImplementedError(f"{path} is not supported by {PACKAGE}: {reason}.")


def _refusal(module: str, name: str, reason: str, members: list[str]) -> type:
    path = f"{module}.{name}"
    body = {
        "__new__": lambda *args, **kwargs: refuse(path, reason),
        "__class_getitem__": lambda cls, item: cls,
        "__module__": module,
        "__doc__": f"Raises: {reason}.",
    }
    return type(name, (), body | {member: _refusal(path, member, reason, []) for member in members})


def answer(value: Any) -> Callable[..., Any]:
    """A function that gives `value` whatever it is asked."""
    return lambda *args, **kwargs: value


nothing = answer(None)


def unchanged(function: Any = None, *args: Any, **kwargs: Any) -> Any:
    """A decorator, with or without arguments, that leaves its function as it is."""
    return function if callable(function) else _itself


class Block:
    """A context manager, or a decorator, that does nothing."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __enter__(self) -> "Block":
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def __call__(self, function: Any) -> Any:
        return function
