"""PyTorch's answers to the backend ops of the transforms, the special functions and the sparse products."""

import mpmath
import torch

# PyTorch lacks the first, and has ten digits of the others.
BY_MPMATH = {
    "airy_ai_slope": lambda x: mpmath.airyai(x, derivative=1),
    **{f"bessel_j{order}": lambda x, order=order: mpmath.besselj(order, x) for order in (0, 1)},
    **{f"bessel_y{order}": lambda x, order=order: mpmath.bessely(order, x) for order in (0, 1)},
}
NORMS = {"none": ("backward", "forward"), "root": ("ortho", "ortho"), "size": ("forward", "backward")}


def transform(function, x, rank, norm, **options):
    """In double precision. PyTorch refuses an empty batch, so one member gives the shape of that."""
    wide = x.to(torch.complex128 if x.is_complex() else torch.float64)
    if not x.numel():
        sample = function(wide.new_zeros(x.shape[-rank:]), dim=tuple(range(-rank, 0)), **options)
        return sample.expand(*x.shape[:-rank], *sample.shape)
    return function(wide, dim=tuple(range(-rank, 0)), norm=norm, **options)


def fft(x, rank, inverse, scaling):
    function = torch.fft.ifftn if inverse else torch.fft.fftn
    result = transform(function, torch.complex(*x.unbind(-1)), rank, NORMS[scaling][inverse])
    return torch.view_as_real(result).to(x.dtype)


def rfft(x, rank, onesided, scaling):
    result = transform(torch.fft.rfftn if onesided else torch.fft.fftn, x, rank, NORMS[scaling][0])
    return torch.view_as_real(result).to(x.dtype)


def irfft(x, rank, size, scaling):
    z = torch.complex(*x.unbind(-1))
    return transform(torch.fft.irfftn, z, rank, NORMS[scaling][1], s=(*z.shape[z.ndim - rank : -1], size)).to(x.dtype)


def special(name):
    return getattr(torch.special, name, None) or getattr(torch, name)


def special_unary(x, function):
    if function in BY_MPMATH:
        return x.to(torch.float64, copy=True).apply_(BY_MPMATH[function]).to(x.dtype)
    return special(function)(x.double()).to(x.dtype)


def special_binary(x, y, function):
    dtype = next(operand.dtype for operand in (x, y) if isinstance(operand, torch.Tensor))
    x, y = (torch.as_tensor(operand, dtype=torch.float64) for operand in (x, y))
    return (special(function)(y, x) if "polynomial" in function else special(function)(x, y)).to(dtype)


def sparse_matmul(values, dense, starts, links, *transposed):
    shape = len(starts) - 1, len(dense)
    return torch.sparse_coo_tensor(links[:2], values[links[2]], shape, check_invariants=True) @ dense


def sampled_matmul(left, right, starts, links, *transposed):
    return (left @ right.T)[links[0], links[1]][links[2].argsort()]


NUMERICS = {f.__name__: f for f in (fft, rfft, irfft, special_unary, special_binary, sparse_matmul, sampled_matmul)}
