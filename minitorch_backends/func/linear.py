"""Functions made simpler: linear at a point, or free of writes."""

import functools
from collections.abc import Callable
from typing import Any

from minitorch_backends.func import trees
from minitorch_backends.func.arguments import directions
from minitorch_backends.func.reverse import vjp
from minitorch_backends.functions.creation import zeros_like


def linearize(func: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[..., Any]]:
    """`func(*primals)`, and a function from tangents to its derivative there, which never runs `func` again."""
    output, pull_back = vjp(func, *primals)
    # Pulling back is linear, so its own pull-back is the Jacobian.
    _, transposed = vjp(lambda weights: pull_back(weights, create_graph=True), trees.map_leaves(zeros_like, output))

    def push_forward(*tangents: Any) -> Any:
        directions("linearize", "the tangent", tangents, primals)
        return transposed(tangents)[0]

    return output, push_forward


def functionalize(func: Callable[..., Any], *, remove: str = "mutations") -> Callable[..., Any]:
    """A function that does what `func` does. Writes and views are already values to every backend and transform."""
    if remove not in ("mutations", "mutations_and_views"):
        raise RuntimeError(f"functionalize: remove must be 'mutations' or 'mutations_and_views', got {remove!r}")
    return functools.wraps(func, updated=())(lambda *args, **kwargs: func(*args, **kwargs))
