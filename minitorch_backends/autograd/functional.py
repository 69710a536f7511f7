"""Jacobians and their products for functions of a tensor or a tuple of them, on the tape behind `backward`.

Unlike those of `func`, they need nothing of a custom function but its `backward`, unless they are vectorized.
"""

from collections.abc import Callable, Sequence
from typing import Any

from minitorch_backends import func as transforms
from minitorch_backends.autograd.definition import as_tuple, shaped_like
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.dispatch.grad_mode import enable_grad, set_grad_enabled
from minitorch_backends.func.boundary import refuse_sparse
from minitorch_backends.functions.backward import grad
from minitorch_backends.functions.creation import arange, ones_like, zeros_like
from minitorch_backends.functions.joining import stack

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Tensors = Tensor | tuple[Tensor, ...]


def _tensors(op: str, name: str, given: Any) -> list[Tensor]:
    return [require_tensor(op, f"each of the {name}", x) for x in as_tuple(given)]


def _variables(op: str, inputs: Tensors, create_graph: bool) -> list[Tensor]:
    """A node of its own for each input, so that one tensor given twice counts as two."""
    tensors = _tensors(op, "inputs", inputs)
    return [x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_() for x in tensors]


def _finished(like: Any, tensors: Sequence[Tensor], create_graph: bool) -> Any:
    return shaped_like(like, [x if create_graph else x.detach() for x in tensors])


def _directions(op: str, v: Tensors | None, like: Sequence[Tensor], create_graph: bool) -> list[Tensor]:
    if v is None:
        if len(like) != 1 or like[0].numel() != 1:
            raise RuntimeError(f"{op}: v may be left out only if it would be a single number")
        return [ones_like(like[0])]
    given = _tensors(op, "vectors", v)
    got, wanted = ([list(x.shape) for x in tensors] for tensors in (given, like))
    if got != wanted:
        raise RuntimeError(f"{op}: expected v to have the shapes {wanted}, got {got}")
    return [x if create_graph else x.detach() for x in given]


def _pull_back(
    op: str, outputs: Sequence[Tensor], inputs: Sequence[Tensor], weights: Sequence[Tensor], graph: bool, strict: bool
) -> list[Tensor]:
    used = [position for position, output in enumerate(outputs) if output.requires_grad]
    grads: Sequence[Tensor | None] = [None] * len(inputs)
    if used:
        grads = grad([outputs[i] for i in used], inputs, [weights[i] for i in used], True, graph, allow_unused=True)
    if strict and (len(used) < len(outputs) or any(found is None for found in grads)):
        raise RuntimeError(f"{op}: an output is independent of an input, which strict=True does not allow")
    return [zeros_like(x) if found is None else found for x, found in zip(inputs, grads, strict=True)]


