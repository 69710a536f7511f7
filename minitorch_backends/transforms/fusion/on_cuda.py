"""Programs as CUDA kernels: each becomes one formula for the backend's own elementwise or reduction skeleton."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from minitorch_backends.backend import Axes, DType, Shape
from minitorch_backends.backend.dtypes import FLOAT32, FLOAT64
from minitorch_backends.backend.memory import Loan
from minitorch_backends.backend.programs import Program
from minitorch_backends.cuda.array import CudaArray, scalar
from minitorch_backends.cuda.kernels.elementwise import Formula, apply_into
from minitorch_backends.cuda.kernels.formulas import FORMULAS
from minitorch_backends.cuda.kernels.reduction import Reduction, reduce
from minitorch_backends.cuda.kernels.totals import SUM
from minitorch_backends.cuda.language.extend import F32, Code, Site, builtin, call
from minitorch_backends.cuda.language.pack import common_type, gather_lanes, lanes
from minitorch_backends.cuda.launch import Source
from minitorch_backends.cuda.state import Device


def _rounded(name: str) -> Callable[..., Any]:
    """Arithmetic that the compiler may not merge into a multiply-add, so that a recomputed value equals itself."""

    @builtin(common_type)
    def operation(site: Site) -> Code:
        pairs = zip(*(lanes(site, argument, site.result) for argument in site.arguments), strict=True)
        results = [call(site.builder, f"__nv_{'f' if x.type == F32 else 'd'}{name}_rn", x.type, x, y) for x, y in pairs]
        return gather_lanes(site.builder, results)

    return operation


_FUNCTIONS = {name: formula.function for name, formula in FORMULAS.items()}
_FUNCTIONS |= {name: _rounded(name) for name in ("add", "sub", "mul")}


def _formula(program: Program, parameters: str, inputs: Sequence[str], results: Sequence[int]) -> Formula:
    """The text holds nothing but numbers and the names in `_FUNCTIONS`."""
    lines = [f"def fused({parameters}):"]
    for number, (formula, operands, _) in enumerate(program.steps):
        arguments = ", ".join(inputs[~n] if n < 0 else f"step{n}" for n in operands)
        lines.append(f"    step{number} = op_{formula}({arguments})")
    lines.append(f"    return ({''.join(f'step{number},' for number in results)})")
    source = "\n".join(lines)
    namespace: dict[str, Any] = {f"op_{name}": function for name, function in _FUNCTIONS.items()}
    namespace["__name__"] = __name__
    exec(source, namespace)
    return Formula(namespace["fused"], variant=source)


@functools.cache
def _storing(program: Program) -> Formula:
    names = [f"input{number}" for number in range(len(program.inputs))]
    return _formula(program, ", ".join(names), names, program.stored)


@functools.cache
def _summing(program: Program) -> Reduction:
    names = [f"inputs[{number + 1}]" for number in range(len(program.inputs))]
    return SUM._replace(name="fused_sum", prepare=_formula(program, "inputs", names, [len(program.steps) - 1]))


def _sources(program: Program, inputs: Sequence[Any]) -> list[Source]:
    return [scalar(x, kind.dtype) if kind.is_scalar else x for x, kind in zip(inputs, program.inputs, strict=True)]


class CudaEngine:
    """Results are dense."""

    floats: Collection[DType] = frozenset({FLOAT32, FLOAT64})
    formulas: Collection[str] = frozenset(FORMULAS)

    def __init__(self, device: Device) -> None:
        self._device = device

    def memory_of(self, x: CudaArray) -> object:
        return x.memory

    def may_wait(self, x: CudaArray) -> bool:
        return not isinstance(x.memory.owner, Loan)

    def run(self, program: Program, shape: Shape, inputs: Sequence[Any]) -> Sequence[CudaArray]:
        outputs = [self._device.empty(shape, program.steps[step].dtype) for step in program.stored]
        apply_into(self._device, _storing(program), outputs, _sources(program, inputs))
        return outputs

    def sum(self, program: Program, shape: Shape, inputs: Sequence[Any], axes: Axes) -> CudaArray:
        sources, dtype = _sources(program, inputs), program.steps[-1].dtype
        # The skeleton takes its dtype and its order of access from the first input. Loading it twice costs nothing.
        candidates = (source for source in sources if source.layout.dtype == dtype)
        leader = min(candidates, key=lambda source: source.layout.strides_over(shape).count(0))
        return reduce(self._device, _summing(program), shape, axes, [dtype], [leader, *sources])[0]
