"""What the libraries for images reach for beyond the documented names."""

import enum

import minitorch_backends as mt
from minitorch_backends.compat.names import works

_KEYS = "CPU CUDA Meta Autograd AutocastCPU AutocastCUDA AutocastXPU"
DispatchKey = enum.Flag("DispatchKey", _KEYS)  # type: ignore[misc]

# These are values alone. Whatever would act on them raises.
works("_C", DispatchKey=DispatchKey, DispatchKeySet=DispatchKey)


def _sample_dirichlet(input: mt.Tensor) -> mt.Tensor:
    return mt.distributions.Dirichlet(input, validate_args=False).sample()


works("", _sample_dirichlet=_sample_dirichlet)
