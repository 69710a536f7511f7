"""A module's backward hooks, which see the gradients that pass the two ends of one call."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from minitorch_backends.autograd.function import Function
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.dispatch.grad_mode import is_grad_enabled

if TYPE_CHECKING:
    from minitorch_backends.nn.modules.module import Module

Values: TypeAlias = tuple[Any, ...]


class ModuleHook(Function):
    """Copies tensors, and sends their gradients through `visit` together."""

    @staticmethod
    def forward(ctx: Any, visit: Callable[[Values], Values], *tensors: Tensor) -> Values:
        ctx.visit = visit
        ctx.set_materialize_grads(False)
        return tuple(tensor.clone() for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Values:
        return None, *ctx.visit(grads)


def _watch(values: Values, visit: Callable[[Values], Values]) -> Values | None:
    """`values`, such that `visit` sees a gradient or None for each. None if no gradient can come."""
    places, count = [n for n, x in enumerate(values) if isinstance(x, Tensor) and x.requires_grad], len(values)
    if not places or not is_grad_enabled():
        return None

    def visit_all(grads: Values) -> Values:
        result = visit(tuple(map(dict(zip(places, grads, strict=True)).get, range(count))))
        return tuple(result[place] for place in places)

    copies = dict(zip(places, ModuleHook.apply(visit_all, *(values[place] for place in places)), strict=True))
    return tuple(copies.get(place, value) for place, value in enumerate(values))


def _replaced(grads: Values, result: Values | None) -> Values:
    if result is not None and len(result) != len(grads):
        raise RuntimeError(f"a backward hook must return {len(grads)} gradients, got {len(result)}")
    return grads if result is None else tuple(result)


class WatchedCall:
    """One call of a module. Its hooks run when the inputs' gradients are known, or at once if there will be none."""

    def __init__(self, module: "Module", pre_hooks: list[Callable[..., Any]], hooks: list[Callable[..., Any]]) -> None:
        self.module, self.pre_hooks, self.hooks = module, pre_hooks, hooks
        self.without_inputs: Values | None = None
        self.grad_output: Values | None = None

    def inputs(self, args: Values) -> Values:
        """The arguments to give to `forward`."""
        watched = _watch(args, self._run_hooks) if self.hooks else None
        self.without_inputs = (None,) * len(args) if watched is None else None
        return watched or args

    def outputs(self, output: Any) -> Any:
        """What the call is to return."""
        if not isinstance(output, Tensor | tuple):
            warnings.warn(
                f"{type(self.module).__name__}: backward hooks are not called, since they need a tensor or a tuple as "
                f"the output, got {type(output).__name__}",
                stacklevel=2,
            )
            return output
        if isinstance(output, Tensor):
            return self.outputs((output,))[0]
        if (watched := _watch(output, self._note_outputs)) is None:
            return output
        return type(output)(*watched) if hasattr(output, "_fields") else type(output)(watched)

    def _note_outputs(self, grads: Values) -> Values:
        for hook in self.pre_hooks:
            grads = _replaced(grads, hook(self.module, grads))
        self.grad_output = grads
        if self.without_inputs is not None:
            self._run_hooks(self.without_inputs)
        return grads

    def _run_hooks(self, grads: Values) -> Values:
        grad_output, self.grad_output = self.grad_output, None
        for hook in () if grad_output is None else self.hooks:
            grads = _replaced(grads, hook(self.module, grads, grad_output))
        return grads
