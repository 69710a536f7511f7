"""What the functions of linear algebra share: checks, errors, and the way to the backend's ops."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from minitorch_backends.backend import Shape, map_results
from minitorch_backends.backend.compose import inverse
from minitorch_backends.backend.dtypes import FLOATS, HALVES
from minitorch_backends.backend.levels import Tagged, settle
from minitorch_backends.core import dtypes
from minitorch_backends.core.calling import constant
from minitorch_backends.core.checks import broadcast
from minitorch_backends.core.pairs import complex_tensor, resolved, stored
from minitorch_backends.core.promotion import common_device
from minitorch_backends.core.tensor import Tensor, require_tensor, wrap
from minitorch_backends.dispatch.stack import current_stack, use_stack
from minitorch_backends.functions.comparison import where
from minitorch_backends.tape.graph import TapeArray
from minitorch_backends.tape.mode import is_muted

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class LinAlgError(RuntimeError):
    """A matrix lacks a property that a function needs, or an algorithm did not converge."""


constant("LinAlgError", LinAlgError, "linalg")


def in_full_precision(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Under autocast, widen the half types and switch it off: rounding the products would spoil the result."""

    def widened(x: Any) -> Any:
        return x.float() if isinstance(x, Tensor) and x._read().dtype in HALVES else x

    @functools.wraps(function)
    def exact(*args: Any, **kwargs: Any) -> Result:
        if (stack := current_stack()).layers.autocast is None:
            return function(*args, **kwargs)
        with use_stack(stack.for_backward(None)):
            return function(*map(widened, args), **{key: widened(x) for key, x in kwargs.items()})

    return exact


def check_inexact(op: str, x: Tensor, halves: bool = False) -> None:
    """Raise unless `x` is a tensor of floats or complex numbers."""
    dtype = require_tensor(op, "each input", x).dtype
    if not dtype.is_floating_point and not dtype.is_complex:
        raise RuntimeError(f"{op}: expected a floating point or complex tensor, got {dtype}")
    if dtype._numpy in HALVES and not halves:
        raise RuntimeError(f"{op}: low precision dtypes are not supported, got {dtype}")


def matrix_sizes(op: str, x: Tensor, square: bool = False) -> tuple[int, int]:
    """The rows and columns of a matrix, or of each in a batch."""
    shape = require_tensor(op, "each input", x)._read().shape
    if len(shape) < 2:
        raise RuntimeError(f"{op}: a matrix must have at least 2 dimensions, got shape {list(shape)}")
    if square and shape[-2] != shape[-1]:
        raise RuntimeError(f"{op}: expected batches of square matrices, but they are {shape[-2]} by {shape[-1]}")
    return shape[-2], shape[-1]


def check_matrices(op: str, x: Tensor, *others: Tensor, square: bool = False) -> tuple[int, int]:
    """The rows and columns of `x`, if LAPACK can take it and `others` have its dtype and device."""
    sizes = matrix_sizes(op, x, square)
    check_inexact(op, x)
    common_device(op, x, *others)
    for other in others:
        if require_tensor(op, "each input", other).dtype is not x.dtype:
            raise RuntimeError(f"{op}: expected all tensors to have the same dtype, got {x.dtype} and {other.dtype}")
    return sizes


def run(op: str, tensors: Sequence[Tensor], *options: bool, results: str = "s") -> Any:
    """A backend op on checked tensors. A letter for each result says if it is the same kind, complex or neither."""
    device, is_complex = tensors[0]._backend, tensors[0].is_complex()
    arrays = getattr(current_stack()[device], op)(*(resolved(x)._read() for x in tensors), *options, is_complex)
    kinds = iter(results)

    def tensor(array: Any) -> Tensor:
        kind, parts = next(kinds), wrap(array, device)
        return complex_tensor(parts) if kind == "c" or (kind == "s" and is_complex) else parts

    return map_results(tensor, arrays)


def peek(x: Tensor) -> NDArray[Any]:
    """The values of a real tensor on the host, for all examples of a `vmap` at once. A meta tensor has none."""
    value = x._read()
    while isinstance(value, Tagged):
        value = value.inner
    return np.zeros(0, value.dtype) if x.device.type == "meta" else current_stack()[x._backend].to_numpy(value)


def report(op: str, info: Tensor, problem: str, error: type[RuntimeError] = LinAlgError) -> None:
    """Raise for the first matrix whose `info` is not zero. `problem` may have a place for that number."""
    if (found := peek(info)).any():
        member = int(np.flatnonzero(found)[0])
        place = f"(Batch element {member}): " if found.ndim else ""
        raise error(f"{op}: {place}{problem.format(found.flat[member])}")


def is_tracked(x: Tensor) -> bool:
    """Whether a derivative may be asked of what is computed from `x`."""
    value = settle(stored(x)._read())
    while isinstance(value, Tagged):
        if value.is_derivative and not (isinstance(value, TapeArray) and is_muted(value.level)):
            return value.dtype in FLOATS
        value = value.inner
    return False


def derivatives_of(x: Tensor) -> Tensor:
    """Zeros that change as `x` does."""
    return where(x.isfinite(), x - x.detach(), 0)


def epsilon(x: Tensor) -> float:
    """The spacing of the numbers of `x` near 1."""
    return float(dtypes.finfo(stored(x).dtype).eps)


def positions(like: Tensor, count: int) -> Tensor:
    """The numbers below `count`, on the device of `like`."""
    return wrap(current_stack()[like._backend].arange(count), like._backend)


def identity(like: Tensor, rows: int, columns: int | None = None) -> Tensor:
    """Ones on the diagonal, with the dtype and device of `like`."""
    return (positions(like, rows).unsqueeze(-1) == positions(like, rows if columns is None else columns)).to(like.dtype)


def for_columns(op: str, batch: Shape, rhs: Tensor, solve: Callable[[Tensor], Tensor]) -> Tensor:
    """Solve for right-hand sides that broadcast with a batch of matrices. Those of one matrix become its columns."""
    batch = tuple(batch)
    if (whole := broadcast(op, batch, tuple(rhs.shape[:-2]))) != rhs.shape[:-2]:
        rhs = rhs.expand(*whole, *rhs.shape[-2:])
    if whole == batch:
        return solve(rhs)
    rank, own = len(whole), (1,) * (len(whole) - len(batch)) + batch
    shared = [axis for axis in range(rank) if own[axis] != whole[axis]]
    order = (*(axis for axis in range(rank) if axis not in shared), rank, *shared, rank + 1)
    moved = rhs.permute(order)
    solved = solve(moved.reshape(*batch, rhs.shape[-2], math.prod(moved.shape[-len(shared) - 1 :])))
    return solved.reshape(moved.shape).permute(inverse(order)).contiguous()


def check_system(op: str, A: Tensor, B: Tensor, left: bool = True) -> None:
    """Raise unless `A @ X = B`, or else `X @ A = B`, is a square system."""
    size = check_matrices(op, A, B, square=True)[0]
    if matrix_sizes(op, B)[0 if left else 1] != size:
        raise RuntimeError(
            f"{op}: incompatible shapes of A and B for the equation {'AX' if left else 'XA'} = B, "
            f"got {list(A.shape)} and {list(B.shape)}"
        )


def are_vectors(A: Tensor, B: Tensor) -> bool:
    """Whether right-hand sides are vectors, one for all matrices or one for each."""
    return B.ndim == 1 or B.shape == A.shape[:-1]


def adjoint(x: Tensor) -> Tensor:
    """The conjugate transpose in its own row-major memory, as a result should be."""
    return x.mH.resolve_conj().contiguous()
