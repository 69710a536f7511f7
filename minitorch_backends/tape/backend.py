"""`TapeBackend`: reverse-mode autodiff around any backend."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from minitorch_backends.backend import OPS, Backend, Decorator, DType, Op, Wanted, map_results
from minitorch_backends.backend.dtypes import FLOATS
from minitorch_backends.backend.levels import Level, Tagged, settle
from minitorch_backends.tape.engine import run_backward
from minitorch_backends.tape.graph import Node, Step, TapeArray, recorded
from minitorch_backends.tape.mode import is_muted, muted_below
from minitorch_backends.tape.plans import RULES, Plan, Rule, SharedNode
from minitorch_backends.tape.rules import CONCAT


class _Refusal(Step):
    """The step of an op that has no derivative for some arguments. It is no error unless a gradient comes this way."""

    def __init__(self, op: Op, positions: Sequence[int]) -> None:
        self.name = "NotImplemented"
        self._message = f"{op.name}: has no derivative for {' or '.join(op.parameters[p] for p in positions)}"

    def run(self, b: Backend[Any], node: Node, grad: Any, wanted: Wanted | None, level: Level | None) -> NoReturn:
        raise NotImplementedError(self._message)


class TapeBackend(Decorator):
    """Records the ops on its variables, so that gradients can be computed with the ops of `inner`.

    Tensors always run over one. It also works alone, on a backend's own arrays: see `variable` and `grad`.
    """

    def __init__(self, inner: Backend[Any]) -> None:
        super().__init__(inner)
        self.level = Level()
        self.device = inner
        """What nodes remember, so that a backward pass can find the backend for each."""
        self.on_record: Callable[[Node], None] | None = None
        """If set, is called with every new node."""

    def variable(self, x: Any) -> TapeArray:
        """A float array of `inner` as a leaf of the graph. Its `inner` attribute gives any result's value back."""
        if x.dtype not in FLOATS:
            raise RuntimeError(f"variable: only floating point arrays can have gradients, got {x.dtype}")
        return TapeArray(x, Node(None, (), (), x.shape, x.dtype, self.device), self.level)

    def grad(
        self,
        output: Any,
        inputs: Sequence[TapeArray],
        grad_output: Any = None,
        *,
        retain_graph: bool = False,
        create_graph: bool = False,
    ) -> list[Any]:
        """The gradient of `output`, weighted by `grad_output` or by ones, for each input, or None for an unused one."""
        if not self.owns(output):
            return [None] * len(inputs)
        found = run_backward(
            {self.device: self},
            [(output.node, self.full(output.shape, 1.0, output.dtype) if grad_output is None else grad_output)],
            targets=[x.node for x in inputs],
            retain_graph=retain_graph or create_graph,
            record_on=self.level if create_graph else None,
        )
        return [found.get(x.node) for x in inputs]

    def owns(self, x: Any) -> bool:
        """Whether `x` is an array of this tape, and not a constant to it."""
        return isinstance(x, TapeArray) and x.level is self.level

    def unwrap(self, x: Any) -> Any:
        """`x` as an array of `inner`."""
        x = settle(x)
        return x.inner if self.owns(x) else x

    def record(self, step: Step, parents: Sequence[Node], saved: Any, out: Any) -> TapeArray:
        """Tag the one result of an op. `saved` must not be None, which marks a freed node."""
        result = recorded(step, tuple(parents), saved, out, self.device, self.level)
        if self.on_record is not None:
            self.on_record(result.node)
        return result

    def record_several(self, step: Step, parents: Sequence[Node], saved: Any, outs: Sequence[Any]) -> list[TapeArray]:
        """Tag the results of an op that has several. The gradient that `step` gets is an `Outputs`."""
        shared = SharedNode(step, parents, saved, outs[0], self.device)
        results = [shared.tag(position, out, self.level) for position, out in enumerate(outs)]
        if self.on_record is not None:
            for node in (shared, *(result.node for result in results)):
                self.on_record(node)
        return results

    def intercept(self, op: Op, args: tuple[Any, ...]) -> Any:
        values, tagged, parents = list(args), [], []
        for position in op.array_positions:
            x = args[position]
            if isinstance(x, Tagged):
                if x.level is not self.level:
                    x = values[position] = settle(x)
                    if not self.owns(x):
                        continue
                values[position] = x.inner
                tagged.append(position)
                parents.append(x.node)
        if not tagged or op.constant or self.level.number < muted_below.get():
            return getattr(self.inner, op.name)(*values)
        rule = RULES.get(op.name)
        if rule is None or (plan := rule.plan(tuple(tagged))) is None:
            if op.primitive:
                raise NotImplementedError(f"{op.name}: the tape has no gradient rule for this primitive")
            if op.host:
                # Its default body leaves the tape, so recording that would lose the gradient.
                refusal = _Refusal(op, [p for p in tagged if rule is None or op.parameters[p] not in rule.formulas])
                return map_results(
                    lambda out: self.record(refusal, parents, (), out) if out.dtype in FLOATS else out,
                    getattr(self.inner, op.name)(*values),
                )
            return op.default(self, *args)
        return self._record_call(rule, plan, parents, values, getattr(self.inner, op.name)(*values))

    def _record_call(self, rule: Rule, plan: Plan, parents: list[Node], values: list[Any], result: Any) -> Any:
        results = result if len(rule.results) > 1 else (result,)
        shapes = [parent.shape for parent in parents] if plan.needs_shapes else ()
        saved = plan.pick((*values, *results, *shapes))
        if len(results) == 1:
            return self.record(plan, parents, saved, result)
        if rule.differentiable == 1:
            return (self.record(plan, parents, saved, results[0]), *results[1:])
        count = rule.differentiable
        return (*self.record_several(plan, parents, saved, results[:count]), *results[count:])

    def astype(self, x: Any, dtype: DType, /) -> Any:
        return super().astype(x, dtype) if dtype in FLOATS else self.inner.astype(self.unwrap(x), dtype)

    def concat(self, arrays: Sequence[Any], axis: int, /) -> Any:
        out = self.inner.concat([self.unwrap(x) for x in arrays], axis)
        parents, spans, start = [], [], 0
        for x in map(settle, arrays):
            if self.owns(x):
                parents.append(x.node)
                spans.append((start, start + x.shape[axis]))
            start += x.shape[axis]
        return self.record(CONCAT, parents, (axis, spans), out) if parents and not is_muted(self.level) else out

    def transfer(self, x: Any, source: Backend[Any], target: Backend[Any], /) -> Any:
        out = super().transfer(x, source, target)
        if self.owns(out):
            out.node.device = target
        return out


