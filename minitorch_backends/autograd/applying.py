"""Runs a custom function as one op of each level: the newest tags come off, the rest runs, and they go back on."""

import copy
from collections.abc import Sequence
from typing import Any

from minitorch_backends.autograd.definition import (
    Definition,
    FunctionCtx,
    as_tuple,
    position_of,
    refuse_writes,
    shaped_like,
)
from minitorch_backends.autograd.mapped import VmapInfo, mapped_definition
from minitorch_backends.autograd.recording import CustomStep
from minitorch_backends.backend.levels import Level, Tagged, settle
from minitorch_backends.core.pairs import resolved, stored
from minitorch_backends.core.promotion import common_device
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.core.updates import replace
from minitorch_backends.dispatch.grad_mode import no_grad
from minitorch_backends.dispatch.stack import BASE_LEVEL
from minitorch_backends.func import trees
from minitorch_backends.func.batching import examples
from minitorch_backends.func.boundary import is_differentiable, is_tagged, lowered, refuse_sparse, tensor_of, value_of
from minitorch_backends.func.forward import tangent_of
from minitorch_backends.functions.sparse.encoding import is_sparse, sparse_of
from minitorch_backends.tape.graph import TapeArray
from minitorch_backends.tape.mode import is_muted
from minitorch_backends.transforms.batch import Batch
from minitorch_backends.transforms.dual import DualArray


def _tag(item: Any) -> Tagged | None:
    """The outermost tag of a tensor, without its data."""
    value = settle(resolved(item)._read()) if isinstance(item, Tensor) else None
    return value.around(None) if isinstance(value, Tagged) else None


def call(function: Definition, args: Sequence[Any], needs: tuple[bool, ...]) -> tuple[Any, FunctionCtx]:
    """The output, and the context that a `forward` which takes one has filled, in terms of `args` and that output."""
    for x in filter(is_sparse, args):
        if (tag := _tag(sparse_of(x).values)) is not None and not (type(tag) is TapeArray and is_muted(tag.level)):
            refuse_sparse(function.name, x)
    tags = [_tag(x) for x in args]
    newest = max(filter(None, tags), key=lambda tag: tag.level.number, default=None)
    level = BASE_LEVEL if newest is None else newest.level
    if isinstance(level, Batch):
        return _batched(function, args, needs, level), FunctionCtx(needs)
    own_tags = [tag if is_tagged(tag, level) else None for tag in tags]
    records = type(newest) is TapeArray and not is_muted(level)
    if level is BASE_LEVEL:
        inputs, (output, ctx) = args, _forward(function, args, needs)
    else:
        inputs = [lowered(x, level) for x in args]
        output, ctx = call(function, inputs, needs)
        ctx = _context_of_level(function, ctx, inputs, output, needs)
    outputs = as_tuple(output)
    results, passed_on = list(outputs), copy.copy(ctx)
    differentiable = [
        position
        for position, x in enumerate(outputs)
        if is_differentiable(x) and position_of(x, ctx._non_differentiable) is None
    ]
    if records or type(newest) is DualArray:
        refuse_sparse(function.name, *(outputs[position] for position in differentiable))
    if records and differentiable:
        values = {position: value_of(lowered(outputs[position], level)) for position in differentiable}
        saved = [_saved_value(x, inputs, args, outputs, level) for x in ctx._saved]
        for position, tagged in CustomStep(function, ctx, level, args, outputs).record(own_tags, saved, values).items():
            result = outputs[position]
            if position_of(result, ctx._dirty) is None:
                results[position] = tensor_of(tagged, result)
            elif result.is_conj():
                raise NotImplementedError(f"{function.name}: mark_dirty is not supported for a conjugate view")
            else:
                replace(function.name, stored(result), tagged)
    elif type(newest) is DualArray and differentiable:
        _add_tangents(function, ctx, args, results, differentiable, level)
    # The graph keeps `ctx`, which must not keep the tensors that keep the graph.
    ctx._saved = ctx._saved_for_forward = ctx._dirty = ctx._non_differentiable = ()
    _rename(passed_on, (*outputs, *inputs), (*results, *args))
    return shaped_like(output, results), passed_on


def _forward(function: Definition, args: Sequence[Any], needs: tuple[bool, ...]) -> tuple[Any, FunctionCtx]:
    """Run `forward`. Its results come back outside any graph, and distinct from its inputs unless they are dirty."""
    ctx = FunctionCtx(needs)
    with no_grad():
        output = function.forward(*args) if function.setup_context else function.forward(ctx, *args)
        if function.setup_context:
            function.setup_context(ctx, tuple(args), output)
    outputs = as_tuple(output)
    if any(position_of(x, outputs) is None for x in ctx._dirty):
        raise RuntimeError(f"{function.name}: forward must return every tensor that it marks dirty")
    results = [
        _constant(function.name, x) if isinstance(x, Tensor) and position_of(x, ctx._dirty) is None else x
        for x in outputs
    ]
    marked = [
        result
        for x, result in zip(outputs, results, strict=True)
        if position_of(x, ctx._non_differentiable) is not None
    ]
    _rename(ctx, (*args, *outputs), (*args, *results))
    ctx._non_differentiable = marked
    return shaped_like(output, results), ctx


