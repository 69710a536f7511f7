"""A tensor's place in the graph: leaves, `grad`, `data` and hooks."""

import weakref
from collections.abc import Callable
from typing import Any

from minitorch_backends.backend.dtypes import FLOATS
from minitorch_backends.backend.levels import Tagged, settle, without_derivatives
from minitorch_backends.core.calling import attribute, method
from minitorch_backends.core.devices import same_device
from minitorch_backends.core.routing import Encoded
from minitorch_backends.core.storage import lock, snapshot, storage_of
from minitorch_backends.core.tensor import Tensor, require_tensor, wrap
from minitorch_backends.dispatch.stack import BASE_LEVEL
from minitorch_backends.tape.graph import Node, TapeArray, Watch
from minitorch_backends.tape.mode import is_muted


def tape_tag(value: Any) -> TapeArray | None:
    """The tag of the newest tape that is still running and knows `value`."""
    while isinstance(value, Tagged):
        if type(value) is TapeArray and not value.level.ended:
            return value
        value = value.inner
    return None


@attribute()
def grad_fn(self: Tensor) -> Node | None:
    """The node of the op that made this tensor, if it was recorded."""
    tag = tape_tag(self._read())
    return None if tag is None or tag.node.step is None else tag.node


@attribute()
def is_leaf(self: Tensor) -> bool:
    """Whether no recorded op made this tensor."""
    tag = tape_tag(self._read())
    return tag is None or tag.node.step is None


def add_to_grad(tensor: Tensor, grad: Tensor) -> None:
    """Add what one backward pass has found to `tensor.grad`."""
    with lock:
        total = tensor._grad
        if total is None:
            tensor._grad = grad
        elif isinstance(total._value, Encoded) and not isinstance(grad._value, Encoded):
            # A sparse sum becomes dense.
            tensor._grad = grad + total
        elif is_muted(BASE_LEVEL):
            total.add_(grad)
        else:
            tensor._grad = total + grad


def _sink(reference: weakref.ref[Tensor]) -> Callable[[Any], None]:
    """What adds to a tensor's `grad`. The graph holds this, so it must not hold the tensor."""

    def accumulate(grad: Any) -> None:
        tensor = reference()
        if tensor is None or (tag := tape_tag(tensor._read())) is None:
            return
        if grad.shape != tag.shape or grad.dtype != tag.dtype:
            raise RuntimeError(
                f"backward: got a {grad.dtype} gradient of shape {list(grad.shape)} for a tensor that has since become "
                f"{tag.dtype} of shape {list(tag.shape)}"
            )
        add_to_grad(tensor, wrap(grad, tensor._backend))

    return accumulate


def _make_leaf(tensor: Tensor, data: Any) -> None:
    if tensor._watch is None:
        tensor._watch = Watch()
        tensor._watch.sink = _sink(weakref.ref(tensor))
    node = Node(None, (), (), data.shape, data.dtype, tensor._backend)
    node.watch = tensor._watch
    tensor._value, tensor._base, tensor._viewed_without_grad = TapeArray(data, node, BASE_LEVEL), None, False


@method()
def requires_grad_(self: Tensor, requires_grad: bool = True) -> Tensor:
    """Make this tensor a leaf that collects gradients, or a constant again."""
    value = settle(self._read())
    tag = tape_tag(value)
    if bool(requires_grad) == (tag is not None):
        return self
    if tag is not None and tag.node.step is not None:
        raise RuntimeError("requires_grad: only a leaf can stop requiring grad. Use detach() on a computed tensor.")
    if isinstance(value, Tagged) and value.level is not BASE_LEVEL:
        raise RuntimeError("requires_grad: cannot be changed on a tensor inside a function transform")
    if tag is not None:
        self._value = tag.inner
    elif value.dtype in FLOATS:
        _make_leaf(self, value)
    else:
        raise RuntimeError(f"requires_grad: only floating point tensors can require gradients, got {value.dtype}")
    return self


def set_requires_grad(self: Tensor, value: bool) -> None:
    """Assign to `requires_grad`."""
    requires_grad_(self, value)


@attribute(setter=set_requires_grad)
def requires_grad(self: Tensor) -> bool:
    """Whether gradients flow to this tensor."""
    value = self._value
    return tape_tag(self._read() if value is None else value) is not None


@method()
def detach_(self: Tensor) -> Tensor:
    """Take this tensor out of the graph."""
    if self._base is not None:
        raise RuntimeError("detach_: a view cannot be detached in place. Use detach().")
    self._value, self._retain = without_derivatives(self._read()), None
    return self


