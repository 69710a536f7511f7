"""The two passes that batch and group normalisation are made of, on row-major and on channels-last memory.

Each direction makes one pass that gathers two sums for each channel, and one that applies an affine map for each.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from minitorch_backends.backend.arguments import Axes
from minitorch_backends.backend.compose import inverse
from minitorch_backends.backend.dtypes import FLOAT32, FLOAT64
from minitorch_backends.cpu import buffers
from minitorch_backends.cpu.jit import F32, F64, kernel, present, share
from minitorch_backends.cpu.jit.vectors import LANES, load, splat, store, total
from minitorch_backends.cpu.numpy_backend import HostArray
from minitorch_backends.cpu.streaming.copies import in_order
from minitorch_backends.cpu.streaming.lanes import SHORT_SUM, wide_zeros
from minitorch_backends.cpu.streaming.layout import channels_last
from minitorch_backends.cpu.threads import chunks_for, get_num_threads

_MOST_SAMPLES = 16


class _Planes(NamedTuple):
    """An array in memory. Each sample has channels of its own, and `inner` is 1 for channels-last."""

    samples: int
    outer: int
    channels: int
    inner: int


class _Term(NamedTuple):
    """`(data - centre) * factor`, with a centre and a factor for each channel."""

    data: F32
    centre: F32
    factor: F32


@kernel
def _sums(
    chunk: int, chunks: int, partial_sums: F64, a: F32, a_centre: F32, b: F32, b_centre: F32, planes: _Planes
) -> None:
    """Add the sums of centred `a` and of centred `a * b` to this chunk's part of `[chunks, 2, samples, channels]`."""
    samples, outer, channels, inner = planes
    firsts = partial_sums + 2 * chunk * samples * channels
    seconds = firsts + samples * channels
    if inner == 1:
        band, stop = share(samples * outer, chunk, chunks)
        while band < stop:
            # So few rows are still in cache for the next vector of channels.
            sample = band // outer
            end = min(band + SHORT_SUM, stop, (sample + 1) * outer)
            for channel in range(0, channels, LANES):
                left, own = channels - channel, sample * channels + channel
                a_shift, b_shift = load(a_centre + own, left), load(b_centre + own, left)
                first = second = splat(0.0)
                for i in range(band * channels + channel, end * channels, channels):
                    centred = load(a + i, left) - a_shift
                    first += centred
                    second += centred * (load(b + i, left) - b_shift)
                store(firsts + own, load(firsts + own, left) + first, left)
                store(seconds + own, load(seconds + own, left) + second, left)
            band = end
        return
    start, stop = share(samples * outer * channels, chunk, chunks)
    for plane in range(start, stop):
        own, end = plane % (samples * channels), (plane + 1) * inner
        a_middle, b_middle = a_centre[own], b_centre[own]
        long_first, long_second = wide_zeros(), wide_zeros()
        for run in range(plane * inner, end, SHORT_SUM * LANES):
            first = second = splat(0.0)
            for i in range(run, min(run + SHORT_SUM * LANES, end), LANES):
                centred = load(a + i, end - i, a_middle) - a_middle
                first += centred
                second += centred * (load(b + i, end - i, b_middle) - b_middle)
            long_first, long_second = long_first + first, long_second + second
        firsts[own] += total(long_first)
        seconds[own] += total(long_second)


