"""Turns a chain into a graph, and decides which of its values to store and which to compute again when needed."""

from typing import Any

from minitorch_backends.graph import Builder, Value
from minitorch_backends.transforms.fusion.queue import Node, chain

# Writing a value and reading it back takes as long as a dozen steps on registers, so a value that the tape saves is
# better recomputed in the backward kernel. That stops being so if it pins more memory than it spares, or is used often.
_CHEAP_STEPS = 16
_CHEAP_INPUTS = 2
_RECOMPUTATIONS = 2


class Plan(Builder):
    """The graph of all that waits behind `root`, which has no calls if another thread has just run that."""

    def __init__(self, root: Node) -> None:
        super().__init__()
        self.root = root
        self.values: dict[Node, Any] = {}
        for node, args in chain(root).items():
            operands = list(args)
            for position in node.op.array_positions:
                if type(x := args[position]) is Node:
                    operands[position] = self.values.get(x) or self.input(x.array)
                elif hasattr(x, "shape"):
                    operands[position] = self.input(x)
            self.values[node] = self.add(node.op, tuple(operands), (node,), node.owner.inner).results[0]

    def worth_storing(self, summed: bool) -> list[Node]:
        """The nodes that a kernel should write out, when it is run for the root or for the root's sum."""
        root, stored = self.root, []
        # For each value, the calls and the full-sized arrays that computing it again would take.
        costs = {x.number: (set[int](), {x.number} if x.shape == root.shape else set()) for x in self.arrays}
        for (node, value), call in zip(self.values.items(), self.calls, strict=True):
            behind, read = {value.number}, set[int]()
            for x in call.args:
                if type(x) is Value:
                    behind |= costs[x.number][0]
                    read |= costs[x.number][1]
            costs[value.number] = behind, read
            costly = not summed if node is root else len(behind) > _CHEAP_STEPS or len(read) > _CHEAP_INPUTS
            if (costly or node.computed >= _RECOMPUTATIONS) and (node is root or node.wanted):
                stored.append(node)
                costs[value.number] = set(), {value.number}
        return stored


def measure(root: Node) -> None:
    """Replace the bounds on the size of a chain, which count shared parts twice, with the true figures."""
    found = chain(root)
    operands = (x for args in found.values() for x in args if type(x) is not Node or x not in found)
    root.steps = len(found)
    root.inputs = len({id(x) for x in operands if getattr(x, "shape", None) == root.shape})
