"""`Variable`, from the time when a tensor could not hold a gradient itself."""

import warnings
from types import SimpleNamespace
from typing import Any

from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.tape.engine import after_backward


class _MakesTensors(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_MakesTensors):
    """Gives a new leaf that shares the memory of `data`. Every tensor counts as an instance."""

    _execution_engine = SimpleNamespace(queue_callback=after_backward)

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = False, volatile: bool = False) -> Any:
        if volatile:
            warnings.warn("Variable: volatile has no effect, as in PyTorch. Use no_grad.", stacklevel=2)
        data = Tensor() if data is None else require_tensor("Variable", "data", data)
        return data.detach().requires_grad_(requires_grad)
