"""Pooling layers."""

from collections.abc import Sequence
from typing import Any, ClassVar

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.creation import Sizes
from minitorch_backends.nn import functional as F
from minitorch_backends.nn.functional.adaptive import OutputSize
from minitorch_backends.nn.functional.fractional import Ratios
from minitorch_backends.nn.functional.operands import per_axis
from minitorch_backends.nn.functional.pooling import avg_pool
from minitorch_backends.nn.modules.layer import Layer


def _avg_pool1d(input: Tensor, *settings: Any) -> Tensor:
    """`functional.avg_pool1d` with a last setting that it lacks, the divisor."""
    return F.avg_pool1d(input, *settings[:-1]) if settings[-1] is None else avg_pool(1, input, *settings)


class _Pool(Layer):
    _function: ClassVar[Any]


class _MaxPoolNd(_Pool):
    _shown = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")

    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1,
        return_indices: bool = False, ceil_mode: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, kernel_size if stride is None else stride, padding
        self.dilation, self.return_indices, self.ceil_mode = dilation, return_indices, ceil_mode

    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return self._function(input, *window, self.ceil_mode, self.return_indices)


class _AvgPoolNd(_Pool):
    _shown = ("kernel_size", "stride", "padding")

    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False,
        count_include_pad: bool = True, divisor_override: int | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, kernel_size if stride is None else stride, padding
        self.ceil_mode, self.count_include_pad, self.divisor_override = ceil_mode, count_include_pad, divisor_override

    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding
        return self._function(input, *window, self.ceil_mode, self.count_include_pad, self.divisor_override)


class _AdaptiveMaxPoolNd(_Pool):
    _shown = ("output_size",)

    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: Tensor) -> Any:
        return self._function(input, self.output_size, self.return_indices)


class _AdaptiveAvgPoolNd(_Pool):
    _shown = ("output_size",)

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Any:
        return self._function(input, self.output_size)


class _LPPoolNd(_Pool):
    _shown = ("norm_type", "kernel_size", "stride", "ceil_mode")

    def __init__(
        self, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
    ) -> None:
        super().__init__()
        self.norm_type, self.kernel_size, self.stride, self.ceil_mode = norm_type, kernel_size, stride, ceil_mode

    def forward(self, input: Tensor) -> Any:
        return self._function(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class _MaxUnpoolNd(_Pool):
    _rank: ClassVar[int]
    _shown = ("kernel_size", "stride", "padding")

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        name = type(self).__name__
        self.kernel_size = per_axis(name, "kernel_size", kernel_size, self._rank)
        self.stride = self.kernel_size if stride is None else per_axis(name, "stride", stride, self._rank)
        self.padding = per_axis(name, "padding", padding, self._rank)

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Any:
        return self._function(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class _FractionalMaxPoolNd(_Pool):
    _rank: ClassVar[int]

    def __init__(
        self, kernel_size: Sizes, output_size: Sizes | None = None, output_ratio: Ratios | None = None,
        return_indices: bool = False, _random_samples: Tensor | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        name = type(self).__name__
        if output_ratio is not None and not isinstance(output_ratio, Sequence):
            output_ratio = (output_ratio,) * self._rank
        if (output_size is None) == (output_ratio is None) or not all(0 < ratio < 1 for ratio in output_ratio or ()):
            raise ValueError(f"{name}: expected either an output_size, or an output_ratio between 0 and 1")
        self.kernel_size = per_axis(name, "kernel_size", kernel_size, self._rank)
        self.output_size = None if output_size is None else per_axis(name, "output_size", output_size, self._rank)
        self.output_ratio, self.return_indices = output_ratio, return_indices
        self.register_buffer("_random_samples", _random_samples)

    def forward(self, input: Tensor) -> Any:
        sizes = self.kernel_size, self.output_size, self.output_ratio
        return self._function(input, *sizes, self.return_indices, self._random_samples)


class MaxPool1d(_MaxPoolNd):
    """See `functional.max_pool1d`."""

    _function = staticmethod(F.max_pool1d)


class MaxPool2d(_MaxPoolNd):
    """See `functional.max_pool2d`."""

    _function = staticmethod(F.max_pool2d)


class MaxPool3d(_MaxPoolNd):
    """See `functional.max_pool3d`."""

    _function = staticmethod(F.max_pool3d)


class AvgPool1d(_AvgPoolNd):
    """See `functional.avg_pool1d`."""

    _function = staticmethod(_avg_pool1d)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={per_axis('AvgPool1d', name, getattr(self, name), 1)}" for name in self._shown)


class AvgPool2d(_AvgPoolNd):
    """See `functional.avg_pool2d`."""

    _function = staticmethod(F.avg_pool2d)


class AvgPool3d(_AvgPoolNd):
    """See `functional.avg_pool3d`."""

    _function = staticmethod(F.avg_pool3d)


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """See `functional.adaptive_max_pool1d`."""

    _function = staticmethod(F.adaptive_max_pool1d)


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """See `functional.adaptive_max_pool2d`."""

    _function = staticmethod(F.adaptive_max_pool2d)


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """See `functional.adaptive_max_pool3d`."""

    _function = staticmethod(F.adaptive_max_pool3d)


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    """See `functional.adaptive_avg_pool1d`."""

    _function = staticmethod(F.adaptive_avg_pool1d)


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    """See `functional.adaptive_avg_pool2d`."""

    _function = staticmethod(F.adaptive_avg_pool2d)


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    """See `functional.adaptive_avg_pool3d`."""

    _function = staticmethod(F.adaptive_avg_pool3d)


class LPPool1d(_LPPoolNd):
    """See `functional.lp_pool1d`."""

    _function = staticmethod(F.lp_pool1d)


class LPPool2d(_LPPoolNd):
    """See `functional.lp_pool2d`."""

    _function = staticmethod(F.lp_pool2d)


class LPPool3d(_LPPoolNd):
    """See `functional.lp_pool3d`."""

    _function = staticmethod(F.lp_pool3d)


class MaxUnpool1d(_MaxUnpoolNd):
    """See `functional.max_unpool1d`."""

    _rank, _function = 1, staticmethod(F.max_unpool1d)


class MaxUnpool2d(_MaxUnpoolNd):
    """See `functional.max_unpool2d`."""

    _rank, _function = 2, staticmethod(F.max_unpool2d)


class MaxUnpool3d(_MaxUnpoolNd):
    """See `functional.max_unpool3d`."""

    _rank, _function = 3, staticmethod(F.max_unpool3d)


class FractionalMaxPool2d(_FractionalMaxPoolNd):
    """See `functional.fractional_max_pool2d`."""

    _rank, _function = 2, staticmethod(F.fractional_max_pool2d)


class FractionalMaxPool3d(_FractionalMaxPoolNd):
    """See `functional.fractional_max_pool3d`."""

    _rank, _function = 3, staticmethod(F.fractional_max_pool3d)
