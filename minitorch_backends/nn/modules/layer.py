"""What the built-in layers share."""

from collections.abc import Iterable
from typing import Any, ClassVar

from minitorch_backends.core import dtypes
from minitorch_backends.core.devices import DeviceLike
from minitorch_backends.functions.creation import empty
from minitorch_backends.nn import init
from minitorch_backends.nn.modules.module import Module
from minitorch_backends.nn.parameter import Parameter


class _Shortcut:
    """Finds a parameter without `__getattr__`, which Python 3.11 reaches only by way of a slow exception."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, module: Module | None, owner: type) -> Any:
        if module is not None and self.name in (parameters := module._parameters):
            return parameters[self.name]
        raise AttributeError(f"{owner.__name__!r} object has no attribute {self.name!r}")


class Layer(Module):
    """A module that prints its settings from a list of their names."""

    weight: Any = _Shortcut("weight")
    bias: Any = _Shortcut("bias")

    _shown: ClassVar[tuple[str, ...]] = ()
    _shown_unless: ClassVar[dict[str, Any]] = {}
    """Settings that are left out when they have these values."""

    def extra_repr(self) -> str:
        changed = [name for name, usual in self._shown_unless.items() if getattr(self, name) != usual]
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in (*self._shown, *changed))

    def _add_parameter(
        self, name: str, shape: Iterable[int], device: DeviceLike, dtype: dtypes.dtype | None, wanted: bool = True
    ) -> None:
        """Register a parameter that is yet to be filled, or None if it is not `wanted`."""
        self.register_parameter(name, Parameter(empty(tuple(shape), device=device, dtype=dtype)) if wanted else None)


def fill_uniform(fan: int, *parameters: Parameter | None) -> None:
    """PyTorch's usual start: uniform values within `1 / sqrt(fan)` of zero."""
    bound = fan**-0.5 if fan else 0.0
    for parameter in parameters:
        if parameter is not None:
            init.uniform_(parameter, -bound, bound)


def fill_neutral(scale: Parameter | None, shift: Parameter | None) -> None:
    """The start of a norm: a scale and a shift that change nothing."""
    if scale is not None:
        init.ones_(scale)
    if shift is not None:
        init.zeros_(shift)
