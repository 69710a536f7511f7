"""From samples to a batch of tensors with the same structure."""

import copy
import functools
import re
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any, TypeAlias

import numpy as np

from minitorch_backends.core import dtypes
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.creation import as_tensor, tensor
from minitorch_backends.functions.joining import stack

_NOT_NUMBERS = "OSU"
"""NumPy's kinds for objects, bytes and text."""
np_str_obj_array_pattern = re.compile(f"[{_NOT_NUMBERS}]")
default_collate_err_msg_format = (
    "default_collate: a batch must contain tensors, arrays, numbers, dicts or lists, found {}"
)

FunctionMap: TypeAlias = dict[type | tuple[type, ...], Callable[..., Any]]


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


def collate_tensor_fn(batch: Sequence[Any], *, collate_fn_map: FunctionMap | None = None) -> Tensor:
    """Stack tensors."""
    return stack(list(batch))


def collate_numpy_array_fn(batch: Sequence[Any], *, collate_fn_map: FunctionMap | None = None) -> Any:
    """Stack arrays as tensors."""
    first = batch[0]
    if first.dtype.kind in _NOT_NUMBERS:
        raise TypeError(default_collate_err_msg_format.format(f"an array of dtype {first.dtype}"))
    is_plain = (collate_fn_map or {}).get(Tensor) is collate_tensor_fn
    if is_plain and all(isinstance(x, np.ndarray) and (x.shape, x.dtype) == (first.shape, first.dtype) for x in batch):
        return tensor(np.stack(batch))
    return collate([tensor(sample) for sample in batch], collate_fn_map=collate_fn_map)


def collate_int_fn(batch: Sequence[Any], *, collate_fn_map: FunctionMap | None = None) -> Tensor:
    """Numbers as a vector of their own dtype."""
    return tensor(list(batch))


def collate_float_fn(batch: Sequence[Any], *, collate_fn_map: FunctionMap | None = None) -> Tensor:
    """Python floats as a vector of float64."""
    return tensor(list(batch), dtype=dtypes.float64)


def collate_str_fn(batch: Sequence[Any], *, collate_fn_map: FunctionMap | None = None) -> Any:
    """Text stays as it is."""
    return batch


collate_numpy_scalar_fn = collate_int_fn
default_collate_fn_map: FunctionMap = {
    Tensor: collate_tensor_fn,
    np.ndarray: collate_numpy_array_fn,
    (np.bool_, np.number): collate_numpy_scalar_fn,
    float: collate_float_fn,
    int: collate_int_fn,
    str: collate_str_fn,
    bytes: collate_str_fn,
}
"""What `default_collate` does with each type. A program may add to it."""


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack tensors, arrays and numbers along a new first dimension, inside any dicts, lists and tuples."""
    return collate(batch, collate_fn_map=default_collate_fn_map)


def collate(batch: Sequence[Any], *, collate_fn_map: FunctionMap | None = None) -> Any:
    """Inside any dicts, lists and tuples, call the function for a sample's type, or else for the first of its bases."""
    first, functions = batch[0], collate_fn_map or {}
    function = functions.get(type(first)) or next((f for kind, f in functions.items() if isinstance(first, kind)), None)
    if function is not None:
        return function(batch, collate_fn_map=functions)
    inner = functools.partial(collate, collate_fn_map=functions)
    if isinstance(first, Mapping):
        return _rebuilt(first, [inner([sample[key] for sample in batch]) for key in first])
    if isinstance(first, Sequence) and not isinstance(first, str):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(f"default_collate: each sample must be of equal size, got lengths {sorted(lengths)}")
        return _rebuilt(first, [inner(column) for column in zip(*batch, strict=True)])
    raise TypeError(default_collate_err_msg_format.format(type(first).__name__))


def default_convert(data: Any) -> Any:
    """Turn the NumPy arrays and scalars in one sample into tensors."""
    if isinstance(data, np.ndarray | np.generic):
        return data if data.dtype.kind in _NOT_NUMBERS else as_tensor(data)
    if isinstance(data, Mapping):
        return _rebuilt(data, [default_convert(item) for item in data.values()])
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _rebuilt(data, [default_convert(item) for item in data])
    return data
