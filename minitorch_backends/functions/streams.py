"""What a tensor has to do with streams."""

from typing import Any

from minitorch_backends.core.calling import method
from minitorch_backends.core.tensor import Tensor


@method(complex=True)
def record_stream(self: Tensor, stream: Any) -> None:
    """Keep the memory from reuse until a stream is done with it. A device has one queue, so that is always so."""
