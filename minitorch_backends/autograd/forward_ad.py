"""Forward-mode derivatives by dual tensors, which carry a tangent along. `func.jvp` does the same for a function."""

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

from minitorch_backends.backend.levels import Level
from minitorch_backends.core.promotion import common_device
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.dispatch.stack import Transform, current_stack, set_stack
from minitorch_backends.func.boundary import is_differentiable, is_tagged, lowered, refuse_sparse, tensor_of, value_of
from minitorch_backends.func.forward import tangent_of
from minitorch_backends.transforms.dual import DualArray, DualBackend

__all__ = ["UnpackedDualTensor", "dual_level", "enter_dual_level", "exit_dual_level", "make_dual", "unpack_dual"]

_level: ContextVar[Level | None] = ContextVar("dual_level", default=None)


class UnpackedDualTensor(NamedTuple):
    """The two parts of a tensor. One that is no dual has no tangent."""

    primal: Tensor
    tangent: Tensor | None


def _current(op: str, level: int | None) -> Level:
    if (found := _level.get()) is None or level not in (None, 0):
        raise RuntimeError(f"{op}: there is no such dual level. Enter one with dual_level().")
    return found


def enter_dual_level() -> int:
    """Start the level in which dual tensors live, and return its number, which is 0."""
    if _level.get() is not None:
        raise RuntimeError("dual_level: levels cannot be nested. Nest func.jvp instead.")
    level, stack = Level(), current_stack()
    _level.set(level)
    dual = Transform(level, functools.partial(DualBackend, level=level))
    set_stack(stack.changed(transforms=(*stack.layers.transforms, dual)))
    return 0


def exit_dual_level(*, level: int | None = None) -> None:
    """End the level. Its dual tensors become their primals."""
    ending, stack = _current("exit_dual_level", level), current_stack()
    ending.ended = True
    _level.set(None)
    set_stack(stack.changed(transforms=tuple(t for t in stack.layers.transforms if t.level is not ending)))


@contextlib.contextmanager
def dual_level() -> Iterator[int]:
    """A block or a function in which dual tensors live."""
    number = enter_dual_level()
    try:
        yield number
    finally:
        exit_dual_level()


def _require_newest(op: str, level: Level) -> None:
    if current_stack().layers.transforms[-1].level is not level:
        raise RuntimeError(f"{op}: cannot be used inside a function transform that began after the dual level")


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """A tensor with the present value of `tensor`, whose derivative is `tangent`."""
    own = _current("make_dual", level)
    _require_newest("make_dual", own)
    if not is_differentiable(tensor) or not is_differentiable(tangent):
        raise ValueError("make_dual: the primal and the tangent must be floating point or complex tensors")
    refuse_sparse("make_dual", tensor, tangent)
    common_device("make_dual", tensor, tangent)
    if tangent.shape != tensor.shape:
        raise RuntimeError(f"make_dual: a tangent of shape {list(tangent.shape)} for shape {list(tensor.shape)}")
    if is_tagged(value_of(tangent), own):
        raise RuntimeError("make_dual: the tangent cannot be a dual tensor itself")
    return tensor_of(DualArray(value_of(lowered(tensor, own)), value_of(tangent.to(tensor.dtype)), own), tensor)


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """The primal and the tangent. Both stay in the graph."""
    if _level.get() is None:
        return UnpackedDualTensor(tensor, None)
    own = _current("unpack_dual", level)
    _require_newest("unpack_dual", own)
    return UnpackedDualTensor(
        lowered(tensor, own), tangent_of(tensor, own) if is_tagged(value_of(tensor), own) else None
    )
