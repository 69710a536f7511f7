"""The meta backend: every op's result shape and dtype, with no values and no memory."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from minitorch_backends.backend.arguments import Axes, Counter, Index, Layout, Shape
from minitorch_backends.backend.compose import kept
from minitorch_backends.backend.dtypes import BOOL, INT64, DType, Scalar
from minitorch_backends.backend.ops import OPS, Op
from minitorch_backends.backend.protocol import Backend


class MetaArray:
    """An array without its values."""

    __slots__ = ("__weakref__", "dtype", "shape")

    def __init__(self, shape: Sequence[int], dtype: DType) -> None:
        self.shape: Shape = tuple(shape)
        self.dtype = dtype


def _reduced(x: MetaArray, axes: Axes, keepdim: bool, dtype: DType) -> MetaArray:
    return MetaArray(kept(x.shape, axes) if keepdim else [n for i, n in enumerate(x.shape) if i not in axes], dtype)


class MetaBackend(Backend[MetaArray]):
    """States the shapes of the primitives' results. Default bodies give those of the other ops."""

    name = device_type = "meta"

    def to_numpy(self, x: MetaArray, /) -> NoReturn:
        raise NotImplementedError(
            "cannot read or copy out of a meta tensor, which has no data. For a module, use to_empty(device=...)."
        )

    def nonzero(self, x: MetaArray, /) -> NoReturn:
        raise NotImplementedError("nonzero: the result's size depends on values, and a meta tensor has no data")

    def from_numpy(self, array: NDArray[Any], /) -> MetaArray:
        return MetaArray(array.shape, array.dtype)

    def full(self, shape: Shape, value: Scalar, dtype: DType, /) -> MetaArray:
        return MetaArray(shape, dtype)

    def arange(self, count: int, /) -> MetaArray:
        return MetaArray((count,), INT64)

    def astype(self, x: MetaArray, dtype: DType, /) -> MetaArray:
        return MetaArray(x.shape, dtype)

    def reshape(self, x: MetaArray, shape: Shape, /) -> MetaArray:
        return MetaArray(shape, x.dtype)

    broadcast_to = reshape

    def permute(self, x: MetaArray, axes: Axes, /) -> MetaArray:
        return MetaArray([x.shape[axis] for axis in axes], x.dtype)

    def getitem(self, x: MetaArray, index: Index, /) -> MetaArray:
        cuts = [len(range(cut.start, cut.stop, cut.step)) for cut in index if isinstance(cut, slice)]
        return MetaArray((*cuts, *x.shape[len(index) :]), x.dtype)

    def concat(self, arrays: Sequence[MetaArray], axis: int, /) -> MetaArray:
        shape = arrays[0].shape
        return MetaArray((*shape[:axis], sum(x.shape[axis] for x in arrays), *shape[axis + 1 :]), arrays[0].dtype)

    def gather(self, x: MetaArray, axis: int, index: MetaArray, /) -> MetaArray:
        return MetaArray(index.shape, x.dtype)

    def argsort(self, x: MetaArray, axis: int, /) -> MetaArray:
        return MetaArray(x.shape, INT64)

    def argmax(self, x: MetaArray, axis: int, keepdim: bool, /) -> MetaArray:
        return _reduced(x, (axis,), keepdim, INT64)

    argmin = argmax

    def amax(self, x: MetaArray, axes: Axes, keepdim: bool, /) -> MetaArray:
        return _reduced(x, axes, keepdim, x.dtype)

    amin = prod = sum = amax

    def matmul(self, x: MetaArray, y: MetaArray, /) -> MetaArray:
        return MetaArray((*x.shape[:-1], y.shape[-1]), x.dtype)

    def copy(self, x: MetaArray, /, *unused: Any) -> MetaArray:
        return MetaArray(x.shape, x.dtype)

    cumprod = cumsum = scatter = scatter_add = setitem = copy

    # The first default body reads values. The others are right, but a large model would take seconds to build.

    check_index = as_strided_scatter = copy

    def as_strided(self, x: MetaArray, layout: Layout, /) -> MetaArray:
        return MetaArray(layout.shape, x.dtype)

    def uniform(self, shape: Shape, dtype: DType, counter: Counter, /) -> MetaArray:
        return MetaArray(shape, dtype)

    normal = uniform

    def is_exclusive(self, box: list[MetaArray], /) -> bool:
        return True


def _broadcasting(op: Op) -> Callable[..., MetaArray]:
    def method(self: MetaBackend, *args: Any) -> MetaArray:
        arrays = list(op.arrays(args))
        # Of the elementwise primitives, only the comparisons are constant. A mask never comes last.
        return MetaArray(np.broadcast_shapes(*(x.shape for x in arrays)), BOOL if op.constant else arrays[-1].dtype)

    return method


for _op in OPS.values():
    if _op.elementwise and (_op.primitive or _op.host) and _op.name not in vars(MetaBackend):
        setattr(MetaBackend, _op.name, _broadcasting(_op))
