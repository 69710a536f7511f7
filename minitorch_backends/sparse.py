"""Functions of sparse tensors, under the names that PyTorch's `sparse` gives them."""

import contextlib
from collections.abc import Sequence
from typing import Any

from minitorch_backends.core import dtypes
from minitorch_backends.core.calling import public
from minitorch_backends.core.devices import DeviceLike
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.conversion import TYPE_NAMES
from minitorch_backends.functions.sparse import arithmetic, products
from minitorch_backends.functions.sparse.router import pass_on
from minitorch_backends.functions.sparse_tensors import of_layout, sparse_coo_tensor

_FUNCTIONS = ["addmm", "log_softmax", "mm", "sampled_addmm", "softmax", "sum"]
pass_on(*(f"sparse.{name}" for name in _FUNCTIONS))


@public("sparse", out=False)
def mm(mat1: Tensor, mat2: Tensor, reduce: str | None = None) -> Tensor:
    """The matrix product. With a CSR matrix, `reduce` may combine each row's terms by "mean", "amax" or "amin"."""
    if reduce is None:
        return products.product("sparse.mm", mat1, mat2)
    return products.reduced_product("sparse.mm", mat1, mat2, reduce)


@public("sparse", out=False)
def addmm(mat: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * mat + alpha * (mat1 @ mat2)`."""
    return products.add_product("sparse.addmm", mat, mat1, mat2, beta, alpha)


@public("sparse")
def sampled_addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`, computed only at the entries of the sparse `input`."""
    return products.sampled("sparse.sampled_addmm", input, mat1, mat2, beta, alpha)


@public("sparse", out=False)
def sum(input: Tensor, dim: int | Sequence[int] | None = None, dtype: dtypes.dtype | None = None) -> Tensor:
    """The sum over some dimensions or all. It is dense if no sparse dimension is left."""
    of_layout("sparse.sum", input)
    return arithmetic.total(input, dim, dtype=dtype)


@public("sparse", out=False)
def softmax(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """Softmax over the stored entries alone."""
    of_layout("sparse.softmax", input)
    return arithmetic.softmax("sparse.softmax", input, dim, dtype, log=False)


@public("sparse", out=False)
def log_softmax(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The logarithm of `softmax` at the stored entries."""
    of_layout("sparse.log_softmax", input)
    return arithmetic.softmax("sparse.log_softmax", input, dim, dtype, log=True)


class check_sparse_tensor_invariants(contextlib.ContextDecorator):
    """PyTorch's switch for checking indices. Kernels trust them, so here they are checked whatever it says."""

    def __init__(self, enable: bool = True) -> None:
        pass

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass

    @staticmethod
    def is_enabled() -> bool:
        """Always true."""
        return True

    @staticmethod
    def enable() -> None:
        """Indices are checked already."""

    @staticmethod
    def disable() -> None:
        """Indices go on being checked."""


class _SparseType(type):
    """The type of `FloatTensor` and its kin, which make COO tensors of one dtype and recognise them."""

    dtype: dtypes.dtype

    def __call__(cls, *args: Any, device: DeviceLike = None) -> Tensor:
        if not args or not isinstance(args[0], Tensor):
            size = args[0] if len(args) == 1 and isinstance(args[0], Sequence) else args or (0,)
            return sparse_coo_tensor(size=size, dtype=cls.dtype, device=device)
        return sparse_coo_tensor(*args, device=device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.is_sparse and instance.dtype is cls.dtype


_TYPES = {
    f"{name}Tensor": _SparseType(f"{name}Tensor", (), {"dtype": dtype, "__doc__": f"Makes sparse {dtype} tensors."})
    for dtype, name in TYPE_NAMES.items()
    if dtype is not dtypes.bool and not dtype.is_complex
}
globals().update(_TYPES)
__all__ = [*_FUNCTIONS, *_TYPES, "check_sparse_tensor_invariants"]
