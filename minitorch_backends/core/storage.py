"""Storages: the value that a tensor shares with its views.

A tensor that has never been aliased or written has no storage object. Once it has one, its `_value` is a cache, which
every write to the storage drops and the next read rebuilds.
"""

import weakref
from typing import TYPE_CHECKING, Any

from minitorch_backends.backend import Backend
from minitorch_backends.backend.levels import Tagged, with_data, without_data, without_derivatives
from minitorch_backends.core import layouts
from minitorch_backends.dispatch.grad_mode import enable_grad
from minitorch_backends.dispatch.stack import current_stack

if TYPE_CHECKING:
    from minitorch_backends.core.tensor import Tensor


class Storage:
    """Holds data and never a graph."""

    __slots__ = ("box", "lender", "readers")

    def __init__(self, data: Any, lender: Any = None) -> None:
        self.box = [data]
        self.lender = lender
        """The same memory as another library holds it, if one does."""
        self.readers: set[weakref.ref[Tensor]] = set()
        """The tensors that have a cached value."""

    def add_reader(self, tensor: "Tensor") -> None:
        """Remember to drop the cached value of `tensor` at the next write."""
        readers = self.readers
        readers.add(weakref.ref(tensor, readers.discard))

    def release(self) -> None:
        """Drop every cached value, and keep each tensor's place in the graph."""
        readers = self.readers
        while readers:
            tensor = readers.pop()()
            if tensor is not None and tensor._value is not None:
                tensor._tags, tensor._value = without_data(tensor._value), None

    def is_unpinned(self, device: Backend[Any]) -> bool:
        """After `release`: whether nothing else needs this memory, so that it may be overwritten."""
        return not isinstance(self.box[0], Tagged) and device._is_exclusive(self.box)


def storage_of(tensor: "Tensor") -> Storage:
    """The storage of `tensor`, made on first use."""
    storage = tensor._storage
    if storage is None:
        storage = tensor._storage = Storage(without_derivatives(tensor._value))
        storage.add_reader(tensor)
    return storage


def owner_of(tensor: "Tensor") -> "Tensor":
    """The tensor whose graph a write to `tensor` changes: its base, unless that has moved to another storage."""
    base = tensor._base
    return base if base is not None and base._storage is tensor._storage else tensor


def whole_value(b: Backend[Any], owner: "Tensor") -> Any:
    """All of a storage as one array, whose gradient goes to `owner`."""
    data, layout = storage_of(owner).box[0], owner._layout
    if layout is None:
        return owner._read()
    if not isinstance(value := owner._read(), Tagged):
        return data
    if layouts.repeats_elements(layout):
        raise RuntimeError("a recorded write cannot go through an expanded tensor that has no base. Clone it first.")
    return b.as_strided_scatter(data, layout, value, False)


def refresh(tensor: "Tensor") -> Any:
    """Rebuild a cached value. A view is linked to its base again only if a recorded write came in between."""
    storage, owner, layout = storage_of(tensor), owner_of(tensor), tensor._layout
    if owner._epoch != tensor._epoch:
        b = current_stack()[tensor._backend]
        with enable_grad():
            whole = whole_value(b, owner)
            value = b.as_strided(whole, layout or layouts.dense(whole.shape))
        tensor._epoch = owner._epoch
        if tensor._retain is not None:
            tensor._retain(value)
    elif layout is None:
        value = with_data(tensor._tags, storage.box[0])
    else:
        value = with_data(tensor._tags, current_stack()[tensor._backend].as_strided(storage.box[0], layout))
    tensor._value, tensor._tags = value, None
    storage.add_reader(tensor)
    return value


def is_shared_outside(tensor: "Tensor") -> bool:
    """Whether another library may change this tensor's memory at any time."""
    return tensor._storage is not None and tensor._storage.lender is not None


def snapshot(tensor: "Tensor") -> Any:
    """The present value of `tensor`, which no later write changes. Holding it pins the memory."""
    value = tensor._read()
    return current_stack()[tensor._backend].copy(value) if is_shared_outside(tensor) else value
