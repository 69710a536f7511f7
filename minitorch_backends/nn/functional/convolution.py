"""Convolution and transposed convolution over one to three axes."""

import functools
from typing import Any

from minitorch_backends.backend import Shape, Window
from minitorch_backends.backend.compose import along, cast
from minitorch_backends.backend.dtypes import INTEGERS
from minitorch_backends.core.calling import public
from minitorch_backends.core.checks import as_int, checked_shape
from minitorch_backends.core.tensor import Tensor, require_tensor, wrap
from minitorch_backends.dispatch.stack import current_stack
from minitorch_backends.functions.creation import Sizes
from minitorch_backends.nn.functional import integers
from minitorch_backends.nn.functional.operands import floats, is_unbatched, operands, per_axis, per_channel
from minitorch_backends.nn.functional.windows import sliding


def _check_shapes(op: str, shape: Shape, weight: Shape, bias: Shape | None, groups: int, transposed: bool) -> None:
    if len(weight) != len(shape) or groups < 1 or weight[0] % groups or 0 in weight:
        raise RuntimeError(
            f"{op}: a weight of shape {list(weight)} with groups={groups} does not suit input of shape {list(shape)}"
        )
    inputs, outputs = (weight[0], weight[1] * groups) if transposed else (weight[1] * groups, weight[0])
    if shape[1] != inputs:
        raise RuntimeError(
            f"{op}: a weight of shape {list(weight)} with groups={groups} takes {inputs} channels, but input of shape "
            f"{list(shape)} has {shape[1]}"
        )
    if bias is not None and bias != (outputs,):
        raise RuntimeError(f"{op}: expected a bias of shape [{outputs}], got {list(bias)}")
    if shape[0] and 0 in shape:
        raise RuntimeError(f"{op}: only the batch may be empty, got input of shape {list(shape)}")


