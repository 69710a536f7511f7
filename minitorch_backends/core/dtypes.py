"""The dtypes that users see, and their limits."""

import builtins

import ml_dtypes
import numpy as np

from minitorch_backends.backend import DType, dtypes
from minitorch_backends.core import naming
from minitorch_backends.core.routing import require_router

COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)
PARTS = {COMPLEX64: dtypes.FLOAT32, COMPLEX128: dtypes.FLOAT64}
"""The complex dtypes, which no backend sees, and the dtype of their real and imaginary parts."""


def complex_of(numpy: DType) -> DType:
    """The smallest complex dtype that holds a float or complex one."""
    return COMPLEX128 if numpy in (dtypes.FLOAT64, COMPLEX128) else COMPLEX64


class dtype:
    """The type of a tensor's elements."""

    is_complex = False

    def __init__(self, numpy: DType) -> None:
        self._numpy = numpy
        self.itemsize = numpy.itemsize
        self.is_floating_point = numpy in dtypes.FLOATS
        self.is_complex = numpy in PARTS
        self.is_signed = numpy not in (dtypes.BOOL, dtypes.UINT8)

    def to_real(self) -> "dtype":
        """The dtype of the real part."""
        return FROM_NUMPY[PARTS.get(self._numpy, self._numpy)]

    def to_complex(self) -> "dtype":
        """The smallest complex dtype that holds this float."""
        if not self.is_floating_point and not self.is_complex:
            raise RuntimeError(f"to_complex: {self} has no complex counterpart")
        return FROM_NUMPY[complex_of(self._numpy)]

    def __repr__(self) -> str:
        return f"{naming.prefix}.{self._numpy.name}"

    def __reduce__(self) -> str:
        return self._numpy.name


FROM_NUMPY = {numpy: dtype(numpy) for numpy in (*dtypes.DTYPES, *PARTS)}

bool = FROM_NUMPY[dtypes.BOOL]
uint8 = FROM_NUMPY[dtypes.UINT8]
int8 = FROM_NUMPY[dtypes.INT8]
int16 = FROM_NUMPY[dtypes.INT16]
int32 = FROM_NUMPY[dtypes.INT32]
int64 = FROM_NUMPY[dtypes.INT64]
float16 = FROM_NUMPY[dtypes.FLOAT16]
bfloat16 = FROM_NUMPY[dtypes.BFLOAT16]
float32 = FROM_NUMPY[dtypes.FLOAT32]
float64 = FROM_NUMPY[dtypes.FLOAT64]
complex64 = cfloat = FROM_NUMPY[COMPLEX64]
complex128 = cdouble = FROM_NUMPY[COMPLEX128]

_default = float32


def get_default_dtype() -> dtype:
    """The dtype that Python floats become."""
    return _default


def set_default_dtype(d: dtype, /) -> None:
    """Choose the dtype that Python floats become, for the whole process."""
    global _default
    if not isinstance(d, dtype) or not d.is_floating_point:
        raise TypeError(f"set_default_dtype: only floating point dtypes can be the default, got {d!r}")
    _default = d


def numpy_dtype(op: str, given: object, otherwise: DType | None = None) -> DType:
    """A `dtype=` argument as backends spell it. None means `otherwise`, or else the default dtype."""
    if isinstance(given, dtype):
        if given.is_complex:
            require_router(op, given)
        return given._numpy
    if given is None:
        return _default._numpy if otherwise is None else otherwise
    if given in (builtins.bool, int, float, complex):
        return numpy_dtype(op, FROM_NUMPY[np.dtype(given)])
    raise TypeError(f"{op}: dtype must be a dtype such as minitorch.float32, got {given!r}")


class finfo:
    """The limits of a floating point dtype, or of the parts of a complex one."""

    def __init__(self, type: dtype | None = None) -> None:
        numpy = numpy_dtype("finfo", type.to_real() if isinstance(type, dtype) else type)
        if numpy not in dtypes.FLOATS:
            raise TypeError(f"finfo: expected a floating point dtype, got {type}. Use iinfo for integers.")
        limits = ml_dtypes.finfo(numpy)  # type: ignore[no-untyped-call]
        self.bits, self.dtype = limits.bits, numpy.name
        self.min, self.max, self.eps = float(limits.min), float(limits.max), float(limits.eps)
        self.tiny = self.smallest_normal = float(limits.smallest_normal)
        self.resolution = 10.0**-limits.precision

    def __repr__(self) -> str:
        return f"finfo(min={self.min:g}, max={self.max:g}, eps={self.eps:g}, tiny={self.tiny:g}, dtype={self.dtype})"


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: dtype) -> None:
        numpy = type._numpy if isinstance(type, dtype) else numpy_dtype("iinfo", type)
        if numpy not in dtypes.INTEGERS:
            raise TypeError(f"iinfo: expected an integer dtype, got {type}. Use finfo for floats.")
        limits = np.iinfo(numpy)
        self.bits, self.dtype, self.min, self.max = limits.bits, numpy.name, int(limits.min), int(limits.max)

    def __repr__(self) -> str:
        return f"iinfo(min={self.min}, max={self.max}, dtype={self.dtype})"
