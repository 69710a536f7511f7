"""The checks that the derivative transforms share."""

from collections.abc import Callable
from typing import Any, TypeAlias

from minitorch_backends.core.promotion import common_device
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.func import trees
from minitorch_backends.func.boundary import is_differentiable, refuse_sparse

ArgumentNumbers: TypeAlias = int | tuple[int, ...]


def select(
    op: str, func: Callable[..., Any], argnums: ArgumentNumbers, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Callable[[Any], Any], Any]:
    """`func` as a function of the chosen argument, or tuple of arguments, alone. And that argument."""
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    if not numbers or any(type(number) is not int or not -len(args) <= number < len(args) for number in numbers):
        raise RuntimeError(
            f"{op}: argnums must be an int or a tuple of them among {len(args)} positional arguments, got {argnums!r}"
        )
    positions = [number % len(args) for number in numbers]
    if len(set(positions)) < len(positions):
        raise RuntimeError(f"{op}: argnums names an argument twice: {argnums}")

    def of_chosen(chosen: Any) -> Any:
        given = dict(zip(positions, chosen if isinstance(argnums, tuple) else (chosen,), strict=True))
        return func(*(given.get(position, arg) for position, arg in enumerate(args)), **kwargs)

    return of_chosen, tuple(args[number] for number in numbers) if isinstance(argnums, tuple) else args[argnums]


def tensor_leaves(op: str, name: str, tree: Any, floats: bool = True) -> list[Tensor]:
    """The leaves of `tree`, if there are some and all are tensors, float or complex unless that is waived."""
    leaves = trees.leaves(tree)
    if not leaves:
        raise RuntimeError(f"{op}: {name} must hold at least one tensor")
    refuse_sparse(op, *leaves)
    for leaf in leaves:
        if not isinstance(leaf, Tensor):
            raise RuntimeError(f"{op}: {name} must be tensors or containers of them, found a {type(leaf).__name__}")
        if floats and not is_differentiable(leaf):
            raise RuntimeError(
                f"{op}: {name} must be floating point tensors or complex ones, found one of {leaf.dtype}"
            )
    return leaves


def require_real(op: str, name: str, tree: Any) -> None:
    """Raise for a complex leaf, whose derivative is more than one number."""
    for leaf in trees.leaves(tree):
        if isinstance(leaf, Tensor) and leaf.is_complex():
            raise RuntimeError(f"{op}: {name} must be real, found {leaf.dtype}. Use view_as_real, vjp or jvp.")


def directions(op: str, name: str, given: Any, tree: Any) -> list[Tensor]:
    """The tangent or cotangent that `given` holds for each tensor of `tree`, in that tensor's dtype."""
    found = tensor_leaves(op, name, trees.matched(op, name, given, tree), floats=False)
    pairs = list(zip(found, trees.leaves(tree), strict=True))
    for direction, tensor in pairs:
        common_device(op, tensor, direction)
        if direction.shape != tensor.shape:
            raise RuntimeError(f"{op}: {name} has shape {list(direction.shape)} where {list(tensor.shape)} is needed")
    return [direction.to(tensor.dtype) for direction, tensor in pairs]


def split_aux(op: str, result: Any, has_aux: bool) -> tuple[Any, Any]:
    """What to differentiate, and what to pass on."""
    if not has_aux:
        return result, None
    if not isinstance(result, tuple) or len(result) != 2:
        raise RuntimeError(f"{op}: with has_aux=True, the function must return a tuple (output, aux)")
    return result
