"""Sliding windows: unfold and fold, and the convolution and pooling built on them."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from minitorch_backends.backend.arguments import A, Index, Shape, Window
from minitorch_backends.backend.compose import along, cast, stack, transpose, whole, widen
from minitorch_backends.backend.declare import op
from minitorch_backends.backend.dtypes import INT32, INT64, DType, Scalar, accumulator, lowest
from minitorch_backends.backend.elementwise import ElementwiseOps


class WindowOps(ElementwiseOps[A], Protocol[A]):
    """Images are `[N, C, *spatial]` with one to three spatial axes, and weights `[O, C / groups, *kernel]`."""

    @op(exact=True)
    def unfold(self, x: A, window: Window, fill: Scalar, /) -> A:
        """Every tap of every window, as `[N, C, taps, *output]`, with `fill` for padding."""
        return stack(self, [*_read_taps(self, x, window, fill)], 2)

    @op(linear=True)
    def fold(self, columns: A, shape: Shape, window: Window, /) -> A:
        """Add `[N, C, taps, *output]` numbers into an image of `shape`, where `unfold` would read them."""
        wide = widen(self, columns)
        parts = (self.getitem(wide, (*whole(shape[:2]), tap)) for tap in range(columns.shape[2]))
        return cast(self, _add_to_taps(self, parts, shape, wide.dtype, window), columns.dtype)

    @op(reorders=True, precision="low")
    def convolution(self, x: A, weight: A, bias: A | None, window: Window, groups: int, /) -> A:
        """Cross-correlate floats with zero padding, giving `[N, O, *output]`."""
        columns = _by_group(self, self.unfold(widen(self, x), window, 0), groups, window)
        product = self.matmul(_filters(self, weight, groups, x.shape[0]), columns)
        out = self.reshape(product, (x.shape[0], weight.shape[0], *window.output))
        if bias is not None:
            out = self.add(out, along(self, widen(self, bias), 1, len(out.shape)))
        return cast(self, out, x.dtype)

    @op(reorders=True, precision="low")
    def convolution_input_grad(self, grad: A, weight: A, x_shape: Shape, window: Window, groups: int, /) -> A:
        """The gradient of `convolution` for `x`. This is also the transposed convolution of `grad`."""
        filters = transpose(self, _filters(self, weight, groups, x_shape[0]))
        product = self.matmul(filters, _by_group(self, widen(self, grad), groups, window))
        columns = self.reshape(product, (*x_shape[:2], math.prod(window.kernel), *window.output))
        return cast(self, self.fold(columns, x_shape, window), grad.dtype)

    @op(reorders=True)
    def convolution_weight_grad(self, grad: A, x: A, window: Window, groups: int, /) -> A:
        """The gradient of `convolution` for `weight`."""
        columns = _by_group(self, self.unfold(widen(self, x), window, 0), groups, window)
        per_image = self.matmul(_by_group(self, widen(self, grad), groups, window), transpose(self, columns))
        shape = (grad.shape[1], x.shape[1] // groups, *window.kernel)
        return cast(self, self.reshape(self.sum(per_image, (0,), False), shape), x.dtype)

    @op(exact=True)
    def max_pool(self, x: A, window: Window, /) -> tuple[A, A]:
        """Each window's first NaN or else first largest number, and its int32 row-major position in its plane.

        Padding never wins: every window holds at least one element of `x`.
        """
        plane, shape = math.prod(x.shape[2:]), (*x.shape[:2], *window.output)
        # An earlier position has a higher rank, and padding has rank 0.
        ranks = self.reshape(self.astype(self.sub(plane, self.arange(plane)), INT32), (1, 1, *x.shape[2:]))
        best = widen(self, x)
        for _, one_axis in _axis_by_axis(x.shape, window):
            best, ranks = _first_largest(self, best, ranks, one_axis)
        places = self.sub(plane, self.broadcast_to(ranks, shape))
        index = self.astype(self.reshape(self.minimum(places, plane - 1), (*shape[:2], math.prod(shape[2:]))), INT64)
        out = self.reshape(self.gather(self.reshape(x, (*shape[:2], plane)), 2, index), shape)
        if all(spacing <= size for spacing, size in zip(window.dilation, x.shape[2:], strict=True)):
            return out, places
        missed = self.eq(places, plane)
        return self.where(missed, lowest(x.dtype), out), self.where(missed, -1, places)

    @op(linear=True)
    def max_pool_backward(self, grad: A, indices: A, x_shape: Shape, window: Window, /) -> A:
        """The gradient of `max_pool`. Overlapping windows may pick one element several times."""
        rows = (*x_shape[:2], math.prod(window.output))
        planes = self.full((*x_shape[:2], math.prod(x_shape[2:])), 0, grad.dtype)
        index = self.reshape(self.astype(indices, INT64), rows)
        return self.reshape(self.scatter_add(planes, 2, index, self.reshape(grad, rows), True), x_shape)

    @op(linear=True)
    def avg_pool(self, x: A, window: Window, count_include_pad: bool, divisor: int | None, /) -> A:
        """Each window's sum of floats over `divisor`, or else over its number of elements. There is no dilation.

        `count_include_pad` counts `window.padding` on both sides, but never an overhang beyond that.
        """
        total = widen(self, x)
        for _, one_axis in _axis_by_axis(x.shape, window):
            total = _in_pairs(self.add, _read_taps(self, total, one_axis, 0))
        counts = window_divisors(self, x.shape, total.dtype, window, count_include_pad, divisor)
        return cast(self, self.div(total, counts), x.dtype)

    @op(linear=True)
    def avg_pool_backward(
        self, grad: A, x_shape: Shape, window: Window, count_include_pad: bool, divisor: int | None, /
    ) -> A:
        """The gradient of `avg_pool`."""
        counts = window_divisors(self, x_shape, accumulator(grad.dtype), window, count_include_pad, divisor)
        share = self.div(widen(self, grad), counts)
        for shape, one_axis in reversed(_axis_by_axis(x_shape, window)):
            share = _add_to_taps(self, [share] * math.prod(one_axis.kernel), shape, share.dtype, one_axis)
        return cast(self, share, grad.dtype)


def _padded(shape: Shape, window: Window) -> tuple[Shape, Index]:
    """The shape that holds an image and all that the windows read, and the image's place in it."""
    sizes, interior = list(shape[:2]), list(whole(shape[:2]))
    for size, kernel, stride, padding, dilation, output in zip(shape[2:], *window, strict=True):
        sizes.append(max(padding + size, (output - 1) * stride + (kernel - 1) * dilation + 1))
        interior.append(slice(padding, padding + size, 1))
    return tuple(sizes), tuple(interior)


