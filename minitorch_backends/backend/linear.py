"""The linear layer."""

import math
from typing import Protocol

from minitorch_backends.backend.arguments import A, Wanted
from minitorch_backends.backend.compose import cast, transpose, widen
from minitorch_backends.backend.declare import op
from minitorch_backends.backend.primitives import Primitives


class LinearOps(Primitives[A], Protocol[A]):
    """`x` is `[..., in]`, `weight` is `[out, in]` and `bias` is `[out]`."""

    @op(precision="low")
    def linear(self, x: A, weight: A, bias: A | None, /) -> A:
        """`x @ weight.T + bias`, for numbers."""
        out = self.matmul(rows(self, widen(self, x)), transpose(self, widen(self, weight)))
        if bias is not None:
            out = self.add(out, widen(self, bias))
        return self.reshape(cast(self, out, x.dtype), (*x.shape[:-1], weight.shape[0]))

    def linear_backward(
        self, grad: A, x: A | None, weight: A | None, wanted: Wanted, /
    ) -> tuple[A | None, A | None, A | None]:
        """The gradients of `linear` for `x`, `weight` and `bias`. An input that no wanted one needs may be None."""
        matrix = rows(self, grad)
        grad_x = grad_weight = None
        if wanted[0] and weight is not None:
            grad_x = self.reshape(self.matmul(matrix, weight), (*grad.shape[:-1], weight.shape[1]))
        if wanted[1] and x is not None:
            grad_weight = self.matmul(transpose(self, matrix), rows(self, x))
        return grad_x, grad_weight, self.sum(matrix, (0,), False) if wanted[2] else None


def rows(b: Primitives[A], x: A) -> A:
    """`x` as a matrix that keeps its last axis."""
    return x if len(x.shape) == 2 else b.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
