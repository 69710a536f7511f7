"""Products with sparse matrices."""

from typing import Protocol

from minitorch_backends.backend.arguments import A
from minitorch_backends.backend.compose import cast, narrow, widen
from minitorch_backends.backend.declare import op
from minitorch_backends.backend.indexing import IndexingOps, flatten


class SparseOps(IndexingOps[A], Protocol[A]):
    """A matrix has the links from `starts[r]` to `starts[r + 1]` in row `r`. All indices are int64 and in range.

    The three rows of `links` give each one's row, its column, and the position of its value, which no other has.
    `starts_t` and `links_t` are the same for the transpose. Only the gradient reads them, so they may be None.
    """

    @op(since=2, precision="low", reorders=True)
    def sparse_matmul(self, values: A, dense: A, starts: A, links: A, starts_t: A | None, links_t: A | None, /) -> A:
        """The matrix that has the vector `values`, times a dense matrix."""
        rows, columns, entries = _unpacked(self, links)
        weights = self.reshape(self.index_select(widen(self, values), 0, entries), (*entries.shape, 1))
        terms = self.mul(weights, self.index_select(widen(self, dense), 0, columns))
        zeros = self.full((starts.shape[0] - 1, dense.shape[1]), 0, terms.dtype)
        return cast(self, self.index_add(zeros, 0, rows, terms, True), dense.dtype)

    @op(since=2, precision="low", reorders=True)
    def sampled_matmul(self, left: A, right: A, starts: A, links: A, starts_t: A | None, links_t: A | None, /) -> A:
        """The vector of values that `left` times the transpose of `right` has at the matrix's links."""
        rows, columns, entries = _unpacked(self, links)
        terms = self.mul(
            self.index_select(widen(self, left), 0, rows), self.index_select(widen(self, right), 0, columns)
        )
        dots = cast(self, self.sum(terms, (1,), False), left.dtype)
        return self.scatter(self.full(dots.shape, 0, dots.dtype), 0, entries, dots, True)


def _unpacked(b: IndexingOps[A], links: A) -> list[A]:
    return [flatten(b, narrow(b, links, 0, row, row + 1)) for row in range(3)]
