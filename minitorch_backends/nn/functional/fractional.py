"""Max pooling whose windows start at irregular, random steps (Graham, 2014)."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from minitorch_backends.core.calling import public
from minitorch_backends.core.promotion import widened
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.creation import Sizes, arange
from minitorch_backends.functions.random import rand
from minitorch_backends.nn.functional.operands import floats, is_unbatched, operands, per_axis

Ratios: TypeAlias = float | Sequence[float]


def _starts(shift: Tensor, size: int, taps: int, count: int) -> Tensor:
    """`[N, C, count]` first positions, from one uniform number for each channel. The last window ends the axis."""
    numbers, step = arange(count, device=shift.device), (size - taps) / max(count - 1, 1)
    starts = ((numbers + shift) * step).long() - (shift * step).long()
    return starts.masked_fill(numbers == count - 1, size - taps)


def _pool(
    rank: int, input: Tensor, kernel_size: Sizes, output_size: Sizes | None, ratios: Ratios | None,
    samples: Tensor | None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    op = f"fractional_max_pool{rank}d"
    if is_unbatched(op, floats(op, input), rank):
        values, indices = _pool(rank, input.unsqueeze(0), kernel_size, output_size, ratios, samples)
        return values[0], indices[0]
    batch, channels, *sizes = input.shape
    if output_size is None:
        each = ratios if isinstance(ratios, Sequence) else [] if ratios is None else [ratios] * rank
        if len(each) != rank:
            raise ValueError(f"{op}: expected an output_size, or one output_ratio or {rank}")
        output_size = [int(size * ratio) for size, ratio in zip(sizes, each, strict=True)]
    kernel, counts = (
        per_axis(op, "kernel_size", kernel_size, rank, 1),
        per_axis(op, "output_size", output_size, rank, 1),
    )
    if not channels or any(count + taps - 1 > size for count, taps, size in zip(counts, kernel, sizes, strict=True)):
        raise RuntimeError(f"{op}: {list(counts)} windows of size {list(kernel)} do not fit shape {list(input.shape)}")
    if samples is None:
        samples = rand(batch, channels, rank, dtype=input.dtype, device=input.device)
    operands(op, input, samples)
    if samples.shape[1:] != (channels, rank) or len(samples) < batch:
        raise RuntimeError(
            f"{op}: expected _random_samples of shape {[batch, channels, rank]}, got {list(samples.shape)}"
        )
    # PyTorch gives the first number to the width of an image, but to the depth of a volume.
    shifts = widened(samples.detach()[:batch]).split(1, 2)[:: -1 if rank == 2 else 1]
    corners, offsets = input.new_zeros((batch, channels, 1)).long(), arange(1, device=input.device)
    for shift, size, taps, count in zip(shifts, sizes, kernel, counts, strict=True):
        corners = (corners.unsqueeze(3) * size + _starts(shift, size, taps, count).unsqueeze(2)).flatten(2)
        offsets = (offsets.unsqueeze(1) * size + arange(taps, device=input.device)).flatten()
    places = corners.unsqueeze(3) + offsets
    values, winners = input.flatten(2).gather(2, places.flatten(2)).reshape(places.shape).max(3)
    return values.unflatten(2, counts), (corners + offsets[winners]).unflatten(2, counts)


@public("nn.functional")
def fractional_max_pool2d(
    input: Tensor, kernel_size: Sizes, output_size: Sizes | None = None, output_ratio: Ratios | None = None,
    return_indices: bool = False, _random_samples: Tensor | None = None,
) -> Any:  # fmt: skip
    """Pool `[N, C, H, W]` to a size, or by a ratio. Each channel has its own windows."""
    result = _pool(2, input, kernel_size, output_size, output_ratio, _random_samples)
    return result if return_indices else result[0]


@public("nn.functional")
def fractional_max_pool2d_with_indices(
    input: Tensor, kernel_size: Sizes, output_size: Sizes | None = None, output_ratio: Ratios | None = None,
    return_indices: bool = False, _random_samples: Tensor | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """`fractional_max_pool2d` and the positions, whatever `return_indices` says."""
    return _pool(2, input, kernel_size, output_size, output_ratio, _random_samples)


@public("nn.functional")
def fractional_max_pool3d(
    input: Tensor, kernel_size: Sizes, output_size: Sizes | None = None, output_ratio: Ratios | None = None,
    return_indices: bool = False, _random_samples: Tensor | None = None,
) -> Any:  # fmt: skip
    """Pool `[N, C, D, H, W]` to a size, or by a ratio. Each channel has its own windows."""
    result = _pool(3, input, kernel_size, output_size, output_ratio, _random_samples)
    return result if return_indices else result[0]


@public("nn.functional")
def fractional_max_pool3d_with_indices(
    input: Tensor, kernel_size: Sizes, output_size: Sizes | None = None, output_ratio: Ratios | None = None,
    return_indices: bool = False, _random_samples: Tensor | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """`fractional_max_pool3d` and the positions, whatever `return_indices` says."""
    return _pool(3, input, kernel_size, output_size, output_ratio, _random_samples)
