"""The table of cases: what every backend is asked to compute."""

import functools
from collections.abc import Iterable

from minitorch_backends.backend import OPS, DType
from minitorch_backends.testing.case import Case
from minitorch_backends.testing.table import (
    dense,
    elementwise,
    factorizations,
    moving,
    reductions,
    sparse,
    special,
    spectral,
    training,
    windows,
)


@functools.cache
def _table() -> tuple[Case, ...]:
    families = (moving, elementwise, reductions, dense, windows, training, spectral, special, factorizations, sparse)
    return tuple(case for family in families for case in family.cases())


def cases(*ops: str, large: bool = True, dtypes: Iterable[DType] | None = None) -> list[Case]:
    """The cases of the named ops, or of all, in the given dtypes, or in all. `large=False` leaves out the big ones."""
    if unknown := sorted(set(ops) - set(OPS)):
        raise ValueError(f"cases: the protocol has no op named {', '.join(map(repr, unknown))}")
    kept = None if dtypes is None else tuple(dtypes)
    return [
        case
        for case in _table()
        if (not ops or case.op in ops) and (large or not case.large) and (kept is None or case.dtype in kept)
    ]
