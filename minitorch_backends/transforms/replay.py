"""Trading memory for time: the ops of a block are written down, and what its nodes save is computed again from them.

The ops are recorded below every transform, with their random counters and with the arrays that came from outside,
which are thereby pinned. So a replay gives the very values of the forward pass, and runs none of the user's code.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from minitorch_backends.backend import Backend, Decorator, Op, Wanted
from minitorch_backends.backend.levels import Level, Tagged
from minitorch_backends.backend.memory import as_it_was
from minitorch_backends.dispatch.stack import Layers, Stack, current_stack
from minitorch_backends.tape.engine import after_backward
from minitorch_backends.tape.graph import Node, Step


class _Result:
    """Stands for one array that a recorded op made."""

    __slots__ = ()


class _Given:
    """An array from outside the block."""

    __slots__ = ("array",)

    def __init__(self, array: Any) -> None:
        self.array = array


class _Instruction(NamedTuple):
    device: Backend[Any]
    op: Op
    args: tuple[Any, ...]
    results: tuple[_Result, ...]


class _Dropped:
    """Takes the place of a saved array, and holds it only between a replay and its use."""

    __slots__ = ("__weakref__", "program", "result", "value")

    def __init__(self, program: "Program", result: _Result) -> None:
        self.program = program
        self.result = result
        self.value: Any = None


def _restored(x: Any) -> Any:
    if isinstance(x, Tagged):
        return x.around(_restored(x.inner))
    if not isinstance(x, _Dropped):
        return x
    if x.value is None:
        x.program.replay()
    value, x.value = x.value, None
    return value


def _reference(x: Any) -> Callable[[], Any]:
    """Keeps `id(x)` meaningful. The protocol does not promise that arrays take weak references."""
    return weakref.ref(x) if type(x).__weakrefoffset__ else lambda: x


class Program:
    """The ops of one block. It lives as long as a node needs it."""

    def __init__(self) -> None:
        self._instructions: list[_Instruction] = []
        self._made: dict[int, tuple[Callable[[], Any], _Result]] = {}
        self._given: dict[int, _Given] = {}
        self._dropped: weakref.WeakSet[_Dropped] = weakref.WeakSet()

    def __call__(self, node: Node) -> None:
        """Make a new node give up the arrays that this block made."""
        if node.step is not None and node.step.keeps_arrays:
            node.step, node.saved = _Replaying(node.step), tuple(map(self._drop, node.saved))

    def _result_for(self, x: Any) -> _Result | None:
        reference, result = self._made.get(id(x), (None, None))
        return result if reference is not None and reference() is x else None

    def _drop(self, x: Any) -> Any:
        if isinstance(x, Tagged):
            return x.around(self._drop(x.inner))
        if x is None or (result := self._result_for(x)) is None:
            return x
        dropped = _Dropped(self, result)
        self._dropped.add(dropped)
        return dropped

    def run(self, inner: Backend[Any], device: Backend[Any], op: Op, args: tuple[Any, ...]) -> Any:
        """Run an op on `inner`, and write it down."""
        overwrites = op.overwritten(args)
        if overwrites and (given := self._given.pop(id(args[0]), None)) is not None:
            # The caller gave this array up before it was pinned here, or without asking, as a backward pass does.
            given.array = inner.copy(as_it_was(given.array))
        returned = getattr(inner, op.name)(*args)
        arrays = returned if isinstance(returned, tuple) else (returned,)
        # NumPy's memory may change, and shapes must not depend on a GPU's rounding.
        if overwrites or op.boundary == "in" or op.sized_by_values:
            # An op that overwrote its argument cannot run twice, so its results count as coming from outside.
            for x in arrays:
                self._made.pop(id(x), None)
            return returned
        results = tuple(_Result() for _ in arrays)
        self._instructions.append(_Instruction(device, op, op.map_arrays(self._operand, args), results))
        for x, result in zip(arrays, results, strict=True):
            if x is not None:
                self._made[id(x)] = _reference(x), result
        return returned

    def _operand(self, x: Any) -> _Result | _Given:
        return self._result_for(x) or self._given.setdefault(id(x), _Given(x))

    def finish(self, outer: "Program | None") -> None:
        """Forget what no node needs. What an enclosing block made is in turn left to that block's replay."""
        self._instructions = [instruction for instruction, _ in self._plan()]
        if outer is not None:
            for given in self._given.values():
                given.array = outer._drop(given.array)
        self._made.clear()
        self._given.clear()

    def _plan(self) -> list[tuple[_Instruction, list[_Result]]]:
        """The instructions that lead to a dropped array, each with the results that nothing after it needs."""
        needed, plan = {dropped.result for dropped in self._dropped}, []
        for instruction in reversed(self._instructions):
            if not needed.isdisjoint(instruction.results):
                read = [x for x in instruction.op.arrays(instruction.args) if isinstance(x, _Result)]
                plan.append((instruction, [x for x in {*read, *instruction.results} if x not in needed]))
                needed.update(read)
        return plan[::-1]

    def replay(self) -> None:
        """Compute every dropped array, for the backward pass in progress."""
        backends = Stack(Layers(watchers=current_stack().layers.watchers))
        waiting = list(self._dropped)
        values: dict[_Result | _Given, Any] = {}

        def value_of(operand: _Result | _Given) -> Any:
            if isinstance(operand, _Given) and operand not in values:
                values[operand] = _restored(as_it_was(operand.array))
            return values[operand]

        for (device, op, args, results), spent in self._plan():
            arrays = op.map_arrays(value_of, args)
            returned = getattr(backends[device], op.name)(*arrays)
            values.update(zip(results, returned if isinstance(returned, tuple) else (returned,), strict=True))
            for result in spent:
                del values[result]
        for dropped in waiting:
            dropped.value = values[dropped.result]
        # A pass may visit only some of the nodes. This must not hold the program, which pins the block's input.
        unused = self._dropped
        after_backward(lambda: _forget_values(unused))


def _forget_values(dropped: "weakref.WeakSet[_Dropped]") -> None:
    for each in dropped:
        each.value = None


class Recorder(Decorator):
    """Writes each op down in `program`. It must be the watcher nearest to the device."""

    def __init__(self, inner: Backend[Any], program: Program) -> None:
        super().__init__(inner)
        self._program = program
        self._device: Backend[Any] = inner._device if isinstance(inner, Recorder) else inner

    def intercept(self, op: Op, args: tuple[Any, ...]) -> Any:
        if op.boundary == "out":
            return super().intercept(op, args)
        return self._program.run(self.inner, self._device, op, args)


class _Replaying(Step):
    """Runs another step with its node's arrays back in place."""

    keeps_arrays = True

    def __init__(self, step: Step) -> None:
        self.name = step.name
        self._step = step

    def run(self, b: Backend[Any], node: Node, grad: Any, wanted: Wanted | None, level: Level | None) -> Sequence[Any]:
        kept, node.saved = node.saved, tuple(map(_restored, node.saved))
        try:
            return self._step.run(b, node, grad, wanted, level)
        finally:
            node.saved = kept
