"""The dtypes that no tensor can have here. Libraries keep tables of them, and ask for their sizes and limits."""

from typing import Any

import ml_dtypes
import numpy as np

from minitorch_backends.compat.names import refuse
from minitorch_backends.core import dtypes

REASON = "no backend stores this dtype, so it has a size and limits but no tensors"


class NamedDtype(dtypes.dtype):
    """A dtype that raises as soon as an operation asks what it is."""

    def __init__(self, name: str, itemsize: int) -> None:
        self.name, self.itemsize = name, itemsize
        self.is_floating_point, self.is_complex = name.startswith("float"), name.startswith("complex")
        self.is_signed = not name.startswith(("uint", "quint", "bits", "float8_e8"))

    @property
    def _numpy(self) -> Any:  # type: ignore[override]
        refuse(repr(self), REASON)

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    def __reduce__(self) -> Any:
        return _named, (self.name,)


_BY_SIZE = {
    1: "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2 qint8 quint8 "
    "quint4x2 quint2x4 bits8 bits1x8 bits2x4 bits4x2 "
    "uint1 uint2 uint3 uint4 uint5 uint6 uint7 int1 int2 int3 int4 int5 int6 int7",
    2: "uint16 bits16",
    4: "uint32 qint32 complex32",
    8: "uint64",
}
NAMED = {name: NamedDtype(name, size) for size, names in _BY_SIZE.items() for name in names.split()}


def _named(name: str) -> NamedDtype:
    return NAMED[name]


class finfo(dtypes.finfo):
    """The limits of a floating point dtype, the 8-bit ones included."""

    def __init__(self, type: dtypes.dtype | None = None) -> None:
        if not (isinstance(type, NamedDtype) and type.name.startswith("float8")):
            super().__init__(type)
            return
        limits = ml_dtypes.finfo(getattr(ml_dtypes, type.name))  # type: ignore[no-untyped-call]
        self.bits, self.dtype, self.resolution = limits.bits, type.name, 1.0
        self.min, self.max, self.eps = float(limits.min), float(limits.max), float(limits.eps)
        self.tiny = self.smallest_normal = float(limits.smallest_normal)


class iinfo(dtypes.iinfo):
    """The limits of an integer dtype, the wide unsigned and the quantised ones included."""

    def __init__(self, type: dtypes.dtype) -> None:
        if not (isinstance(type, NamedDtype) and type.name.removeprefix("q") in np.sctypeDict):
            super().__init__(type)
            return
        limits = np.iinfo(type.name.removeprefix("q"))
        self.bits, self.dtype, self.min, self.max = limits.bits, type.name, int(limits.min), int(limits.max)
