"""Making complex tensors and taking them apart. What other functions do with them is in `complex_rules`."""

import builtins
from typing import Any

import numpy as np

from minitorch_backends.backend.dtypes import FLOAT32, FLOAT64
from minitorch_backends.core import dtypes, routing
from minitorch_backends.core.calling import attribute, method, public
from minitorch_backends.core.checks import MAX_RANK
from minitorch_backends.core.pairs import Pairs, complex_tensor, resolved, stored
from minitorch_backends.core.promotion import check_same_dtype, converted, floating
from minitorch_backends.core.tensor import Tensor, layout_of, require_tensor
from minitorch_backends.functions.comparison import where
from minitorch_backends.functions.conversion import PRESERVE, memory_format
from minitorch_backends.functions.joining import stack
from minitorch_backends.functions.views import broadcast_tensors
from minitorch_backends.support.interrupts import imported

NEVER_COMPLEX = frozenset({bool, int, float, str, slice, type(None)})


def holds_complex(value: Any, depth: int = MAX_RANK + 2) -> bool:
    """Whether `value` is a complex tensor, number, array or dtype, or lists and tuples with one in them."""
    if isinstance(value, Tensor):
        return type(value._value) is Pairs
    if isinstance(value, list | tuple):
        if not depth or NEVER_COMPLEX.issuperset(map(type, value)):
            return False
        return any(holds_complex(element, depth - 1) for element in value)
    if isinstance(value, np.ndarray | np.generic):
        return bool(value.dtype.kind == "c")
    if isinstance(value, dtypes.dtype):
        return value.is_complex
    return isinstance(value, builtins.complex) or value is builtins.complex


def _load_rules(value: Any) -> None:
    if holds_complex(value):
        imported(f"{__package__}.complex_rules")
        routing.wakers[:] = [waker for waker in routing.wakers if waker is not _load_rules]


routing.wakers.append(_load_rules)


def _require_complex(op: str, input: Tensor) -> None:
    if not input.is_complex():
        raise RuntimeError(f"{op}: expected a complex tensor, got {input.dtype}")


def _require_parts(op: str, first: Tensor, *others: Tensor) -> None:
    for part in (first, *others):
        if require_tensor(op, "each input", part)._read().dtype not in (FLOAT32, FLOAT64):
            raise RuntimeError(f"{op}: expected float32 or float64 tensors, got {part.dtype}")
    check_same_dtype(op, first, *others)


@public(method=False, complex=True)
def complex(real: Tensor, imag: Tensor) -> Tensor:
    """`real + imag * 1j`."""
    _require_parts("complex", real, imag)
    return complex_tensor(stack((real, imag) if real.shape == imag.shape else broadcast_tensors(real, imag), -1))


@public(method=False, complex=True)
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """The complex numbers with these absolute values and angles."""
    _require_parts("polar", abs, angle)
    return complex(abs * angle.cos(), abs * angle.sin())


@public(method=False, out=False, complex=True)
def view_as_real(input: Tensor) -> Tensor:
    """A view with the real and imaginary parts along a new last dimension. Of a conjugate view, it is a copy."""
    _require_complex("view_as_real", input)
    return resolved(input)[...]


@public(method=False, out=False, complex=True)
def view_as_complex(input: Tensor) -> Tensor:
    """A view of a last dimension of size 2 as real and imaginary parts."""
    _require_parts("view_as_complex", input)
    shape, strides, offset = layout_of(input)
    if shape[-1:] != (2,):
        raise RuntimeError(f"view_as_complex: the tensor must have a last dimension of size 2, got {list(shape)}")
    if strides[-1] != 1 or offset % 2 or any(n > 1 and step % 2 for n, step in zip(shape, strides[:-1], strict=False)):
        raise RuntimeError(
            f"view_as_complex: the last dimension must have stride 1, and the other strides and the offset must be "
            f"even, got {list(strides)} and {offset}. Call contiguous() first."
        )
    return complex_tensor(input[...])


@public(method=False, out=False, complex=True)
def real(input: Tensor) -> Tensor:
    """A view of the real parts."""
    return stored(input).select(-1, 0) if input.is_complex() else input


