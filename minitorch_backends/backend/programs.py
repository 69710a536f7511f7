"""What fusion asks of a device: to run a program, which is the structure of a chain without its sizes and values."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from minitorch_backends.backend.arguments import Axes, Shape
from minitorch_backends.backend.dtypes import DType


class Input(NamedTuple):
    """An array that a program reads, or a number with the dtype of the arrays beside it."""

    dtype: DType
    is_scalar: bool = False


class Step(NamedTuple):
    """One elementwise op, with the dtype of its result."""

    op: str
    operands: tuple[int, ...]
    """`n` is the result of step `n`, and `~n` is input `n`."""
    options: tuple[Any, ...]
    """The op's other arguments, such as GELU's `approximate`."""
    dtype: DType


class Program(NamedTuple):
    """Elementwise ops whose results all have one shape. It is hashable, to be the key of a cache of kernels."""

    inputs: tuple[Input, ...]
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    """The steps whose results are wanted."""


class Engine(Protocol):
    """Compiles and runs programs. Each step must round its result, as the op would alone.

    The `inputs` of a call are numbers, and arrays with any strides that broadcast to `shape`, which is never empty.
    """

    def result_dtype(self, op: str, dtype: DType, options: tuple[Any, ...], /) -> DType | None:
        """The dtype of an op whose last array has `dtype`, or None if it cannot be a step. It is asked of "sum" too."""

    def memory_of(self, x: Any, /) -> object:
        """The one object that `x` and all its views have in common."""

    def run(self, program: Program, shape: Shape, inputs: Sequence[Any], /) -> Sequence[Any]:
        """The outputs, in new memory."""

    def sum(self, program: Program, shape: Shape, inputs: Sequence[Any], axes: Axes, /) -> Any:
        """The sum of the only output along `axes`, of which one at least is longer than 1. They stay, at size 1."""
