"""Flattening nested containers to their leaves and back. A class that is registered here works in `func` too."""

import dataclasses
import functools
from collections import OrderedDict, defaultdict, namedtuple
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import UnionType
from typing import Any, TypeAlias

from minitorch_backends.func import trees

PyTree: TypeAlias = Any
Context: TypeAlias = Any
IsLeaf: TypeAlias = Callable[[Any], bool] | None
Function: TypeAlias = Callable[..., Any]

SUPPORTED_NODES = trees.CONTAINERS


@dataclasses.dataclass(frozen=True)
class SequenceKey:
    """A step of a path: `[idx]`."""

    idx: int

    def __str__(self) -> str:
        return f"[{self.idx!r}]"

    def get(self, sequence: Any) -> Any:
        """Take the step."""
        return sequence[self.idx]


@dataclasses.dataclass(frozen=True)
class MappingKey:
    """A step of a path: `[key]`."""

    key: Any

    def __str__(self) -> str:
        return f"[{self.key!r}]"

    def get(self, mapping: Any) -> Any:
        """Take the step."""
        return mapping[self.key]


@dataclasses.dataclass(frozen=True)
class GetAttrKey:
    """A step of a path: `.name`."""

    name: str

    def __str__(self) -> str:
        return f".{self.name}"

    def get(self, obj: Any) -> Any:
        """Take the step."""
        return getattr(obj, self.name)


KeyEntry: TypeAlias = SequenceKey | MappingKey | GetAttrKey
KeyPath: TypeAlias = tuple[KeyEntry, ...]


def register_pytree_node(
    cls: type,
    flatten_fn: Function,
    unflatten_fn: Function,
    *,
    serialized_type_name: str | None = None,
    to_dumpable_context: Function | None = None,
    from_dumpable_context: Function | None = None,
    flatten_with_keys_fn: Function | None = None,
) -> None:
    """Make a class a container. The names and contexts for dumping serve only `treespec_dumps`, which is not here."""
    if cls in SUPPORTED_NODES:
        raise ValueError(f"register_pytree_node: {cls} is already registered")
    if (to_dumpable_context is None) != (from_dumpable_context is None):
        raise ValueError("register_pytree_node: to_dumpable_context and from_dumpable_context go together")
    SUPPORTED_NODES[cls] = trees.Container(flatten_fn, unflatten_fn, flatten_with_keys_fn)


_register_pytree_node = register_pytree_node


def _deregister_pytree_node(cls: type) -> None:
    del SUPPORTED_NODES[cls]


def _dict_flatten(d: dict[Any, Any]) -> tuple[list[Any], Context]:
    return list(d.values()), list(d)


def _dict_flatten_with_keys(d: dict[Any, Any]) -> tuple[list[tuple[KeyEntry, Any]], Context]:
    return [(MappingKey(key), value) for key, value in d.items()], list(d)


def _dict_unflatten(values: Iterable[Any], context: Context) -> dict[Any, Any]:
    return dict(zip(context, values, strict=True))


