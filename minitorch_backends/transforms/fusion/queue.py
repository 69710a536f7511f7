"""Work that waits. Arrays own their nodes and nodes their operands, so a result that nobody keeps is never computed.

No Python code runs when a node or an array dies, since an interrupt that arrived there would be lost. Nor is there a
lock: threads that want one value at once may each compute it, and whoever reads an array holds it, which pins it.
"""

import itertools
import operator
import weakref
from typing import Any

from minitorch_backends.backend import DType, Op, Shape

_next_serial = itertools.count().__next__


class Node:
    """An elementwise op until it has run, and an array from then on. All nodes of one chain have the same shape."""

    __slots__ = (
        "__weakref__", "args", "array", "computed", "dtype", "handle", "inputs", "op", "owner", "serial", "shape",
        "steps",
    )  # fmt: skip
    handle: weakref.ref["Deferred"]

    def __init__(self, owner: Any, op: Op, args: tuple[Any, ...], shape: Shape, dtype: DType) -> None:
        self.owner = owner
        self.op = op
        self.args: tuple[Any, ...] | None = args
        """With a node in the place of each deferred array."""
        self.array: Any = None
        self.shape = shape
        self.dtype = dtype
        self.serial = _next_serial()
        self.steps = 1
        """At least the number of ops that wait in its chain."""
        self.inputs = 0
        """At least the number of full-sized arrays that its chain reads."""
        self.computed = 0
        """How many kernels have computed it without storing it."""

    @property
    def wanted(self) -> bool:
        """Whether anything but other nodes can still ask for its array."""
        return self.handle() is not None

    def resolve(self, array: Any) -> None:
        """Keep the array, and release the operands. In this order, another thread always finds one or the other."""
        if self.args is not None:
            self.array = array
            self.args = None
        waiting.discard(weakref.ref(self))


class Deferred:
    """The array that callers get for a node."""

    __slots__ = ("__weakref__", "dtype", "node", "shape")

    def __init__(self, node: Node) -> None:
        self.node = node
        self.shape = node.shape
        self.dtype = node.dtype
        node.handle = weakref.ref(self)
        waiting.add(weakref.ref(node, waiting.discard))


waiting: set[weakref.ref[Node]] = set()
"""The nodes that have not run. Equal backends take each other's arrays, so all share this."""


def waiting_nodes() -> list[Node]:
    """A copy of the queue, oldest first, which other threads cannot disturb."""
    return sorted(filter(None, map(operator.call, waiting.copy())), key=operator.attrgetter("serial"))


def chain(root: Node) -> dict[Node, tuple[Any, ...]]:
    """The nodes that wait behind `root` with their arguments, each after those that it reads."""
    found: dict[Node, tuple[Any, ...]] = {}
    _visit(root, found)
    return found


def _visit(node: Node, found: dict[Node, tuple[Any, ...]]) -> None:
    if node not in found and (args := node.args) is not None:
        for x in args:
            if type(x) is Node:
                _visit(x, found)
        found[node] = args