@functools.lru_cache(maxsize=1024)
def convolution_window(
    op: str, shape: Shape, weight: Shape, bias: Shape | None, stride: Shape, padding: Shape | str, dilation: Shape,
    groups: int,
) -> Window:  # fmt: skip
    """The window of a convolution, once the shapes are checked."""
    _check_shapes(op, shape, weight, bias, groups, False)
    if not isinstance(padding, str):
        return sliding(op, shape[2:], weight[2:], stride, padding, dilation)
    if padding == "valid":
        return sliding(op, shape[2:], weight[2:], stride, (0,) * len(stride), dilation)
    if padding != "same" or max(stride) > 1:
        raise RuntimeError(
            f"{op}: padding must be sizes, 'valid', or 'same' with stride 1, got {padding!r} with stride {list(stride)}"
        )
    # An odd total puts the extra zero at the end, where a window may overhang.
    before = checked_shape(op, [(taps - 1) * gap // 2 for taps, gap in zip(weight[2:], dilation, strict=True)])
    return Window(weight[2:], stride, before, dilation, shape[2:])


def _arrays(op: str, input: Tensor, weight: Tensor, bias: Tensor | None) -> list[Any]:
    if input._read().dtype not in INTEGERS:
        floats(op, input)
    return operands(op, input, require_tensor(op, "weight", weight), bias)


def convolve(
    rank: int, input: Tensor, weight: Tensor, bias: Tensor | None, stride: Sizes, padding: Sizes | str,
    dilation: Sizes, groups: int,
) -> Tensor:  # fmt: skip
    """Convolution over `rank` axes."""
    op = f"conv{rank}d"
    if is_unbatched(op, input, rank):
        return convolve(rank, input.unsqueeze(0), weight, bias, stride, padding, dilation, groups).squeeze(0)
    device, x, filters, offset = _arrays(op, input, weight, bias)
    groups = as_int(op, "groups", groups)
    window = convolution_window(
        op, x.shape, filters.shape, None if offset is None else offset.shape, per_axis(op, "stride", stride, rank, 1),
        padding if isinstance(padding, str) else per_axis(op, "padding", padding, rank, 0),
        per_axis(op, "dilation", dilation, rank, 1), groups,
    )  # fmt: skip
    if x.dtype in INTEGERS:
        out = integers.convolution(input, weight, window, groups)
        return out if bias is None else out + per_channel(bias, rank + 2)
    return wrap(current_stack()[device].convolution(x, filters, offset, window, groups), device)


def convolve_transposed(
    rank: int, input: Tensor, weight: Tensor, bias: Tensor | None, stride: Sizes, padding: Sizes,
    output_padding: Sizes, groups: int, dilation: Sizes,
) -> Tensor:  # fmt: skip
    """Transposed convolution over `rank` axes: the gradient of a convolution for its input."""
    op = f"conv_transpose{rank}d"
    if is_unbatched(op, input, rank):
        batch = input.unsqueeze(0)
        return convolve_transposed(rank, batch, weight, bias, stride, padding, output_padding, groups, dilation)[0]
    device, x, filters, offset = _arrays(op, input, weight, bias)
    groups = as_int(op, "groups", groups)
    _check_shapes(op, x.shape, filters.shape, None if offset is None else offset.shape, groups, True)
    window = Window(
        filters.shape[2:], per_axis(op, "stride", stride, rank, 1), per_axis(op, "padding", padding, rank, 0),
        per_axis(op, "dilation", dilation, rank, 1), x.shape[2:],
    )  # fmt: skip
    extras = per_axis(op, "output_padding", output_padding, rank, 0)
    if any(extra >= max(step, gap) for extra, step, gap in zip(extras, window.stride, window.dilation, strict=True)):
        raise RuntimeError(
            f"{op}: output_padding {list(extras)} must be smaller than the stride {list(window.stride)} or the "
            f"dilation {list(window.dilation)}"
        )
    sizes = [size + extra for size, extra in zip(smallest_input(window), extras, strict=True)]
    if min(sizes) < 1:
        raise RuntimeError(f"{op}: input of shape {list(x.shape)} gives an output of size {sizes}, which is too small")
    b, shape = current_stack()[device], checked_shape(op, (x.shape[0], filters.shape[1] * groups, *sizes))
    if x.dtype in INTEGERS:
        out = integers.transposed_convolution(input, weight, shape, window, groups)._read()
    else:
        out = b.convolution_input_grad(x, filters, shape, window, groups)
    return wrap(out if offset is None else b.add(out, along(b, cast(b, offset, out.dtype), 1, rank + 2)), device)


def smallest_input(window: Window) -> list[int]:
    """The smallest spatial sizes from which `window` makes its output."""
    return [
        (count - 1) * step + (taps - 1) * gap + 1 - 2 * pad for taps, step, pad, gap, count in zip(*window, strict=True)
    ]


@public("nn.functional")
def conv1d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes | str = 0,
    dilation: Sizes = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    """Cross-correlate `[N, C, L]` with a weight of `[O, C / groups, *kernel]`."""
    return convolve(1, input, weight, bias, stride, padding, dilation, groups)


@public("nn.functional")
def conv_transpose1d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1,
) -> Tensor:  # fmt: skip
    """The transpose of `conv1d`, with a weight of `[C, O / groups, *kernel]`."""
    return convolve_transposed(1, input, weight, bias, stride, padding, output_padding, groups, dilation)


@public("nn.functional")
def conv2d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes | str = 0,
    dilation: Sizes = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    """Cross-correlate `[N, C, H, W]` with a weight of `[O, C / groups, *kernel]`."""
    return convolve(2, input, weight, bias, stride, padding, dilation, groups)


@public("nn.functional")
def conv_transpose2d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1,
) -> Tensor:  # fmt: skip
    """The transpose of `conv2d`, with a weight of `[C, O / groups, *kernel]`."""
    return convolve_transposed(2, input, weight, bias, stride, padding, output_padding, groups, dilation)


@public("nn.functional")
def conv3d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes | str = 0,
    dilation: Sizes = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    """Cross-correlate `[N, C, D, H, W]` with a weight of `[O, C / groups, *kernel]`."""
    return convolve(3, input, weight, bias, stride, padding, dilation, groups)


@public("nn.functional")
def conv_transpose3d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1,
) -> Tensor:  # fmt: skip
    """The transpose of `conv3d`, with a weight of `[C, O / groups, *kernel]`."""
    return convolve_transposed(3, input, weight, bias, stride, padding, output_padding, groups, dilation)


@public("nn.functional")
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """`conv1d` of `[L, N, C]` with a weight of `[kernel, C, O]`."""
    if input.ndim != 3 or require_tensor("conv_tbc", "weight", weight).ndim != 3:
        raise RuntimeError(f"conv_tbc: expected 3-D input and weight, got {list(input.shape)} and {list(weight.shape)}")
    return conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, 1, pad).permute(2, 0, 1).contiguous()
