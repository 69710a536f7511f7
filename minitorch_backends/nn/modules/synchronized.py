"""Batch normalisation by the statistics of all ranks' batches together."""

from typing import Any

from minitorch_backends.autograd.function import Function
from minitorch_backends.core.promotion import widened
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.dispatch.grad_mode import no_grad
from minitorch_backends.distributed.messages import beside, copied
from minitorch_backends.distributed.world import World
from minitorch_backends.functions.joining import cat
from minitorch_backends.nn.functional.images import pad


class SumOverRanks(Function):
    """Its own derivative. It is not announced, since in a backward pass the ranks are announcing their gradients."""

    @staticmethod
    def forward(ctx: Any, world: World, tensor: Tensor) -> Tensor:
        ctx.world, values = world, copied("SyncBatchNorm", tensor)
        world.wait("SyncBatchNorm", world.quiet_comm.Iallreduce(world.mpi.IN_PLACE, values))
        return beside(tensor, values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, SumOverRanks.apply(ctx.world, grad)


def batch_norm(
    world: World, input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, weight: Tensor | None,
    bias: Tensor | None, momentum: float, eps: float,
) -> Tensor:  # fmt: skip
    """`functional.batch_norm` in training, of the ranks' inputs joined. They may differ in size, and be empty."""
    x, channels = widened(input), input.shape[1]
    for given in (running_mean, running_var, weight, bias):
        if given is not None and given.shape != (channels,):
            raise RuntimeError(f"SyncBatchNorm: expected {len(given)} channels, got shape {list(input.shape)}")
    world.meet(f"SyncBatchNorm of {channels} channels of {x.dtype}")
    axes, shape, count = (0, *range(2, x.ndim)), (channels, *[1] * (x.ndim - 2)), x.numel() // channels
    own_mean = x.sum(axes) / max(count, 1)
    # Squares are taken about each rank's own mean, which keeps the digits of a small variance.
    row = cat([own_mean, (x - own_mean.view(shape)).square().sum(axes), x.new_full((1,), count)])
    rows = SumOverRanks.apply(world, pad(row[None], (0, 0, world.rank, world.size - 1 - world.rank)))
    means, squares, counts = rows.split([channels, channels, 1], 1)
    if (total := int(counts.sum())) < 2:
        raise ValueError(f"SyncBatchNorm: expected more than 1 value per channel over all ranks, got {total}")
    mean = (means * counts).sum(0) / total
    spread = (squares + counts * (means - mean).square()).sum(0)
    if running_mean is not None and running_var is not None:
        with no_grad():
            running_mean.lerp_(mean.to(running_mean.dtype), momentum)
            running_var.lerp_((spread / (total - 1)).to(running_var.dtype), momentum)
    scale = (spread / total + eps).rsqrt() * (1 if weight is None else weight)
    out: Tensor = (x - mean.view(shape)) * scale.view(shape)
    return (out if bias is None else out + bias.view(shape)).to(input.dtype)
