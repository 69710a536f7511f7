"""A complex tensor's place in the graph, which is that of the real tensor that holds it.

The gradient of a real loss is `dL/d(real) + 1j * dL/d(imag)`, so it is the gradient of the pairs, read as complex.
"""

import copy
import weakref
from collections.abc import Callable
from typing import Any

from minitorch_backends.core.gradients import RemovableHandle
from minitorch_backends.core.interop import as_subclass
from minitorch_backends.core.pairs import complex_tensor, like, resolved, stored, stored_as
from minitorch_backends.core.routing import Call
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.functions.complex_rules.router import formula, rule


@rule("requires_grad requires_grad= requires_grad_ is_leaf grad_fn retain_grad retains_grad detach_ __dlpack_device__")
def _of_the_pairs(call: Call, self: Tensor, *args: Any) -> Any:
    result = call.body(stored(self), *args)
    return self if result is stored(self) else result


@formula("grad")
def _grad(self: Tensor) -> Tensor | None:
    parts = stored(self)._grad
    if parts is None:
        self._grad = None
    elif self._grad is None or stored(self._grad) is not parts:
        self._grad = like(self, parts)
    return self._grad


def _check_gradient(op: str, grad: Any, dtype: Any, shape: tuple[int, ...]) -> None:
    if require_tensor(op, "the gradient", grad).dtype != dtype or grad.shape != shape:
        raise RuntimeError(
            f"{op}: expected a {dtype} gradient of shape {list(shape)}, got {grad.dtype} of shape {list(grad.shape)}"
        )


@formula("grad=")
def _set_grad(self: Tensor, grad: Tensor | None = None) -> None:
    if grad is not None:
        _check_gradient("grad", grad, self.dtype, self.shape)
    stored(self).grad = None if grad is None else stored_as(self, grad)
    self._grad = grad


def follow(self: Tensor, parts: Tensor, conjugated: bool) -> None:
    """Bring what `self` says about itself up to date with the tensor that holds it."""
    fresh = complex_tensor(parts, conjugated)
    self._value, self._layout, self._backend = fresh._value, fresh._layout, fresh._backend


@formula("data=")
def _set_data(self: Tensor, source: Tensor) -> None:
    require_tensor("data", "the new value", source)
    if self.is_complex() and source.is_complex():
        stored(self).data = stored_as(self, source.detach())
        follow(self, stored(self), self.is_conj())
        return
    # Between real and complex, the tensor starts afresh as a leaf.
    if not self.is_leaf:
        raise RuntimeError(f"data: a {self.dtype} tensor in a graph cannot become {source.dtype}")
    if (watch := stored(self)._watch) is not None and (watch.hooks or watch.after_sink):
        raise RuntimeError(f"data: a {self.dtype} tensor with hooks cannot become {source.dtype}")
    wanted, fresh = self.requires_grad, source.detach()
    if self._storage is not None:
        self._storage.release()
    self._storage = self._tags = self._base = self._watch = self._grad = None
    if source.is_complex():
        follow(self, stored(fresh), fresh.is_conj())
    else:
        self._value, self._layout = fresh._read(), None
        self.data = fresh
    self.requires_grad_(wanted)


@formula("register_hook")
def _register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    conjugated = self.is_conj()

    def on_pairs(parts: Tensor) -> Tensor | None:
        grad = complex_tensor(parts, conjugated)
        if (result := hook(grad)) is None:
            return None
        _check_gradient("hook", result, grad.dtype, grad.shape)
        return resolved(result, conjugated)

    return stored(self).register_hook(on_pairs)


@formula("register_post_accumulate_grad_hook")
def _register_after(self: Tensor, hook: Callable[[Tensor], None]) -> RemovableHandle:
    reference = weakref.ref(self)

    def on_pairs(_: Tensor) -> None:
        if (tensor := reference()) is not None:
            hook(tensor)

    return stored(self).register_post_accumulate_grad_hook(on_pairs)


@formula("__deepcopy__")
def _deep_copy(self: Tensor, memo: dict[int, Any]) -> Tensor:
    result: Tensor = as_subclass(like(self, copy.deepcopy(stored(self), memo)), type(self))
    memo[id(self)] = result
    vars(result).update(copy.deepcopy(vars(self), memo))
    if type(self) is not Tensor:
        result.grad = None
    return result
