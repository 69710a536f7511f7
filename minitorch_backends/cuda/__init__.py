"""NVIDIA GPUs. The device's code is in this folder; the names of `torch.cuda` come from `accelerator.cuda`."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from minitorch_backends.accelerator.cuda import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name == "amp":
        return importlib.import_module(f"{__name__}.amp")
    # `from minitorch_backends.cuda import launch` asks here first, and must not load the layers above.
    if name != "__all__" and (
        not name.isidentifier() or name[0] == "_" or importlib.util.find_spec(f".{name}", __name__)
    ):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module("minitorch_backends.accelerator.cuda"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__getattr__("__all__"))