# Small ops are dominated by Python's overhead, so the two commonest signatures skip `intercept` when they can.


def _one_array(rule: Rule) -> Callable[..., Any]:
    op, name, plan = rule.op, rule.op.name, rule.plan((0,))
    assert plan is not None
    pick = plan.pick

    @functools.wraps(op.default)
    def method(self: TapeBackend, x: Any, *rest: Any) -> Any:
        if not isinstance(x, Tagged):
            return getattr(self.inner, name)(x, *rest)
        level = self.level
        if type(x) is not TapeArray or x.level is not level or self.on_record is not None:
            return self.intercept(op, (x, *rest))
        out = getattr(self.inner, name)(x.inner, *rest)
        if level.number < muted_below.get():
            return out
        return recorded(plan, (x.node,), pick((x.inner, *rest, out, x.shape)), out, self.device, level)

    return method


def _two_operands(rule: Rule) -> Callable[..., Any]:
    op, name = rule.op, rule.op.name
    left, right, both = rule.plan((0,)), rule.plan((1,)), rule.plan((0, 1))
    assert left is not None and right is not None and both is not None

    @functools.wraps(op.default)
    def method(self: TapeBackend, x: Any, y: Any) -> Any:
        level = self.level
        parents: tuple[Node, ...]
        if type(x) is TapeArray and x.level is level:
            if type(y) is TapeArray and y.level is level:
                plan, parents, first, second = both, (x.node, y.node), x.inner, y.inner
            else:
                plan, parents, first, second = left, (x.node,), x.inner, y
        elif type(y) is TapeArray and y.level is level:
            plan, parents, first, second = right, (y.node,), x, y.inner
        else:
            plan, parents, first, second = both, (), x, y
        if isinstance(first, Tagged) or isinstance(second, Tagged) or self.on_record is not None:
            return self.intercept(op, (x, y))
        out = getattr(self.inner, name)(first, second)
        if not parents or level.number < muted_below.get():
            return out
        return recorded(plan, parents, plan.pick((first, second, out)), out, self.device, level)

    return method


for _name, _rule in RULES.items():
    if _name not in vars(TapeBackend) and len(_rule.results) == 1:
        if OPS[_name].array_positions == (0,):
            setattr(TapeBackend, _name, _one_array(_rule))
        elif OPS[_name].parameters == ("x", "y"):
            setattr(TapeBackend, _name, _two_operands(_rule))
