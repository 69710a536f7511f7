"""Recipes for the arguments of a case, which turn into NumPy values once a dtype and a seed are chosen."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from minitorch_backends.backend import DType, Scalar
from minitorch_backends.backend.dtypes import BOOL, FLOATS, INT64, UINT8, accumulator
from minitorch_backends.cpu.numpy_backend import HostArray, NumpyBackend

REFERENCE = NumpyBackend()

MODERATE = (
    math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 0.1, 0.5, -0.5, 1.5, 2.5, -2.5, 2.0, -3.0, 1e-6, -1e-3, 6.0,
    -6.0, 20.0, -20.0, 87.0, -87.0, 100.0, -110.0, 1e4, -1e4,
)  # fmt: skip
EXTREME = (*MODERATE, 1e-20, -1e-20, 1e30, -1e30)


@dataclass(frozen=True, eq=False)
class Recipe:
    """An argument that is yet to be drawn."""

    make: Callable[["Draw"], Any]
    differentiable: bool = False
    project: Callable[[HostArray], HostArray] | None = None
    """Turns any step into one along which the argument keeps its structure, such as its symmetry."""


class Draw:
    """Turns recipes into values. A recipe that is used twice gives one value."""

    def __init__(self, seed: int, dtype: DType, broadcast: bool) -> None:
        self.rng = np.random.default_rng(seed)
        self.dtype = dtype
        self._broadcast = broadcast
        self._drawn: dict[Recipe, Any] = {}

    def __call__(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return [self(item) for item in argument]
        if not isinstance(argument, Recipe):
            return argument
        if argument not in self._drawn:
            with np.errstate(all="ignore"):
                self._drawn[argument] = argument.make(self)
        return self._drawn[argument]

    def repeated(self, x: HostArray, everywhere: bool = False) -> HostArray:
        """`x`, or in a case about broadcast views, one slice of it repeated."""
        if not self._broadcast or not x.ndim:
            return x
        axis = len(self._drawn) % x.ndim
        return np.broadcast_to(x[tuple(slice(1 if everywhere or i == axis else None) for i in range(x.ndim))], x.shape)

    def repeated_batch(self, x: HostArray) -> HostArray:
        """As `repeated`, but always along the first axis."""
        return np.broadcast_to(x[:1], x.shape) if self._broadcast else x


def values(*shape: int, scale: float = 1.0, offset: float = 0.0) -> Recipe:
    """Normal floats, or small integers."""

    def make(draw: Draw) -> HostArray:
        if draw.dtype in FLOATS:
            x: HostArray = draw.rng.standard_normal(shape) * scale + offset
        else:
            x = draw.rng.integers(0 if draw.dtype in (BOOL, UINT8) else -9, 2 if draw.dtype == BOOL else 10, shape)
        return draw.repeated(np.array(x).astype(draw.dtype))

    return Recipe(make, True)


def gradient(*shape: int) -> Recipe:
    """As `values`, but in a case about broadcast views it is one number, like the gradient of a sum."""
    source = values(*shape)
    return Recipe(lambda draw: draw.repeated(source.make(draw), everywhere=True), True)


def between(low: float, high: float, *shape: int, wide: bool = False) -> Recipe:
    """Uniform values, in the accumulator dtype if `wide`."""

    def make(draw: Draw) -> HostArray:
        x = np.array(draw.rng.uniform(max(low, 0) if draw.dtype == UINT8 else low, high, shape))
        return draw.repeated(x.astype(accumulator(draw.dtype) if wide else draw.dtype))

    return Recipe(make, True)


def tied(*shape: int) -> Recipe:
    """Few distinct values."""
    return Recipe(lambda draw: draw.rng.integers(0, 3, shape).astype(draw.dtype))


def edges(floats: tuple[float, ...] = EXTREME, column: bool = False) -> Recipe:
    """The values at which ops tend to go wrong. A column and a row of them broadcast to every pair."""

    def make(draw: Draw) -> HostArray:
        if draw.dtype in FLOATS:
            x = np.array(floats)
        elif draw.dtype == BOOL:
            x = np.array([False, True])
        else:
            limits = np.iinfo(draw.dtype)
            x = np.array([limits.min, limits.min + 1, limits.max - 1, limits.max, 0, 1, -1, 2, -2, 3, 7, -7])
        return (x[:, None] if column else x).astype(draw.dtype)

    return Recipe(make)


def spiked(*shape: int, spikes: tuple[float, ...] = (math.nan, math.inf, -math.inf)) -> Recipe:
    """Normal floats with `spikes` at evenly spread places."""

    def make(draw: Draw) -> HostArray:
        x = draw.rng.standard_normal(shape)
        x.flat[np.linspace(1, x.size - 2, len(spikes)).astype(int)] = spikes
        return x.astype(draw.dtype)

    return Recipe(make)


def given(data: Any, dtype: DType | None = None) -> Recipe:
    """Exactly these values, in the case's dtype unless one is named."""
    return Recipe(lambda draw: np.array(data).astype(dtype or draw.dtype))


def filled(value: float, *shape: int) -> Recipe:
    """One value throughout, in dense memory."""
    return Recipe(lambda draw: np.full(shape, value, draw.dtype))


def scalar(number: float) -> Recipe:
    """`number` as the kind of Python scalar that suits the dtype."""

    def make(draw: Draw) -> Scalar:
        if draw.dtype in FLOATS:
            return number
        return bool(number) if draw.dtype == BOOL else int(abs(number) if draw.dtype == UINT8 else number)

    return Recipe(make)


def mask(*shape: int) -> Recipe:
    """Bools, most of them true."""
    return Recipe(lambda draw: draw.repeated(np.array(draw.rng.random(shape) < 0.7)))


def indices(size: int, *shape: int, low: int = 0) -> Recipe:
    """Indices from `low` to below `size`, which may repeat."""
    return Recipe(lambda draw: draw.repeated(draw.rng.integers(low, size, shape, INT64)))


def distinct_indices(size: int, axis: int, *shape: int) -> Recipe:
    """Indices below `size` that do not repeat along `axis`."""
    room = (*shape[:axis], size, *shape[axis + 1 :])
    return Recipe(lambda draw: draw.rng.random(room).argsort(axis).take(np.arange(shape[axis]), axis))


def ordered(source: Recipe) -> Recipe:
    """`source` sorted along its last axis."""
    return Recipe(lambda draw: np.sort(draw(source).astype(float)).astype(draw.dtype))


def result(op: str, *args: Any) -> Recipe:
    """What the reference computes for an op."""
    return Recipe(lambda draw: getattr(REFERENCE, op)(*map(draw, args)), True)


def cache(results: Recipe, number: int) -> Recipe:
    """One of a forward op's results, which its backward op takes as a constant."""
    return Recipe(lambda draw: draw(results)[number])


DTYPE = Recipe(lambda draw: draw.dtype)
"""The dtype of the case."""
