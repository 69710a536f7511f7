"""The private questions by which a library learns whether it runs under `vmap`, `grad` or `jvp`."""

import enum
from typing import NamedTuple

from minitorch_backends.backend.levels import Level, Tagged
from minitorch_backends.compat.names import answer, works
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.dispatch.stack import BASE_LEVEL, Transform, current_stack
from minitorch_backends.func.boundary import lowered, value_of
from minitorch_backends.tape import TapeBackend
from minitorch_backends.transforms.batch import Batch

TransformType = enum.Enum("TransformType", "Torch Vmap Grad Jvp Functionalize", start=0)


class _Interpreter(NamedTuple):
    transform: Transform

    def key(self) -> TransformType:
        if isinstance(self.transform.level, Batch):
            return TransformType.Vmap
        return TransformType.Grad if self.transform.wrap is TapeBackend else TransformType.Jvp


def _interpreters() -> list[_Interpreter] | None:
    return [_Interpreter(x) for x in current_stack().layers.transforms if x.level is not BASE_LEVEL] or None


def _outermost(tensor: Tensor) -> Level | None:
    value = value_of(tensor)
    return value.level if isinstance(value, Tagged) and value.level is not BASE_LEVEL else None


def _unwrapped(tensor: Tensor) -> Tensor:
    if (level := _outermost(tensor)) is None:
        raise RuntimeError("get_unwrapped: no transform has wrapped this tensor")
    inner: Tensor = lowered(tensor, level)
    return inner


works("_C", _are_functorch_transforms_active=lambda: _interpreters() is not None, _len_torch_dispatch_stack=answer(0))
works(
    "_C._functorch", TransformType=TransformType, get_interpreter_stack=_interpreters, get_unwrapped=_unwrapped,
    is_batchedtensor=lambda tensor: isinstance(_outermost(tensor), Batch), is_legacy_batchedtensor=answer(False),
    is_functorch_wrapped_tensor=lambda tensor: _outermost(tensor) is not None,
)  # fmt: skip
