"""Layers that resize."""

from collections.abc import Sequence
from typing import ClassVar

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.creation import Sizes
from minitorch_backends.nn import functional as F
from minitorch_backends.nn.functional.resampling import Factors
from minitorch_backends.nn.modules.layer import Layer


class Upsample(Layer):
    """See `functional.interpolate`."""

    _shown_unless: ClassVar = {"size": None, "scale_factor": None, "mode": None}

    def __init__(
        self, size: Sizes | None = None, scale_factor: Factors | None = None, mode: str = "nearest",
        align_corners: bool | None = None, recompute_scale_factor: bool | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.size, self.mode = size, mode
        self.scale_factor = scale_factor
        if scale_factor is not None:
            self.scale_factor = (
                tuple(map(float, scale_factor)) if isinstance(scale_factor, Sequence) else float(scale_factor)
            )
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.interpolate(
            input, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )


class UpsamplingNearest2d(Upsample):
    """`Upsample` in mode "nearest"."""

    def __init__(self, size: Sizes | None = None, scale_factor: Factors | None = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """`Upsample` in mode "bilinear", with aligned corners."""

    def __init__(self, size: Sizes | None = None, scale_factor: Factors | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)
