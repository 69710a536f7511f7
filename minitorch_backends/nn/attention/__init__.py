"""The switches among PyTorch's kernels for attention. They all give one result, and each backend here has one."""

import contextlib
import enum
import types
from collections.abc import Iterator, Sequence

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(enum.Enum):
    """PyTorch's kernels for `scaled_dot_product_attention`."""

    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4


_SWITCHES = {
    "flash": SDPBackend.FLASH_ATTENTION, "math": SDPBackend.MATH, "mem_efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
}  # fmt: skip
_attention = types.SimpleNamespace(**dict.fromkeys(_SWITCHES, True))


@contextlib.contextmanager
def sdpa_kernel(backends: Sequence[SDPBackend] | SDPBackend, set_priority: bool = False) -> Iterator[None]:
    """Allow only these kernels in a block. Neither they nor their order change what is computed."""
    chosen = [backends] if isinstance(backends, SDPBackend) else backends
    if not isinstance(chosen, list | tuple) or not all(isinstance(kernel, SDPBackend) for kernel in chosen):
        raise AssertionError(f"sdpa_kernel: expected an SDPBackend or a list of them, got {backends!r}")
    before = dict(vars(_attention))
    vars(_attention).update({name: kernel in chosen for name, kernel in _SWITCHES.items()})
    try:
        yield
    finally:
        vars(_attention).update(before)
