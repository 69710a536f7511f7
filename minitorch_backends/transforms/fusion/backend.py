"""`FusionBackend`: decides what waits, and runs it when it must."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minitorch_backends.backend import Axes, Backend, Decorator, DType, Op, Scalar, Shape
from minitorch_backends.backend.dtypes import BOOL
from minitorch_backends.backend.memory import Loan
from minitorch_backends.backend.programs import Engine, Program
from minitorch_backends.config.selection import as_backend
from minitorch_backends.cpu import CpuBackend
from minitorch_backends.transforms.fusion.on_cpu import CpuEngine
from minitorch_backends.transforms.fusion.planning import Plan, measure, plan
from minitorch_backends.transforms.fusion.queue import Call, Deferred, Node, waiting, waiting_nodes

MAX_STEPS = 64
MAX_INPUTS = 6
"""The full-sized arrays that one chain may pin."""
MAX_WAITING = 1024

_COMPARISONS = frozenset({"eq", "le", "lt", "ne"})
_LOGICAL = frozenset({"bitwise_and", "bitwise_or", "bitwise_xor"})
_IN_PARTS = frozenset({"bitwise_not", "isnan"})

_broadcast_shapes = functools.lru_cache(maxsize=1024)(np.broadcast_shapes)


def _engine_for(device: Backend[Any]) -> Engine:
    if isinstance(device, CpuBackend):
        return CpuEngine(device)
    if device.device_type == "cuda" and not isinstance(device, Decorator):
        from minitorch_backends.cuda.ops import CudaBackend
        from minitorch_backends.transforms.fusion.on_cuda import CudaEngine

        if isinstance(device, CudaBackend):
            return CudaEngine(device.device)
    raise ValueError(f"fusion: has kernels for cpu and cuda, which it must wrap directly, but got {device.name!r}")


def _value(x: Any) -> Any:
    """An array of the inner backend, computed now if it was waiting."""
    if type(x) is not Deferred:
        return x
    node = x.node
    if node.call is not None:
        node.owner._evaluate(node)
    return node.value


class FusionBackend(Decorator):
    """Queues the elementwise ops of a CPU or CUDA backend, and runs each chain, with a sum after it, as one kernel.

    Results of fewer than `min_elements` are computed at once. After `max_kernels`, new chains run op by op.
    """

    def __init__(self, inner: str | Backend[Any], *, min_elements: int = 1 << 15, max_kernels: int = 512) -> None:
        if min_elements < 1 or max_kernels < 0:
            raise ValueError(
                f"fusion: min_elements must be positive and max_kernels not negative, got {min_elements}, {max_kernels}"
            )
        super().__init__(as_backend(inner))
        self.name = f"fusion({self.inner.name})"
        self._engine = _engine_for(self.inner)
        self._min_elements = min_elements
        self._max_kernels = max_kernels
        self._compiled: set[Program] = set()

    def intercept(self, op: Op, args: tuple[Any, ...]) -> Any:
        if op.elementwise and (shape := self._large_shape(args[: len(op.array_positions)])) is not None:
            if op.name in _IN_PARTS:
                return op.default(self, *args)
            if (call := self._fusible_call(op, args)) is not None:
                return self._enqueue(call, shape)
        return self._run_now(op, args)

    # Ops that cannot wait

    def _run_now(self, op: Op, args: tuple[Any, ...]) -> Any:
        for position in op.array_positions:
            if isinstance(args[position], (Deferred, list, tuple)):
                args = op.map_arrays(_value, args)
                break
        if waiting and (overwritten := op.overwritten(args)):
            self._run_readers([args[position] for position in overwritten])
        return getattr(self.inner, op.name)(*args)

    def _run_readers(self, arrays: Sequence[Any]) -> None:
        """A caller that gives up an array it made itself cannot know that waiting work still reads it."""
        memory_of = self._engine.memory_of
        doomed = {id(memory_of(x)) for x in arrays if x is not None}
        kind = type(arrays[0])
        for node in waiting_nodes():
            if (call := node.call) is not None:
                read = (x.value if type(x) is Node else x for x in call.operands)
                if any(type(x) is kind and id(memory_of(x)) in doomed for x in read):
                    node.owner._evaluate(node)

    def full_like(self, x: Any, shape: Shape, value: Scalar, dtype: DType, /) -> Any:
        return self.inner.full(shape, value, dtype)

    def synchronize(self) -> None:
        for node in reversed(waiting_nodes()):
            if node.wanted and node.owner.inner is self.inner:
                self._evaluate(node)
        self.inner.synchronize()

    def is_exclusive(self, box: list[Any], /) -> bool:
        # Any other holder of the deferred array keeps its node alive, and the node's reference pins the value.
        box[0] = _value(box[0])
        return self.inner.is_exclusive(box)

    def _loan_of(self, x: Any, /) -> Loan | None:
        return None if type(x) is Deferred else self.inner._loan_of(x)

    # Ops that wait

    def _large_shape(self, operands: Sequence[Any]) -> Shape | None:
        """The shape of an elementwise result, if that is worth queuing."""
        shape = None
        for x in operands:
            if not isinstance(x, Scalar):
                shape = x.shape if shape is None or shape == x.shape else _broadcast_shapes(shape, x.shape)
        return shape if shape is not None and math.prod(shape) >= self._min_elements else None

    def _fusible_call(self, op: Op, args: tuple[Any, ...]) -> Call | None:
        count, name, engine, arrays = len(op.array_positions), op.name, self._engine, list(op.arrays(args))
        dtype = arrays[-1].dtype
        fits = name in engine.formulas and (dtype == BOOL if name in _LOGICAL else dtype in engine.floats)
        if not fits or not all(type(x) is Deferred or engine.may_wait(x) for x in arrays):
            return None
        operands = tuple([x.node if type(x) is Deferred else x for x in args[:count]])
        options = args[count:]  # Only GELU has one.
        return Call(name, f"tanh_{name}" if any(options) else name, operands, options, dtype)

    def _enqueue(self, call: Call, shape: Shape) -> Deferred:
        node = Node(self, call, shape, BOOL if call.op in _COMPARISONS else call.dtype)
        for x in call.operands:
            if type(x) is Node and x.shape != shape:
                self._evaluate(x)  # Within the chain, each repeat of it would be computed anew.
            elif type(x) is Node and x.call is not None:
                node.steps += x.steps
                node.inputs += x.inputs
            elif getattr(x, "shape", None) == shape:
                node.inputs += 1
        while _too_large(node):
            measure(node)
            if _too_large(node):
                operands = [x for x in call.operands if type(x) is Node]
                self._evaluate(max(operands, key=lambda x: 0 if x.call is None else x.steps))
        waiting[id(node)] = node
        if len(waiting) > MAX_WAITING:
            oldest = next((other for other in waiting_nodes() if other.wanted), node)
            oldest.owner._evaluate(oldest)
        return Deferred(node)

    def _joins_chain(self, x: Any, dtype: DType) -> bool:
        return dtype in self._engine.floats and self._large_shape([x]) is not None

    def pow(self, x: Any, y: Any, /) -> Any:
        if isinstance(y, Scalar) and y in (2, 3) and self._joins_chain(x, x.dtype):
            square = self.mul(x, x)
            return square if y == 2 else self.mul(square, x)
        return super().pow(x, y)

    def astype(self, x: Any, dtype: DType, /) -> Any:
        if x.dtype == BOOL and self._joins_chain(x, dtype):
            return self.where(x, self.inner.full((), 1.0, dtype), 0.0)
        return super().astype(x, dtype)

    def sum(self, x: Any, axes: Axes, keepdim: bool, /) -> Any:
        total = self._fused_sum(x, axes, keepdim)
        return super().sum(x, axes, keepdim) if total is None else total

    def mean(self, x: Any, axes: Axes, keepdim: bool, /) -> Any:
        total = self._fused_sum(x, axes, keepdim)
        if total is None:
            return super().mean(x, axes, keepdim)
        return self.inner.div(total, float(math.prod(x.shape[axis] for axis in axes)))

    # Running chains

    def _evaluate(self, root: Node) -> None:
        found = plan(root, summed=False)
        if len(found.nodes) > 1 and self._admit(found):
            results = self._engine.run(found.program, root.shape, found.inputs)
            for step, result in zip(found.program.stored, results, strict=True):
                found.nodes[step].resolve(result)
        else:
            del found  # It would keep every intermediate value alive.
            self._run_op_by_op(root)

    def _run_op_by_op(self, node: Node) -> Any:
        if (call := node.call) is not None:
            operands = [self._run_op_by_op(x) if type(x) is Node else x for x in call.operands]
            node.resolve(getattr(self.inner, call.op)(*operands, *call.options))
        return node.value

    def _fused_sum(self, x: Any, axes: Axes, keepdim: bool) -> Any:
        if type(x) is not Deferred or all(x.shape[axis] == 1 for axis in axes):
            return None
        found = plan(x.node, summed=True)
        if not found.nodes or found.program.stored or not self._admit(found):
            return None
        total = self._engine.sum(found.program, x.shape, found.inputs, axes)
        others = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
        return total if keepdim else self.inner.reshape(total, others)

    def _admit(self, found: Plan) -> bool:
        """Whether a plan may run as a kernel. Loaded code cannot be unloaded, so a full cache takes no more."""
        if len(self._compiled) < self._max_kernels:
            self._compiled.add(found.program)
        elif found.program not in self._compiled:
            return False
        for node in found.nodes:
            node.computed += 1
        return True


def _too_large(node: Node) -> bool:
    return node.steps > MAX_STEPS or node.inputs > MAX_INPUTS
