"""Fourier transforms, under the names that PyTorch's `fft` gives them."""

__all__: list[str] = []