@public(method=False, out=False, complex=True)
def imag(input: Tensor) -> Tensor:
    """A view of the imaginary parts. Of a conjugate view, it is a copy."""
    _require_complex("imag", input)
    part = stored(input).select(-1, 1)
    return -part if is_conj(input) else part


def _set_real(self: Tensor, value: Any) -> None:
    real(self)[...] = value


def _set_imag(self: Tensor, value: Any) -> None:
    imag(conj(self) if is_conj(self) else self)[...] = -value if is_conj(self) else value


@attribute("real", _set_real)
def real_attribute(self: Tensor) -> Tensor:
    """A view of the real parts."""
    return real(self)


@attribute("imag", _set_imag)
def imag_attribute(self: Tensor) -> Tensor:
    """A view of the imaginary parts."""
    return imag(self)


@public(out=False, complex=True)
def is_conj(input: Tensor) -> bool:
    """Whether this is a view that shows the conjugates of what its storage holds."""
    return type(input._value) is Pairs and input._value.conjugated


@public(out=False, complex=True)
def conj(input: Tensor) -> Tensor:
    """A view of the complex conjugates."""
    return complex_tensor(stored(input)[...], not is_conj(input)) if type(input._value) is Pairs else input


@public(out=False, complex=True)
def resolve_conj(input: Tensor) -> Tensor:
    """A copy of a conjugate view, and any other tensor itself."""
    return complex_tensor(resolved(input)) if is_conj(input) else input


@public(in_place=True, complex=True)
def conj_physical(input: Tensor) -> Tensor:
    """A copy of the complex conjugates. A real tensor stays as it is."""
    return conj(input).clone() if input.is_complex() else input


@public(out=False, complex=True)
def is_neg(input: Tensor) -> bool:
    """False: no view negates what its storage holds."""
    return False


@public(out=False, complex=True)
def resolve_neg(input: Tensor) -> Tensor:
    """`input` itself, since no view negates what its storage holds."""
    return input


@public(out=False, complex=True)
def adjoint(input: Tensor) -> Tensor:
    """A view of the conjugates with the last two dimensions swapped."""
    if input.ndim == 1:
        raise RuntimeError(f"adjoint: expected a matrix or a batch of them, got shape {list(input.shape)}")
    return conj(input.mT)


@attribute("mH")
def batched_adjoint(self: Tensor) -> Tensor:
    """As `adjoint`."""
    return adjoint(self)


@attribute("H")
def matrix_adjoint(self: Tensor) -> Tensor:
    """The conjugate transpose of a matrix."""
    if self.ndim not in (0, 2):
        raise RuntimeError(f"H: expected a matrix, got shape {list(self.shape)}. For a batch of them, use mH.")
    return adjoint(self)


@public(method=False, out=False, complex=True)
def is_complex(input: Tensor) -> bool:
    """Whether the dtype is complex."""
    return input.is_complex()


@public(out=False, complex=True)
def isreal(input: Tensor) -> Tensor:
    """Which elements have no imaginary part."""
    return imag(input) == 0 if input.is_complex() else input.new_ones(input.shape, dtype=dtypes.bool)


@public
def angle(input: Tensor) -> Tensor:
    """The angle from the positive real axis, between -pi and pi."""
    x = converted(input, floating(input._read().dtype))
    # The sign keeps the result in the graph, with a gradient of zero.
    return where(x.isnan(), x.detach(), x.sign().clamp_max(0).abs() * np.pi)


@public(in_place=True, elementwise=True)
def sgn(input: Tensor) -> Tensor:
    """`input / abs(input)`, and 0 at 0."""
    return input.sign()


@public(complex=True)
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """The inner product of two vectors, of which the first is conjugated."""
    return conj(input).dot(other)


@method(complex=True)
def cfloat(self: Tensor, memory_format: memory_format = PRESERVE) -> Tensor:
    """This tensor as complex64."""
    return self.to(dtypes.complex64, memory_format=memory_format)


@method(complex=True)
def cdouble(self: Tensor, memory_format: memory_format = PRESERVE) -> Tensor:
    """This tensor as complex128."""
    return self.to(dtypes.complex128, memory_format=memory_format)
