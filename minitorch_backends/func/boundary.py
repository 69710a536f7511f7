"""Tensors on their way into and out of a transform."""

import contextlib
from typing import Any

from minitorch_backends.backend.levels import Level, Tagged, settle
from minitorch_backends.core.gradients import tape_tag
from minitorch_backends.core.storage import snapshot, whole_value
from minitorch_backends.core.tensor import Tensor, wrap
from minitorch_backends.dispatch.grad_mode import no_grad
from minitorch_backends.dispatch.stack import current_stack
from minitorch_backends.func import trees
from minitorch_backends.tape.graph import Node


def value_of(tensor: Tensor) -> Any:
    """The present value of `tensor`, without the tags of levels that have ended."""
    return settle(snapshot(tensor))


def is_tagged(value: Any, level: Level) -> bool:
    """Whether the outermost tag of `value` is that of `level`."""
    return isinstance(value, Tagged) and value.level is level


def lowered(item: Any, level: Level) -> Any:
    """A tensor as the levels before `level` see it. Anything else stays as it is."""
    if isinstance(item, Tensor) and is_tagged(value := value_of(item), level):
        return wrap(value.inner, item._backend)
    return item


def lowered_tree(tree: Any, level: Level) -> Any:
    """`lowered` for each leaf."""
    return trees.map_leaves(lambda leaf: lowered(leaf, level), tree)


def _data(value: Any) -> Any:
    while isinstance(value, Tagged):
        value = value.inner
    return value


def _node(tensor: Tensor) -> Node | None:
    tag = tape_tag(tensor._read())
    return None if tag is None else tag.node


class StandIns:
    """The tensors that a transformed function gets in place of its caller's."""

    def __init__(self, level: Level) -> None:
        self._level = level
        self._made: list[tuple[Tensor, Tensor, Any]] = []

    def make(self, original: Tensor, tagged: Tagged) -> Tensor:
        """A tensor for `tagged`, whose `inner` is the value of `original`."""
        stand_in = wrap(tagged, original._backend)
        self._made.append((original, stand_in, _data(tagged)))
        return stand_in

    def write_back(self) -> None:
        """Before the level ends, pass the function's writes on to the originals."""
        for original, stand_in, data in self._made:
            if _data(stand_in._value if stand_in._storage is None else stand_in._storage.box[0]) is not data:
                device = stand_in._backend
                written = lowered(wrap(whole_value(current_stack()[device], stand_in), device), self._level)
                with no_grad() if _node(written) is _node(original) else contextlib.nullcontext():
                    original.copy_(written)
