"""Nested containers. Anything else is a leaf. `utils._pytree` gives them PyTorch's names."""

import copy
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, cast

MAX_DEPTH = 100


class Container(NamedTuple):
    """How to take one kind of container apart, into children and a context, and to put it together again."""

    flatten: Callable[[Any], tuple[Iterable[Any], Any]]
    unflatten: Callable[[list[Any], Any], Any]
    flatten_with_keys: Callable[[Any], tuple[Iterable[tuple[Any, Any]], Any]] | None = None

    @property
    def flatten_fn(self) -> Any:
        """PyTorch's name for `flatten`, which libraries that walk a tree by themselves read."""
        return self.flatten

    @property
    def unflatten_fn(self) -> Any:
        """Likewise for `unflatten`."""
        return self.unflatten


def _mapping(cls: type) -> Container:
    return Container(lambda tree: (tree.values(), list(tree)), lambda parts, keys: cls(zip(keys, parts, strict=True)))


def _refilled(parts: list[Any], model: dict[Any, Any]) -> Any:
    result = copy.copy(model)
    result.update(zip(model, parts, strict=True))
    return result


CONTAINERS: dict[type, Container] = {
    tuple: Container(lambda tree: (tree, None), lambda parts, _: tuple(parts)),
    list: Container(lambda tree: (tree, None), lambda parts, _: list(parts)),
    deque: Container(lambda tree: (tree, tree.maxlen), deque),
    dict: _mapping(dict),
    OrderedDict: _mapping(OrderedDict),
    defaultdict: Container(
        lambda tree: (tree.values(), [tree.default_factory, list(tree)]),
        lambda parts, context: defaultdict(context[0], zip(context[1], parts, strict=True)),
    ),
}
NAMED_TUPLE = Container(lambda tree: (tree, type(tree)), lambda parts, cls: cls._make(parts))
CONTAINERS[cast(Any, namedtuple)] = NAMED_TUPLE
_OTHER_SEQUENCE = Container(lambda tree: (tree, type(tree)), lambda parts, cls: cls(parts))
_OTHER_DICT = Container(lambda tree: (tree.values(), tree), _refilled)


def registered(tree: Any) -> Container | None:
    """What opens `tree`, if it is a named tuple or its very class is in the table."""
    found = CONTAINERS.get(type(tree))
    return NAMED_TUPLE if found is None and isinstance(tree, tuple) and hasattr(tree, "_make") else found


def _container(tree: Any) -> Container | None:
    """Transforms open every subclass of dict, tuple and list too."""
    if (found := registered(tree)) is not None:
        return found
    return _OTHER_DICT if isinstance(tree, dict) else _OTHER_SEQUENCE if isinstance(tree, tuple | list) else None


def _children(tree: Any) -> Iterable[Any] | None:
    container = _container(tree)
    return None if container is None else container.flatten(tree)[0]


def leaves(tree: Any, depth: int = 0) -> list[Any]:
    """Every leaf, in order."""
    children = _children(tree)
    if children is None:
        return [tree]
    if depth == MAX_DEPTH:
        raise ValueError(f"func: a container is nested more than {MAX_DEPTH} deep, or contains itself")
    return [leaf for child in children for leaf in leaves(child, depth + 1)]


def rebuild(tree: Any, new_leaves: Iterable[Any]) -> Any:
    """New containers like those of `tree`, around other leaves."""
    remaining = iter(new_leaves)
    container = _container(tree)
    if container is None:
        return next(remaining)
    children, context = container.flatten(tree)
    return container.unflatten([rebuild(child, remaining) for child in children], context)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with `function` applied to each leaf."""
    return rebuild(tree, map(function, leaves(tree)))


def matched(op: str, name: str, given: Any, tree: Any, prefix: bool = False) -> list[Any]:
    """What `given` holds for each leaf of `tree`. With `prefix`, one of its leaves may stand for a whole container."""
    ours, theirs = _children(given), _children(tree)
    if ours is None and (theirs is None or prefix):
        return [given] * len(leaves(tree))
    parts, children = list(ours or ()), list(theirs or ())
    if isinstance(given, dict) and isinstance(tree, dict):
        fits = given.keys() == tree.keys()
        parts = [given.get(key) for key in tree]
    else:
        alike = type(given) is type(tree) or (isinstance(given, tuple | list) and isinstance(tree, tuple | list))
        fits = alike and len(parts) == len(children)
    if not fits:
        error = ValueError if prefix else RuntimeError
        raise error(f"{op}: {name} has {_outline(given)} where {_outline(tree)} is needed")
    return [
        leaf for part, child in zip(parts, children, strict=True) for leaf in matched(op, name, part, child, prefix)
    ]


def _outline(tree: Any) -> str:
    if isinstance(tree, dict):
        return f"a dict with the keys {list(tree)}"
    children = _children(tree)
    return "a single value" if children is None else f"a {type(tree).__name__} of length {len(list(children))}"
