"""PyTorch's switches for its own libraries. Each is honoured or raises. The backends themselves are in `backend`."""

from minitorch_backends.backends import cpu, cuda, cudnn, mkl, mkldnn, mps, openmp
from minitorch_backends.backends.switches import Precision, attach

__all__ = ["cpu", "cuda", "cudnn", "fp32_precision", "mkl", "mkldnn", "mps", "openmp"]


def _allow_tf32(allowed: bool) -> None:
    cuda.matmul.allow_tf32 = cudnn.allow_tf32 = allowed


fp32_precision: str
attach(__name__, fp32_precision=Precision(lambda: cuda.matmul.allow_tf32, _allow_tf32))
