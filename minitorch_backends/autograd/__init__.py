"""Gradients: computing them, defining them, and checking them."""

import importlib
from typing import TYPE_CHECKING, Any

from minitorch_backends.autograd import forward_ad, functional, graph
from minitorch_backends.autograd.function import Function
from minitorch_backends.autograd.gradcheck import GradcheckError, gradcheck, gradgradcheck
from minitorch_backends.autograd.passes import backward, grad
from minitorch_backends.autograd.variable import Variable
from minitorch_backends.dispatch.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled

if TYPE_CHECKING:
    from minitorch_backends.autograd import profiler
    from minitorch_backends.debug.anomaly import detect_anomaly, set_detect_anomaly

__all__ = [
    "Function", "GradcheckError", "Variable", "backward", "detect_anomaly", "enable_grad", "forward_ad", "functional",
    "grad", "gradcheck", "gradgradcheck", "graph", "inference_mode", "no_grad", "profiler", "set_detect_anomaly",
    "set_grad_enabled",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name in ("detect_anomaly", "set_detect_anomaly"):
        return getattr(importlib.import_module("minitorch_backends.debug.anomaly"), name)
    if name == "profiler":
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"minitorch_backends.autograd has no {name!r}")
