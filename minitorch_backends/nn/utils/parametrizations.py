"""Weights that stay orthogonal, or have a norm of their own or of one. See `parametrize`."""

import functools
from typing import Any

from minitorch_backends.core.checks import checked_dim
from minitorch_backends.core.dtypes import finfo
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.dispatch.grad_mode import no_grad
from minitorch_backends.functions.comparison import where
from minitorch_backends.functions.creation import eye
from minitorch_backends.functions.joining import cat
from minitorch_backends.nn import functional as F
from minitorch_backends.nn.modules.module import Module
from minitorch_backends.nn.utils.parametrize import register_parametrization
from minitorch_backends.nn.utils.recomputed import AnyModule
from minitorch_backends.nn.utils.spectral_norm import (
    as_matrix,
    checked_iterations,
    iterate,
    output_axis,
    random_directions,
)
from minitorch_backends.nn.utils.weight_norm import lengths, with_lengths

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]

_ORTHOGONAL_MAPS = ("matrix_exp", "cayley", "householder")
_FIRST_ITERATIONS = 15


def _tensor_of(op: str, module: Module, name: str) -> Tensor:
    if not isinstance(tensor := getattr(module, name, None), Tensor):
        raise ValueError(f"{op}: {module._get_name()} has no parameter or buffer {name!r}")
    return tensor


def _identity(like: Tensor, rows: int, columns: int) -> Tensor:
    return eye(rows, columns, dtype=like.dtype, device=like.device)


def _orthonormalised(square: Tensor) -> Tensor:
    """What Gram and Schmidt make of the columns."""
    packed, scales = square.geqrf()
    signs = packed.diagonal(0, -2, -1).sgn()
    return packed.orgqr(scales) * where(signs == 0, 1, signs).unsqueeze(-2)


class _Orthogonal(Module):
    """Matrices with orthonormal columns, or rows if they are wide, from their lower triangles."""

    def __init__(self, weight: Tensor, orthogonal_map: str, *, use_trivialization: bool = True) -> None:
        super().__init__()
        if weight.is_complex() and orthogonal_map == "householder":
            raise ValueError("orthogonal: the householder map takes no complex tensors")
        self.shape, self.orthogonal_map = weight.shape, orthogonal_map
        if use_trivialization:
            self.register_buffer("base", None)

    def forward(self, X: Tensor) -> Tensor:
        wide = X.shape[-2] < X.shape[-1]
        tall = X.mT if wide else X
        rows, columns = tall.shape[-2:]
        if self.orthogonal_map == "householder":
            reflectors = tall.tril(-1)
            signs = tall.detach().diagonal(0, -2, -1).trunc().unsqueeze(-2)
            result = reflectors.orgqr(2 / (1 + reflectors.square().sum(-2))) * signs
        else:
            lower = cat([tall.tril(), tall.new_zeros(*tall.shape[:-1], rows - columns)], -1)
            skew = lower - lower.mH
            if self.orthogonal_map == "matrix_exp":
                result = skew.matrix_exp()[..., :columns]
            else:
                from minitorch_backends.linalg import solve  # on first use, as `linalg` is slow to import

                unit = _identity(skew, rows, rows)
                result = solve(unit - skew / 2, unit + skew / 2)[..., :columns]
        if hasattr(self, "base"):
            result = self.base @ result
        return result.mT if wide else result

    @no_grad()
    def right_inverse(self, Q: Tensor) -> Tensor:
        if Q.shape != self.shape:
            raise ValueError(f"orthogonal: expected shape {list(self.shape)}, got {list(Q.shape)}")
        wide = Q.shape[-2] < Q.shape[-1]
        tall = Q.mT if wide else Q
        rows, columns = tall.shape[-2:]
        if not hasattr(self, "base"):
            if self.orthogonal_map != "householder":
                raise NotImplementedError(f"orthogonal: assigning under {self.orthogonal_map} needs use_trivialization")
            packed, scales = tall.geqrf()
            diagonal = packed.diagonal(0, -2, -1)
            # Where the factorisation skips a reflection, `forward` still makes one.
            diagonal.copy_(where(scales == 0, -diagonal.sign(), diagonal.sign()))
            return packed.mT if wide else packed
        tolerance = 10 * rows * finfo(Q.dtype).eps
        if rows == columns and (tall.mH @ tall).allclose(_identity(Q, rows, rows), atol=tolerance):
            self.base = tall.clone()
        else:
            self.base = _orthonormalised(cat([tall, tall.new_empty(*tall.shape[:-1], rows - columns).normal_()], -1))
        return Q.new_zeros(Q.shape) - _identity(Q, *Q.shape[-2:])  # every map takes this to the identity


def orthogonal(
    module: AnyModule, name: str = "weight", orthogonal_map: str | None = None, *, use_trivialization: bool = True
) -> AnyModule:
    """Keep a matrix, or each of a batch, orthogonal or unitary, by "matrix_exp", "cayley" or "householder".

    With `use_trivialization`, the map gives a rotation of a stored matrix.
    """
    weight = _tensor_of("orthogonal", module, name)
    if weight.ndim < 2:
        raise ValueError(f"orthogonal: expected one or more matrices, got shape {list(weight.shape)}")
    if orthogonal_map is None:
        orthogonal_map = "matrix_exp" if weight.shape[-2] == weight.shape[-1] or weight.is_complex() else "householder"
    if orthogonal_map not in _ORTHOGONAL_MAPS:
        raise ValueError(f"orthogonal: orthogonal_map must be one of {_ORTHOGONAL_MAPS}, got {orthogonal_map!r}")
    parametrization = _Orthogonal(weight, orthogonal_map, use_trivialization=use_trivialization)
    return register_parametrization(module, name, parametrization, unsafe=True)


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return with_lengths(weight_v, weight_g, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return lengths(weight, self.dim), weight


def _rename_older_keys(name: str, state: dict[str, Any], prefix: str, *_: Any) -> None:
    older = [f"{prefix}{name}_g", f"{prefix}{name}_v"]
    if all(key in state for key in older):
        for number, key in enumerate(older):
            state[f"{prefix}parametrizations.{name}.original{number}"] = state.pop(key)


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Learn a weight as lengths and directions, one of each for every index along `dim`.

    The module also loads the state dicts of the older `nn.utils.weight_norm`.
    """
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(functools.partial(_rename_older_keys, name))
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        super().__init__()
        self.dim, self.eps = checked_dim("spectral_norm", dim, weight.ndim), eps
        self.n_power_iterations = checked_iterations(n_power_iterations)
        if weight.ndim > 1:
            matrix = as_matrix(weight.detach(), self.dim)
            for name, vector in zip(("_u", "_v"), random_directions(matrix, eps), strict=True):
                self.register_buffer(name, vector)
            iterate(matrix, self._u, self._v, _FIRST_ITERATIONS, eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return F.normalize(weight, dim=0, eps=self.eps)
        matrix = as_matrix(weight, self.dim)
        if self.training:
            iterate(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        norm: Tensor = self._u.vdot(matrix.mv(self._v))
        return weight / norm

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: AnyModule, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> AnyModule:
    """Divide a weight by an estimate of its largest singular value, which each read improves while training."""
    weight = _tensor_of("spectral_norm", module, name)
    parametrization = _SpectralNorm(weight, n_power_iterations, output_axis(module, dim), eps)
    return register_parametrization(module, name, parametrization)
