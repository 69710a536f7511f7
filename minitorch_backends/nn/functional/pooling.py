"""Max and average pooling with a fixed window, over one to three axes."""

import math
from typing import Any

from minitorch_backends.backend import Shape, Window
from minitorch_backends.backend.dtypes import BOOL, INT64
from minitorch_backends.core.calling import public
from minitorch_backends.core.checks import as_int
from minitorch_backends.core.promotion import widened
from minitorch_backends.core.tensor import Tensor, apply, wrap
from minitorch_backends.dispatch.stack import current_stack
from minitorch_backends.functions.creation import Sizes
from minitorch_backends.nn.functional import integers
from minitorch_backends.nn.functional.operands import floats, is_unbatched, per_axis
from minitorch_backends.nn.functional.windows import sliding

_LARGEST_PLANE = 2**31 - 1  # backends give positions as int32


def _window(
    op: str, shape: Shape, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> Window:
    rank = len(shape) - 2
    kernel, pads = per_axis(op, "kernel_size", kernel_size, rank, 1), per_axis(op, "padding", padding, rank, 0)
    steps = kernel if stride is None or stride in ((), []) else per_axis(op, "stride", stride, rank, 1)
    if 0 in shape[1:]:
        raise RuntimeError(f"{op}: only the batch may be empty, got input of shape {list(shape)}")
    if any(pads) and any(2 * pad > taps for pad, taps in zip(pads, kernel, strict=True)):
        raise RuntimeError(f"{op}: padding {list(pads)} must be at most half of the kernel size {list(kernel)}")
    return sliding(op, shape[2:], kernel, steps, pads, per_axis(op, "dilation", dilation, rank, 1), bool(ceil_mode))


def _has_empty_window(sizes: Shape, window: Window) -> bool:
    """Whether the taps of a dilated window, which starts in the padding, step right over the input."""
    return any(
        start % gap >= size
        for size, _, step, pad, gap, count in zip(sizes, *window, strict=True)
        for start in range(-pad, min(0, count * step - pad), step)
    )


def max_pool(
    rank: int, input: Tensor, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes,
    ceil_mode: bool, return_indices: bool,
) -> Any:  # fmt: skip
    """Max pooling over `rank` axes."""
    op = f"max_pool{rank}d"
    if is_unbatched(op, input, rank):
        result = max_pool(rank, input.unsqueeze(0), kernel_size, stride, padding, dilation, ceil_mode, return_indices)
        return (result[0][0], result[1][0]) if return_indices else result[0]
    x, device = input._read(), input._backend
    window = _window(op, x.shape, kernel_size, stride, padding, dilation, ceil_mode)
    if x.dtype is BOOL or math.prod(x.shape[2:]) > _LARGEST_PLANE:
        raise RuntimeError(f"{op}: expected numbers, under 2**31 in a channel, got {x.dtype} of shape {list(x.shape)}")
    if max(window.dilation) > 1 and _has_empty_window(x.shape[2:], window):
        raise RuntimeError(
            f"{op}: with dilation {list(window.dilation)} and padding {list(window.padding)}, a window holds no "
            f"element of input of shape {list(x.shape)}"
        )
    b = current_stack()[device]
    out, indices = b.max_pool(x, window)
    return (wrap(out, device), wrap(b.astype(indices, INT64), device)) if return_indices else wrap(out, device)


def avg_pool(
    rank: int, input: Tensor, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, ceil_mode: bool,
    count_include_pad: bool, divisor: int | None,
) -> Tensor:  # fmt: skip
    """Average pooling over `rank` axes."""
    op = f"avg_pool{rank}d"
    if is_unbatched(op, input, rank):
        return avg_pool(rank, input[None], kernel_size, stride, padding, ceil_mode, count_include_pad, divisor)[0]
    if divisor is not None and not (divisor := as_int(op, "divisor_override", divisor)):
        raise RuntimeError(f"{op}: divisor_override must not be 0")
    x = input._read()
    window = _window(op, x.shape, kernel_size, stride, padding, 1, ceil_mode)
    if x.dtype == INT64:
        return integers.avg_pool(input, window, count_include_pad, divisor)
    return apply("avg_pool", floats(op, input), window, bool(count_include_pad), divisor)


@public("nn.functional")
def max_pool1d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1,
    ceil_mode: bool = False, return_indices: bool = False,
) -> Any:  # fmt: skip
    """The maximum of each window of `[N, C, L]`, and with `return_indices` its position in its channel."""
    return max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@public("nn.functional")
def avg_pool1d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:  # fmt: skip
    """The mean of each window of `[N, C, L]`."""
    return avg_pool(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad, None)


@public("nn.functional")
def max_pool2d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1,
    ceil_mode: bool = False, return_indices: bool = False,
) -> Any:  # fmt: skip
    """The maximum of each window of `[N, C, H, W]`, and with `return_indices` its position in its channel."""
    return max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@public("nn.functional")
def avg_pool2d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False,
    count_include_pad: bool = True, divisor_override: int | None = None,
) -> Tensor:  # fmt: skip
    """The mean of each window of `[N, C, H, W]`."""
    return avg_pool(2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


@public("nn.functional")
def max_pool3d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1,
    ceil_mode: bool = False, return_indices: bool = False,
) -> Any:  # fmt: skip
    """The maximum of each window of `[N, C, D, H, W]`, and with `return_indices` its position in its channel."""
    return max_pool(3, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@public("nn.functional")
def avg_pool3d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False,
    count_include_pad: bool = True, divisor_override: int | None = None,
) -> Tensor:  # fmt: skip
    """The mean of each window of `[N, C, D, H, W]`."""
    return avg_pool(3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


def _lp_pool(
    rank: int, input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None, ceil_mode: bool
) -> Tensor:
    op = f"lp_pool{rank}d"
    is_unbatched(op, input, rank)
    if not norm_type:
        raise ValueError(f"{op}: norm_type must not be 0")
    x = widened(floats(op, input))
    if norm_type in (math.inf, -math.inf):
        sign = math.copysign(1, norm_type)
        out: Tensor = max_pool(rank, x.abs() * sign, kernel_size, stride, 0, 1, ceil_mode, False) * sign
        return out.to(input.dtype)
    taps = math.prod(per_axis(op, "kernel_size", kernel_size, rank, 1))
    totals = avg_pool(rank, x.pow(norm_type), kernel_size, stride, 0, ceil_mode, True, None) * taps
    # The root of zero has an infinite slope, and gets a gradient of zero.
    return totals.masked_fill(totals == 0, 0.0).pow(1 / norm_type).to(input.dtype)


@public("nn.functional")
def lp_pool1d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """The root of the sum of powers in each window of `[N, C, L]`."""
    return _lp_pool(1, input, norm_type, kernel_size, stride, ceil_mode)


@public("nn.functional")
def lp_pool2d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """The root of the sum of powers in each window of `[N, C, H, W]`."""
    return _lp_pool(2, input, norm_type, kernel_size, stride, ceil_mode)


@public("nn.functional")
def lp_pool3d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """The root of the sum of powers in each window of `[N, C, D, H, W]`."""
    return _lp_pool(3, input, norm_type, kernel_size, stride, ceil_mode)
