"""Reading what `torch.save` writes: a pickle whose tensors are strided views of storages that lie outside it."""

import io
import math
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from minitorch_backends.backend import DType, Shape
from minitorch_backends.core import devices, dtypes
from minitorch_backends.core.size import Size
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.conversion import TYPE_NAMES
from minitorch_backends.serialization.pickles import plain_key, read_pickle
from minitorch_backends.serialization.reading import (
    MAX_DEPTH,
    MAX_HEADER_BYTES,
    FileFormatError,
    Placement,
    counts,
    leaf,
    parsing,
    quoted,
    read_array,
    shape_from,
)

ZIP_MAGIC = b"PK\x03\x04"
LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
"""The number that opens a file from before PyTorch 1.6."""

# Views that overlap are copied, so their total is limited to this many times the file's size, plus the allowance.
_MAX_GROWTH, _ALLOWANCE = 4, 64 << 20


@dataclass(frozen=True)
class _Storage:
    key: str
    dtype: DType
    length: int
    saved_on: str

    @property
    def nbytes(self) -> int:
        return self.length * self.dtype.itemsize


@dataclass(frozen=True)
class _View:
    """A tensor, before its storage has been read."""

    storage: _Storage
    offset: int
    shape: Shape
    strides: tuple[int, ...]
    requires_grad: bool = False
    is_parameter: bool = False


def _view(storage: _Storage, offset: Any, sizes: Any, steps: Any, requires_grad: Any = False, *extra: Any) -> _View:
    shape, strides, [start] = shape_from("a tensor", sizes), counts("strides", steps), counts("an offset", [offset])
    last = start + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if last >= storage.length and 0 not in shape:
        raise FileFormatError(
            f"a tensor of shape {list(shape)} claims element {last} of a storage that has {storage.length}"
        )
    if any(extra):
        raise FileFormatError("a tensor has hooks or a lazy negation, which are not supported")
    return _View(storage, start, shape, strides, bool(requires_grad))


@dataclass(frozen=True)
class _Attributed:
    """A tensor on which attributes were set."""

    view: _View
    attributes: dict[Any, Any]


_TENSOR, _PARAMETER = object(), object()
"""Stand for PyTorch's classes."""


def _attributed(view: Any, state: Any) -> _Attributed:
    # With slots, Python's state is the instance's dict and then the slots' values. Either may be None.
    parts = [part for part in (state if type(state) is tuple and len(state) == 2 else [state]) if part is not None]
    if not isinstance(view, _View) or not all(isinstance(part, dict) for part in parts):
        raise FileFormatError("attributes must be a dict, and belong to a tensor")
    return _Attributed(view, {name: value for part in parts for name, value in part.items()})


def _parameter(view: Any, requires_grad: Any, hooks: Any) -> _View:
    if not isinstance(view, _View):
        raise FileFormatError("a parameter holds something that is not a plain tensor")
    return replace(view, requires_grad=bool(requires_grad), is_parameter=True)


def _of_class(rebuild: Any, kind: Any, arguments: Any, state: Any) -> _Attributed:
    if rebuild is not _view or (kind is not _TENSOR and kind is not _PARAMETER):
        raise FileFormatError("attributes are set on something that is not a plain tensor")
    return _attributed(replace(_view(*arguments), is_parameter=kind is _PARAMETER), state)


def _device(*arguments: Any) -> devices.device:
    with parsing("a device's name", RuntimeError):
        return devices.device(*map(plain_key, arguments))


def _set(items: Any) -> set[Any]:
    return set(map(plain_key, items))