def _refuse_captured(name: str) -> RuntimeError:
    return RuntimeError(
        f"{name}: under vmap or jvp, every tensor that a Function's results depend on must be an argument of apply"
    )


def _constant(name: str, result: Tensor) -> Tensor:
    value = value_of(result)
    while isinstance(value, Tagged):
        if type(value) is not TapeArray:
            raise _refuse_captured(name)
        value = settle(value.inner)
    return tensor_of(value, result)


def _rename(ctx: FunctionCtx, old: Sequence[Any], new: Sequence[Any]) -> None:
    for name in ("_saved", "_saved_for_forward", "_non_differentiable"):
        setattr(ctx, name, [x if (at := position_of(x, old)) is None else new[at] for x in getattr(ctx, name)])


def _context_of_level(
    function: Definition, below: FunctionCtx, inputs: Sequence[Any], output: Any, needs: tuple[bool, ...]
) -> FunctionCtx:
    refuse_writes(function.name, below)
    if function.setup_context:
        ctx = FunctionCtx(needs)
        function.setup_context(ctx, tuple(inputs), output)
        refuse_writes(function.name, ctx)
        return ctx
    known = (*inputs, *as_tuple(output))
    held = [x for x in (*below._saved, *below._saved_for_forward) if position_of(x, known) is None]
    held += trees.leaves([value for name, value in vars(below).items() if name not in vars(FunctionCtx(()))])
    if any(map(_tag, inputs)) and any(map(is_differentiable, held)):
        raise RuntimeError(
            f"{function.name}: forward keeps a tensor that is no saved input or output, and a second derivative would "
            "take it for a constant. Define setup_context, or detach the inputs that need no gradient."
        )
    return below


def _saved_value(item: Any, inputs: Sequence[Any], args: Sequence[Any], outputs: Sequence[Any], level: Level) -> Any:
    """An input keeps its tag. An output gets its own again in the backward pass, since it would make a cycle."""
    if item is None:
        return None
    if position_of(item, outputs) is not None:
        return value_of(lowered(item, level))
    return value_of(item if (position := position_of(item, inputs)) is None else args[position])


def _add_tangents(
    function: Definition,
    ctx: FunctionCtx,
    args: Sequence[Any],
    results: list[Any],
    differentiable: list[int],
    level: Level,
) -> None:
    name = function.name
    if function.jvp is None:
        raise NotImplementedError(f"{name}: this Function has no jvp method, so it cannot run under jvp or jacfwd")
    given = [
        tangent_of(x, level) if isinstance(x, Tensor) and (ctx._materializes or is_tagged(_tag(x), level)) else None
        for x in args
    ]
    ctx._saved = ctx._saved_for_forward
    tangents = as_tuple(function.jvp(ctx, *given))
    if len(tangents) != len(results):
        raise RuntimeError(f"{name}: jvp returned {len(tangents)} tangents for {len(results)} outputs")
    for position in differentiable:
        result, tangent = results[position], tangents[position]
        if tangent is None:
            continue
        common_device(name, result, tangent)
        if tangent.shape != result.shape:
            raise RuntimeError(
                f"{name}: jvp returned a tangent of shape {list(tangent.shape)} for output {position}, "
                f"which has shape {list(result.shape)}"
            )
        _check_below(name, tangent, level)
        dual = DualArray(value_of(result), value_of(tangent.to(result.dtype)), level)
        results[position] = tensor_of(dual, result)


def _check_below(name: str, item: Any, level: Level) -> None:
    if (tag := _tag(item)) is not None and tag.level.number >= level.number:
        raise _refuse_captured(name)


def _batched(function: Definition, args: Sequence[Any], needs: tuple[bool, ...], batch: Batch) -> Any:
    name = function.name
    if not function.setup_context or not (function.vmap or function.generate_vmap_rule):
        raise RuntimeError(
            f"{name}: to run under vmap, a Function needs setup_context, and either a vmap method or "
            "generate_vmap_rule = True"
        )
    inputs, info = [lowered(x, batch) for x in args], VmapInfo(batch.size, batch.randomness)
    mapped = [x is not arg for x, arg in zip(inputs, args, strict=True)]
    # The rule answers for the whole batch, so this level must let its random ops through as they are.
    batch.randomness = "same"
    try:
        if function.vmap is None:
            output = call(mapped_definition(function, info, mapped), inputs, needs)[0]
            out_dims: Any = 0
        else:
            returned = function.vmap(info, tuple(0 if flag else None for flag in mapped), *inputs)
            if not isinstance(returned, tuple) or len(returned) != 2:
                raise RuntimeError(f"{name}: the vmap method must return a tuple (output, out_dims)")
            output, out_dims = returned
    finally:
        batch.randomness = info.randomness
    results = trees.leaves(output)
    for position, dim in enumerate(trees.matched(name, "out_dims", out_dims, output, prefix=True)):
        result = results[position]
        _check_below(name, result, batch)
        if dim is not None and isinstance(result, Tensor):
            if result.size(dim) != batch.size:
                raise RuntimeError(
                    f"{name}: the vmap method returned shape {list(result.shape)} with out_dim {dim} "
                    f"for a batch of {batch.size}"
                )
            results[position] = examples(batch, result.movedim(dim, 0))
    return trees.rebuild(output, results)
