"""Questions about kinds of tensor that PyTorch has and this package does not."""

from minitorch_backends.core.calling import public
from minitorch_backends.core.tensor import Tensor


@public(out=False, complex=True)
def is_inference(input: Tensor) -> bool:
    """False: a tensor made under `inference_mode` is an ordinary one, which counts its writes and may join a graph."""
    return False


@public(out=False, complex=True)
def is_distributed(input: Tensor) -> bool:
    """False: each process holds whole tensors."""
    return False
