"""Attributes whose assignment changes a setting, on modules too."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any


class Switch:
    """An attribute that reads and writes a bool elsewhere."""

    def __init__(self, read: Callable[[], bool], write: Callable[[bool], None]) -> None:
        self._read, self._write = read, write

    def __get__(self, holder: object, owner: type | None = None) -> Any:
        return self._read()

    def __set__(self, holder: object, value: Any) -> None:
        self._write(bool(value))


class Precision(Switch):
    """An `fp32_precision`: whether TF32 is allowed, spelt "tf32" or "ieee". "none" asks for the default, "ieee"."""

    def __get__(self, holder: object, owner: type | None = None) -> Any:
        return "tf32" if self._read() else "ieee"

    def __set__(self, holder: object, value: Any) -> None:
        if value not in ("ieee", "tf32", "none"):
            raise RuntimeError(f"fp32_precision: expected 'ieee', 'tf32' or 'none', got {value!r}")
        self._write(value == "tf32")


def attach(module: str, **switches: Switch) -> None:
    """Make switches attributes of a module."""
    sys.modules[module].__class__ = type("Switchboard", (ModuleType,), switches)


@contextlib.contextmanager
def temporarily(holder: object, **values: Any) -> Iterator[None]:
    """Set attributes for a block."""
    before = {name: getattr(holder, name) for name in values}
    try:
        for name, value in values.items():
            setattr(holder, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(holder, name, value)