_NAMES: dict[str, Any] = {
    "collections.OrderedDict": lambda pairs=(): OrderedDict((plain_key(key), value) for key, value in pairs),
    "collections.Counter": lambda totals: Counter(dict.copy(totals)),
    "builtins.set": _set,
    "__builtin__.set": _set,
    # Pickle's protocol 2 has no opcode for bytes.
    "__builtin__.bytes": lambda: b"",
    "_codecs.encode": lambda text, encoding: str.encode(text, {"latin1": "latin1"}[plain_key(encoding)]),
    "torch.Size": lambda sizes: Size(counts("a torch.Size", sizes)),
    "torch.device": _device,
    "torch._utils._rebuild_tensor": _view,
    "torch._utils._rebuild_tensor_v2": _view,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": lambda view, requires_grad, hooks, state: _attributed(
        _parameter(view, requires_grad, hooks), state
    ),
    "torch._tensor._rebuild_from_type": _of_class,
    "torch._tensor._rebuild_from_type_v2": _of_class,
    "torch.Tensor": _TENSOR,
    "torch.nn.parameter.Parameter": _PARAMETER,
    **{f"torch.{name}Storage": dtype for dtype, name in TYPE_NAMES.items()},
    **{f"torch.{dtype._numpy.name}": dtype for dtype in TYPE_NAMES},
}


class _Contents:
    """A pickle that has been read, and the storages that it needs."""

    def __init__(self, pickled: IO[bytes], file_size: int) -> None:
        self.storages: dict[str, _Storage] = {}
        self._root = read_pickle(pickled, _NAMES, self._storage)
        if (claimed := sum(storage.nbytes for storage in self.storages.values())) > file_size:
            raise FileFormatError(f"the tensors claim {claimed} bytes, but the file has {file_size}. Is it truncated?")
        self._budget = _MAX_GROWTH * file_size + _ALLOWANCE
        self._taken: set[str] = set()
        self._tensors: dict[_View, Tensor] = {}
        self._built: dict[int, Any] = {}

    def _storage(self, reference: Any) -> _Storage:
        kind, dtype, key, saved_on, length, *part = reference
        if kind != "storage" or any(part) or not (isinstance(key, str) and isinstance(saved_on, str)):
            raise FileFormatError("the pickle refers to something that is not a storage. Save a state_dict().")
        storage = _Storage(key, dtype._numpy, counts("the size of a storage", [length])[0], saved_on)
        known = self.storages.setdefault(key, storage)
        if known != storage and (known.length or storage.length):
            raise FileFormatError(f"storage {quoted(key)} is described in two ways")
        return storage

    def build(self, arrays: dict[str, NDArray[Any]], placement: Placement) -> Any:
        """The saved value, given the elements of each storage."""
        return self._value(self._root, lambda view: self._tensor(view, arrays[view.storage.key], placement), 0)

    def _value(self, node: Any, tensor: Callable[[_View], Tensor], depth: int) -> Any:
        if node is None or isinstance(node, int | float | str | bytes | set | Size | dtypes.dtype | devices.device):
            return node
        if depth > MAX_DEPTH:
            raise FileFormatError(f"values may be nested {MAX_DEPTH} deep. This one is deeper, or contains itself.")
        if id(node) in self._built:
            return self._built[id(node)]
        result: Any
        if isinstance(node, _View):
            result = leaf(tensor(node), node.requires_grad, node.is_parameter)
        elif isinstance(node, _Attributed):
            result = leaf(tensor(node.view), node.view.requires_grad, node.view.is_parameter)
            for name, item in node.attributes.items():
                # A file must not reach a tensor's own state, or hide its methods.
                if not isinstance(name, str) or name.startswith("__") or hasattr(type(result), name):
                    raise FileFormatError(f"a tensor has the attribute {quoted(str(name))}, which is a reserved name")
                vars(result)[name] = self._value(item, tensor, depth + 1)
        elif isinstance(node, dict):
            result = type(node)({key: self._value(item, tensor, depth + 1) for key, item in node.items()})
        elif isinstance(node, list | tuple):
            result = type(node)([self._value(item, tensor, depth + 1) for item in node])
        else:
            raise FileFormatError("the pickle holds something that is not a tensor or a plain value")
        return self._built.setdefault(id(node), result)

    def _tensor(self, view: _View, memory: NDArray[Any], placement: Placement) -> Tensor:
        """Equal views, such as tied weights, share a tensor. Any other overlap is copied apart."""
        view = replace(view, requires_grad=False, is_parameter=False)
        if view not in self._tensors:
            compact = tuple(size if step else min(size, 1) for size, step in zip(view.shape, view.strides, strict=True))
            tensor = placement.tensor("a tensor", self._elements(view, compact, memory), view.storage.saved_on)
            self._tensors[view] = tensor if compact == view.shape else tensor.expand(view.shape)
        return self._tensors[view]

    def _elements(self, view: _View, shape: Shape, memory: NDArray[Any]) -> NDArray[Any]:
        key, dtype = view.storage.key, view.storage.dtype
        if 0 in shape:
            return np.empty(shape, dtype)
        self._budget -= math.prod(shape) * dtype.itemsize
        if self._budget < 0:
            raise FileFormatError(f"overlapping tensors would take over {_MAX_GROWTH} times the size of the file")
        steps = [stride * dtype.itemsize for stride in view.strides]
        array: NDArray[Any] = np.ndarray(shape, dtype, memory.view(np.uint8), view.offset * dtype.itemsize, steps)
        if key in self._taken or array.size != memory.size or not array.flags.c_contiguous:
            return array.copy()
        self._taken.add(key)
        return memory.reshape(shape)


