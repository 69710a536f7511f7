"""Layers that trade channels for pixels."""

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.nn import functional as F
from minitorch_backends.nn.modules.layer import Layer


class PixelShuffle(Layer):
    """See `functional.pixel_shuffle`."""

    _shown = ("upscale_factor",)

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(Layer):
    """See `functional.pixel_unshuffle`."""

    _shown = ("downscale_factor",)

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_unshuffle(input, self.downscale_factor)
