"""What libraries that walk a pytree by themselves read from `utils._pytree`."""

from collections import namedtuple
from operator import attrgetter
from typing import Any, cast

from minitorch_backends.func import trees

for _name in ("flatten", "unflatten"):
    setattr(trees.Container, f"{_name}_fn", property(attrgetter(_name)))
trees.CONTAINERS[cast(Any, namedtuple)] = trees.NAMED_TUPLE


def _get_node_type(tree: Any) -> Any:
    return namedtuple if trees.registered(tree) is trees.NAMED_TUPLE else type(tree)