@enable_grad()
def vjp(
    func: Callable[..., Any],
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """`func(*inputs)`, and `v` times its Jacobian. `strict` raises where a result would be zero for lack of a path."""
    variables = _variables("vjp", inputs, create_graph)
    output = func(*variables)
    outputs = _tensors("vjp", "outputs", output)
    grads = _pull_back("vjp", outputs, variables, _directions("vjp", v, outputs, create_graph), create_graph, strict)
    return _finished(output, outputs, create_graph), _finished(inputs, grads, create_graph)


@enable_grad()
def jvp(
    func: Callable[..., Any],
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """`func(*inputs)`, and its Jacobian times `v`, by two backward passes. `func.jvp` needs none."""
    variables = _variables("jvp", inputs, create_graph)
    directions = _directions("jvp", v, variables, create_graph)
    output = func(*variables)
    outputs = _tensors("jvp", "outputs", output)
    refuse_sparse("jvp", *outputs)
    # The gradients are linear in the weights, so differentiating for those transposes the Jacobian.
    weights = [zeros_like(x, requires_grad=True) for x in outputs]
    grads = _pull_back("jvp", outputs, variables, weights, True, strict)
    tangents = _pull_back("jvp", grads, weights, directions, create_graph, strict)
    return _finished(output, outputs, create_graph), _finished(output, tangents, create_graph)


def _blocks(op: str, output: Tensor, variables: Sequence[Tensor], create_graph: bool, strict: bool) -> list[Tensor]:
    positions = arange(output.numel(), device=output.device).reshape(output.shape)
    rows = [
        _pull_back(op, [output], variables, [(positions == row).to(output.dtype)], create_graph, strict)
        for row in range(output.numel())
    ]
    shapes = [(*output.shape, *x.shape) for x in variables]
    if not rows:
        return [x.new_zeros(shape) for x, shape in zip(variables, shapes, strict=True)]
    return [stack(column).reshape(shape) for column, shape in zip(zip(*rows, strict=True), shapes, strict=True)]


def _jacobian(
    op: str, func: Callable[..., Any], inputs: Tensors, create_graph: bool, strict: bool, vectorize: bool, strategy: str
) -> Any:
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ValueError(f"{op}: the strategy must be 'reverse-mode' or 'forward-mode', got {strategy!r}")
    if vectorize:
        if strict:
            raise RuntimeError(f"{op}: strict=True cannot be combined with vectorize=True")
        transform = transforms.jacrev if strategy == "reverse-mode" else transforms.jacfwd
        given = shaped_like(inputs, _tensors(op, "inputs", inputs))
        with set_grad_enabled(create_graph):
            return transform(lambda args: func(*as_tuple(args)))(given)
    if strategy == "forward-mode":
        raise NotImplementedError(f"{op}: forward-mode needs vectorize=True")
    with enable_grad():
        variables = _variables(op, inputs, create_graph)
        output = func(*variables)
        found = [_blocks(op, x, variables, create_graph, strict) for x in _tensors(op, "outputs", output)]
        return shaped_like(output, [_finished(inputs, blocks, create_graph) for blocks in found])


def jacobian(
    func: Callable[..., Any],
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """The Jacobian, whose block `[i][j]` has the dimensions of output `i` and then those of input `j`.

    It takes a backward pass for each row, or with `vectorize` one batched pass.
    """
    return _jacobian("jacobian", func, inputs, create_graph, strict, vectorize, strategy)


def _single(op: str, output: Any) -> Tensor:
    if not isinstance(output, Tensor) or output.numel() != 1:
        raise RuntimeError(f"{op}: the function must return a single tensor with one element")
    return output


def hessian(
    func: Callable[..., Any],
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The second derivatives of a function whose result has one element."""

    def number(*args: Tensor) -> Tensor:
        return _single("hessian", func(*args)).reshape(())

    def gradient(*args: Tensor) -> Any:
        given = shaped_like(inputs, args)
        if vectorize:
            return transforms.grad(lambda args: number(*as_tuple(args)))(given)
        return _jacobian("hessian", number, given, True, strict, False, "reverse-mode")

    return _jacobian("hessian", gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)


def _hessian_product(
    op: str,
    multiply: Callable[..., Any],
    func: Callable[..., Any],
    inputs: Tensors,
    v: Tensors | None,
    create_graph: bool,
    strict: bool,
) -> tuple[Tensor, Any]:
    """The one number that `func` gives, and what `multiply`, which is `vjp` or `jvp`, makes of its gradient."""
    outputs: list[Tensor] = []

    def gradient(*variables: Tensor) -> Any:
        outputs.append(output := _single(op, func(*variables)))
        return shaped_like(inputs, _pull_back(op, [output], variables, [ones_like(output)], True, strict))

    _, product = multiply(gradient, inputs, v, create_graph, strict)
    return _finished(None, outputs, create_graph), product


def vhp(
    func: Callable[..., Any],
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Tensor, Any]:
    """`func(*inputs)`, which has one element, and `v` times its Hessian."""
    return _hessian_product("vhp", vjp, func, inputs, v, create_graph, strict)


def hvp(
    func: Callable[..., Any],
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Tensor, Any]:
    """`func(*inputs)`, which has one element, and its Hessian times `v`. Where that is symmetric, `vhp` is quicker."""
    return _hessian_product("hvp", jvp, func, inputs, v, create_graph, strict)
