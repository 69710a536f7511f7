"""Layers that pad."""

from typing import ClassVar

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.creation import Sizes
from minitorch_backends.nn import functional as F
from minitorch_backends.nn.functional.operands import per_axis
from minitorch_backends.nn.modules.layer import Layer


class _Pad(Layer):
    _rank: ClassVar[int]
    _mode: ClassVar[str] = "constant"
    value: float = 0.0

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = per_axis(type(self).__name__, "padding", padding, 2 * self._rank)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return super().extra_repr() or str(self.padding)


class _ConstantPad(_Pad):
    _shown = ("padding", "value")

    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ZeroPad1d(_Pad):
    """Pads the last dimension with zeros."""

    _rank = 1


class ZeroPad2d(_Pad):
    """Pads the last two dimensions with zeros."""

    _rank = 2


class ZeroPad3d(_Pad):
    """Pads the last three dimensions with zeros."""

    _rank = 3


class ConstantPad1d(_ConstantPad):
    """Pads the last dimension with one value."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two dimensions with one value."""

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """Pads the last three dimensions with one value."""

    _rank = 3


class ReflectionPad1d(_Pad):
    """Pads the last dimension with its mirror image."""

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads the last two dimensions with their mirror image."""

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pads the last three dimensions with their mirror image."""

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pads the last dimension with its end values."""

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads the last two dimensions with their end values."""

    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pads the last three dimensions with their end values."""

    _rank, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Pads the last dimension with its other end."""

    _rank, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pads the last two dimensions with their other ends."""

    _rank, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """Pads the last three dimensions with their other ends."""

    _rank, _mode = 3, "circular"
