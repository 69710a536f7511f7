"""Gradients packed together, so that one message carries many."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.core.updates import replace
from minitorch_backends.distributed.messages import beside, overwrite
from minitorch_backends.functions.interop import host_values
from minitorch_backends.functions.sparse_tensors import sparse_coo_tensor

# The first bucket is small, so that the network has work early in the backward pass.
_FIRST_BUCKET_BYTES = 1 << 20


def _wire_dtype(parameter: Tensor) -> np.dtype[Any]:
    return np.promote_types(parameter.dtype._numpy if parameter.element_size() > 2 else np.float32, np.float32)


class Bucket:
    """Host memory for the gradients of some parameters, followed by a count of the ranks that have each.

    The gradient of a sparse table travels as a dense one, with a count of the ranks that have each row.
    """

    def __init__(self, parameters: Sequence[Tensor], sparse: Collection[int]) -> None:
        self.parameters = parameters
        # Each has one count for dense gradients, and one for sparse ones, and then those of its rows.
        counts = [2 + len(parameter) if id(parameter) in sparse else 1 for parameter in parameters]
        ends = np.cumsum([*(parameter.numel() for parameter in parameters), *counts])
        self.message = np.zeros(ends[-1], _wire_dtype(parameters[0]))
        parts = np.split(self.message, ends[:-1])
        self._parts = [part.reshape(parameter.shape) for part, parameter in zip(parts, parameters, strict=False)]
        self._counts = parts[len(parameters) :]

    def pack(self) -> None:
        """Copy the gradients in, with zeros for those that are missing."""
        for parameter, part, counts in zip(self.parameters, self._parts, self._counts, strict=True):
            grad, counts[:] = parameter.grad, 0
            if grad is None:
                part[...] = 0
                continue
            if grad.requires_grad:
                raise RuntimeError(
                    "DistributedDataParallel: cannot average gradients from backward(create_graph=True). "
                    "Use autograd.grad for those."
                )
            if not grad.is_sparse:
                counts[0], part[...] = 1, host_values(grad)
            elif len(counts) > 1 and grad.sparse_dim() == 1:
                counts[1], counts[2 + host_values(grad._indices())[0]], part[...] = 1, 1, host_values(grad.to_dense())
            else:
                raise RuntimeError(
                    "DistributedDataParallel: only an Embedding or EmbeddingBag with sparse=True may have a sparse "
                    f"gradient, got one of shape {list(grad.shape)}"
                )

    def unpack(self, divisor: int) -> None:
        """Turn the sums into gradients. A parameter that no rank has a gradient for still has none."""
        with np.errstate(all="ignore"):
            for parameter, part, counts in zip(self.parameters, self._parts, self._counts, strict=True):
                dtype, grad = parameter.dtype._numpy, parameter.grad
                if counts[0]:
                    mean = np.asarray(part / divisor, dtype)
                    if grad is None or grad.is_sparse:
                        parameter.grad = beside(parameter, mean)
                    elif grad.is_complex():
                        overwrite(grad, mean)
                    else:
                        replace("DistributedDataParallel", grad, parameter._backend.from_numpy(mean))
                elif len(counts) > 1 and counts[1]:
                    rows = np.flatnonzero(counts[2:])
                    indices, values = (
                        beside(parameter, rows[None]),
                        beside(parameter, (part[rows] / divisor).astype(dtype)),
                    )
                    parameter.grad = sparse_coo_tensor(indices, values, parameter.shape, is_coalesced=True)


def fill_buckets(parameters: Sequence[Tensor], cap_bytes: float, sparse: Collection[int]) -> Iterator[Bucket]:
    """Buckets in about the order in which a backward pass completes them: the last parameters first."""
    members: list[Tensor] = []
    size, limit = 0, min(cap_bytes, _FIRST_BUCKET_BYTES)
    for parameter in reversed(parameters):
        if members and (size >= limit or _wire_dtype(parameter) != _wire_dtype(members[0])):
            yield Bucket(members, sparse)
            members, size, limit = [], 0, cap_bytes
        members.append(parameter)
        size += parameter.nbytes
    yield Bucket(members, sparse)
