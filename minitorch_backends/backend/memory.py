"""Who owns an array's memory: the hooks that let a write stay in place, and loans of memory that must not move."""

import sys
import weakref
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from minitorch_backends.backend.arguments import A, Layout
from minitorch_backends.backend.declare import hook
from minitorch_backends.backend.levels import Tagged
from minitorch_backends.backend.primitives import Primitives


def _references(box: list[Any]) -> int:
    return sys.getrefcount(box[0])


_ALONE = _references([object()])


def only_holder(box: list[Any]) -> bool:
    """Whether nothing but `box` refers to `box[0]`."""
    return _references(box) == _ALONE


class Loan:
    """One spell of using memory that another library holds too. The arrays made during it keep it alive.

    A write ends the spell. If an array outlives that, the old values are copied for it: see `as_it_was`.
    """

    def __init__(self, lender: Any) -> None:
        self.lender = lender
        self.writable = True
        self.kept: Any = None

    def host_array(self, memory: NDArray[Any]) -> NDArray[Any]:
        """An array over the lender's `memory`. NumPy points views at the first array over a non-array, so at this."""
        self.__array_interface__ = memory.__array_interface__
        self._memory, self.writable = memory, memory.flags.writeable
        return np.asarray(self).view(memory.dtype)

    def keep(self, device: "MemoryHooks[Any]") -> None:
        """Copy the values for the arrays that still show them, because they are about to be overwritten."""
        self.kept = device.copy(self.lender)
        _LENDING[type(self.lender)] = device
        outdated.add(weakref.ref(self, outdated.discard))


outdated: set[weakref.ref[Loan]] = set()
"""The ended loans that something still holds. While there is none, nobody needs `as_it_was`."""
_LENDING: dict[type, "MemoryHooks[Any]"] = {}


def as_it_was(x: Any) -> Any:
    """Anything that was kept for later, with the values that it had then. Whatever keeps arrays reads them so."""
    if isinstance(x, Tagged):
        return x.around(as_it_was(x.inner))
    device = _LENDING.get(type(x))
    loan = None if device is None else device._loan_of(x)
    return x if device is None or loan is None or loan.kept is None else device._kept_view(x, loan)


def host_loan(array: Any) -> Loan | None:
    """The loan that a NumPy array was made during, if any."""
    while array is not None and not isinstance(array, Loan):
        array = getattr(array, "base", None)
    return array


def host_part(dense: NDArray[Any], layout: Layout) -> NDArray[Any]:
    """A view of the elements of a row-major array that `layout` selects. NumPy checks that it stays inside."""
    if 0 in layout.shape:
        return np.empty(layout.shape, dense.dtype)
    size = dense.itemsize
    return np.ndarray(layout.shape, dense.dtype, dense, layout.offset * size, [step * size for step in layout.strides])


class MemoryHooks(Primitives[A], Protocol[A]):
    """All are optional. Without them a write goes to a copy, which is right but slow."""

    shares_host_memory: bool = False
    """Whether `from_numpy`, `to_numpy` and `overwrite` always work on the very memory that they are given."""

    @hook(since=2)
    def is_exclusive(self, box: list[A], /) -> bool:
        """Whether `box[0]` is dense, row-major and writable, and nothing but `box` refers to it or to its memory.

        Whatever holds an array thereby pins it. The array comes in a list so that calls add no references of their
        own, and `only_holder` counts them. Saying no is always safe.
        """
        return False

    @hook(since=2)
    def elementwise_into(self, op: str, args: Sequence[Any], out: A, layout: Layout | None, /) -> bool:
        """Run an elementwise op with `out`, or the distinct elements of it that `layout` selects, as its result.

        `out` is dense and row-major, and the result has the destination's shape and dtype. An operand either shows the
        very elements of the destination or none of them. Returns False, having done nothing, if there is no kernel.
        """
        return False

    @hook(since=2)
    def _on_loan(self, loan: Loan, /) -> A | None:
        """An array over the memory of `loan.lender` that, like its views, keeps `loan` alive. None if there is none."""
        if not self.shares_host_memory:
            return None
        array = self.from_numpy(loan.host_array(self.to_numpy(loan.lender)))
        return array if self._loan_of(array) is loan else None

    @hook(since=2)
    def _loan_of(self, x: A, /) -> Loan | None:
        """The loan whose memory `x` shows, if any. Another library may change that at any time."""
        return host_loan(self.to_numpy(x)) if self.shares_host_memory else None

    @hook(since=2)
    def _kept_view(self, x: A, loan: Loan, /) -> A:
        """The elements of `loan.kept` that `x` shows of `loan.lender`."""
        view = self.to_numpy(x)
        offset = (view.ctypes.data - self.to_numpy(loan.lender).ctypes.data) // view.itemsize
        layout = Layout(view.shape, tuple(step // view.itemsize for step in view.strides), offset)
        return self.from_numpy(host_part(self.to_numpy(loan.kept), layout))