class TreeSpec:
    """A tree without its leaves. The `type` of a leaf is None."""

    def __init__(self, type: Any, context: Context, children_specs: Sequence["TreeSpec"]) -> None:
        self.type, self.context, self.children_specs = type, context, list(children_specs)
        self.num_children = len(self.children_specs)
        self.num_nodes: int = 1 + sum(child.num_nodes for child in self.children_specs)
        self.num_leaves: int = 1 if type is None else sum(child.num_leaves for child in self.children_specs)

    def is_leaf(self) -> bool:
        """Whether the whole tree is one leaf."""
        return self.type is None

    def children(self) -> list["TreeSpec"]:
        """The specs one level down."""
        return list(self.children_specs)

    def child(self, index: int) -> "TreeSpec":
        """One of `children`."""
        return self.children_specs[index]

    def unflatten(self, leaves: Iterable[Any]) -> PyTree:
        """The tree that has these leaves."""
        listed = list(leaves)
        if len(listed) != self.num_leaves:
            raise ValueError(f"unflatten: got {len(listed)} leaves for a tree that holds {self.num_leaves}: {self}")
        return self._filled(iter(listed))

    def _filled(self, leaves: Iterator[Any]) -> PyTree:
        if self.type is None:
            return next(leaves)
        container = trees.NAMED_TUPLE if self.type is namedtuple else SUPPORTED_NODES[self.type]
        return container.unflatten([child._filled(leaves) for child in self.children_specs], self.context)

    def flatten_up_to(self, tree: PyTree) -> list[PyTree]:
        """The part of `tree` that stands at each leaf of this spec."""
        if self.type is None:
            return [tree]
        cls, children, context = _opened(tree, None)
        if cls in _DICTS and self.type in _DICTS:
            keys = self.context[1] if self.type is _DICTS[-1] else self.context
            fits, children = tree.keys() == set(keys), [tree.get(key) for key in keys]
        else:
            fits = cls is self.type and len(children) == self.num_children and context == self.context
        if not fits:
            raise ValueError(f"flatten_up_to: expected the structure {self}, got {tree_structure(tree)}")
        pairs = zip(self.children_specs, children, strict=True)
        return [part for spec, child in pairs for part in spec.flatten_up_to(child)]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TreeSpec):
            return NotImplemented
        return (self.type, self.context, self.children_specs) == (other.type, other.context, other.children_specs)

    def __hash__(self) -> int:
        return hash((self.type, *self.children_specs))

    def __repr__(self) -> str:
        return "*" if self.type is None else f"TreeSpec({self.type.__name__}, {self.context}, {self.children_specs})"


class LeafSpec(TreeSpec):
    """The spec of a single leaf."""

    def __init__(self) -> None:
        super().__init__(None, None, ())


_LEAF = LeafSpec()
_DICTS = [dict, OrderedDict, defaultdict]


def _opened(tree: PyTree, is_leaf: IsLeaf) -> tuple[Any, list[Any], Context]:
    """The type, children and context of a node."""
    container = trees.registered(tree)
    if container is None or (is_leaf is not None and is_leaf(tree)):
        return None, [], None
    children, context = container.flatten(tree)
    return namedtuple if container is trees.NAMED_TUPLE else type(tree), list(children), context


