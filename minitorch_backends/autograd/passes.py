"""`backward` and `grad` in all their forms: from edges, for dicts, and for a batch of gradients."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from minitorch_backends.autograd.graph import GradientEdge
from minitorch_backends.core.tensor import Tensor, wrap
from minitorch_backends.dispatch.stack import BASE_LEVEL, bare
from minitorch_backends.func.batching import vmap
from minitorch_backends.functions import backward as plain
from minitorch_backends.functions.backward import Weights
from minitorch_backends.tape.graph import TapeArray

Places: TypeAlias = Tensor | GradientEdge | Iterable[Tensor | GradientEdge] | Mapping[str, Tensor]


def _stand_in(edge: GradientEdge) -> Tensor:
    node, b = edge.node, bare(edge.node.device)
    return wrap(TapeArray(b.broadcast_to(b.full((), 0.0, node.dtype), node.shape), node, BASE_LEVEL), node.device)


def _tensors(places: Places) -> list[Tensor]:
    if isinstance(places, Tensor | GradientEdge):
        places = [places]
    listed = places.values() if isinstance(places, Mapping) else places
    return [_stand_in(place) if isinstance(place, GradientEdge) else place for place in listed]


def backward(
    tensors: Places,
    grad_tensors: Weights = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Places | None = None,
) -> None:
    """Add the gradients of `tensors` to the `grad` of every leaf, or of `inputs` alone."""
    targets = None if inputs is None else _tensors(inputs)
    plain.backward(_tensors(tensors), grad_tensors, retain_graph, create_graph, inputs=targets)


def grad(
    outputs: Places,
    inputs: Places,
    grad_outputs: Weights = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """The gradient of `outputs` for each of `inputs`, in a tuple or a dict as they are. No tensor's `grad` changes.

    With `is_grads_batched`, the first dimension of `grad_outputs` lists several weights, which share one pass.
    """
    roots, targets = _tensors(outputs), _tensors(inputs)
    found: dict[int, Tensor]

    def gradients(weights: Weights) -> dict[int, Tensor]:
        options = retain_graph, create_graph, only_inputs, allow_unused
        grads = plain.grad(roots, targets, weights, *options, materialize_grads=materialize_grads)
        return {place: x for place, x in enumerate(grads) if x is not None}

    if is_grads_batched:
        weights = [grad_outputs] if grad_outputs is None or isinstance(grad_outputs, Tensor) else list(grad_outputs)
        if not any(isinstance(weight, Tensor) for weight in weights):
            raise RuntimeError("grad: is_grads_batched=True needs grad_outputs")
        found = vmap(gradients, ([None if weight is None else 0 for weight in weights],))(weights)
    else:
        found = gradients(grad_outputs)
    results = tuple(map(found.get, range(len(targets))))
    return dict(zip(inputs, results, strict=True)) if isinstance(inputs, Mapping) else results