def set_data(self: Tensor, source: Tensor) -> None:
    """Move this tensor to the storage of `source`. It keeps its identity and hooks, and earlier views stay behind."""
    data, old = without_derivatives(require_tensor("data", "the new value", source)._read()), settle(self._read())
    if isinstance(old, Tagged) and (old.level is not BASE_LEVEL or isinstance(data, Tagged)):
        raise RuntimeError("data: cannot be assigned inside a function transform")
    tag = tape_tag(old)
    fits = (data.shape, data.dtype, source._backend) == (old.shape, old.dtype, self._backend)
    if tag is not None and not fits and (tag.node.step is not None or data.dtype not in FLOATS):
        raise RuntimeError(
            f"data: a {old.dtype} tensor of shape {list(old.shape)} in a graph cannot become {data.dtype} of shape "
            f"{list(data.shape)} on {source._backend.name}"
        )
    storage = storage_of(source)
    if self._storage is not None:
        self._storage.release()
    storage.add_reader(self)
    self._storage, self._layout, self._backend = storage, source._layout, source._backend
    self._value, self._tags, self._base, self._viewed_without_grad = data, None, None, False
    if tag is not None and fits:
        self._value = tag.around(data)
    elif tag is not None:
        _make_leaf(self, data)


def set_grad(self: Tensor, grad: Tensor | None = None) -> None:
    """Assign to `grad`."""
    if grad is not None:
        if grad is self:
            raise RuntimeError("grad: a tensor cannot be its own gradient")
        _check_gradient("grad", require_tensor("grad", "the gradient", grad), self)
    self._grad = grad


@attribute("grad", set_grad)
def get_grad(self: Tensor) -> Tensor | None:
    """The sum of the gradients from all backward passes so far."""
    return self._grad


def _check_gradient(op: str, grad: Tensor, like: Tensor) -> None:
    if grad.shape != like.shape or grad.dtype != like.dtype or not same_device(grad._backend, like._backend):
        raise RuntimeError(
            f"{op}: expected a {like.dtype} gradient of shape {list(like.shape)} on {like._backend.name}, "
            f"got {grad.dtype} of shape {list(grad.shape)} on {grad._backend.name}"
        )


def _node_of(op: str, tensor: Tensor) -> Node:
    tag = tape_tag(tensor._read())
    if tag is None:
        raise RuntimeError(f"{op}: this tensor does not require grad")
    return tag.node


@method()
def retain_grad(self: Tensor) -> None:
    """Fill `grad` for this computed tensor too."""
    if _node_of("retain_grad", self).step is None or self._retain is not None:
        return
    sink, watch = _sink(weakref.ref(self)), Watch()

    def follow(value: Any) -> None:
        nonlocal watch
        if (tag := tape_tag(value)) is not None:
            watch.sink = None
            watch = tag.node.watched()
            watch.sink = sink

    self._retain = follow
    follow(self._read())


@attribute()
def retains_grad(self: Tensor) -> bool:
    """Whether `retain_grad` was called on this computed tensor."""
    return self._retain is not None


class RemovableHandle:
    """Keeps a hook in a table until `remove` is called, or until the end of a `with` block."""

    def __init__(self, table: dict[Any, Any], hook: Callable[..., Any]) -> None:
        self._table = table
        self.id = object()
        table[self.id] = hook

    def remove(self) -> None:
        """Stop calling the hook."""
        self._table.pop(self.id, None)

    def __enter__(self) -> "RemovableHandle":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


@method()
def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Call `hook` with this tensor's gradient. A tensor that it returns replaces the gradient."""
    node = _node_of("register_hook", self)
    reference, device = weakref.ref(self), self._backend

    def call(value: Any) -> Any:
        tensor = reference()
        grad = wrap(value, device if tensor is None else tensor._backend)
        if (result := hook(grad)) is None:
            return snapshot(grad)
        _check_gradient("hook", require_tensor("hook", "the result", result), grad)
        return snapshot(result)

    return RemovableHandle(node.watched().hooks, call)


@method()
def register_post_accumulate_grad_hook(self: Tensor, hook: Callable[[Tensor], None]) -> RemovableHandle:
    """Call `hook` with this leaf each time that a backward pass has added to its `grad`."""
    node, reference = _node_of("register_post_accumulate_grad_hook", self), weakref.ref(self)
    if node.step is not None:
        raise RuntimeError("register_post_accumulate_grad_hook: this tensor is not a leaf")

    def call() -> None:
        if (tensor := reference()) is not None and tensor.requires_grad:
            hook(tensor)

    return RemovableHandle(node.watched().after_sink, call)
