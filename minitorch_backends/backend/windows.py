"""Sliding windows: unfold and fold, and the convolution and pooling built on them."""

import itertools
import math
from collections.abc import Iterator
from typing import Protocol

from minitorch_backends.backend.arguments import A, Index, Shape, Window
from minitorch_backends.backend.compose import along, cast, stack, transpose, whole, widen
from minitorch_backends.backend.declare import op
from minitorch_backends.backend.dtypes import BOOL, INT32, INT64, DType, Scalar, accumulator, lowest
from minitorch_backends.backend.elementwise import ElementwiseOps


class WindowOps(ElementwiseOps[A], Protocol[A]):
    """Images are `[N, C, *spatial]` with one to three spatial axes, and weights `[O, C / groups, *kernel]`."""

    @op(exact=True)
    def unfold(self, x: A, window: Window, fill: Scalar, /) -> A:
        """Every tap of every window, as `[N, C, taps, *output]`, with `fill` for padding."""
        padded_shape, interior = _padded(x.shape, window)
        if padded_shape != x.shape:
            x = self.setitem(self.full(padded_shape, fill, x.dtype), interior, x, True)
        return stack(self, [self.getitem(x, tap) for tap in _taps(x.shape, window)], 2)

    @op(linear=True)
    def fold(self, columns: A, shape: Shape, window: Window, /) -> A:
        """Add `[N, C, taps, *output]` numbers into an image of `shape`, where `unfold` would read them."""
        padded_shape, interior = _padded(shape, window)
        wide = widen(self, columns)
        image = self.full(padded_shape, 0, wide.dtype)
        for number, tap in enumerate(_taps(shape, window)):
            total = self.add(self.getitem(image, tap), self.getitem(wide, (*whole(shape[:2]), number)))
            image = self.setitem(image, tap, total, True)
        return cast(self, self.getitem(image, interior), columns.dtype)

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
        plane = math.prod(x.shape[2:])
        columns = self.unfold(x, window, lowest(x.dtype))
        places = self.unfold(self.reshape(self.arange(plane), (1, 1, *x.shape[2:])), window, -1)
        best = self.bitwise_or(self.eq(columns, self.amax(columns, (2,), True)), self.ne(columns, columns))
        tap = self.argmax(self.bitwise_and(best, self.le(0, places)), 2, True)
        place = self.gather(self.broadcast_to(places, columns.shape), 2, tap)
        shape = (*x.shape[:2], *window.output)
        return self.reshape(self.gather(columns, 2, tap), shape), self.astype(self.reshape(place, shape), INT32)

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
        total = self.sum(self.unfold(widen(self, x), window, 0), (2,), False)
        counts = _divisor(self, x.shape, total.dtype, window, count_include_pad, divisor)
        return cast(self, self.div(total, counts), x.dtype)

    @op(linear=True)
    def avg_pool_backward(
        self, grad: A, x_shape: Shape, window: Window, count_include_pad: bool, divisor: int | None, /
    ) -> A:
        """The gradient of `avg_pool`."""
        counts = _divisor(self, x_shape, accumulator(grad.dtype), window, count_include_pad, divisor)
        share = self.reshape(self.div(widen(self, grad), counts), (*x_shape[:2], 1, *window.output))
        columns = self.broadcast_to(share, (*x_shape[:2], math.prod(window.kernel), *window.output))
        return cast(self, self.fold(columns, x_shape, window), grad.dtype)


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


def _by_group(b: WindowOps[A], x: A, groups: int, window: Window) -> A:
    """`[N, ..., *output]` as one matrix for each image and group, with a column for each output position."""
    rows = math.prod(x.shape[1 : -len(window.output)]) // groups
    return b.reshape(x, (x.shape[0], groups, rows, math.prod(window.output)))


def _filters(b: WindowOps[A], weight: A, groups: int, batch: int) -> A:
    matrices = b.reshape(widen(b, weight), (groups, weight.shape[0] // groups, math.prod(weight.shape[1:])))
    return b.broadcast_to(matrices, (batch, *matrices.shape))


def _divisor(
    b: WindowOps[A], shape: Shape, dtype: DType, window: Window, count_include_pad: bool, divisor: int | None
) -> A | float:
    if divisor is not None:
        return float(divisor)
    spatial = shape[2:]
    if count_include_pad:
        spatial = tuple(size + 2 * padding for size, padding in zip(spatial, window.padding, strict=True))
        window = window._replace(padding=(0,) * len(spatial))
    inside = b.unfold(b.full((1, 1, *spatial), True, BOOL), window, False)
    return b.sum(b.astype(inside, dtype), (2,), False)
