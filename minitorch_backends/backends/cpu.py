"""What the CPU kernels are compiled for."""

from minitorch_backends.cpu.jit import target

__all__ = ["get_cpu_capability"]


def get_cpu_capability() -> str:
    """The widest of "AVX512", "AVX2" and "DEFAULT" that the kernels use."""
    return "AVX512" if "avx512f" in target.features() else "AVX2" if "avx2" in target.features() else "DEFAULT"
