"""Ops whose derivatives their author writes."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from minitorch_backends.autograd.applying import call
from minitorch_backends.autograd.definition import Definition, FunctionCtx, as_tuple, shaped_like
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.dispatch.grad_mode import is_grad_enabled, no_grad

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class Function:
    """Subclass this with static methods, and call `apply`.

    Either `forward(ctx, *inputs)` fills the context, or `forward(*inputs)` takes none and
    `setup_context(ctx, inputs, output)` does. Each transform then needs its rule, and raises without it:

    - `backward(ctx, *output_gradients)`, also called `vjp`, returns a gradient or None for each input.
    - `jvp(ctx, *input_tangents)` returns a tangent for each output.
    - `vmap(info, in_dims, *inputs)` returns `(output, out_dims)`. `generate_vmap_rule = True` maps the other methods
      instead. Both need `setup_context`.
    """

    generate_vmap_rule: ClassVar[bool] = False

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run the function."""
        function = _definition(cls)
        if function.setup_context:
            bound = inspect.signature(function.forward).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        if kwargs:
            raise TypeError(f"{function.name}: apply takes positional arguments only, got {min(kwargs)!r}")
        return call(function, args, tuple(isinstance(x, Tensor) and x.requires_grad for x in args))[0]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(
            f"{type(self).__name__}: a Function is not called through an instance. Use its apply method."
        )


def _definition(cls: type[Function]) -> Definition:
    forward, setup_context, backward, vjp, jvp, vmap = (
        getattr(cls, name, None) for name in ("forward", "setup_context", "backward", "vjp", "jvp", "vmap")
    )
    if forward is None:
        raise NotImplementedError(f"{cls.__name__}: a Function needs a static method forward")
    if backward and vjp:
        raise RuntimeError(f"{cls.__name__}: backward and vjp are two names for one rule. Define only one.")
    if vmap and cls.generate_vmap_rule:
        raise RuntimeError(f"{cls.__name__}: set generate_vmap_rule or define vmap, but not both")
    return Definition(cls.__name__, forward, setup_context, backward or vjp, jvp, vmap, cls.generate_vmap_rule)


class OnceDifferentiable(Function):
    """Passes its first argument on, and raises if a gradient for any argument has to come back through it."""

    generate_vmap_rule = True

    @staticmethod
    def forward(result: Tensor, *sources: Tensor) -> Tensor:
        return result

    @staticmethod
    def setup_context(ctx: FunctionCtx, inputs: tuple[Any, ...], output: Tensor) -> None:
        """Nothing is needed."""

    @staticmethod
    def backward(ctx: FunctionCtx, grad: Tensor) -> None:
        raise RuntimeError("backward: trying to differentiate twice a function that is marked @once_differentiable")


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `backward` that cannot itself be differentiated, so that trying raises and gives no wrong number."""

    @functools.wraps(backward)
    def guarded(ctx: FunctionCtx, *grads: Any) -> Any:
        with no_grad():
            returned = backward(ctx, *grads)
        sources = [x for x in (*grads, *ctx.saved_tensors) if x is not None and x.requires_grad]
        if not sources or not is_grad_enabled():
            return returned
        results = [OnceDifferentiable.apply(x, *sources) if isinstance(x, Tensor) else x for x in as_tuple(returned)]
        return shaped_like(returned, results)

    return guarded
