"""The safetensors container: the length of a JSON header, the header, and then each array's bytes.

The safetensors library holds a whole file in memory unless it is given a path. This streams to and from any file.
"""

import json
import math
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from minitorch_backends.backend import DType, Shape
from minitorch_backends.backend.dtypes import BFLOAT16
from minitorch_backends.serialization.reading import (
    MAX_HEADER_BYTES,
    FileFormatError,
    bytes_of,
    counts,
    parsing,
    quoted,
    read_array,
    shape_from,
)

METADATA = "__metadata__"
DTYPES: dict[str, DType] = {
    "BOOL": np.dtype(np.bool_),
    "BF16": BFLOAT16,
    **{f"{kind}{8 * size}": np.dtype(f"{kind.lower()}{size}") for kind in "UI" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    "C64": np.dtype(np.complex64),
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

_LENGTH_BYTES = 8


class Entry(NamedTuple):
    """One array, with its place among the bytes after the header."""

    start: int
    stop: int
    name: str
    dtype: DType
    shape: Shape


def encode(arrays: dict[str, NDArray[Any]], metadata: dict[str, str]) -> list[memoryview]:
    """The pieces of a file, which share the memory of the contiguous `arrays`."""
    header: dict[str, Any] = {METADATA: metadata}
    pieces, start = [], 0
    # With the widest elements first, every array is aligned for readers that map the file.
    for name, array in sorted(arrays.items(), key=lambda item: -item[1].itemsize):
        stop = start + array.nbytes
        header[name] = {"dtype": DTYPE_NAMES[array.dtype], "shape": array.shape, "data_offsets": (start, stop)}
        pieces.append(bytes_of(array))
        start = stop
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError(
            f"save: names and plain values may take {MAX_HEADER_BYTES} bytes, not {len(text)}. "
            "Put long lists of numbers in tensors."
        )
    return [memoryview(len(text).to_bytes(_LENGTH_BYTES, "little") + text), *pieces]


def read_header(file: IO[bytes], size: int) -> tuple[list[Entry], dict[str, str]]:
    """The entries in file order, known to fill the file exactly, and the metadata."""
    length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    data_size = size - _LENGTH_BYTES - length
    if data_size < 0:
        raise FileFormatError(f"the header claims {length} bytes, but the file has {size}. It may be truncated.")
    if length > MAX_HEADER_BYTES:
        raise FileFormatError(f"a header may have {MAX_HEADER_BYTES} bytes, not {length}")
    with parsing("the header"):
        header = json.loads(file.read(length).decode(), object_pairs_hook=_without_repeats)
        metadata = header.pop(METADATA, None) or {}
        if not all(isinstance(value, str) for value in metadata.values()):
            raise FileFormatError(f"the metadata must be text, got {quoted(metadata)}")
        entries = sorted(_entry(name, fields) for name, fields in header.items())
    position = 0
    for entry in entries:
        if entry.start != position:
            raise FileFormatError(f"tensor {quoted(entry.name)} claims to start at byte {entry.start}, not {position}")
        position = entry.stop
    if position != data_size:
        advice = " It may be truncated." if position > data_size else ""
        raise FileFormatError(f"the header claims {position} bytes of tensors, but the file has {data_size}.{advice}")
    return entries, metadata


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) != len(pairs):
        raise FileFormatError("a name appears twice in the header")
    return result


def _entry(name: str, fields: dict[str, Any]) -> Entry:
    what = f"tensor {quoted(name)}"
    if fields["dtype"] not in DTYPES:
        raise FileFormatError(f"{what} has dtype {quoted(fields['dtype'])}, which is not supported")
    dtype, shape = DTYPES[fields["dtype"]], shape_from(what, fields["shape"])
    start, stop = counts(f"the offsets of {what}", fields["data_offsets"])
    if stop - start != math.prod(shape) * dtype.itemsize:
        raise FileFormatError(f"{what} claims to be {dtype} of shape {list(shape)}, but has {stop - start} bytes")
    return Entry(start, stop, name, dtype, shape)


def read_arrays(file: IO[bytes], entries: list[Entry]) -> dict[str, NDArray[Any]]:
    """The arrays that follow a header."""
    return {entry.name: read_array(file, entry.shape, entry.dtype) for entry in entries}
