"""The contract between the framework and whatever computes its values."""

from minitorch_backends.backend import dtypes
from minitorch_backends.backend.arguments import (
    AdamStep,
    Array,
    Axes,
    Counter,
    Index,
    Layout,
    SgdStep,
    Shape,
    Wanted,
    Window,
)
from minitorch_backends.backend.declare import BackendUnavailableError
from minitorch_backends.backend.decorator import Decorator
from minitorch_backends.backend.dtypes import DType, Scalar
from minitorch_backends.backend.indexing import index_error
from minitorch_backends.backend.memory import only_holder
from minitorch_backends.backend.ops import OPS, Op, map_results
from minitorch_backends.backend.programs import Engine, Program
from minitorch_backends.backend.protocol import Backend

__all__ = [
    "OPS", "AdamStep", "Array", "Axes", "Backend", "BackendUnavailableError", "Counter", "DType", "Decorator", "Engine",
    "Index", "Layout", "Op", "Program", "Scalar", "SgdStep", "Shape", "Wanted", "Window", "dtypes", "index_error",
    "map_results", "only_holder",
]  # fmt: skip
