"""Turns a chain into a program, and decides which of its values to store and which to compute again when needed."""

from typing import Any, NamedTuple

from minitorch_backends.backend.programs import Input, Program, Step
from minitorch_backends.transforms.fusion.queue import Node, chain

# Writing a value and reading it back takes as long as a dozen steps on registers, so a value that the tape saves is
# better recomputed in the backward kernel. That stops being so if it pins more memory than it spares, or is used often.
_CHEAP_STEPS = 16
_CHEAP_INPUTS = 2
_RECOMPUTATIONS = 2


class Plan(NamedTuple):
    """A program, with the array or number for each input and the node of each step."""

    program: Program
    inputs: list[Any]
    nodes: list[Node]


def plan(root: Node, summed: bool) -> Plan:
    """How to compute `root`, or its sum. If the plan for a sum stores anything, the sum cannot be part of it."""
    kinds: list[Input] = []
    inputs: list[Any] = []
    steps: list[Step] = []
    stored: list[int] = []
    numbers: dict[int, int] = {}
    # For each operand, the steps and the full-sized arrays that computing it again would take.
    costs: dict[int, tuple[set[int], set[int]]] = {}
    calls = chain(root)
    for number, (node, call) in enumerate(calls.items()):
        operands, behind, read = [], {number}, set[int]()
        for operand in call.operands:
            x = operand.value if type(operand) is Node and operand not in calls else operand
            is_scalar = isinstance(x, int | float)
            # Numbers that happen to be equal are still separate inputs, or the program would depend on them.
            if is_scalar or id(x) not in numbers:
                numbers[id(x)] = new = ~len(inputs)
                costs[new] = set(), set() if is_scalar or x.shape != root.shape else {new}
                kinds.append(Input(call.dtype if is_scalar else x.dtype, is_scalar))
                inputs.append(x)
            operands.append(numbers[id(x)])
            behind |= costs[operands[-1]][0]
            read |= costs[operands[-1]][1]
        steps.append(Step(call.formula, tuple(operands), node.dtype))
        numbers[id(node)], costs[number] = number, (behind, read)
        costly = not summed if node is root else len(behind) > _CHEAP_STEPS or len(read) > _CHEAP_INPUTS
        if (node.wanted or node is root) and (costly or node.computed >= _RECOMPUTATIONS):
            stored.append(number)
            costs[number] = set(), {number}
    return Plan(Program(tuple(kinds), tuple(steps), tuple(stored)), inputs, list(calls))


def measure(root: Node) -> None:
    """Replace the bounds on the size of a chain, which count shared parts twice, with the true figures."""
    calls = chain(root)
    operands = (x for call in calls.values() for x in call.operands if type(x) is not Node or x not in calls)
    root.steps = len(calls)
    root.inputs = len({id(x) for x in operands if getattr(x, "shape", None) == root.shape})
