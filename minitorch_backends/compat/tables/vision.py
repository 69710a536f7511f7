"""What the libraries for images name as they are imported."""

import enum

from minitorch_backends.compat.names import works

_KEYS = "CPU CUDA Meta Autograd AutocastCPU AutocastCUDA AutocastXPU"
DispatchKey = enum.Flag("DispatchKey", _KEYS)  # type: ignore[misc]

# These are values alone. Whatever would act on them raises.
works("_C", DispatchKey=DispatchKey, DispatchKeySet=DispatchKey)
