"""From samples to a batch of tensors with the same structure."""

import copy
from collections.abc import Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

import numpy as np

from minitorch_backends.core import dtypes
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.creation import as_tensor, tensor
from minitorch_backends.functions.joining import stack

_NOT_NUMBERS = "OSU"
"""NumPy's kinds for objects, bytes and text."""


def _rebuilt(like: Any, parts: list[Any]) -> Any:
    """A container of the type of `like` with other contents, or else a dict or a list. A tuple becomes a list."""
    if isinstance(like, tuple):
        return type(like)(*parts) if hasattr(like, "_fields") else parts
    plain: Any = dict(zip(like, parts, strict=True)) if isinstance(like, Mapping) else parts
    if type(like) is type(plain):
        return plain
    try:
        if not isinstance(like, MutableMapping | MutableSequence):
            return type(like)(plain)
        result = _shallow_copy(like)
        for key, part in plain.items() if isinstance(plain, dict) else enumerate(plain):
            result[key] = part
    except Exception:  # A constructor may want anything, and a container may take only numbers.
        return plain
    return result


def _shallow_copy(container: Any) -> Any:
    """A copy that keeps the attributes, and that can be filled without changing the sample."""
    result = copy.copy(container)
    # A hand-written container keeps its items in a list or a dict of its own, which `copy` would share.
    if not isinstance(container, list | dict) and hasattr(result, "__dict__"):
        vars(result).update({name: part.copy() for name, part in vars(result).items() if isinstance(part, list | dict)})
    return result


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
