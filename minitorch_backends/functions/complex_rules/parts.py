"""Taking operands apart into real tensors, and putting results together."""

from typing import Any, TypeAlias

import numpy as np

from minitorch_backends.backend import DType
from minitorch_backends.core import dtypes
from minitorch_backends.core.pairs import Pairs, complex_tensor, stored
from minitorch_backends.core.promotion import as_scalar, common_dtype, converted, floating, widened
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.creation import full, tensor
from minitorch_backends.functions.joining import stack
from minitorch_backends.functions.views import broadcast_tensors

Number: TypeAlias = Tensor | complex
Parts: TypeAlias = tuple[Tensor, Tensor]


def is_complex(x: Any) -> bool:
    """Whether an operand is a complex tensor or number."""
    return type(x._value) is Pairs if isinstance(x, Tensor) else isinstance(x, complex)


def split(z: Tensor) -> Parts:
    """The real and imaginary parts of a tensor, to read."""
    if type(z._value) is not Pairs:
        return z, z.new_zeros(()).expand(z.shape)
    real, imag = stored(z).unbind(-1)
    return real, -imag if z._value.conjugated else imag


def dense(x: Any) -> tuple[Any, Any]:
    """As `components`, for parts that are read several times: a copy costs less than the strides would."""
    real, imag = components(x)
    return (real.contiguous(), imag.contiguous()) if isinstance(x, Tensor) and is_complex(x) else (real, imag)


def joined(real: Tensor, imag: Tensor) -> Tensor:
    """A new complex tensor of two parts, which broadcast."""
    parts = (real, imag) if real._read().shape == imag._read().shape else broadcast_tensors(real, imag)
    return complex_tensor(widened(stack(parts, -1)))


def operand(op: str, x: Any, beside: Any = None) -> Number:
    """A tensor or a Python number. An array becomes a tensor on the device of `beside`."""
    if isinstance(x, np.ndarray) and isinstance(beside, Tensor):
        return tensor(x, device=beside.device)
    return x if isinstance(x, Tensor) else as_scalar(op, "an operand that is no Tensor", x)


def promoted(op: str, *given: Any) -> tuple[list[Any], DType]:
    """The operands, with each tensor in the precision of the result, where real ones stay real; and its dtype."""
    beside = next((x for x in given if isinstance(x, Tensor)), None)
    if beside is None:
        raise TypeError(f"{op}: at least one operand must be a Tensor")
    operands = [operand(op, x, beside) for x in given]
    dtype = dtypes.complex_of(floating(common_dtype(operands)))
    return [
        converted(x, dtype if is_complex(x) else dtypes.PARTS[dtype]) if isinstance(x, Tensor) else x for x in operands
    ], dtype


def complex_operands(op: str, *given: Any) -> list[Tensor]:
    """The operands as complex tensors of one dtype."""
    operands, dtype = promoted(op, *given)
    device = next(x.device for x in operands if isinstance(x, Tensor))
    return [
        converted(x, dtype) if isinstance(x, Tensor) else full((), x, dtype=dtypes.FROM_NUMPY[dtype], device=device)
        for x in operands
    ]


def components(x: Any) -> tuple[Any, Any]:
    """The real and imaginary parts of a tensor or a number."""
    if isinstance(x, Tensor):
        return split(x)
    return (x.real, x.imag) if isinstance(x, complex) else (x, 0)
