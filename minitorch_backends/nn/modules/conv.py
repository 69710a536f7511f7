"""Convolution layers."""

import functools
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
from minitorch_backends.nn.functional.operands import is_unbatched, per_axis
from minitorch_backends.nn.modules.layer import Layer, fill_uniform
from minitorch_backends.nn.modules.lazy import LazyLayer

_CONVOLUTIONS = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}
_TRANSPOSED = {1: F.conv_transpose1d, 2: F.conv_transpose2d, 3: F.conv_transpose3d}


class _ConvNd(Layer):
    """The settings and parameters of any convolution. Subclasses written for PyTorch call this constructor."""

    transposed = False

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sequence[int], stride: Sizes, padding: Sizes | str,
        dilation: Sizes, transposed: bool, output_padding: Sizes, groups: int, bias: bool, padding_mode: str,
        device: DeviceLike = None, dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        name, rank = type(self).__name__, len(kernel_size)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride = tuple(kernel_size), per_axis(name, "stride", stride, rank)
        self.padding: Any = padding if isinstance(padding, str) else per_axis(name, "padding", padding, rank)
        self.dilation = per_axis(name, "dilation", dilation, rank)
        self.output_padding = per_axis(name, "output_padding", output_padding, rank)
        self.transposed, self.padding_mode = transposed, padding_mode
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{name}: {in_channels} and {out_channels} channels do not divide into {groups} groups")
        if isinstance(padding, str) and padding != "valid" and (padding != "same" or max(self.stride) > 1):
            raise ValueError(f"{name}: padding must be sizes, 'valid', or 'same' with stride 1, got {padding!r}")
        if padding_mode != "zeros" and (transposed or padding_mode not in ("reflect", "replicate", "circular")):
            raise ValueError(f"{name}: padding_mode {padding_mode!r} is not supported")
        self._add_parameter("weight", self._weight_shape(in_channels), device, dtype)
        self._add_parameter("bias", (out_channels,), device, dtype, bias)
        self.reset_parameters()

    def _weight_shape(self, inputs: int) -> Shape:
        first, second = (inputs, self.out_channels) if self.transposed else (self.out_channels, inputs)
        return first, second // self.groups, *self.kernel_size

    def _pad_amounts(self) -> list[int]:
        """The padding as `functional.pad` takes it."""
        if isinstance(self.padding, str):
            reaches = [(taps - 1) * gap for taps, gap in zip(self.kernel_size, self.dilation, strict=True)]
            totals = reaches if self.padding == "same" else [0] * len(reaches)
        else:
            totals = [2 * size for size in self.padding]
        return [amount for total in reversed(totals) for amount in (total // 2, total - total // 2)]

    _reversed_padding_repeated_twice = functools.cached_property(_pad_amounts)

    def reset_parameters(self) -> None:
        fill_uniform(math.prod(self.weight.shape[1:]), self.weight, self.bias)

    def extra_repr(self) -> str:
        nothing = (0,) * len(self.stride)
        optional = [
            ("padding", self.padding, nothing), ("dilation", self.dilation, (1,) * len(nothing)),
            ("output_padding", self.output_padding, nothing), ("groups", self.groups, 1),
            ("bias", self.bias is not None, True), ("padding_mode", self.padding_mode, "zeros"),
        ]  # fmt: skip
        changed = "".join(f", {name}={value}" for name, value, usual in optional if value != usual)
        return f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}{changed}"


class _Conv(_ConvNd):
    _rank: ClassVar[int]

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes | str = 0,
        dilation: Sizes = 1, groups: int = 1, bias: bool = True, padding_mode: str = "zeros",
        device: DeviceLike = None, dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        window = per_axis(type(self).__name__, "kernel_size", kernel_size, self._rank), stride, padding, dilation
        super().__init__(in_channels, out_channels, *window, False, 0, groups, bias, padding_mode, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Subclasses written for PyTorch call this with a weight of their own."""
        padding = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            input, padding = F.pad(input, self._pad_amounts(), self.padding_mode), 0
        return _CONVOLUTIONS[self._rank](input, weight, bias, self.stride, padding, self.dilation, self.groups)


class _ConvTransposeNd(_ConvNd):
    transposed = True

    def _output_padding(
        self, input: Tensor, output_size: Sequence[int] | None, stride: Shape, padding: Shape, kernel_size: Shape,
        num_spatial_dims: int, dilation: Shape | None = None,
    ) -> Shape:  # fmt: skip
        """The `output_padding` that gives `output_size`. Subclasses written for PyTorch call this."""
        if output_size is None:
            return self.output_padding
        rank = num_spatial_dims
        smallest = smallest_input(Window(kernel_size, stride, padding, dilation or (1,) * rank, input.shape[-rank:]))
        if len(output_size) in (rank, input.ndim):
            extras = tuple(size - least for size, least in zip(output_size[-rank:], smallest, strict=True))
            if all(0 <= extra < step for extra, step in zip(extras, stride, strict=True)):
                return extras
        raise ValueError(
            f"{type(self).__name__}: output_size {list(output_size)} must exceed {smallest} by less than the stride "
            f"{list(stride)}"
        )


class _ConvTranspose(_ConvTransposeNd):
    _rank: ClassVar[int]

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes = 0,
        output_padding: Sizes = 0, groups: int = 1, bias: bool = True, dilation: Sizes = 1,
        padding_mode: str = "zeros", device: DeviceLike = None, dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        window = per_axis(type(self).__name__, "kernel_size", kernel_size, self._rank), stride, padding, dilation
        super().__init__(
            in_channels, out_channels, *window, True, output_padding, groups, bias, padding_mode, device, dtype
        )

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size` chooses among the sizes that a strided convolution would reduce to that of `input`."""
        extras = self._output_padding(
            input, output_size, self.stride, self.padding, self.kernel_size, self._rank, self.dilation
        )
        return _TRANSPOSED[self._rank](
            input, self.weight, self.bias, self.stride, self.padding, extras, self.groups, self.dilation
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


class _LazyConvXdMixin(LazyLayer):
    def initialize_parameters(self: Any, input: Tensor, *args: Any, **kwargs: Any) -> None:
        name = type(self).__name__
        inputs = input.shape[not is_unbatched(name, input, self._rank)]
        if inputs % self.groups:
            raise ValueError(f"{name}: {inputs} channels do not divide into {self.groups} groups")
        self._materialize(weight=self._weight_shape(inputs), bias=(self.out_channels,))
        self.in_channels = self.weight.shape[0] if self.transposed else self.weight.shape[1] * self.groups


class _LazyConv(_LazyConvXdMixin):
    def __init__(
        self, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes | str = 0, dilation: Sizes = 1,
        groups: int = 1, bias: bool = True, padding_mode: str = "zeros", device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        window = kernel_size, stride, padding, dilation
        super().__init__(0, out_channels, *window, groups, bias, padding_mode, device, dtype)
        self._forget("weight", "bias")


class _LazyConvTranspose(_LazyConvXdMixin):
    def __init__(
        self, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes = 0, output_padding: Sizes = 0,
        groups: int = 1, bias: bool = True, dilation: Sizes = 1, padding_mode: str = "zeros",
        device: DeviceLike = None, dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        window = kernel_size, stride, padding, output_padding
        super().__init__(0, out_channels, *window, groups, bias, dilation, padding_mode, device, dtype)
        self._forget("weight", "bias")


class LazyConv1d(_LazyConv, Conv1d):
    """A `Conv1d` that takes `in_channels` from its first input."""

    cls_to_become = Conv1d


class LazyConv2d(_LazyConv, Conv2d):
    """A `Conv2d` that takes `in_channels` from its first input."""

    cls_to_become = Conv2d


class LazyConv3d(_LazyConv, Conv3d):
    """A `Conv3d` that takes `in_channels` from its first input."""

    cls_to_become = Conv3d


class LazyConvTranspose1d(_LazyConvTranspose, ConvTranspose1d):
    """A `ConvTranspose1d` that takes `in_channels` from its first input."""

    cls_to_become = ConvTranspose1d


class LazyConvTranspose2d(_LazyConvTranspose, ConvTranspose2d):
    """A `ConvTranspose2d` that takes `in_channels` from its first input."""

    cls_to_become = ConvTranspose2d


class LazyConvTranspose3d(_LazyConvTranspose, ConvTranspose3d):
    """A `ConvTranspose3d` that takes `in_channels` from its first input."""

    cls_to_become = ConvTranspose3d
