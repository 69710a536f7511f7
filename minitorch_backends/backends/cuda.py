"""The switches of a GPU's matrix products and attention."""

import contextlib
import importlib.util
from collections.abc import Callable

from minitorch_backends.backends.switches import Precision, Switch, temporarily
from minitorch_backends.cuda.precision import get_float32_matmul_precision, set_float32_matmul_precision
from minitorch_backends.nn.attention import _attention

__all__ = [
    "cudnn_sdp_enabled", "enable_cudnn_sdp", "enable_flash_sdp", "enable_math_sdp", "enable_mem_efficient_sdp",
    "flash_sdp_enabled", "is_built", "math_sdp_enabled", "matmul", "mem_efficient_sdp_enabled", "sdp_kernel",
]  # fmt: skip


def _tf32_allowed() -> bool:
    return get_float32_matmul_precision() != "highest"


def _allow_tf32(allowed: bool) -> None:
    set_float32_matmul_precision("high" if allowed else "highest")


class _Matmul:
    """Half types always add up in float32, which is within whatever the three plain switches allow."""

    __slots__ = (
        "allow_bf16_reduced_precision_reduction", "allow_fp16_accumulation", "allow_fp16_reduced_precision_reduction",
    )  # fmt: skip
    allow_tf32 = Switch(_tf32_allowed, _allow_tf32)
    fp32_precision = Precision(_tf32_allowed, _allow_tf32)

    def __init__(self) -> None:
        self.allow_bf16_reduced_precision_reduction = self.allow_fp16_reduced_precision_reduction = True
        self.allow_fp16_accumulation = False


matmul = _Matmul()


def is_built() -> bool:
    """Whether the compiler that the CUDA backend needs is installed."""
    return importlib.util.find_spec("numba_cuda") is not None


def _kernel_switch(name: str) -> tuple[Callable[[bool], None], Callable[[], bool]]:
    return lambda enabled: setattr(_attention, name, enabled), lambda: getattr(_attention, name)


enable_flash_sdp, flash_sdp_enabled = _kernel_switch("flash")
enable_math_sdp, math_sdp_enabled = _kernel_switch("math")
enable_mem_efficient_sdp, mem_efficient_sdp_enabled = _kernel_switch("mem_efficient")
enable_cudnn_sdp, cudnn_sdp_enabled = _kernel_switch("cudnn")


def sdp_kernel(
    enable_flash: bool = True, enable_math: bool = True, enable_mem_efficient: bool = True, enable_cudnn: bool = True
) -> contextlib.AbstractContextManager[None]:
    """Set the four switches of attention for a block."""
    return temporarily(
        _attention, flash=enable_flash, math=enable_math, mem_efficient=enable_mem_efficient, cudnn=enable_cudnn
    )