def tree_is_leaf(tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    """Whether `tree` is no container, or one that `is_leaf` wants kept whole."""
    return _opened(tree, is_leaf)[0] is None


def tree_flatten(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    """The leaves in order, and the spec that puts them back."""
    found: list[Any] = []
    return found, _spec_of(tree, is_leaf, found)


def _spec_of(tree: PyTree, is_leaf: IsLeaf, found: list[Any]) -> TreeSpec:
    cls, children, context = _opened(tree, is_leaf)
    if cls is None:
        found.append(tree)
        return _LEAF
    return TreeSpec(cls, context, [_spec_of(child, is_leaf, found) for child in children])


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> PyTree:
    """The inverse of `tree_flatten`."""
    if not isinstance(treespec, TreeSpec):
        raise TypeError(f"tree_unflatten: expected a TreeSpec, got {type(treespec).__name__}")
    return treespec.unflatten(leaves)


def tree_leaves(tree: PyTree, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves in order."""
    return tree_flatten(tree, is_leaf)[0]


def tree_iter(tree: PyTree, is_leaf: IsLeaf = None) -> Iterator[Any]:
    """An iterator over the leaves."""
    return iter(tree_leaves(tree, is_leaf))


def arg_tree_leaves(*args: PyTree, **kwargs: PyTree) -> list[Any]:
    """The leaves of all the arguments."""
    return tree_leaves((args, kwargs))


def tree_structure(tree: PyTree, is_leaf: IsLeaf = None) -> TreeSpec:
    """The spec alone."""
    return tree_flatten(tree, is_leaf)[1]


def tree_map(func: Function, tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """A tree of `func` applied to each leaf, and to what `rests` hold in its place."""
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec.unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)))


def tree_map_(func: Function, tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """As `tree_map`, for the effects of `func`. It returns `tree`."""
    leaves, spec = tree_flatten(tree, is_leaf)
    for parts in zip(leaves, *map(spec.flatten_up_to, rests), strict=True):
        func(*parts)
    return tree


def _test_of(selector: Any) -> Callable[[Any], Any]:
    if isinstance(selector, type | tuple | UnionType):
        return lambda leaf: isinstance(leaf, selector)
    if not callable(selector):
        raise TypeError(f"pytree: expected a type, a tuple of types or a predicate, got {selector!r}")
    return selector  # type: ignore[no-any-return]


def map_only(type_or_types_or_pred: Any, /) -> Callable[[Function], Function]:
    """A decorator that makes a function leave alone the leaves that are not of these types, or fail this test."""
    test = _test_of(type_or_types_or_pred)
    return lambda func: functools.wraps(func)(lambda leaf: func(leaf) if test(leaf) else leaf)


def tree_map_only(type_or_types_or_pred: Any, /, func: Function, tree: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """`tree_map` over some of the leaves."""
    return tree_map(map_only(type_or_types_or_pred)(func), tree, is_leaf=is_leaf)


def tree_map_only_(type_or_types_or_pred: Any, /, func: Function, tree: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """`tree_map_` over some of the leaves."""
    return tree_map_(map_only(type_or_types_or_pred)(func), tree, is_leaf=is_leaf)


def tree_all(pred: Function, tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    """Whether every leaf passes."""
    return all(map(pred, tree_leaves(tree, is_leaf)))


def tree_any(pred: Function, tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    """Whether some leaf passes."""
    return any(map(pred, tree_leaves(tree, is_leaf)))


def tree_all_only(type_or_types: Any, /, pred: Function, tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    """Whether every leaf of these types passes."""
    return all(map(pred, filter(_test_of(type_or_types), tree_leaves(tree, is_leaf))))


def tree_any_only(type_or_types: Any, /, pred: Function, tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    """Whether some leaf of these types passes."""
    return any(map(pred, filter(_test_of(type_or_types), tree_leaves(tree, is_leaf))))


def _keyed(tree: PyTree, cls: Any, children: list[Any]) -> Iterable[tuple[Any, Any]]:
    if cls is namedtuple:
        return zip(map(GetAttrKey, tree._fields), children, strict=True)
    if (with_keys := SUPPORTED_NODES[cls].flatten_with_keys) is not None:
        return with_keys(tree)[0]
    if cls.__module__ not in ("builtins", "collections"):
        raise ValueError(f"pytree: {cls} was registered without a flatten_with_keys_fn, so its leaves have no paths")
    return zip(map(MappingKey, tree) if cls in _DICTS else map(SequenceKey, range(len(tree))), children, strict=True)


def tree_leaves_with_path(tree: PyTree, is_leaf: IsLeaf = None) -> list[tuple[KeyPath, Any]]:
    """Each leaf, after the steps that lead to it."""
    cls, children, _ = _opened(tree, is_leaf)
    if cls is None:
        return [((), tree)]
    keyed = _keyed(tree, cls, children)
    return [((key, *path), leaf) for key, child in keyed for path, leaf in tree_leaves_with_path(child, is_leaf)]


def tree_flatten_with_path(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[tuple[KeyPath, Any]], TreeSpec]:
    """As `tree_flatten`, with each leaf after its path."""
    return tree_leaves_with_path(tree, is_leaf), tree_structure(tree, is_leaf)


def tree_map_with_path(func: Function, tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """As `tree_map`, but `func` gets the path first."""
    paths = (path for path, _ in tree_leaves_with_path(tree, is_leaf))
    return tree_map(lambda *parts: func(next(paths), *parts), tree, *rests, is_leaf=is_leaf)


def keystr(kp: KeyPath) -> str:
    """A path as Python would write it."""
    return "".join(map(str, kp))


def key_get(obj: Any, kp: KeyPath) -> Any:
    """What a path leads to."""
    return functools.reduce(lambda node, key: key.get(node), kp, obj)


def _get_node_type(tree: Any) -> Any:
    return namedtuple if trees.registered(tree) is trees.NAMED_TUPLE else type(tree)
