"""Rearranging images: padding, patches and pixel shuffles."""

import math
from collections.abc import Sequence

from minitorch_backends.backend import Shape, Window
from minitorch_backends.core.calling import public
from minitorch_backends.core.checks import as_int, as_ints, checked_shape
from minitorch_backends.core.promotion import stored_scalar
from minitorch_backends.core.tensor import Tensor, apply, require_tensor, wrap
from minitorch_backends.dispatch.stack import current_stack
from minitorch_backends.functions.creation import Sizes, arange
from minitorch_backends.nn.functional.operands import floats, is_unbatched, per_axis
from minitorch_backends.nn.functional.windows import sliding


@public("nn.functional")
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Add elements before and after the last dimension, then the one before it, and so on. Negative amounts remove.

    They are `value`, or copies of elements of `input` in mode "reflect", "replicate" or "circular".
    """
    shape, amounts = require_tensor("pad", "input", input).shape, as_ints("pad", "pad", pad)
    if len(amounts) % 2 or len(amounts) > 2 * len(shape):
        raise RuntimeError(f"pad: expected two amounts each for last dimensions of {list(shape)}, got {list(amounts)}")
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    margins = [(0, 0)] * (len(shape) - len(pairs)) + pairs[::-1]
    padded = checked_shape("pad", [size + sum(margin) for size, margin in zip(shape, margins, strict=True)])
    if mode == "constant":
        return _pad_constant(input, margins, padded, 0 if value is None else value)
    if mode not in ("reflect", "replicate", "circular") or len(shape) - len(pairs) not in (1, 2) or not pairs:
        raise NotImplementedError(f"pad: mode {mode!r} cannot pad {len(pairs)} dimensions of shape {list(shape)}")
    if value:
        raise RuntimeError(f"pad: mode {mode!r} takes no value, got {value}")
    for axis in range(len(shape) - len(pairs), len(shape)):
        input = input.index_select(axis, _sources(input, shape[axis], *margins[axis], mode))
    return input


def _pad_constant(input: Tensor, margins: list[tuple[int, int]], padded: Shape, value: float) -> Tensor:
    kept, places = [], []
    for size, (before, after) in zip(input.shape, margins, strict=True):
        start, stop = max(-before, 0), size + min(after, 0)
        if start > stop:
            raise RuntimeError(f"pad: cannot remove more than the {size} elements of a dimension, got {before, after}")
        kept.append(slice(start, stop, 1))
        places.append(slice(start + before, stop + before, 1))
    b, x = current_stack()[input._backend], input._read()
    canvas = b.full_like(x, padded, stored_scalar("pad", value, x.dtype), x.dtype)
    return wrap(b.setitem(canvas, tuple(places), b.getitem(x, tuple(kept)), True), input._backend)


def _sources(input: Tensor, size: int, before: int, after: int, mode: str) -> Tensor:
    """The position in an axis of `size` that each position of the padded axis copies."""
    start, period = max(-before, 0), size + min(before, 0) + min(after, 0)
    limit = {"reflect": size - 1, "replicate": math.inf, "circular": period}[mode]
    if max(before, after) > limit or not size or not size + before + after:
        raise RuntimeError(f"pad: mode {mode!r} cannot pad a dimension of size {size} by {before, after}")
    positions = arange(-before, size + after, device=input.device)
    if mode == "reflect":
        return size - 1 - (size - 1 - positions.abs()).abs()
    return positions.clamp(0, size - 1) if mode == "replicate" else (positions - start) % period + start


def _patches(op: str, sizes: Shape, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Window:
    return sliding(
        op, sizes, per_axis(op, "kernel_size", kernel_size, 2, 1), per_axis(op, "stride", stride, 2, 1),
        per_axis(op, "padding", padding, 2, 0), per_axis(op, "dilation", dilation, 2, 1),
    )  # fmt: skip


@public("nn.functional")
def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """The patches of `[N, C, H, W]`, as the columns of `[N, C * taps, patches]`."""
    if is_unbatched("unfold", input, 2):
        return unfold(input.unsqueeze(0), kernel_size, dilation, padding, stride)[0]
    if 0 in input.shape[1:]:
        raise RuntimeError(f"unfold: only the batch may be empty, got input of shape {list(input.shape)}")
    window = _patches("unfold", tuple(input.shape[2:]), kernel_size, dilation, padding, stride)
    return apply("unfold", input, window, stored_scalar("unfold", 0, input._read().dtype)).flatten(3).flatten(1, 2)


@public("nn.functional")
def fold(
    input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """Add columns of patches into `[N, C, *output_size]`, where `unfold` would read them."""
    if is_unbatched("fold", floats("fold", input), 1):
        return fold(input.unsqueeze(0), output_size, kernel_size, dilation, padding, stride)[0]
    sizes = per_axis("fold", "output_size", output_size, 2, 1)
    window = _patches("fold", sizes, kernel_size, dilation, padding, stride)
    (batch, rows, columns), taps = input.shape, math.prod(window.kernel)
    if not rows or rows % taps or columns != math.prod(window.output):
        raise RuntimeError(
            f"fold: expected input of shape [N, C * {taps}, {math.prod(window.output)}], got {list(input.shape)}"
        )
    shape = checked_shape("fold", (batch, rows // taps, *sizes))
    return apply("fold", input.reshape(batch, rows // taps, taps, *window.output), shape, window)


def _image_shape(op: str, input: Tensor, factor: int) -> Shape:
    if require_tensor(op, "input", input).ndim < 3 or as_int(op, "the factor", factor) < 1:
        raise RuntimeError(f"{op}: expected [..., C, H, W] and a positive factor, got {list(input.shape)} and {factor}")
    return input.shape


@public("nn.functional")
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """`[..., C * r * r, H, W]` as `[..., C, H * r, W * r]`."""
    (*batch, channels, height, width), r = _image_shape("pixel_shuffle", input, upscale_factor), upscale_factor
    if channels % (r * r):
        raise RuntimeError(f"pixel_shuffle: {channels} channels do not divide by {r} squared")
    blocks = input.reshape(math.prod(batch) * channels // (r * r), r, r, height, width).permute(0, 3, 1, 4, 2)
    return blocks.clone().view(*batch, channels // (r * r), height * r, width * r)


@public("nn.functional")
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    (*batch, channels, height, width), r = _image_shape("pixel_unshuffle", input, downscale_factor), downscale_factor
    if height % r or width % r:
        raise RuntimeError(f"pixel_unshuffle: height {height} and width {width} must divide by {r}")
    blocks = input.reshape(math.prod(batch) * channels, height // r, r, width // r, r).permute(0, 2, 4, 1, 3)
    return blocks.clone().view(*batch, channels * r * r, height // r, width // r)


@public("nn.functional", aliases=["native_channel_shuffle"])
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleave the groups of channels of `[N, C, ...]`."""
    if input.ndim < 3 or as_int("channel_shuffle", "groups", groups) < 1 or input.shape[1] % groups:
        raise RuntimeError(
            f"channel_shuffle: expected [N, C, ...] with channels that divide into {groups} groups, got shape "
            f"{list(input.shape)}"
        )
    return input.unflatten(1, (groups, input.shape[1] // groups)).transpose(1, 2).clone().flatten(1, 2)
