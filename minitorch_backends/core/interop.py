"""Values leaving and entering: Python numbers, NumPy, DLPack, pickle and deepcopy."""

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minitorch_backends.backend import Backend, DType, Layout
from minitorch_backends.backend.dtypes import BFLOAT16, FLOAT32, FLOATS
from minitorch_backends.backend.levels import Tagged, settle, without_derivatives
from minitorch_backends.config.selection import get_backend
from minitorch_backends.core import dtypes, layouts
from minitorch_backends.core.calling import attribute, method, public
from minitorch_backends.core.checks import checked_shape
from minitorch_backends.core.devices import backend_for
from minitorch_backends.core.pairs import complex_tensor, like, resolved, stored
from minitorch_backends.core.routing import require_router
from minitorch_backends.core.storage import Storage, lock, storage_of
from minitorch_backends.core.tensor import Tensor, layout_of, wrap
from minitorch_backends.dispatch.grad_mode import is_grad_enabled
from minitorch_backends.dispatch.stack import current_stack

_DLPACK_HOST = 1


def supported_dtype(op: str, array: NDArray[Any]) -> DType:
    """The backends' own object for the dtype of `array`."""
    if array.dtype not in dtypes.FROM_NUMPY:
        names = ", ".join(dtype.name for dtype in dtypes.FROM_NUMPY)
        raise TypeError(f"{op}: cannot convert an array of dtype {array.dtype}. The supported types are: {names}.")
    checked_shape(op, array.shape)
    if array.dtype in dtypes.PARTS:
        require_router(op, dtypes.FROM_NUMPY[array.dtype])
    return dtypes.FROM_NUMPY[array.dtype]._numpy


def _as_complex(pairs: NDArray[Any]) -> NDArray[Any]:
    adjacent = pairs if pairs.strides[-1] == pairs.itemsize else pairs.copy()
    return adjacent.view(dtypes.complex_of(pairs.dtype))[..., 0]


