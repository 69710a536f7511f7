"""Looking up rows of a table whose gradient is to be sparse."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from minitorch_backends.backend import Backend, Wanted
from minitorch_backends.backend.indexing import flatten
from minitorch_backends.backend.levels import Level
from minitorch_backends.core.tensor import Tensor, wrap
from minitorch_backends.dispatch.stack import BASE_LEVEL, current_stack
from minitorch_backends.functions.sparse.encoding import Sparse
from minitorch_backends.functions.sparse.pattern import Pattern
from minitorch_backends.functions.sparse.router import switch_on
from minitorch_backends.tape.graph import Node, Step, TapeArray
from minitorch_backends.tape.regions import Rows


def _encoded(table: Node, index: Any, values: Any) -> Sparse:
    switch_on()
    return Sparse(Pattern(wrap(index, table.device)[None], table.shape[:1]), wrap(values, table.device))


class _Lookup(Step):
    """Saves the index, and the row that gets no gradient."""

    name = "EmbeddingBackward"
    keeps_arrays = True

    def run(self, b: Backend[Any], node: Node, grad: Any, wanted: Wanted | None, level: Level | None) -> Sequence[Any]:
        (index, padding), (table,) = node.saved, node.parents
        # The index may be lent memory, which the gradient must not follow.
        index, values = b.copy(flatten(b, index)), b.reshape(grad, (math.prod(index.shape), *table.shape[1:]))
        if padding is not None:
            kept = b.nonzero(b.ne(index, padding))
            index, values = b.index_select(index, 0, kept), b.index_select(values, 0, kept)
        return (Rows(index, values, functools.partial(_encoded, table)),)


def rows_with_sparse_gradient(table: Tensor, index: Any, padding: int | None = None) -> Tensor:
    """The rows that a checked index array names. The gradient of a leaf `table` has these only, less row `padding`.

    It is dense for a computed table, beside a dense gradient and inside a function transform. There the caller must
    see to `padding`.
    """
    stack = current_stack()
    rows = stack[table._backend].index_select(table._read(), 0, index)
    if type(rows) is TapeArray and rows.level is BASE_LEVEL and not stack.transformed:
        rows.node.step, rows.node.saved = _Lookup(), (index, padding)
    return wrap(rows, table._backend)
