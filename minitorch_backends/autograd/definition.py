"""What a custom function consists of, and the context object that its parts share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from minitorch_backends.backend import Shape
from minitorch_backends.backend.compose import sum_to
from minitorch_backends.core.pairs import resolved
from minitorch_backends.core.storage import snapshot
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.dispatch.stack import current_stack
from minitorch_backends.func.boundary import tensor_of


class Definition(NamedTuple):
    """The static methods of a `Function`, with None for those that it lacks."""

    name: str
    forward: Callable[..., Any]
    setup_context: Callable[..., Any] | None
    backward: Callable[..., Any] | None
    jvp: Callable[..., Any] | None
    vmap: Callable[..., Any] | None
    generate_vmap_rule: bool


class FunctionCtx:
    """Carries what a custom function's derivatives need. Anything but a tensor may be stored as an attribute."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._saved: Sequence[Tensor | None] = ()
        self._saved_for_forward: Sequence[Tensor | None] = ()
        self._dirty: Sequence[Tensor] = ()
        self._non_differentiable: Sequence[Tensor] = ()
        self._materializes = True

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What was saved for the running rule, with the values that it had when `forward` ended."""
        return tuple(self._saved)

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `backward`. Inputs and outputs stay in the graph, for higher derivatives."""
        self._saved = [x if x is None else require_tensor("save_for_backward", "each argument", x) for x in tensors]

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `jvp`."""
        self._saved_for_forward = [
            x if x is None else require_tensor("save_for_forward", "each argument", x) for x in tensors
        ]

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Say that `forward` wrote to these inputs. It must return them."""
        self._dirty = [require_tensor("mark_dirty", "each argument", x) for x in tensors]

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Say that these outputs have no gradient."""
        self._non_differentiable = [require_tensor("mark_non_differentiable", "each argument", x) for x in tensors]

    def set_materialize_grads(self, value: bool) -> None:
        """With False, a gradient or tangent that is missing arrives as None, and not as zeros."""
        self._materializes = value


def as_tuple(output: Any) -> tuple[Any, ...]:
    """A function's results, whether it has one or several."""
    return output if isinstance(output, tuple) else (output,)


def shaped_like(output: Any, results: Sequence[Any]) -> Any:
    """The inverse of `as_tuple`."""
    return tuple(results) if isinstance(output, tuple) else results[0]


def position_of(item: Any, items: Sequence[Any]) -> int | None:
    """Where this very object is among `items`."""
    return next((position for position, other in enumerate(items) if other is item), None)


def refuse_writes(name: str, ctx: FunctionCtx) -> None:
    """Raise if the function wrote to an input, which under a transform is only a stand-in for its caller's."""
    if ctx._dirty:
        raise NotImplementedError(f"{name}: a Function that uses mark_dirty cannot run under a function transform")


def checked_gradients(name: str, returned: Any, shapes: Sequence[Shape | None]) -> list[Tensor | None]:
    """What `backward` returned, as one gradient for each input, summed to its shape. Non-tensors have no shape."""
    grads = returned if isinstance(returned, tuple | list) else (returned,)
    if len(grads) < len(shapes) or any(grad is not None for grad in grads[len(shapes) :]):
        raise RuntimeError(f"{name}: backward returned {len(grads)} gradients for {len(shapes)} inputs")
    checked: list[Tensor | None] = []
    for position, (grad, shape) in enumerate(zip(grads, shapes, strict=False)):
        if grad is None:
            checked.append(None)
            continue
        if shape is None:
            raise RuntimeError(f"{name}: backward returned a gradient for input {position}, which is not a tensor")
        found = require_tensor(name, f"the gradient for input {position}", grad)._read().shape
        sizes = zip(reversed(shape), reversed(found), strict=False)
        if len(shape) > len(found) or any(wanted not in (1, got) for wanted, got in sizes):
            raise RuntimeError(
                f"{name}: backward returned a gradient of shape {list(found)} for input {position}, "
                f"which has shape {list(shape)}"
            )
        value = snapshot(resolved(grad))
        checked.append(
            tensor_of(sum_to(current_stack()[grad._backend], value, shape + value.shape[len(found) :]), grad)
        )
    return checked
