"""Tensors on their way into and out of a transform."""

import contextlib
from typing import Any, TypeGuard

from minitorch_backends.backend.levels import Level, Tagged, settle
from minitorch_backends.core.pairs import complex_tensor, resolved, stored
from minitorch_backends.core.storage import snapshot, whole_value
from minitorch_backends.core.tensor import Tensor, wrap
from minitorch_backends.dispatch.grad_mode import no_grad
from minitorch_backends.dispatch.stack import current_stack
from minitorch_backends.func import trees
from minitorch_backends.functions.gradients import tape_tag
from minitorch_backends.functions.sparse.encoding import is_sparse
from minitorch_backends.tape.graph import Node


def value_of(tensor: Tensor) -> Any:
    """The present value of `tensor`, without the tags of levels that have ended. A complex one gives its pairs."""
    return settle(snapshot(resolved(tensor)))


def tensor_of(value: Any, like: Tensor) -> Tensor:
    """The inverse of `value_of`, on the device of `like` and complex if that is."""
    result = wrap(value, like._backend)
    return complex_tensor(result) if like.is_complex() else result


def refuse_sparse(op: str, *items: Any) -> None:
    """Raise for a sparse tensor, whose derivative belongs to its values and would be lost."""
    if any(map(is_sparse, items)):
        raise NotImplementedError(f"{op}: cannot differentiate a sparse tensor. Pass its indices and values apart.")


def is_differentiable(item: Any) -> TypeGuard[Tensor]:
    """Whether `item` is a tensor of floats or of complex numbers."""
    return isinstance(item, Tensor) and stored(item).is_floating_point()


def is_tagged(value: Any, level: Level) -> bool:
    """Whether the outermost tag of `value` is that of `level`."""
    return isinstance(value, Tagged) and value.level is level


def lowered(item: Any, level: Level) -> Any:
    """A tensor as the levels before `level` see it. Anything else stays as it is."""
    if isinstance(item, Tensor) and is_tagged(value := value_of(item), level):
        return tensor_of(value.inner, item)
    return item


def lowered_tree(tree: Any, level: Level) -> Any:
    """`lowered` for each leaf."""
    return trees.map_leaves(lambda leaf: lowered(leaf, level), tree)


def _data(value: Any) -> Any:
    while isinstance(value, Tagged):
        value = value.inner
    return value


def _node(tensor: Tensor) -> Node | None:
    tag = tape_tag(stored(tensor)._read())
    return None if tag is None else tag.node


class StandIns:
    """The tensors that a transformed function gets in place of its caller's."""

    def __init__(self, level: Level) -> None:
        self._level = level
        self._made: list[tuple[Tensor, Tensor, Any]] = []

    def make(self, original: Tensor, tagged: Tagged) -> Tensor:
        """A tensor for `tagged`, whose `inner` is the value of `original`."""
        stand_in = tensor_of(tagged, original)
        self._made.append((original, stand_in, _data(tagged)))
        return stand_in

    def write_back(self) -> None:
        """Before the level ends, pass the function's writes on to the originals."""
        for original, stand_in, data in self._made:
            held = stored(stand_in)
            if _data(held._value if held._storage is None else held._storage.box[0]) is not data:
                written = lowered(tensor_of(whole_value(current_stack()[held._backend], held), stand_in), self._level)
                with no_grad() if _node(written) is _node(original) else contextlib.nullcontext():
                    original.copy_(written)
