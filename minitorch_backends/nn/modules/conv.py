"""Convolution layers."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from minitorch_backends.backend import Shape, Window
from minitorch_backends.core import dtypes
from minitorch_backends.core.devices import DeviceLike
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.creation import Sizes
from minitorch_backends.nn import functional as F
from minitorch_backends.nn.functional.convolution import smallest_input
from minitorch_backends.nn.functional.operands import per_axis
from minitorch_backends.nn.modules.layer import Layer, fill_uniform

_CONVOLUTIONS = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}
_TRANSPOSED = {1: F.conv_transpose1d, 2: F.conv_transpose2d, 3: F.conv_transpose3d}


class _ConvNd(Layer):
    """The settings and parameters of any convolution."""

    _rank: ClassVar[int]
    transposed: ClassVar[bool] = False

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes | str = 0,
        dilation: Sizes = 1, groups: int = 1, bias: bool = True, padding_mode: str = "zeros",
        device: DeviceLike = None, dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        name = type(self).__name__
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_axis(name, "kernel_size", kernel_size, self._rank)
        self.stride = per_axis(name, "stride", stride, self._rank)
        self.padding: Any = padding if isinstance(padding, str) else per_axis(name, "padding", padding, self._rank)
        self.dilation = per_axis(name, "dilation", dilation, self._rank)
        self.output_padding: Shape = (0,) * self._rank
        self.padding_mode = padding_mode
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{name}: {in_channels} and {out_channels} channels do not divide into {groups} groups")
        if isinstance(padding, str) and padding != "valid" and (padding != "same" or max(self.stride) > 1):
            raise ValueError(f"{name}: padding must be sizes, 'valid', or 'same' with stride 1, got {padding!r}")
        if padding_mode != "zeros" and (self.transposed or padding_mode not in ("reflect", "replicate", "circular")):
            raise ValueError(f"{name}: padding_mode {padding_mode!r} is not supported")
        first, second = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self._add_parameter("weight", (first, second // groups, *self.kernel_size), device, dtype)
        self._add_parameter("bias", (out_channels,), device, dtype, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fill_uniform(math.prod(self.weight.shape[1:]), self.weight, self.bias)

    def extra_repr(self) -> str:
        nothing = (0,) * self._rank
        optional = [
            ("padding", self.padding, nothing), ("dilation", self.dilation, (1,) * self._rank),
            ("output_padding", self.output_padding, nothing), ("groups", self.groups, 1),
            ("bias", self.bias is not None, True), ("padding_mode", self.padding_mode, "zeros"),
        ]  # fmt: skip
        changed = "".join(f", {name}={value}" for name, value, usual in optional if value != usual)
        return f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}{changed}"


class _Conv(_ConvNd):
    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Subclasses written for PyTorch call this with a weight of their own."""
        padding = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            reaches = [(taps - 1) * gap for taps, gap in zip(self.kernel_size, self.dilation, strict=True)]
            totals = reaches if padding == "same" else [2 * size for size in padding]
            amounts = [amount for total in reversed(totals) for amount in (total // 2, total - total // 2)]
            input, padding = F.pad(input, amounts, self.padding_mode), 0
        return _CONVOLUTIONS[self._rank](input, weight, bias, self.stride, padding, self.dilation, self.groups)


class _ConvTranspose(_ConvNd):
    transposed = True

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes = 0,
        output_padding: Sizes = 0, groups: int = 1, bias: bool = True, dilation: Sizes = 1,
        padding_mode: str = "zeros", device: DeviceLike = None, dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = per_axis(type(self).__name__, "output_padding", output_padding, self._rank)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size` chooses among the sizes that a strided convolution would reduce to that of `input`."""
        extras = self.output_padding if output_size is None else self._padding_for(input, output_size)
        return _TRANSPOSED[self._rank](
            input, self.weight, self.bias, self.stride, self.padding, extras, self.groups, self.dilation
        )

    def _padding_for(self, input: Tensor, output_size: Sequence[int]) -> Shape:
        window = Window(self.kernel_size, self.stride, self.padding, self.dilation, input.shape[-self._rank :])
        smallest = smallest_input(window)
        if len(output_size) in (self._rank, input.ndim):
            extras = tuple(size - least for size, least in zip(output_size[-self._rank :], smallest, strict=True))
            if all(0 <= extra < step for extra, step in zip(extras, self.stride, strict=True)):
                return extras
        raise ValueError(
            f"{type(self).__name__}: output_size {list(output_size)} must exceed {smallest} by less than the stride "
            f"{list(self.stride)}"
        )


class Conv1d(_Conv):
    """`functional.conv1d` with learned filters."""

    _rank = 1


class ConvTranspose1d(_ConvTranspose):
    """`functional.conv_transpose1d` with learned filters."""

    _rank = 1


class Conv2d(_Conv):
    """`functional.conv2d` with learned filters."""

    _rank = 2


class ConvTranspose2d(_ConvTranspose):
    """`functional.conv_transpose2d` with learned filters."""

    _rank = 2


class Conv3d(_Conv):
    """`functional.conv3d` with learned filters."""

    _rank = 3


class ConvTranspose3d(_ConvTranspose):
    """`functional.conv_transpose3d` with learned filters."""

    _rank = 3