@kernel
def _affine(chunk: int, chunks: int, out: F32, a: _Term, b: _Term, bias: F32, planes: _Planes) -> None:
    """Write `a + b + bias`, where `b` and `bias` are optional."""
    samples, outer, channels, inner = planes
    if inner == 1:
        start, stop = share(samples * outer, chunk, chunks)
        for sample in range(start // outer, (stop + outer - 1) // outer):
            for row in range(max(start, sample * outer), min(stop, (sample + 1) * outer)):
                for channel in range(0, channels, LANES):
                    i, own, left = row * channels + channel, sample * channels + channel, channels - channel
                    value = (load(a.data + i, left) - load(a.centre + own, left)) * load(a.factor + own, left)
                    if present(b.data):
                        value += (load(b.data + i, left) - load(b.centre + own, left)) * load(b.factor + own, left)
                    if present(bias):
                        value += load(bias + own, left)
                    store(out + i, value, left)
        return
    start, stop = share(samples * outer * channels, chunk, chunks)
    for plane in range(start, stop):
        own, end = plane % (samples * channels), (plane + 1) * inner
        for i in range(plane * inner, end, LANES):
            value = (load(a.data + i, end - i) - a.centre[own]) * a.factor[own]
            if present(b.data):
                value += (load(b.data + i, end - i) - b.centre[own]) * b.factor[own]
            if present(bias):
                value += bias[own]
            store(out + i, value, end - i)


class Channels:
    """The passes over arrays like `x`. Their coefficients and results are `[C]`, or if `per_sample`, `[N, C]`."""

    def __init__(self, x: HostArray, per_sample: bool) -> None:
        batch, channels = x.shape[:2]
        pixels = x.size // (batch * channels)
        samples, rest = (batch, 1) if per_sample else (1, batch)
        self.order: Axes = tuple(range(x.ndim))
        self.planes = _Planes(samples, rest, channels, pixels)
        if x.strides[1] == x.itemsize and channels > 1:
            self.order, self.planes = channels_last(x.ndim), _Planes(samples, rest * pixels, channels, 1)
        self.shape = (batch, channels) if per_sample else (channels,)
        self.count = rest * pixels
        """The elements behind each statistic."""

    def stored(self, x: HostArray) -> HostArray:
        """`x` in the form that the other methods take."""
        return in_order(x, self.order)

    def _coefficients(self, values: Any) -> HostArray | None:
        if values is None or (values.shape == self.shape and values.dtype == FLOAT32 and values.flags.c_contiguous):
            return values  # type: ignore[no-any-return]
        dense = np.empty(self.shape, FLOAT32)
        dense[...] = values
        return dense

    def means(self, a: HostArray, a_centre: Any, b: HostArray, b_centre: Any) -> Any:
        """The float64 means of centred `a` and of centred `a * b`."""
        # Every chunk costs a table of sums to clear and to add.
        chunks = min(chunks_for(a.size), get_num_threads() * (1 + self.count // 4096))
        partial_sums = buffers.zeros((chunks, 2, *self.shape), FLOAT64)
        _sums(chunks, partial_sums, a, self._coefficients(a_centre), b, self._coefficients(b_centre), self.planes)
        return np.add.reduce(partial_sums) / self.count

    def moments(self, x: HostArray) -> tuple[Any, Any]:
        """The float64 mean and variance."""
        # Measuring from near the mean keeps the variance accurate when the mean dwarfs the spread.
        # An outlier among the samples costs digits in proportion to the count over their number squared.
        (_, outer, _, inner), samples = self.planes, min(math.isqrt(self.count) // 8 + 1, _MOST_SAMPLES)
        if inner < outer:
            sample = x.reshape(self.planes)[:, :: outer // samples or 1, :, inner // 2]
        else:
            sample = x.reshape(self.planes)[:, 0, :, :: inner // samples or 1].mT
        guess = (np.add.reduce(sample, 1, FLOAT64) / sample.shape[1]).astype(FLOAT32).reshape(self.shape)
        centre = np.where(np.isfinite(guess), guess, 0)
        offset, square = self.means(x, centre, x, centre)
        return centre + offset, np.maximum(square - offset * offset, 0)

    def affine(self, first: tuple[Any, ...], second: tuple[Any, ...] = (None,) * 3, bias: Any = None) -> HostArray:
        """The sum of `bias` and of one or two terms `(data, centre, factor)`, in the shape of `x`."""
        out = buffers.empty(first[0].shape)
        terms = [(data, *map(self._coefficients, rest)) for data, *rest in (first, second)]
        _affine(chunks_for(out.size), out, *terms, self._coefficients(bias), self.planes)
        return out.transpose(inverse(self.order))


def scale_for(weight: HostArray | None, variance: HostArray, eps: float) -> HostArray:
    """What a centred value is multiplied by."""
    factor: HostArray = (1 if weight is None else weight) / np.sqrt(variance + eps)
    return factor