def _as_pairs(array: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(array)[..., None].view(dtypes.PARTS[array.dtype])


def host_values(tensor: Tensor) -> NDArray[Any]:
    """The elements on the host, to read at once: the array may be the tensor's memory, and holding it pins that."""
    if tensor.is_complex():
        return _as_complex(host_values(resolved(tensor)))
    return current_stack()[tensor._backend].to_numpy(without_derivatives(settle(tensor._read())))


def untagged(tensor: Tensor) -> Tensor:
    """The elements for all members of every vmap batch, in one plain tensor. It lets a check of values run there."""
    value = stored(tensor)._read()
    while isinstance(value, Tagged):
        value = value.inner
    return like(tensor, wrap(value, tensor._backend))


def holds_everywhere(condition: Tensor) -> bool:
    """Whether a mask is all true, for every member of a vmap batch too. A meta tensor passes every check."""
    return condition.is_meta or bool(untagged(condition).all())


@method()
def item(self: Tensor) -> Any:
    """The only element, as a Python number."""
    if self.numel() != 1:
        raise RuntimeError(f"item: a tensor with {self.numel()} elements cannot be converted to a number")
    values = host_values(self)
    return float(values.astype(FLOAT32).item()) if values.dtype == BFLOAT16 else values.item()


@method()
def tolist(self: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    values = host_values(self)
    return (values.astype(FLOAT32) if values.dtype == BFLOAT16 else values).tolist()


@method(name="__bool__")
def to_bool(self: Tensor) -> bool:
    """The truth of the only element."""
    if self.numel() != 1:
        raise RuntimeError(f"Boolean value of a tensor with {self.numel()} elements is ambiguous")
    return bool(item(self))


def _only_element(self: Tensor) -> Any:
    if self.numel() != 1:
        raise ValueError(f"only one element tensors can be converted to Python scalars, got shape {list(self.shape)}")
    return item(self)


@method(name="__float__")
def to_float(self: Tensor) -> float:
    """The only element as a float."""
    return float(_only_element(self))


@method(name="__complex__", complex=True)
def to_complex(self: Tensor) -> complex:
    """The only element as a complex number."""
    return complex(_only_element(self))


@method(name="__int__")
def to_int(self: Tensor) -> int:
    """The only element as an int."""
    return int(_only_element(self))


@method(name="__index__")
def to_index(self: Tensor) -> int:
    """The only element, if it is an integer."""
    if self.numel() != 1 or self._read().dtype in FLOATS:
        raise TypeError("only integer tensors of a single element can be converted to an index")
    return int(item(self))


def _sharing(array: Any, layout: Layout | None, device: Backend[Any]) -> Tensor:
    """A tensor over memory that another library goes on using."""
    tensor = wrap(None, device)
    tensor._storage, tensor._layout = Storage(None), layout
    tensor._storage.lend(device, array)
    return tensor


def numpy_tensor(op: str, array: NDArray[Any], device: Backend[Any]) -> Tensor:
    """A tensor that shares the memory of `array` if `device` can, and a copy if not."""
    if array.dtype in dtypes.PARTS:
        return complex_tensor(numpy_tensor(op, _as_pairs(array), device))
    array = np.asarray(array).view(supported_dtype(op, array))
    if not device.shares_host_memory or not array.size or not array.flags.aligned:
        return wrap(device.from_numpy(array.copy()), device)
    if array.flags.c_contiguous:
        return _sharing(device.from_numpy(array), None, device)
    steps = [stride if size > 1 else 0 for size, stride in zip(array.shape, array.strides, strict=True)]
    if min(steps) < 0:
        raise ValueError(f"{op}: negative strides {array.strides} are not supported. Pass array.copy().")
    reach = 0
    for step, size in sorted(zip(steps, array.shape, strict=True)):
        if step and (step <= reach or step % array.itemsize):
            # Windows that overlap are no layout of a storage, so they cannot be shared.
            return wrap(device.from_numpy(array.copy()), device)
        reach += step * (size - 1)
    raw = array.view(f"u{array.itemsize}")
    memory = np.lib.stride_tricks.as_strided(raw, (reach // array.itemsize + 1,), (array.itemsize,)).view(array.dtype)
    layout = Layout(array.shape, tuple(step // array.itemsize for step in steps), 0)
    return _sharing(device.from_numpy(memory), layout, device)


@public(method=False, out=False)
def from_numpy(ndarray: NDArray[Any], /) -> Tensor:
    """A tensor on the selected backend. On a host backend it shares the array's memory."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: expected np.ndarray, got {type(ndarray).__name__}")
    return numpy_tensor("from_numpy", ndarray, get_backend())


def _lent(op: str, tensor: Tensor) -> Any:
    """The whole storage of `tensor` as a dense array that another library may keep and change."""
    storage, device = storage_of(tensor), tensor._backend
    if isinstance(storage.box[0], Tagged):
        raise RuntimeError(f"{op}: cannot share the memory of a tensor inside vmap")
    with lock:
        if storage.loan is None:
            # Nothing else has this address yet, so this is the last time that the memory may move.
            claimed = storage.claim(device)
            storage.lend(device, storage.box[0] if claimed else device.copy(storage.box[0]))
        assert storage.loan is not None
        return storage.loan.lender


def _refuse_graph(op: str, tensor: Tensor) -> None:
    tensor = stored(tensor)
    if isinstance(without_derivatives(tensor._read()), Tagged):
        raise RuntimeError(f"{op}: cannot read the values of a tensor inside vmap")
    if isinstance(settle(tensor._read()), Tagged) and is_grad_enabled():
        raise RuntimeError(f"{op}: can't be called on a tensor that requires grad. Use tensor.detach().{op}() instead.")


@method()
def numpy(self: Tensor, *, force: bool = False) -> NDArray[Any]:
    """The elements as a NumPy array, which on a host backend shares this tensor's memory. `force` detaches first."""
    if not force:
        _refuse_graph("numpy", self)
    if self.is_complex():
        return _as_complex(numpy(resolved(self), force=True))
    if not self._backend.shares_host_memory or not self.numel():
        return host_values(self).copy()
    memory = self._backend.to_numpy(_lent("numpy", self))
    if self._layout is None:
        return memory.view()
    shape, strides, offset = self._layout
    size = memory.itemsize
    return np.ndarray(
        shape, memory.dtype, memory.reshape(-1).view(np.uint8), offset * size, [s * size for s in strides]
    )


@method(name="__array__")
def to_array(self: Tensor, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
    """NumPy's way to ask for the elements."""
    _refuse_graph("numpy", self)
    if copy is False and not self._backend.shares_host_memory:
        raise ValueError(f"__array__: a tensor on {self._backend.name} cannot be shown to NumPy without a copy")
    return np.array(host_values(self) if copy else numpy(self), dtype, copy=copy)


@method(name="__array_wrap__")
def array_result(self: Tensor, array: NDArray[Any], context: Any = None, return_scalar: bool = False) -> Tensor:
    """What a NumPy function of this tensor returns."""
    return numpy_tensor("__array_wrap__", array, self._backend)


def _exported(op: str, tensor: Tensor) -> Any:
    if tensor.requires_grad:
        raise BufferError(f"{op}: can't export a tensor that requires grad. Use tensor.detach().")
    if tensor._backend.shares_host_memory:
        return numpy(tensor)
    whole = _lent(op, tensor)
    return whole if tensor._layout is None else tensor._backend.as_strided(whole, tensor._layout)


@method(name="__dlpack__")
def dlpack(self: Tensor, **options: Any) -> Any:
    """A DLPack capsule over this tensor's memory."""
    return _exported("__dlpack__", self).__dlpack__(**options)


@method(name="__dlpack_device__")
def dlpack_device(self: Tensor) -> tuple[int, int]:
    """DLPack's numbers for the device."""
    if self._backend.shares_host_memory:
        return _DLPACK_HOST, 0
    found: tuple[int, int] = _lent("__dlpack_device__", self).__dlpack_device__()
    return found


@attribute("__cuda_array_interface__")
def cuda_array_interface(self: Tensor) -> dict[str, Any]:
    """What CuPy and Numba need to use a GPU tensor's memory."""
    if not self.is_cuda:
        raise AttributeError("__cuda_array_interface__: this tensor is not on a GPU")
    interface: dict[str, Any] = _exported("__cuda_array_interface__", self).__cuda_array_interface__
    return interface


@public(method=False, out=False)
def from_dlpack(ext_tensor: Any) -> Tensor:
    """A tensor over the memory of another library's array."""
    if not hasattr(ext_tensor, "__dlpack__"):
        raise TypeError(f"from_dlpack: expected an array that has __dlpack__, got {type(ext_tensor).__name__}")
    if isinstance(ext_tensor, Tensor) and not ext_tensor.requires_grad:
        return ext_tensor.detach()
    kind, index = ext_tensor.__dlpack_device__()
    if kind == _DLPACK_HOST:
        return numpy_tensor("from_dlpack", np.from_dlpack(ext_tensor), get_backend())
    device = backend_for(f"cuda:{index}")
    return _sharing(*device.from_dlpack(ext_tensor), device)


def as_subclass(tensor: Tensor, cls: type[Tensor]) -> Any:
    """A new tensor that nobody else has yet, as an instance of a subclass."""
    tensor.__class__ = cls
    return tensor


def rebuild(cls: type[Tensor], values: NDArray[Any], device: str, requires_grad: bool) -> Tensor:
    """Unpickle a tensor. Stored pickles name this function, so it keeps its name and its arguments."""
    backend = backend_for(device)
    if values.dtype in dtypes.PARTS:
        tensor = complex_tensor(rebuild(Tensor, _as_pairs(values), device, False))
    else:
        values = np.require(values.view(supported_dtype("pickle", values)), requirements=["C", "W"])
        tensor = wrap(backend.from_numpy(values), backend)
    as_subclass(tensor, cls)
    return tensor.requires_grad_(requires_grad)


@method(name="__reduce_ex__")
def reduce(self: Tensor, protocol: Any) -> tuple[Any, ...]:
    """Pickle the elements, the device and whether gradients are wanted, but not the graph."""
    arguments = type(self), host_values(self).copy(), str(self.device), self.requires_grad
    return rebuild, arguments, vars(self).copy() or None


@method(name="__copy__")
def shallow_copy(self: Tensor) -> Tensor:
    """Another leaf on the same storage."""
    result: Tensor = as_subclass(self.detach(), type(self))
    vars(result).update(vars(self))
    return result.requires_grad_(self.requires_grad)


@method(name="__deepcopy__")
def deep_copy(self: Tensor, memo: dict[int, Any]) -> Tensor:
    """A copy with its own memory. Tensors that shared a storage and are copied together share the copy."""
    if not self.is_leaf:
        raise RuntimeError(
            "deepcopy: only leaves can be copied, and this tensor was computed. Use clone() or detach()."
        )
    storage = storage_of(self)
    if id(storage) not in memo:
        memo[id(storage)] = Storage(current_stack()[self._backend].copy(storage.box[0]))
    result: Tensor = as_subclass(wrap(None, self._backend), type(self))
    result._storage = memo[id(storage)]
    result._layout = None if layout_of(self) == layouts.dense(storage.box[0].shape) else self._layout
    memo[id(self)] = result
    vars(result).update(copy.deepcopy(vars(self), memo))
    if type(self) is Tensor:
        result._grad = copy.deepcopy(self._grad, memo)
    return result.requires_grad_(self.requires_grad)
