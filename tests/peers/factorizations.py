"""The factorisation ops in PyTorch's functions."""

import torch
from torch import linalg


def on_pairs(function, matrices=1):
    def call(*args):
        *args, is_complex = args
        args[:matrices] = [torch.complex(*x.unbind(-1)) if is_complex else x for x in args[:matrices]]
        results = function(*args)
        results = results if isinstance(results, tuple) else (results,)
        return tuple(torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in results)

    return call


def iterated(function):
    """PyTorch raises or crashes for a matrix that is not finite, where the protocol has NaN."""

    def call(x, *options):
        finite = x.isfinite().all((-2, -1))
        results = function(x.where(finite[..., None, None], 0), *options)
        masks = lambda result: finite.reshape(finite.shape + (1,) * (result.ndim - finite.ndim))
        return tuple(r.where(masks(r), torch.nan) for r in (results if isinstance(results, tuple) else (results,)))

    return call


def hermitian(function):
    return lambda x, upper: iterated(function)(x.triu() if upper else x.tril(), "U" if upper else "L")


def pivot_order(pivots, rows):
    P = torch.lu_unpack(torch.zeros(*pivots.shape[:-1], rows, pivots.shape[-1]), pivots).P
    return P.argmax(-2) if pivots.numel() else torch.arange(rows).expand(*pivots.shape[:-1], rows)


FACTORIZATIONS = {
    "cholesky": on_pairs(lambda x, upper: linalg.cholesky_ex(x, upper=upper)),
    "triangular_solve": on_pairs(lambda x, b, up, unit: linalg.solve_triangular(x, b, upper=up, unitriangular=unit), 2),
    "solve": on_pairs(lambda x, b: (linalg.solve_ex(x, b).result, linalg.lu_factor_ex(x).info), 2),
    "lu_factor": on_pairs(linalg.lu_factor_ex),
    "pivot_order": pivot_order,
    "ldl_factor": on_pairs(lambda x, flag: linalg.ldl_factor_ex(x, hermitian=flag)),
    "ldl_solve": on_pairs(lambda x, b, pivots, flag: linalg.ldl_solve(x, pivots, b, hermitian=flag), 2),
    "geqrf": on_pairs(torch.geqrf),
    "qr": on_pairs(lambda x, full: linalg.qr(x, "complete" if full else "reduced")),
    "svd": on_pairs(iterated(linalg.svd)),
    "svdvals": on_pairs(iterated(linalg.svdvals)),
    "eigh": on_pairs(hermitian(linalg.eigh)),
    "eigvalsh": on_pairs(hermitian(linalg.eigvalsh)),
    "eig": on_pairs(iterated(linalg.eig)),
    "eigvals": on_pairs(iterated(linalg.eigvals)),
    "pseudo_inverse": on_pairs(lambda x, atol, rtol, flag: linalg.pinv(x, atol=atol, rtol=rtol, hermitian=flag)),
}
