"""Storages: the value that a tensor shares with its views.

A tensor that has never been aliased or written has no storage object. Once it has one, its `_value` is a cache, which
every write to the storage drops and the next read rebuilds.
"""

import math
import os
import threading
import weakref
from typing import TYPE_CHECKING, Any

from minitorch_backends.backend import Backend, Layout
from minitorch_backends.backend.levels import Tagged, with_data, without_data, without_derivatives
from minitorch_backends.backend.memory import Loan, host_part
from minitorch_backends.core import layouts
from minitorch_backends.dispatch.grad_mode import enable_grad
from minitorch_backends.dispatch.stack import bare, current_stack

if TYPE_CHECKING:
    from minitorch_backends.core.tensor import Tensor

lock = threading.RLock()
"""Held to write, and to change what a storage knows of its tensors. One for all cannot deadlock, as several could."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

_SMALL_PART = 0.25


class _Reader(weakref.ref["Tensor"]):
    """Compares by identity, where a plain reference would compare the tensors' elements."""

    __slots__ = ()
    __eq__, __hash__ = object.__eq__, object.__hash__


class Storage:
    """Holds data and never a graph. Its methods need the `lock`."""

    __slots__ = ("box", "contended", "loan", "readers", "version")

    def __init__(self, data: Any, version: int = 0) -> None:
        self.box, self.version = [data], version
        self.loan: Loan | None = None
        """Set once another library holds this memory too. From then on it never moves."""
        self.contended = False
        """Whether a write has had to copy all of it. Small views then copy their part, so that they pin nothing."""
        self.readers: set[_Reader] = set()
        """The tensors that have a cached value."""

    def add_reader(self, tensor: "Tensor") -> None:
        """Remember to drop the cached value of `tensor` at the next write."""
        readers = self.readers
        readers.add(_Reader(tensor, readers.discard))

    def release(self) -> None:
        """Drop every cached value, and keep each tensor's place in the graph."""
        readers = self.readers
        while readers:
            tensor = readers.pop()()
            if tensor is not None and tensor._value is not None:
                tensor._tags, tensor._value = without_data(tensor._value), None

    def lend(self, device: Backend[Any], lender: Any) -> None:
        """After `release`: use the memory of a dense array that another library holds."""
        self.loan = Loan(lender)
        array = bare(device)._on_loan(self.loan)
        self.box[0] = lender if array is None else array

    def claim(self, device: Backend[Any]) -> bool:
        """Release, and say whether the memory may be overwritten. Lent memory may: what pins it gets a copy."""
        self.release()
        b = bare(device)
        if isinstance(self.box[0], Tagged):
            return False
        if b.is_exclusive(self.box):
            return True
        if self.loan is None or not self.loan.writable or b._loan_of(self.box[0]) is not self.loan:
            return False
        ended = weakref.ref(self.loan)
        self.lend(device, self.loan.lender)
        if (pinned := ended()) is not None:
            pinned.keep(b)
        return True

    def store(self, b: Backend[Any], data: Any, claimed: bool) -> None:
        """Hold what a write made. `claimed` is what `claim` said before it."""
        if self.loan is None or not claimed:
            self.box[0], self.loan = data, None
        elif b._loan_of(data) is not self.loan:
            b.setitem(self.box[0], (), data, True)
        self.release()


def storage_of(tensor: "Tensor") -> Storage:
    """The storage of `tensor`, made on first use."""
    if tensor._storage is None:
        with lock:
            if tensor._storage is None:
                tensor._storage = Storage(without_derivatives(tensor._value), tensor._epoch)
                tensor._storage.add_reader(tensor)
    return tensor._storage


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
    with lock:
        if tensor._value is not None:
            return tensor._value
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
        tensor._value, tensor._tags = value if layout is None else to_cache(tensor, storage, layout, value), None
        storage.add_reader(tensor)
        return tensor._value


def to_cache(view: "Tensor", storage: Storage, layout: Layout, value: Any) -> Any:
    """The value of a view, as it should be kept."""
    if storage.loan is not None:
        # A backend's view may be a copy, which would miss the other library's writes.
        b = bare(view._backend)
        if not b.shares_host_memory or b._loan_of(without_derivatives(value)) is not None:
            return value
        data = b.from_numpy(host_part(b.to_numpy(storage.box[0]), layout))
    elif storage.contended and math.prod(layout.shape) <= _SMALL_PART * math.prod(storage.box[0].shape):
        # Else `b[t] = f(b[t - 1])` would pin one copy of `b` for each step.
        data = current_stack()[view._backend].copy(without_derivatives(value))
    else:
        return value
    return with_data(without_data(value), data)


def is_shared_outside(tensor: "Tensor") -> bool:
    """Whether another library may change this tensor's memory at any time."""
    return tensor._storage is not None and tensor._storage.loan is not None


def snapshot(tensor: "Tensor") -> Any:
    """The present value of `tensor`, which no later write changes. Holding it pins the memory."""
    value = tensor._read()
    return current_stack()[tensor._backend].copy(value) if is_shared_outside(tensor) else value
