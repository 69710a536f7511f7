"""Copies into, out of and between the complex dtypes."""

import warnings
from typing import Any

from minitorch_backends.core import dtypes, naming
from minitorch_backends.core.checks import check_expands
from minitorch_backends.core.pairs import complex_tensor, like, resolved, stored, stored_as
from minitorch_backends.core.routing import Call
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.functions.complex_rules.parts import joined, split
from minitorch_backends.functions.complex_rules.router import formula, rule
from minitorch_backends.functions.conversion import CHANNELS_LAST, PRESERVE, TYPE_NAMES, memory_format, order_in

_TYPE_NAMES = {dtypes.complex64: "ComplexFloatTensor", dtypes.complex128: "ComplexDoubleTensor"}


def cast(input: Tensor, dtype: dtypes.dtype) -> Tensor:
    """`input` in `dtype`, or itself if it already is."""
    if input.dtype is dtype:
        return input
    if not input.is_complex():
        return joined(*split(input.to(dtype.to_real()))) if dtype.is_complex else input.to(dtype)
    if dtype.is_complex:
        return complex_tensor(resolved(input).to(dtype.to_real()))
    if dtype is dtypes.bool:
        return stored(input).select(-1, 0).logical_or(stored(input).select(-1, 1))
    warnings.warn("Casting complex values to real discards the imaginary part", UserWarning, stacklevel=2)
    return input.real.to(dtype, copy=True)


@rule("to")
def _to(call: Call, self: Tensor, *args: Any, dtype: Any = None, **options: Any) -> Tensor:
    others = []
    for argument in args:
        if isinstance(argument, Tensor):
            dtype, options["device"] = argument.dtype, argument._backend
        elif isinstance(argument, dtypes.dtype | type):
            dtype = argument
        else:
            others.append(argument)
    order = options.pop("memory_format", PRESERVE)
    result = cast(self, dtypes.FROM_NUMPY[dtypes.numpy_dtype("to", dtype, self._read().dtype)])
    if (parts := stored(result).to(*others, **options)) is not stored(result):
        result = like(result, parts).resolve_conj()
    return result if order is PRESERVE else result.contiguous(order)


@rule(" ".join(name.lower() for name in TYPE_NAMES.values()))
def _to_named(call: Call, self: Tensor, memory_format: memory_format = PRESERVE) -> Tensor:
    dtype = next(dtype for dtype, name in TYPE_NAMES.items() if name.lower() == call.name)
    return self.to(dtype, memory_format=memory_format)


@rule("__float__ __int__")
def _to_number(call: Call, self: Tensor) -> Any:
    if complex(self).imag:
        raise RuntimeError(f"{call.name}: {complex(self)} cannot be converted to a real number")
    return call.body(self.real)


@rule("cuda")
def _cuda(call: Call, self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    parts = call.body(stored(self), *args, **kwargs)
    return self if parts is stored(self) else like(self, parts)


@rule("type")
def _type(call: Call, self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    if dtype is None:
        return f"{naming.prefix}.{'cuda.' if self.is_cuda else ''}{_TYPE_NAMES[self.dtype]}"
    return call.body(self, dtype)


@rule("clone")
def _clone(call: Call, input: Tensor, *, memory_format: memory_format = PRESERVE) -> Tensor:
    if memory_format not in CHANNELS_LAST:
        return complex_tensor(resolved(input).clone(memory_format=memory_format))
    return input.permute(order_in("clone", memory_format, input.shape)).clone().movedim(-1, 1)


@formula("copy_")
def _copy(self: Tensor, src: Any, non_blocking: bool = False) -> Tensor:
    if isinstance(src, int | float | complex):
        return self.fill_(src)  # type: ignore[arg-type]
    check_expands("copy_", require_tensor("copy_", "src", src).shape, self.shape)
    source = cast(src, self.dtype)
    stored(self).copy_(stored_as(self, source))
    return self
