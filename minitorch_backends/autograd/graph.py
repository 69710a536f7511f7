"""Looking into the recorded graph, and hooking into its backward pass."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from minitorch_backends.autograd.saving import disable_saved_tensors_hooks, save_on_cpu, saved_tensors_hooks
from minitorch_backends.core.pairs import stored
from minitorch_backends.core.storage import lock, storage_of
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.functions.gradients import RemovableHandle, tape_tag
from minitorch_backends.tape.engine import after_backward, current_pass
from minitorch_backends.tape.graph import Node

__all__ = [
    "GradientEdge", "Node", "allow_mutation_on_saved_tensors", "disable_saved_tensors_hooks", "get_gradient_edge",
    "increment_version", "register_multi_grad_hook", "save_on_cpu", "saved_tensors_hooks",
]  # fmt: skip


class GradientEdge(NamedTuple):
    """A place in the graph, which `grad` and `backward` take as they take its tensor. Every node has one output."""

    node: Node
    output_nr: int = 0


def get_gradient_edge(tensor: Tensor) -> GradientEdge:
    """Where the gradient of `tensor` arrives. It keeps no values alive, and later writes do not move it."""
    if require_tensor("get_gradient_edge", "tensor", tensor).is_complex():
        raise NotImplementedError("get_gradient_edge: not supported for complex tensors")
    if (tag := tape_tag(tensor._read())) is None:
        raise RuntimeError("get_gradient_edge: this tensor does not require grad")
    return GradientEdge(tag.node)


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Count a write that another library has made, in `_version`."""
    with lock:
        for each in [tensor] if isinstance(tensor, Tensor) else tensor:
            storage_of(stored(each)).version += 1


@contextlib.contextmanager
def allow_mutation_on_saved_tensors() -> Iterator[None]:
    """A block in which writing to a saved tensor spoils no gradient. Here that holds everywhere."""
    yield


class _Handles(RemovableHandle):
    def __init__(self, handles: Sequence[RemovableHandle]) -> None:
        self.handles = handles

    def remove(self) -> None:
        for handle in self.handles:
            handle.remove()


def register_multi_grad_hook(
    tensors: Sequence[Tensor], fn: Callable[[Any], None], *, mode: str = "all"
) -> RemovableHandle:
    """Call `fn` once in each backward pass: with the first gradient of `tensors` for "any", or with a list of "all".

    If a pass leaves some of them out, their entries are None, and the call comes at its end.
    """
    if mode not in ("all", "any"):
        raise ValueError(f"register_multi_grad_hook: mode must be 'all' or 'any', got {mode!r}")
    count, wanted = len(tensors), [place for place, tensor in enumerate(tensors) if tensor.requires_grad]
    if mode == "all" and len(wanted) < count:
        raise RuntimeError("register_multi_grad_hook: every tensor must require grad")
    # Each entry holds its pass, so that the key cannot come up again after an error.
    passes: dict[int, tuple[object, dict[int, Tensor]]] = {}

    def finish(key: int) -> None:
        _, grads = passes.pop(key)
        if mode == "all" and len(grads) < count:
            fn([grads.get(place) for place in range(count)])

    def arrive(place: int, grad: Tensor) -> None:
        if (key := id(current_pass())) not in passes:
            passes[key] = current_pass(), {}
            after_backward(functools.partial(finish, key))
        grads = passes[key][1]
        grads[place] = grad
        if len(grads) == (count if mode == "all" else 1):
            fn([grads[place] for place in range(count)] if mode == "all" else grad)

    return _Handles([tensors[place].register_hook(functools.partial(arrive, place)) for place in wanted])
