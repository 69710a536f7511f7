"""Gradients packed together, so that one message carries many."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from minitorch_backends.core.interop import host_values
from minitorch_backends.core.tensor import Tensor, wrap
from minitorch_backends.core.updates import replace

# The first bucket is small, so that the network has work early in the backward pass.
_FIRST_BUCKET_BYTES = 1 << 20


def _wire_dtype(parameter: Tensor) -> np.dtype[Any]:
    return np.dtype(np.float64 if parameter.element_size() == 8 else np.float32)


class Bucket:
    """Host memory for the gradients of some parameters, followed by a count of the ranks that have each."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.parameters = parameters
        ends = np.cumsum([parameter.numel() for parameter in parameters])
        self.message = np.zeros(ends[-1] + len(parameters), _wire_dtype(parameters[0]))
        *parts, self._counts = np.split(self.message, ends)
        self._parts = [part.reshape(parameter.shape) for part, parameter in zip(parts, parameters, strict=True)]

    def pack(self) -> None:
        """Copy the gradients in, with zeros for those that are missing."""
        for position, (parameter, part) in enumerate(zip(self.parameters, self._parts, strict=True)):
            grad = parameter.grad
            if grad is not None and grad.requires_grad:
                raise RuntimeError(
                    "DistributedDataParallel: cannot average gradients from backward(create_graph=True). "
                    "Use autograd.grad for those."
                )
            self._counts[position] = grad is not None
            part[...] = 0 if grad is None else host_values(grad)

    def unpack(self, divisor: int) -> None:
        """Turn the sums into gradients. A parameter that no rank has a gradient for still has none."""
        with np.errstate(all="ignore"):
            for parameter, part, count in zip(self.parameters, self._parts, self._counts, strict=True):
                if count:
                    backend = parameter._backend
                    mean = backend.from_numpy(np.asarray(part / divisor, parameter.dtype._numpy))
                    if parameter.grad is None:
                        parameter.grad = wrap(mean, backend)
                    else:
                        replace("DistributedDataParallel", parameter.grad, mean)


def fill_buckets(parameters: Sequence[Tensor], cap_bytes: float) -> Iterator[Bucket]:
    """Buckets in about the order in which a backward pass completes them: the last parameters first."""
    members: list[Tensor] = []
    size, limit = 0, min(cap_bytes, _FIRST_BUCKET_BYTES)
    for parameter in reversed(parameters):
        if members and (size >= limit or _wire_dtype(parameter) != _wire_dtype(members[0])):
            yield Bucket(members)
            members, size, limit = [], 0, cap_bytes
        members.append(parameter)
        size += parameter.nbytes
    yield Bucket(members)