def read_zip(file: IO[bytes], size: int, placement: Placement) -> Any:
    """A zip archive with the pickle and one member for each storage."""
    damage = zipfile.BadZipFile, EOFError, NotImplementedError
    with parsing("the zip archive is truncated, or", *damage), zipfile.ZipFile(file) as archive:
        members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        if "data.pkl" not in members or "constants.pkl" in members:
            raise FileFormatError("this zip archive is not one that torch.save wrote")

        def member(name: str, least: int, most: int) -> IO[bytes]:
            info = members[name]
            if info.compress_type != zipfile.ZIP_STORED or info.flag_bits & 1:
                raise FileFormatError(f"{quoted(name)} is compressed or encrypted, which torch.save never does")
            if not least <= info.file_size == info.compress_size <= most or not 0 <= info.header_offset < size:
                raise FileFormatError(f"{quoted(name)} claims {info.file_size} bytes, not from {least} to {most}")
            return archive.open(info)

        if "byteorder" in members and member("byteorder", 0, 16).read() != b"little":
            raise FileFormatError("files from big-endian machines are not supported")
        contents = _Contents(io.BytesIO(member("data.pkl", 0, min(size, MAX_HEADER_BYTES)).read()), size)
        arrays = {
            key: read_array(member(f"data/{key}", storage.nbytes, storage.nbytes), (storage.length,), storage.dtype)
            for key, storage in contents.storages.items()
        }
    return contents.build(arrays, placement)


def read_legacy(file: IO[bytes], size: int, placement: Placement) -> Any:
    """Three pickles about the writer, the value, the keys of its storages, and then each storage after its length."""
    start, pickles = file.tell(), io.BytesIO(file.read(min(size, MAX_HEADER_BYTES)))
    for _ in range(3):
        read_pickle(pickles, {}, plain_key)
    contents, arrays = _Contents(pickles, size), {}
    keys = read_pickle(pickles, {}, plain_key)
    file.seek(start + pickles.tell())
    with parsing("the list of storages"):
        if sorted(map(plain_key, keys)) != sorted(contents.storages):
            raise ValueError("it does not match the tensors")
    for key in keys:
        storage = contents.storages[key]
        if int.from_bytes(file.read(8), "little") != storage.length:
            raise FileFormatError(f"storage {quoted(key)} does not have the {storage.length} elements that it claims")
        arrays[key] = read_array(file, (storage.length,), storage.dtype)
    return contents.build(arrays, placement)
