"""Fourier transforms, under the names that PyTorch's `fft` gives them."""

from typing import TYPE_CHECKING

from minitorch_backends.core.calling import exported

if TYPE_CHECKING:
    from minitorch_backends._stubs.fft import *  # noqa: F403

globals().update(exported("fft"))
__all__ = list(exported("fft"))
