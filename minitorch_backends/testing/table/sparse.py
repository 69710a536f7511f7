"""Products with sparse matrices."""

from collections.abc import Iterator

import numpy as np

from minitorch_backends.backend.dtypes import INT64
from minitorch_backends.cpu.numpy_backend import HostArray
from minitorch_backends.testing.case import NUMBERS, Case, row
from minitorch_backends.testing.recipes import Recipe, given, values

# Rows, columns, entries and the dense matrix's width, which straddles the kernels' blocks.
MATRICES = (
    (5, 4, 9, 3), (3, 3, 12, 1), (4, 5, 3, 17), (3, 2, 0, 2), (0, 2, 0, 2), (2, 0, 0, 3), (2, 3, 4, 0),
    (301, 211, 4001, 83), (67, 1031, 40_001, 1), (131, 67, 1009, 160), (1031, 53, 3001, 37),
)  # fmt: skip


def _lines(along: HostArray, across: HostArray, count: int) -> tuple[Recipe, Recipe]:
    order = along.argsort(kind="stable")
    return given(along[order].searchsorted(np.arange(count + 1)), INT64), given(
        [along[order], across[order], order], INT64
    )


def cases() -> Iterator[Case]:
    """The cases of this family."""
    for height, depth, count, width in MATRICES:
        rng, label = np.random.default_rng(count), f"{count} in {height}x{depth}, {width} wide"
        rows, columns = rng.integers(0, max(height, 1), count), rng.integers(0, max(depth, 1), count)
        lines, large = (*_lines(rows, columns, height), *_lines(columns, rows, depth)), count > 100
        dense = values(depth, width)
        yield from row("sparse_matmul", label, values(count), dense, *lines, dtypes=NUMBERS, large=large)
        yield from row("sampled_matmul", label, values(height, width), dense, *lines, large=large)
