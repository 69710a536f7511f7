"""Programs of elementwise ops: each becomes one formula for the elementwise or the reduction skeleton."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from minitorch_backends.backend import OPS, Axes, DType, Program, Shape
from minitorch_backends.backend.dtypes import BOOL, FLOAT32, FLOAT64
from minitorch_backends.cuda.array import CudaArray, scalar
from minitorch_backends.cuda.kernels.elementwise import Formula, apply_into
from minitorch_backends.cuda.kernels.formulas import FORMULAS, formula_for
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


def _formula(program: Program, parameters: str, inputs: Sequence[str]) -> Formula:
    """The text holds nothing but numbers and the names in `_FUNCTIONS`."""
    lines = [f"def fused({parameters}):"]
    for number, (op, operands, options, _) in enumerate(program.steps):
        last = operands[-1]
        formula = formula_for(op, (program.inputs[~last] if last < 0 else program.steps[last]).dtype, options)
        assert formula is not None
        arguments = ", ".join(inputs[~n] if n < 0 else f"step{n}" for n in operands)
        lines.append(f"    step{number} = op_{formula.name}({arguments})")
    lines.append(f"    return ({''.join(f'step{number},' for number in program.outputs)})")
    source = "\n".join(lines)
    namespace: dict[str, Any] = {f"op_{name}": function for name, function in _FUNCTIONS.items()}
    namespace["__name__"] = __name__
    exec(source, namespace)
    return Formula(namespace["fused"], variant=source)


@functools.cache
def _storing(program: Program) -> Formula:
    names = [f"input{number}" for number in range(len(program.inputs))]
    return _formula(program, ", ".join(names), names)


@functools.cache
def _summing(program: Program) -> Reduction:
    names = [f"inputs[{number + 1}]" for number in range(len(program.inputs))]
    return SUM._replace(name="fused_sum", prepare=_formula(program, "inputs", names))


def _sources(program: Program, inputs: Sequence[Any]) -> list[Source]:
    return [scalar(x, kind.dtype) if kind.is_scalar else x for x, kind in zip(inputs, program.inputs, strict=True)]


class CudaEngine:
    """Programs of float32, float64 and masks, which round in registers as they do in memory. Results are dense."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def result_dtype(self, op: str, dtype: DType, options: tuple[Any, ...], /) -> DType | None:
        op = "add" if op == "sum" else op
        takes = (BOOL,) if op == "astype" or op.startswith("bitwise") else (FLOAT32, FLOAT64)
        if dtype not in takes or formula_for(op, dtype, options) is None:
            return None
        return options[0] if op == "astype" else BOOL if OPS[op].constant else dtype

    def memory_of(self, x: CudaArray, /) -> object:
        return x.memory

    def run(self, program: Program, shape: Shape, inputs: Sequence[Any], /) -> Sequence[CudaArray]:
        outputs = [self._device.empty(shape, program.steps[step].dtype) for step in program.outputs]
        apply_into(self._device, _storing(program), outputs, _sources(program, inputs))
        return outputs

    def sum(self, program: Program, shape: Shape, inputs: Sequence[Any], axes: Axes, /) -> CudaArray:
        sources, dtype = _sources(program, inputs), program.steps[program.outputs[0]].dtype
        # The skeleton takes its dtype and its order of access from the first input. Loading it twice costs nothing.
        candidates = [source for source in sources if source.layout.dtype == dtype] or [scalar(0, dtype)]
        leader = min(candidates, key=lambda source: source.layout.strides_over(shape).count(0))
        return reduce(self._device, _summing(program), shape, axes, [dtype], [leader, *sources])[0]
