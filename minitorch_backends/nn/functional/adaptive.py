"""Pooling to a given output size.

Windows of unequal sizes are first laid side by side and filled up to one size, so that fixed pooling does the work.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from minitorch_backends.backend import Shape
from minitorch_backends.core.calling import public
from minitorch_backends.core.checks import checked_shape
from minitorch_backends.core.promotion import widened
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.creation import tensor
from minitorch_backends.nn.functional.operands import floats, is_unbatched, per_axis, per_channel
from minitorch_backends.nn.functional.pooling import avg_pool, max_pool

OutputSize: TypeAlias = int | Sequence[int | None]
"""One size for all axes or one for each, where None keeps the input's."""


def _output_size(op: str, input: Tensor, rank: int, output_size: OutputSize) -> Shape:
    is_unbatched(op, input, rank)
    sizes = floats(op, input).shape[-rank:]
    if 0 in sizes:
        raise RuntimeError(f"{op}: cannot pool over no elements, got input of shape {list(input.shape)}")
    if isinstance(output_size, tuple | list):
        if len(output_size) != rank:
            raise RuntimeError(f"{op}: output_size must be one integer or {rank}, got {output_size!r}")
        output_size = [size if wanted is None else wanted for size, wanted in zip(sizes, output_size, strict=True)]
    return checked_shape(op, per_axis(op, "output_size", output_size, rank, 0))


def _windows(size: int, count: int) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The positions in each of `count` windows, where a short one repeats its last, and which are not repeats."""
    starts, stops = np.arange(count) * size // count, -(-np.arange(1, count + 1) * size // count)
    positions = starts[:, None] + np.arange((stops - starts).max())
    return np.minimum(positions, stops[:, None] - 1), positions < stops[:, None]


def _nothing(input: Tensor, counts: Shape) -> Tensor:
    """An output without elements, which is still part of the graph."""
    return input[..., :0].clone().reshape(*input.shape[: -len(counts)], *counts)


def adaptive_avg_pool(rank: int, input: Tensor, output_size: OutputSize) -> Tensor:
    """Adaptive average pooling over `rank` axes."""
    counts = _output_size(f"adaptive_avg_pool{rank}d", input, rank, output_size)
    sizes = input.shape[-rank:]
    if 0 in counts:
        return _nothing(input, counts)
    if max(counts) == 1:
        return input.mean(tuple(range(-rank, 0)), True)
    if not any(size % count for size, count in zip(sizes, counts, strict=True)):
        kernel = [size // count for size, count in zip(sizes, counts, strict=True)]
        return avg_pool(rank, input, kernel, None, 0, False, True, None)
    x = widened(input)
    for axis, size, count in zip(range(-rank, 0), sizes, counts, strict=True):
        positions, real = (tensor(table, device=input.device) for table in _windows(size, count))
        taps = x.index_select(axis, positions.flatten()).masked_fill(per_channel(~real, 1 - axis), 0.0)
        x = taps.unflatten(axis, positions.shape).sum(axis) / per_channel(real.sum(1), 1 - axis)
    return x.to(input.dtype)


def adaptive_max_pool(rank: int, input: Tensor, output_size: OutputSize, return_indices: bool) -> Any:
    """Adaptive max pooling over `rank` axes."""
    counts = _output_size(f"adaptive_max_pool{rank}d", input, rank, output_size)
    sizes = input.shape[-rank:]
    if 0 in counts:
        return (_nothing(input, counts), _nothing(input, counts).long()) if return_indices else _nothing(input, counts)
    x, origins, kernel = input, np.zeros((), np.int64), []
    for axis, size, count in zip(range(-rank, 0), sizes, counts, strict=True):
        positions, _ = _windows(size, count)
        kernel.append(positions.shape[1])
        if size % count:
            x = x.index_select(axis, tensor(positions.ravel(), device=input.device))
        if return_indices:
            origins = origins[..., None] * size + positions.ravel()
    result = max_pool(rank, x, kernel, None, 0, 1, False, return_indices)
    return (result[0], tensor(origins, device=input.device).take(result[1])) if return_indices else result


@public("nn.functional")
def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of windows that divide `[N, C, L]` as evenly as possible."""
    return adaptive_avg_pool(1, input, output_size)


@public("nn.functional")
def adaptive_max_pool1d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The maxima of the windows of `adaptive_avg_pool1d`, and with `return_indices` their positions."""
    return adaptive_max_pool(1, input, output_size, return_indices)


@public("nn.functional")
def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of windows that divide `[N, C, H, W]` as evenly as possible."""
    return adaptive_avg_pool(2, input, output_size)


@public("nn.functional")
def adaptive_max_pool2d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The maxima of the windows of `adaptive_avg_pool2d`, and with `return_indices` their positions."""
    return adaptive_max_pool(2, input, output_size, return_indices)


@public("nn.functional")
def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of windows that divide `[N, C, D, H, W]` as evenly as possible."""
    return adaptive_avg_pool(3, input, output_size)


@public("nn.functional")
def adaptive_max_pool3d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """The maxima of the windows of `adaptive_avg_pool3d`, and with `return_indices` their positions."""
    return adaptive_max_pool(3, input, output_size, return_indices)
