"""What fusion asks of a device: to run a program, which is the structure of a chain without its sizes and values."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol

from minitorch_backends.backend.arguments import Axes, Shape
from minitorch_backends.backend.dtypes import DType


class Input(NamedTuple):
    """An array or a number that a program reads."""

    dtype: DType
    is_scalar: bool


class Step(NamedTuple):
    """One formula. Operand `n` is the result of step `n`, and operand `~n` is input `n`."""

    formula: str
    operands: tuple[int, ...]
    dtype: DType


class Program(NamedTuple):
    """The key under which a kernel is cached."""

    inputs: tuple[Input, ...]
    steps: tuple[Step, ...]
    stored: tuple[int, ...]
    """The steps whose results go to memory. If there are none, the last step is summed."""


class Engine(Protocol):
    """Compiles and runs programs. Each step must round as the device's own kernel for that op does."""

    floats: Collection[DType]
    formulas: Collection[str]

    def memory_of(self, x: Any) -> object:
        """What `x` and all its views have in common."""

    def may_wait(self, x: Any) -> bool:
        """Whether a kernel may read `x` later. It may not if another library can change it meanwhile."""

    def run(self, program: Program, shape: Shape, inputs: Sequence[Any]) -> Sequence[Any]:
        """The stored results, in new memory."""

    def sum(self, program: Program, shape: Shape, inputs: Sequence[Any], axes: Axes) -> Any:
        """The sum of the last step along `axes`, of which one at least is longer than 1. They stay, at size 1."""
