"""Sparse tensors from a user's indices and values."""

from collections.abc import Sequence
from typing import Any

from minitorch_backends.backend import Shape
from minitorch_backends.backend.levels import Tagged
from minitorch_backends.core import dtypes
from minitorch_backends.core.checks import checked_shape
from minitorch_backends.core.devices import DeviceLike
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.creation import as_tensor
from minitorch_backends.functions.sparse.encoding import Sparse, is_sparse
from minitorch_backends.functions.sparse.pattern import COO, CSC, checked_pattern, layout, rises


def _dense(op: str, data: Any, dtype: dtypes.dtype | None, device: DeviceLike) -> Tensor:
    if is_sparse(data):
        raise RuntimeError(f"{op}: the indices and the values must be dense")
    return as_tensor(data, dtype, device)


def _index(op: str, data: Any, dtype: dtypes.dtype | None, values: Tensor) -> Tensor:
    index = _dense(op, data, dtype, values._backend)
    if isinstance(index._read(), Tagged) and not index.is_floating_point():
        raise NotImplementedError(f"{op}: vmap can batch the values of a sparse tensor, but not its indices")
    return index if index.numel() or index.dtype is dtypes.int32 else index.long()


def _shape(op: str, size: Sequence[int] | None, least: Sequence[int], dense: Shape) -> Shape:
    # The limit on a dense tensor's elements does not apply.
    shape = tuple(checked_shape(op, (length,))[0] for length in ((*least, *dense) if size is None else size))
    if len(shape) != len(least) + len(dense) or shape[len(least) :] != tuple(dense):
        raise RuntimeError(
            f"{op}: size {list(shape)} does not fit {len(least)} sparse dimensions and values of size {list(dense)}"
        )
    return shape


def from_coordinates(
    op: str, indices: Any, values: Any, size: Sequence[int] | None, dtype: dtypes.dtype | None, device: DeviceLike,
    is_coalesced: bool | None = None,
) -> Sparse:  # fmt: skip
    """A COO value. A size that is left out is the least that will do."""
    values = _dense(op, values, dtype, device)
    values, index = values[...] if values.ndim else values[None], _index(op, indices, dtypes.int64, values)
    if index.ndim != 2 or index.size(1) != len(values):
        raise RuntimeError(
            f"{op}: indices must be sparse_dim x nnz and have the same nnz as the values, got shapes "
            f"{list(index.shape)} and {list(values.shape)}"
        )
    least = (index.amax(1) + 1).clamp_min(0).tolist() if size is None and index.numel() else [0] * len(index)
    pattern = checked_pattern(op, COO, [index], _shape(op, size, least, values.shape[1:])[: len(index)])
    if is_coalesced:
        if not rises(pattern.keys, True):
            raise RuntimeError(f"{op}: cannot set is_coalesced=True for indices that repeat or are not sorted")
        pattern.coalesced = pattern.distinct = True
    return Sparse(pattern, values)


def from_compressed(
    op: str, layout: layout, compressed: Any, plain: Any, values: Any, size: Sequence[int] | None,
    dtype: dtypes.dtype | None, device: DeviceLike,
) -> Sparse:  # fmt: skip
    """A CSR or CSC value, or a batch of them."""
    values = _dense(op, values, dtype, device)
    starts, across = (_index(op, x, None, values) for x in (compressed, plain))
    if starts.dtype not in (dtypes.int32, dtypes.int64) or (across.dtype is not starts.dtype and across.numel()):
        raise RuntimeError(f"{op}: both indices must be int32 or both int64, got {starts.dtype} and {across.dtype}")
    rank = starts.ndim
    fits = rank and starts.size(-1) and across.ndim == rank and starts.shape[:-1] == across.shape[:-1]
    if not fits or values.shape[:rank] != across.shape:
        raise RuntimeError(
            f"{op}: compressed indices of shape {list(starts.shape)}, plain indices of shape {list(across.shape)} and "
            f"values of shape {list(values.shape)} do not fit together"
        )
    matrix = starts.size(-1) - 1, max(int(across.max()) + 1, 0) if size is None and across.numel() else 0
    least = (*starts.shape[:-1], *(matrix[::-1] if layout is CSC else matrix))
    sizes = _shape(op, size, least, values.shape[rank:])[: rank + 1]
    if (*sizes[:-2], sizes[-1 if layout is CSC else -2] + 1) != starts.shape:
        raise RuntimeError(f"{op}: compressed indices of shape {list(starts.shape)} do not fit size {list(sizes)}")
    rows = values.reshape(across.numel(), *values.shape[rank:])[...]
    return Sparse(checked_pattern(op, layout, [starts, across], sizes), rows)
