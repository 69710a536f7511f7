"""Gradients that touch part of an array, and cost what they touch."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from minitorch_backends.backend import Backend, DType, Index, Layout, Shape
from minitorch_backends.backend.compose import whole

Region = Index | Layout


def read(b: Backend[Any], x: Any, region: Region) -> Any:
    """The elements of `x` in `region`."""
    return b.as_strided(x, region) if isinstance(region, Layout) else b.getitem(x, region)


def write(b: Backend[Any], x: Any, region: Region, source: Any, overwrite: bool) -> Any:
    """`x` with `region` replaced by `source`."""
    if isinstance(region, Layout):
        return b.as_strided_scatter(x, region, source, overwrite)
    return b.setitem(x, region, source, overwrite)


class Patch:
    """A gradient that is `values` in `region`, and zero elsewhere."""

    __slots__ = ("region", "values")

    def __init__(self, region: Region, values: Any) -> None:
        self.region = region
        self.values = values


class Rows(NamedTuple):
    """A gradient that is the sum of `values[k]` in row `places[k]`. A leaf that gets only these keeps them sparse."""

    places: Any
    values: Any
    encode: Callable[[Any, Any], Any]
    """Makes the value of a sparse tensor from places and values."""


class Erase:
    """The node's own gradient with `region`, which has `shape`, set to zero."""

    __slots__ = ("region", "shape")

    def __init__(self, region: Region, shape: Shape) -> None:
        self.region = region
        self.shape = shape


class Accumulator:
    """Sums dense gradients and patches into one buffer. Patches wait, in case they tile the array and can be joined."""

    def __init__(self, b: Backend[Any], shape: Shape, dtype: DType, dense: Any) -> None:
        self.b = b
        self.shape = shape
        self.dtype = dtype
        self.dense = dense
        self.owned = False
        """Whether only this object has `dense`, so that it may be overwritten."""
        self.patches: list[Patch] = []
        self.rows: list[Rows] = []
        self.waiting = 0

    def add(self, grad: Any, owned: bool = False) -> None:
        """Add a patch, rows or a dense gradient."""
        if isinstance(grad, Patch):
            self.patches.append(grad)
            self.waiting += math.prod(grad.values.shape)
            if self.waiting > math.prod(self.shape):
                self._apply_patches()
        elif isinstance(grad, Rows):
            self.rows.append(grad)
        elif self.dense is None:
            self.dense, self.owned = grad, owned
        else:
            self.dense, self.owned = self.b.add(self.dense, grad), False

    def total(self, for_leaf: bool) -> Any:
        """The finished sum."""
        if self.rows:
            b, (*parts, encoders) = self.b, zip(*self.rows, strict=True)
            places, values = (b.concat(list(part), 0) if len(part) > 1 else part[0] for part in parts)
            if self.dense is None:
                if for_leaf and not self.patches:
                    return encoders[0](places, values)
                self.dense, self.owned = b.full(self.shape, 0.0, self.dtype), True
            self.dense, self.owned = b.index_add(self.dense, 0, places, values, self.owned), True
        if self.dense is None and (joined := self._join()) is not None:
            return joined
        self._apply_patches()
        return self.dense

    def _apply_patches(self) -> None:
        b = self.b
        for patch in self.patches:
            if self.dense is None:
                self.dense = write(b, b.full(self.shape, 0.0, self.dtype), patch.region, patch.values, True)
            else:
                values = b.add(read(b, self.dense, patch.region), patch.values)
                self.dense = write(b, self.dense, patch.region, values, self.owned)
            self.owned = True
        self.patches, self.waiting = [], 0

    def _join(self) -> Any:
        """The patches concatenated, if they are the pieces of a split along one axis."""
        axis = len(self.patches[0].region) - 1
        if axis < 0:
            return None
        leading = whole(self.shape[:axis])
        pieces = []
        for patch in self.patches:
            if isinstance(patch.region, Layout) or len(patch.region) != axis + 1 or patch.region[:axis] != leading:
                return None
            last = patch.region[axis]
            cut = slice(last, last + 1, 1) if isinstance(last, int) else last
            pieces.append((cut.start, cut.stop, cut.step, patch.values))
        pieces.sort(key=lambda piece: piece[:2])
        starts, stops, steps, values = zip(*pieces, strict=True)
        if (*starts, self.shape[axis]) != (0, *stops) or set(steps) != {1}:
            return None
        slab = (*self.shape[:axis], 1, *self.shape[axis + 1 :])
        return self.b.concat([x if len(x.shape) == len(slab) else self.b.reshape(x, slab) for x in values], axis)
