"""What is unique in the results of a factorisation whose signs, phases, order or failures are a backend's choice."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Host: TypeAlias = NDArray[Any]


def as_complex(x: Host, is_complex: bool) -> Host:
    """An op's array, with its pairs as complex numbers."""
    return x[..., 0] + 1j * x[..., 1] if is_complex else x


def as_pairs(x: Host) -> Host:
    """The inverse of `as_complex`."""
    return np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x


def _overlaps(columns: Host) -> Host:
    """The inner products, plus one so that a zero has a tolerance too."""
    return columns.conj().mT @ columns + 1  # type: ignore[no-any-return]


def _where_it_worked(x: Host, is_complex: bool, out: Host, info: Host) -> list[Host]:
    return [np.where(info.reshape(info.shape + (1,) * (out.ndim - info.ndim)) == 0, out, 0), info]


def _qr(x: Host, is_complex: bool, *results: Host) -> list[Host]:
    q, r = (as_complex(result, is_complex) for result in results)
    return [q @ r, r, _overlaps(q)]


def _svd(x: Host, is_complex: bool, u: Host, s: Host, vh: Host) -> list[Host]:
    u, vh, k = as_complex(u, is_complex), as_complex(vh, is_complex), s.shape[-1]
    return [(u[..., :k] * s[..., None, :]) @ vh[..., :k, :], s, _overlaps(u), _overlaps(vh.mT)]


def _eigh(x: Host, is_complex: bool, values: Host, vectors: Host) -> list[Host]:
    vectors = as_complex(vectors, is_complex)
    return [values, (vectors * values[..., None, :]) @ vectors.conj().mT, _overlaps(vectors)]


def _eigvals(x: Host, is_complex: bool, values: Host) -> list[Host]:
    """Sorted along three directions of the plane. The sums keep a spectrum that is real from having no tolerance."""
    return [np.sort(values[..., 0] + slope * values[..., 1]) for slope in (0, 1, -2)]


def _eig(x: Host, is_complex: bool, values: Host, vectors: Host) -> list[Host]:
    a, vectors = as_complex(x, is_complex), as_complex(vectors, True)
    residual = a @ vectors - vectors * as_complex(values, True)[..., None, :]
    size = np.abs(a).sum((-2, -1), keepdims=True) / np.sqrt(max(a.shape[-1], 1), dtype=x.dtype)
    return [*_eigvals(x, is_complex, values), np.abs(residual) + size, np.linalg.norm(vectors, axis=-2)]


_INVARIANTS: dict[str, Callable[..., list[Host]]] = {
    "cholesky": _where_it_worked,
    "solve": _where_it_worked,
    "qr": _qr,
    "svd": _svd,
    "eigh": _eigh,
    "eig": _eig,
    "eigvals": _eigvals,
}


def invariants(op: str, args: Sequence[Any], results: tuple[Any, ...]) -> tuple[Any, ...]:
    """What two backends must agree on, which for most ops is the results themselves."""
    if op not in _INVARIANTS:
        return results
    with np.errstate(all="ignore"):
        return tuple(map(as_pairs, _INVARIANTS[op](args[0], args[-1], *results)))
