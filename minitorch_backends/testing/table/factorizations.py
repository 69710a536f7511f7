"""Matrix factorisations and solves."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from minitorch_backends.backend import Shape
from minitorch_backends.backend.dtypes import FLOAT32, FLOAT64, INT32, INT64
from minitorch_backends.cpu.numpy_backend import HostArray
from minitorch_backends.debug.invariants import as_complex, as_pairs
from minitorch_backends.testing.case import Case, row
from minitorch_backends.testing.layouts import COMMON
from minitorch_backends.testing.recipes import Draw, Recipe, cache, given, result

# One matrix, a few, enough small ones for code that works across a batch, one that is factorised in blocks, and none.
_SQUARES = ((4, 4), (2, 3, 3), (3, 5, 2, 2), (1, 1), (150, 150), (300, 9, 9), (0, 3, 3), (2, 0, 0))
_OBLONGS = ((4, 3), (2, 2, 3), (3, 6, 2), (170, 60), (9, 2, 5), (130, 20, 7), (3, 0), (2, 0, 3))
_DIFFERENTIATED = ((2, 3, 3), (4, 3), (2, 2, 3), (2, 0, 0))


def _noise(draw: Draw, shape: Shape, is_complex: bool) -> HostArray:
    x = draw.rng.standard_normal(shape)
    return x + 1j * draw.rng.standard_normal(shape) if is_complex else x


def _spread(draw: Draw, shape: Shape, is_complex: bool, kind: str) -> HostArray:
    """Matrices whose singular values or eigenvalues lie evenly between 1 and 3, so that all results are stable."""
    *batch, m, n = shape
    left, right = (np.linalg.qr(_noise(draw, (*batch, size, min(m, n)), is_complex))[0] for size in (m, n))
    values = np.linspace(1, 3, min(m, n))
    if kind == "real spectrum":
        return (left @ (np.triu(right, 1) / 4 + np.diag(values))) @ left.conj().mT  # type: ignore[no-any-return]
    if kind == "indefinite":
        values = values * (-1) ** np.arange(n)
    return (left * values) @ (right if kind == "general" else left).conj().mT  # type: ignore[no-any-return]


def _recipe(make: Callable[[Draw], HostArray], hermitian: bool = False, is_complex: bool = False) -> Recipe:
    def real(draw: Draw) -> HostArray:
        x = make(draw)
        return draw.repeated_batch(as_pairs(x).astype(draw.dtype)) if x.ndim > 2 else as_pairs(x).astype(draw.dtype)

    def symmetrised(step: HostArray) -> HostArray:
        x = as_complex(step, is_complex)
        return as_pairs((x + x.conj().mT) / 2)

    return Recipe(real, True, symmetrised if hermitian else None)


def _matrices(shape: Shape, is_complex: bool, kind: str = "general") -> Recipe:
    return _recipe(lambda draw: _spread(draw, shape, is_complex, kind), kind in ("positive", "indefinite"), is_complex)


def _columns(shape: Shape, count: int, is_complex: bool) -> Recipe:
    return _recipe(lambda draw: _noise(draw, (*shape[:-1], count), is_complex))


def _row(op: str, label: str, *recipes: Any, shape: Shape = (), smooth: bool = True) -> Iterator[Case]:
    """The cases of one call, in every layout if it is on a batch."""
    title = f"{label} {list(shape)}" if shape else label
    options: dict[str, Any] = {"large": math.prod(shape) > 5000, "smooth": smooth and shape in _DIFFERENTIATED}
    layouts = COMMON if len(shape) == 3 and 0 not in shape else ("dense", "transposed")
    return row(op, title, *recipes, dtypes=(FLOAT32, FLOAT64), layouts=layouts, **options)


def _of_squares(shape: Shape, pairs: bool) -> Iterator[tuple[Any, ...]]:
    """Rows as op, label, whether differences can judge it, and arguments. They cannot judge a complex phase."""
    x, positive, indefinite = (_matrices(shape, pairs, kind) for kind in ("general", "positive", "indefinite"))
    rhs = _columns(shape, 2, pairs)
    triangle = _recipe(lambda draw: _noise(draw, shape, pairs) / (shape[-1] + 3) + 2 * np.eye(shape[-1]))
    yield "solve", "", True, x, rhs
    yield "eig", "", not pairs, _matrices(shape, pairs, "real spectrum")
    yield "eig", "any ", False, x
    yield "eigvals", "", True, x
    yield "pseudo_inverse", "Hermitian ", True, indefinite, *_limits(shape, 0.0), True
    for flag, side in ((False, "lower "), (True, "upper ")):
        yield "cholesky", side, True, positive, flag
        yield "eigh", side, not pairs, indefinite, flag
        yield "eigvalsh", side, True, indefinite, flag
        yield "triangular_solve", side, True, triangle, rhs, flag, False
        yield "triangular_solve", f"unit {side}", True, triangle, rhs, flag, True
        symmetry, factors = "Hermitian " if flag else "symmetric ", result("ldl_factor", positive, flag, pairs)
        yield "ldl_factor", symmetry, False, indefinite, flag
        if flag or not pairs:
            yield "ldl_solve", symmetry, False, cache(factors, 0), rhs, cache(factors, 1), flag


def _limits(shape: Shape, atol: float) -> list[Recipe]:
    return [given(np.full(shape[:-2], limit)) for limit in (atol, 1e-3)]


def _of_any_shape(shape: Shape, pairs: bool) -> Iterator[tuple[Any, ...]]:
    x, (m, n) = _matrices(shape, pairs), shape[-2:]
    yield "lu_factor", "", True, x
    yield "geqrf", "", False, x
    yield "qr", "", True, x, False
    yield "qr", "full ", m <= n, x, True
    yield "svd", "", not pairs, x, False
    yield "svd", "full ", not pairs and abs(m - n) < 2, x, True
    yield "svdvals", "", True, x
    yield "pseudo_inverse", "", True, x, *_limits(shape, 0.0), False
    yield "pseudo_inverse", "truncated ", False, x, *_limits(shape, 1.2), False


def _failures() -> Iterator[Case]:
    good, singular, nan = [[2, 1], [1, 2]], [[1, 2], [2, 4]], [[1, math.nan], [math.nan, 1]]
    mixed, rhs = given([good, singular, np.zeros((2, 2))]), given(np.ones((3, 2, 1)))
    yield from _row("cholesky", "not positive", given([good, singular, [[-1, 0], [0, 1]], nan]), False, False)
    for last in singular, nan:
        many = given([good] * 8 + [last])
        yield from _row("cholesky", f"many, and {last}", many, True, False)
        yield from _row("svd", f"many, and {last}", many, True, False)
    yield from _row("solve", "singular", mixed, rhs, False)
    yield from _row("solve", "no columns", mixed, given(np.ones((3, 2, 0))), False)
    yield from _row("lu_factor", "singular", mixed, False)
    yield from _row("ldl_factor", "a block of two", given([[0, 1], [1, 0]]), False, False)
    yield from _row("ldl_solve", "a block of two", given([[0, 0], [1, 0]]), given([[3], [4]]), _BLOCK, False, False)
    for op, *flags in (("svd", False), ("svdvals",), ("eigh", False), ("eigvalsh", False), ("eig",), ("eigvals",)):
        yield from _row(op, "not finite", given([good, nan, [[math.inf, 0], [0, 1]]]), *flags, False)
    for op in ("cholesky", "eigh", "eigvalsh"):
        yield from _row(op, "one triangle", given([[2, math.nan], [1, 3]]), False, False)
    yield from _row("triangular_solve", "one triangle", given([[2, math.nan], [1, 3]]), given(good), *[False] * 3)


_BLOCK = given([-2, -2], INT32)


def cases() -> Iterator[Case]:
    """The cases of this family."""
    for pairs in (False, True):
        for shape in _SQUARES + _OBLONGS:
            rows = [*_of_any_shape(shape, pairs), *(_of_squares(shape, pairs) if shape in _SQUARES else ())]
            for op, label, smooth, *arguments in rows:
                kind = "complex" if pairs else "real"
                yield from _row(op, label + kind, *arguments, pairs, shape=shape, smooth=smooth)
    yield from _failures()
    for label, pivots in (("one", [3, 3, 4]), ("batch", [[1, 2], [4, 4], [2, 3]]), ("none", np.zeros((2, 0)))):
        yield from row("pivot_order", label, given(pivots, INT32), 4, dtypes=(INT64,))
