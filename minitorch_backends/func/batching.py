"""`vmap`."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.dispatch.stack import Transform, current_stack, transforming
from minitorch_backends.func import trees
from minitorch_backends.func.boundary import StandIns, lowered, tensor_of, value_of
from minitorch_backends.functions.joining import cat
from minitorch_backends.functions.random import get_rng_state, set_rng_state
from minitorch_backends.transforms.batch import Batch, BatchBackend


def check_randomness(op: str, randomness: str) -> None:
    """Raise unless `randomness` is one of the three modes."""
    if randomness not in ("error", "different", "same"):
        raise RuntimeError(f"{op}: randomness must be 'error', 'different' or 'same', got {randomness!r}")


@contextlib.contextmanager
def batching(size: int, randomness: str) -> Iterator[Batch]:
    """A block in which tensors may stand for `size` examples."""
    batch = Batch(size, randomness)
    with transforming(Transform(batch, functools.partial(BatchBackend, batch=batch))):
        yield batch


def examples(batch: Batch, tensor: Tensor) -> Tensor:
    """A tensor that stands for each position along the first dimension of `tensor`."""
    return tensor_of(batch.wrap(value_of(tensor)), tensor)


def stacked(batch: Batch, tensor: Tensor) -> Tensor:
    """The inverse of `examples`. A tensor that the examples share is repeated."""
    return tensor_of(batch.stacked(current_stack()[tensor._backend], value_of(tensor)), tensor)


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Map `func` over a dimension of its positional arguments, by running it once on batched tensors.

    `in_dims` and `out_dims` give that dimension, or None, for all arguments and results or in containers like theirs.
    `randomness` says whether random ops raise, or draw "different" or the "same" numbers for each example.
    `chunk_size` bounds memory, by running `func` once for each so many examples.
    """
    check_randomness("vmap", randomness)
    if chunk_size is not None and not (isinstance(chunk_size, int) and chunk_size > 0):
        raise ValueError(f"vmap: chunk_size must be a positive integer or None, got {chunk_size!r}")
    for name, dims in (("in_dims", in_dims), ("out_dims", out_dims)):
        if any(dim is not None and type(dim) is not int for dim in trees.leaves(dims)):
            raise ValueError(f"vmap: {name} must be an int, None, or containers of them, got {dims!r}")

    # `updated=()` keeps a module's attributes off the function that wraps it.
    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        dims = trees.matched("vmap", "in_dims", in_dims, args, prefix=True)
        inputs = [_batch_first(leaf, dim) for leaf, dim in zip(trees.leaves(args), dims, strict=True)]
        size = _common_size([x for x, dim in zip(inputs, dims, strict=True) if dim is not None])

        def run(inputs: Sequence[Any], size: int) -> tuple[Any, list[int | None], list[Any]]:
            with batching(size, randomness) as batch:
                stand_ins = StandIns(batch)
                given = [
                    x if dim is None else stand_ins.make(x, batch.wrap(value_of(x)))
                    for x, dim in zip(inputs, dims, strict=True)
                ]
                output = func(*trees.rebuild(args, given), **kwargs)
                places = _result_dims(out_dims, output)
                results = [_result(batch, *pair) for pair in zip(trees.leaves(output), places, strict=True)]
                stand_ins.write_back()
            return trees.map_leaves(lambda _: None, output), places, results

        if chunk_size is None or size <= chunk_size:
            structure, places, results = run(inputs, size)
        else:
            state, chunks = get_rng_state(), []
            for start in range(0, size, chunk_size):
                if randomness == "same":
                    set_rng_state(state)
                count = min(chunk_size, size - start)
                part = [x if dim is None else x.narrow(0, start, count) for x, dim in zip(inputs, dims, strict=True)]
                structure, places, results = run(part, count)
                chunks.append(results)
            pieces = zip(*chunks, strict=True)
            results = [parts[0] if dim is None else cat(parts) for parts, dim in zip(pieces, places, strict=True)]
        return trees.rebuild(
            structure, [x.movedim(0, dim) if dim else x for x, dim in zip(results, places, strict=True)]
        )

    return mapped


def _batch_first(leaf: Any, dim: int | None) -> Any:
    if dim is None:
        return leaf
    if not isinstance(leaf, Tensor):
        raise ValueError(f"vmap: cannot map over a {type(leaf).__name__}. Give None as its entry of in_dims.")
    if not -leaf.ndim <= dim < leaf.ndim:
        raise ValueError(f"vmap: in_dims has {dim} for a tensor of shape {list(leaf.shape)}")
    return leaf.movedim(dim, 0) if dim else leaf


def _common_size(inputs: list[Tensor]) -> int:
    sizes = [x.shape[0] for x in inputs]
    if not sizes:
        raise ValueError("vmap: expected at least one positional tensor to map over")
    if len(set(sizes)) > 1:
        raise ValueError(f"vmap: expected all tensors to have the same size in the mapped dimension, got {sizes}")
    return sizes[0]


def _result_dims(out_dims: Any, output: Any) -> list[int | None]:
    if isinstance(output, Tensor) and isinstance(out_dims, tuple):
        output = (output,)
    return trees.matched("vmap", "out_dims", out_dims, output, prefix=True)


def _result(batch: Batch, leaf: Any, dim: int | None) -> Any:
    if dim is None:
        if lowered(leaf, batch) is not leaf:
            raise ValueError("vmap: out_dims has None for a result that differs between the examples")
        return leaf
    if not isinstance(leaf, Tensor):
        raise ValueError(f"vmap: the function must return tensors, but returned a {type(leaf).__name__}")
    if not -leaf.ndim - 1 <= dim <= leaf.ndim:
        raise IndexError(f"vmap: out_dims has {dim} for a result of shape {list(leaf.shape)}")
    return stacked(batch, leaf)
