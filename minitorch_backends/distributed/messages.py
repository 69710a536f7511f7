"""Tensors as host memory that MPI can send."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from minitorch_backends.core.tensor import Tensor, require_tensor, wrap
from minitorch_backends.dispatch.grad_mode import no_grad
from minitorch_backends.functions.host import host_values, numpy_tensor


def dense(op: str, tensor: Tensor) -> Tensor:
    """`tensor`, if it is one that can travel."""
    if require_tensor(op, "tensor", tensor).is_sparse or tensor.is_sparse_csr:
        raise RuntimeError(f"{op}: a sparse tensor cannot be sent or received. Use to_dense().")
    return tensor


def copied(op: str, tensor: Tensor) -> NDArray[Any]:
    """A copy, so that the tensor is not pinned when the result is written to it."""
    return np.array(host_values(dense(op, tensor)), order="C")


def beside(tensor: Tensor, values: NDArray[Any]) -> Tensor:
    """Host values that nobody else holds, on the device of `tensor`."""
    backend = tensor._backend
    if values.dtype.kind == "c":
        return numpy_tensor("distributed", values, backend)
    return wrap(backend.from_numpy(values), backend)


def overwrite(tensor: Tensor, values: NDArray[Any]) -> None:
    """Copy as many host values of its dtype, or their bytes, into `tensor`."""
    with no_grad():
        tensor.copy_(beside(tensor, values.reshape(-1).copy().view(tensor.dtype._numpy).reshape(tensor.shape)))


def describe(tensor: Tensor) -> str:
    """What ranks compare."""
    return f"{tensor.dtype._numpy} {list(tensor.shape)}"
