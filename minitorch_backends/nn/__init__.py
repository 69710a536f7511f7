"""Layers, losses and the `Module` that models are made of."""

# ruff: noqa: F401, F403
# mypy: implicit-reexport
import importlib
from typing import Any

from minitorch_backends.nn import common_types, functional, grad, init, modules, utils
from minitorch_backends.nn.modules import *
from minitorch_backends.nn.parameter import Buffer, Parameter, UninitializedBuffer, UninitializedParameter

__all__ = [name for name, value in globals().items() if isinstance(value, type) and value is not Any]
__all__ += ["functional", "grad", "init", "utils"]


def __getattr__(name: str) -> Any:
    if name == "parallel":
        return importlib.import_module(f"{__name__}.parallel")
    raise AttributeError(f"{__name__} has no {name!r}. The names that it supports are in docs/supported.md.")
