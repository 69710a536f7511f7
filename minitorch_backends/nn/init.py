"""Initial values for parameters. Each function fills a tensor in place, unrecorded, and returns it."""

import functools
import math
import warnings
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np

from minitorch_backends.core import dtypes
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.dispatch.grad_mode import no_grad
from minitorch_backends.functions import creation
from minitorch_backends.functions.random import Generator, rand, randn

__all__ = [
    "calculate_gain", "constant", "constant_", "dirac", "dirac_", "eye", "eye_", "kaiming_normal", "kaiming_normal_",
    "kaiming_uniform", "kaiming_uniform_", "normal", "normal_", "ones_", "orthogonal", "orthogonal_", "sparse",
    "sparse_", "trunc_normal_", "uniform", "uniform_", "xavier_normal", "xavier_normal_", "xavier_uniform",
    "xavier_uniform_", "zeros_",
]  # fmt: skip

_GAINS = {
    "linear": 1.0, "sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75,
    **{f"{kind}{rank}d": 1.0 for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)},
}  # fmt: skip


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The scale of weights that keeps the variance steady through a nonlinearity. `param` is a leaky ReLU's slope."""
    if nonlinearity == "leaky_relu":
        if isinstance(param, bool) or not isinstance(param, int | float | None):
            raise ValueError(f"calculate_gain: the slope must be a number, got {param!r}")
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: unsupported nonlinearity {nonlinearity!r}")
    return _GAINS[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """How many inputs reach an output, and the reverse. Model code often calls this, so it has PyTorch's name."""
    if tensor.ndim < 2:
        raise ValueError(f"init: fan in and fan out need at least 2 dimensions, got shape {list(tensor.shape)}")
    outputs, inputs, *kernel = tensor.shape
    return inputs * math.prod(kernel), outputs * math.prod(kernel)


@no_grad()
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Uniform values from `a` to `b`."""
    return tensor.uniform_(a, b, generator=generator)


@no_grad()
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Normal values."""
    return tensor.normal_(mean, std, generator=generator)


@no_grad()
def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:  # fmt: skip
    """Normal values, given that they lie between `a` and `b`."""
    if not a <= b:
        raise ValueError(f"trunc_normal_: expected a <= b, got {a} and {b}")
    if tensor.is_meta:
        return tensor
    outside = (normal_(tensor, mean, std, generator) < a) | (tensor > b)
    if count := int(outside.sum()):
        # Inverting the distribution function is slow, so only the misses take that way. It is accurate below the
        # mean, so bounds above the mean are mirrored.
        scale = -std if a > mean else std
        low, high = (math.erfc((mean - bound) / scale / math.sqrt(2)) / 2 for bound in (a, b))
        shares = rand(count, generator=generator, dtype=dtypes.float64, device=tensor.device) * (high - low) + low
        scores = map(NormalDist().inv_cdf, shares.clamp(math.ulp(0), math.nextafter(1, 0)).tolist())
        tensor[outside] = (shares.new_tensor(list(scores)) * scale + mean).clamp(a, b).to(tensor.dtype)
    return tensor


@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """One value everywhere."""
    return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    """Ones."""
    return constant_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    """Zeros."""
    return constant_(tensor, 0)


@no_grad()
def eye_(tensor: Tensor) -> Tensor:
    """The identity matrix."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_: expected 2 dimensions, got shape {list(tensor.shape)}")
    return tensor.copy_(creation.eye(*tensor.shape, device=tensor.device))


@no_grad()
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """The convolution weight that passes on as many channels as it can unchanged."""
    if tensor.ndim not in (3, 4, 5) or tensor.shape[0] % groups:
        raise ValueError(f"dirac_: expected a convolution weight for {groups} groups, got shape {list(tensor.shape)}")
    outputs, inputs, *kernel = tensor.shape
    centre = zeros_(tensor)[(..., *(size // 2 for size in kernel))]
    centre.copy_(creation.eye(outputs // groups, inputs, device=tensor.device).repeat(groups, 1))
    return tensor


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / (sum(_calculate_fan_in_and_fan_out(tensor)) or 1))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Uniform values with the variance of Glorot and Bengio (2010)."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Normal values with the variance of Glorot and Bengio (2010)."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor), strict=True))
    if mode.lower() not in fans:
        raise ValueError(f"init: mode must be 'fan_in' or 'fan_out', got {mode!r}")
    return fans[mode.lower()]


def _kaiming_std(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, slope) / math.sqrt(_calculate_correct_fan(tensor, mode) or 1)


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:  # fmt: skip
    """Uniform values with the variance of He et al. (2015). `a` is a leaky ReLU's slope."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:  # fmt: skip
    """Normal values with the variance of He et al. (2015). `a` is a leaky ReLU's slope."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


@no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """A random matrix with orthonormal rows or columns, times `gain`. Later dimensions count as columns."""
    if tensor.ndim < 2:
        raise ValueError(f"orthogonal_: expected at least 2 dimensions, got shape {list(tensor.shape)}")
    if tensor.is_meta:
        return tensor
    rows, columns = tensor.shape[0], math.prod(tensor.shape[1:])
    tall = randn(
        max(rows, columns), min(rows, columns), generator=generator, dtype=dtypes.float64, device=tensor.device
    )
    basis, triangle = np.linalg.qr(tall.numpy())
    # QR leaves each column's sign to the algorithm. Fixing it makes every orthogonal matrix equally likely.
    basis = basis * np.sign(np.diagonal(triangle)) * gain
    return tensor.copy_(tensor.new_tensor(basis.T if rows < columns else basis).reshape(tensor.shape))


@no_grad()
def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    """Normal values, with a share of `sparsity` of each column set to zero."""
    if tensor.ndim != 2:
        raise ValueError(f"sparse_: expected 2 dimensions, got shape {list(tensor.shape)}")
    ranks = rand(tensor.shape, generator=generator, dtype=dtypes.float64, device=tensor.device).argsort(0)
    return normal_(tensor, 0.0, std, generator).masked_fill_(ranks < math.ceil(sparsity * len(tensor)), 0.0)


def _old_name(fill: Any) -> Callable[..., Tensor]:
    @functools.wraps(fill)
    def old(*args: Any, **kwargs: Any) -> Any:
        warnings.warn(f"init.{old.__name__} is deprecated. Use init.{fill.__name__}.", FutureWarning, stacklevel=2)
        return fill(*args, **kwargs)

    old.__name__ = old.__qualname__ = fill.__name__.removesuffix("_")
    return old


uniform, normal, constant, eye, dirac = map(_old_name, (uniform_, normal_, constant_, eye_, dirac_))
xavier_uniform, xavier_normal, orthogonal = map(_old_name, (xavier_uniform_, xavier_normal_, orthogonal_))
kaiming_uniform, kaiming_normal, sparse = map(_old_name, (kaiming_uniform_, kaiming_normal_, sparse_))
