"""The layer that mixes groups of channels."""

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.nn import functional as F
from minitorch_backends.nn.modules.layer import Layer


class ChannelShuffle(Layer):
    """See `functional.channel_shuffle`."""

    _shown = ("groups",)

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        return F.channel_shuffle(input, self.groups)