def _taps(shape: Shape, window: Window) -> Iterator[Index]:
    """For each tap, what it reads of the padded image over all windows."""
    per_axis = [
        [slice(tap * dilation, tap * dilation + (output - 1) * stride + 1, stride) for tap in range(kernel)]
        for kernel, stride, _, dilation, output in zip(*window, strict=True)
    ]
    return ((*whole(shape[:2]), *slices) for slices in itertools.product(*per_axis))


def _read_taps(b: WindowOps[A], x: A, window: Window, fill: Scalar) -> Iterator[A]:
    """For each tap, its `[N, C, *output]` values. They come one at a time, since a backend's slices may be copies."""
    padded_shape, interior = _padded(x.shape, window)
    if padded_shape != x.shape:
        x = b.setitem(b.full(padded_shape, fill, x.dtype), interior, x, True)
    return (b.getitem(x, tap) for tap in _taps(x.shape, window))


def _add_to_taps(b: WindowOps[A], parts: Iterable[A], shape: Shape, dtype: DType, window: Window) -> A:
    """An image of `shape` in which each part is added where its tap reads."""
    padded_shape, interior = _padded(shape, window)
    image = b.full(padded_shape, 0, dtype)
    for tap, part in zip(_taps(shape, window), parts, strict=True):
        image = b.setitem(image, tap, b.add(b.getitem(image, tap), part), True)
    return b.getitem(image, interior)


def _axis_by_axis(shape: Shape, window: Window) -> list[tuple[Shape, Window]]:
    """Windows along one axis that pool as `window` does when applied in turn, each with the shape that it reads."""
    steps = []
    for axis, geometry in enumerate(zip(*window, strict=True)):
        fields = [geometry if i == axis else (1, 1, 0, 1, size) for i, size in enumerate(shape[2:])]
        steps.append((shape, one_axis := Window(*zip(*fields, strict=True))))
        shape = (*shape[:2], *one_axis.output)
    return steps


def _in_pairs(combine: Callable[[A, A], A], parts: Iterable[A]) -> A:
    """Combine as a balanced tree, in which rounding errors and memory grow only with the logarithm of the count."""
    subtrees: list[A] = []
    for count, part in enumerate(parts, 1):
        subtrees.append(part)
        for _ in range((count & -count).bit_length() - 1):
            subtrees[-2:] = [combine(*subtrees[-2:])]
    return functools.reduce(combine, reversed(subtrees))


def _first_largest(b: WindowOps[A], x: A, ranks: A, window: Window) -> tuple[A, A]:
    """Each window's NaN or else largest number, and the highest rank among the elements that are that."""
    fill = lowest(x.dtype)
    best = functools.reduce(b.maximum, _read_taps(b, x, window, fill))
    candidates = (
        b.mul(b.astype(b.bitwise_or(b.eq(values, best), b.ne(values, values)), INT32), rank)
        for values, rank in zip(_read_taps(b, x, window, fill), _read_taps(b, ranks, window, 0), strict=True)
    )
    return best, functools.reduce(b.maximum, candidates)


def _by_group(b: WindowOps[A], x: A, groups: int, window: Window) -> A:
    """`[N, ..., *output]` as one matrix for each image and group, with a column for each output position."""
    rows = math.prod(x.shape[1 : -len(window.output)]) // groups
    return b.reshape(x, (x.shape[0], groups, rows, math.prod(window.output)))


def _filters(b: WindowOps[A], weight: A, groups: int, batch: int) -> A:
    matrices = b.reshape(widen(b, weight), (groups, weight.shape[0] // groups, math.prod(weight.shape[1:])))
    return b.broadcast_to(matrices, (batch, *matrices.shape))


def window_divisors(
    b: WindowOps[A], shape: Shape, dtype: DType, window: Window, count_include_pad: bool, divisor: int | None
) -> A | float:
    """What `avg_pool` divides by, ready to broadcast against its result."""
    if divisor is not None:
        return float(divisor)
    counts: A | float = 1.0
    for axis, (size, kernel, stride, padding, _, output) in enumerate(zip(shape[2:], *window, strict=True), 2):
        low, high = (0, size + 2 * padding) if count_include_pad else (padding, size + padding)
        if low == 0 and (output - 1) * stride + kernel <= high:
            counts = counts * kernel if isinstance(counts, float) else b.mul(counts, float(kernel))
        else:
            starts = b.mul(b.arange(output), stride)
            lengths = b.sub(b.minimum(b.add(starts, kernel), high), b.maximum(starts, low))
            counts = b.mul(along(b, b.astype(lengths, dtype), axis, len(shape)), counts)
    return counts
