"""Max pooling that always gives the positions of the maxima, and the unpooling that uses them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from minitorch_backends.core.calling import public
from minitorch_backends.core.checks import as_ints, checked_shape
from minitorch_backends.core.dtypes import int64
from minitorch_backends.core.promotion import common_device
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.functions.creation import Sizes
from minitorch_backends.nn.functional.adaptive import OutputSize, adaptive_max_pool
from minitorch_backends.nn.functional.operands import is_unbatched, per_axis
from minitorch_backends.nn.functional.pooling import max_pool


def _declare_with_indices(rank: int) -> None:
    def fixed(
        input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1,
        ceil_mode: bool = False, return_indices: bool = False,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        """Max pooling and the positions, whatever `return_indices` says."""
        values, indices = max_pool(rank, input, kernel_size, stride, padding, dilation, ceil_mode, True)
        return values, indices

    def adaptive(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> tuple[Tensor, Tensor]:
        """Adaptive max pooling and the positions, whatever `return_indices` says."""
        values, indices = adaptive_max_pool(rank, input, output_size, True)
        return values, indices

    def unpool(
        input: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:  # fmt: skip
        """Zeros in the shape that was pooled, with each maximum back at its position."""
        return _unpool(rank, input, indices, kernel_size, stride, padding, output_size)

    functions: dict[str, Callable[..., Any]] = {
        f"max_pool{rank}d_with_indices": fixed,
        f"adaptive_max_pool{rank}d_with_indices": adaptive,
        f"max_unpool{rank}d": unpool,
    }
    for name, function in functions.items():
        function.__name__ = function.__qualname__ = name
        globals()[name] = public("nn.functional")(function)  # where pickle looks for it


def _unpool(
    rank: int, input: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None, padding: Sizes,
    output_size: Sequence[int] | None,
) -> Tensor:  # fmt: skip
    op = f"max_unpool{rank}d"
    is_unbatched(op, input, rank)
    common_device(op, input, require_tensor(op, "indices", indices))
    if indices.dtype is not int64 or indices.shape != input.shape or 0 in input.shape[1:]:
        raise RuntimeError(
            f"{op}: expected int64 indices in the shape {list(input.shape)} of an input that is not empty, got "
            f"{indices.dtype} of shape {list(indices.shape)}"
        )
    kernel, pads = per_axis(op, "kernel_size", kernel_size, rank, 1), per_axis(op, "padding", padding, rank, 0)
    steps = kernel if stride is None else per_axis(op, "stride", stride, rank, 1)
    axes = zip(input.shape[-rank:], steps, kernel, pads, strict=True)
    sizes = usual = tuple((count - 1) * step + taps - 2 * pad for count, step, taps, pad in axes)
    if output_size is not None:
        sizes = as_ints(op, "output_size", output_size)
        sizes = sizes[2:] if len(sizes) == rank + 2 else sizes
    if len(sizes) != rank or any(a < 0 or abs(a - b) >= step for a, b, step in zip(sizes, usual, steps, strict=True)):
        raise ValueError(
            f"{op}: the output size {list(sizes)} must not be negative, and must differ from {list(usual)} by less "
            f"than the stride {list(steps)}"
        )
    planes = input.new_zeros(checked_shape(op, (*input.shape[:-rank], math.prod(sizes))))
    try:
        return planes.scatter(-1, indices.flatten(-rank), input.flatten(-rank)).unflatten(-1, sizes)
    except (IndexError, RuntimeError) as error:
        raise RuntimeError(f"{op}: the indices do not fit an output of size {list(sizes)}: {error}") from None


for _rank in (1, 2, 3):
    _declare_with_indices(_rank)
