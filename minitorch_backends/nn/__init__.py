"""Layers, losses and the `Module` that models are made of."""

# ruff: noqa: F401, F403
# mypy: implicit-reexport
import importlib
from typing import TYPE_CHECKING, Any

from minitorch_backends.nn import common_types, functional, grad, init, modules, utils
from minitorch_backends.nn.modules import *
from minitorch_backends.nn.parameter import Buffer, Parameter, UninitializedBuffer, UninitializedParameter

if TYPE_CHECKING:
    from minitorch_backends.nn import attention, parallel
    from minitorch_backends.nn.parallel import DataParallel

__all__ = [name for name, value in globals().items() if isinstance(value, type) and value is not Any]
__all__ += ["DataParallel", "attention", "functional", "grad", "init", "utils"]


def __getattr__(name: str) -> Any:
    if name in ("attention", "parallel"):
        return importlib.import_module(f"{__name__}.{name}")
    if name == "DataParallel":
        return importlib.import_module(f"{__name__}.parallel").DataParallel
    raise AttributeError(f"{__name__} has no {name!r}. `minitorch scan` lists what a program lacks.")
