"""The older home of `func.functional_call`."""

from collections.abc import Mapping
from typing import Any

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.nn.modules.module import Module

__all__ = ["functional_call"]


def functional_call(
    module: Module, parameters_and_buffers: Mapping[str, Tensor], args: Any = None,
    kwargs: dict[str, Any] | None = None, *, tie_weights: bool = True, strict: bool = False,
) -> Any:  # fmt: skip
    """See `func.functional_call`."""
    from minitorch_backends.func import modules  # here, so that `nn` does not load every transform

    return modules.functional_call(module, parameters_and_buffers, args, kwargs, tie_weights=tie_weights, strict=strict)
