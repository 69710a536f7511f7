"""Sums, products, extremes and their positions."""

import math
from collections.abc import Callable

from minitorch_backends.backend import Axes, Scalar
from minitorch_backends.backend.compose import kept
from minitorch_backends.backend.dtypes import INT64
from minitorch_backends.cuda.array import CudaArray, positions, scalar
from minitorch_backends.cuda.kernels.elementwise import Formula, full
from minitorch_backends.cuda.kernels.formulas import FORMULAS
from minitorch_backends.cuda.kernels.reduction import Reduction, reduce, state_itself
from minitorch_backends.cuda.language.extend import device_function
from minitorch_backends.cuda.language.functions import where
from minitorch_backends.cuda.language.pack import Pack, Packs
from minitorch_backends.cuda.state import Device


def _folding(name: str, operation: str) -> Reduction:
    join = FORMULAS[operation].function
    return Reduction(name, state_itself, Formula(lambda a, b: (join(a[0], b[0]),), name), state_itself)


SUM, PROD = _folding("sum", "add"), _folding("prod", "mul")
AMAX, AMIN = _folding("amax", "maximum"), _folding("amin", "minimum")
MEAN = SUM._replace(name="mean", finish=Formula(lambda state, count: state[0] / count, "mean"))
DOT = SUM._replace(name="dot", prepare=Formula(lambda pair: (pair[0] * pair[1],), "product"))
add_pairs = Formula(lambda a, b: (a[0] + b[0], a[1] + b[1]), "add_pairs")


def _locating(name: str, beats: Callable[[Pack, Pack], Pack]) -> Reduction:
    def combine(a: Packs, b: Packs) -> Packs:
        (x, here), (y, there) = a, b
        tied = (x == y) | ((x != x) & (y != y))
        wins = (tied & (here < there)) | (~tied & (beats(x, y) | (x != x)))
        return where(wins, x, y), where(wins, here, there)

    return Reduction(name, state_itself, Formula(combine, name), Formula(lambda state: state[1], "place"), "vi")


ARGMAX = _locating("argmax", device_function(lambda x, y: x > y))
ARGMIN = _locating("argmin", device_function(lambda x, y: x < y))


def total(device: Device, reduction: Reduction, x: CudaArray, axes: Axes, of_nothing: Scalar) -> CudaArray:
    """`x` reduced in its own dtype, with `axes` kept."""
    count = math.prod(x.shape[axis] for axis in axes)
    if not count:
        return full(device, kept(x.shape, axes), of_nothing, x.dtype)
    return reduce(device, reduction, x.shape, axes, [x.dtype], [x], [scalar(count, x.dtype)] * (reduction is MEAN))[0]


def locate(device: Device, reduction: Reduction, x: CudaArray, axis: int) -> CudaArray:
    """The index of an extreme, with `axis` kept."""
    places = positions(tuple(size if other == axis else 1 for other, size in enumerate(x.shape)))
    return reduce(device, reduction, x.shape, (axis,), [INT64], [x, places])[0]
