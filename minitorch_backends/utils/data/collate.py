"""From samples to a batch of tensors with the same structure."""

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from minitorch_backends.core import dtypes
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.creation import as_tensor, tensor
from minitorch_backends.functions.joining import stack

_NOT_NUMBERS = "OSU"
"""NumPy's kinds for objects, bytes and text."""


def _rebuilt(like: Any, parts: list[Any]) -> Any:
    """A container of the type of `like` with other contents. A plain tuple becomes a list."""
    if isinstance(like, MutableMapping):
        result = copy.copy(like)
        result.update(dict(zip(like, parts, strict=True)))
        return result
    if isinstance(like, Mapping):
        return dict(zip(like, parts, strict=True))
    return type(like)(*parts) if hasattr(like, "_fields") else parts


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack tensors, arrays and numbers along a new first dimension, inside any dicts, lists and tuples."""
    first = batch[0]
    if isinstance(first, Tensor):
        return stack(list(batch))
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, np.ndarray) and first.dtype.kind not in _NOT_NUMBERS:
        if all(isinstance(x, np.ndarray) and (x.shape, x.dtype) == (first.shape, first.dtype) for x in batch):
            return tensor(np.stack(batch))
        return stack([tensor(sample) for sample in batch])
    if isinstance(first, np.number | np.bool_ | int):
        return tensor(list(batch))
    if isinstance(first, float):
        return tensor(list(batch), dtype=dtypes.float64)
    if isinstance(first, Mapping):
        return _rebuilt(first, [default_collate([sample[key] for sample in batch]) for key in first])
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(f"default_collate: each sample must be of equal size, got lengths {sorted(lengths)}")
        return _rebuilt(first, [default_collate(column) for column in zip(*batch, strict=True)])
    found = f"an array of dtype {first.dtype}" if isinstance(first, np.ndarray) else type(first).__name__
    raise TypeError(f"default_collate: a batch must contain tensors, arrays, numbers, dicts or lists, found {found}")


def default_convert(data: Any) -> Any:
    """Turn the NumPy arrays and scalars in one sample into tensors."""
    if isinstance(data, np.ndarray | np.generic):
        return data if data.dtype.kind in _NOT_NUMBERS else as_tensor(data)
    if isinstance(data, Mapping):
        return _rebuilt(data, [default_convert(item) for item in data.values()])
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _rebuilt(data, [default_convert(item) for item in data])
    return data
