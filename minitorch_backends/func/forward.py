"""Forward-mode derivatives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from minitorch_backends.backend.levels import Level
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.dispatch.stack import Transform, current_stack, transforming
from minitorch_backends.func import trees
from minitorch_backends.func.arguments import directions, split_aux, tensor_leaves
from minitorch_backends.func.boundary import StandIns, is_tagged, lowered_tree, tensor_of, value_of
from minitorch_backends.transforms.dual import DualArray, DualBackend


def tangent_of(tensor: Tensor, level: Level) -> Tensor:
    """The derivative of `tensor` at this level, which for a constant is zero."""
    value, device = value_of(tensor), tensor._backend
    if is_tagged(value, level):
        return tensor_of(value.tangent, tensor)
    return tensor_of(current_stack()[device].full(value.shape, 0, value.dtype), tensor)


def push_forward(
    op: str, func: Callable[[Any], Any], primals: Any, tangents: Sequence[Tensor], has_aux: bool, strict: bool = False
) -> tuple[Any, list[Tensor], Any]:
    """The output of `func(primals)`, the tangent of each of its leaves, and `aux`."""
    level = Level()
    stand_ins = StandIns(level)
    with transforming(Transform(level, functools.partial(DualBackend, level=level))):
        pairs = zip(trees.leaves(primals), tangents, strict=True)
        given = [stand_ins.make(x, DualArray(value_of(x), value_of(tangent), level)) for x, tangent in pairs]
        output, aux = split_aux(op, func(trees.rebuild(primals, given)), has_aux)
        results = tensor_leaves(op, "the function's results", output, floats=False)
        if strict and not all(is_tagged(value_of(x), level) for x in results):
            raise RuntimeError(f"{op}: a result is independent of the inputs, which strict=True does not allow")
        found = lowered_tree(output, level), [tangent_of(x, level) for x in results], lowered_tree(aux, level)
        stand_ins.write_back()
    return found


def jvp(
    func: Callable[..., Any], primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """`func(*primals)`, and its derivative in the direction `tangents`, from one forward pass.

    With `strict`, a result that does not depend on the primals is an error.
    """
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: primals must be a tuple of the function's arguments, not {type(primals).__name__}")
    tensor_leaves("jvp", "primals", primals)
    given = directions("jvp", "the tangent", tangents, primals)
    output, derivatives, aux = push_forward("jvp", lambda args: func(*args), primals, given, has_aux, strict)
    result = output, trees.rebuild(output, derivatives)
    return (*result, aux) if has_aux else result
