"""Modules that take the sizes of their parameters from their first input."""

from typing import Any, ClassVar

from minitorch_backends.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy

_HOOK = "lazy"  # a fixed key, which copies and pickles of the module keep


def _on_first_call(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise RuntimeError(
            f"{type(module).__name__}: initialize_parameters has left a parameter or buffer uninitialized"
        )
    del module._forward_pre_hooks[_HOOK], module._forward_pre_hooks_with_kwargs[_HOOK]
    if module.cls_to_become is not None:
        module.__class__ = module.cls_to_become


class LazyModuleMixin:
    """List this before a `Module` class. The first call runs `initialize_parameters`, and then changes the class."""

    cls_to_become: ClassVar[type[Any] | None] = None

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._forward_pre_hooks[_HOOK], self._forward_pre_hooks_with_kwargs[_HOOK] = _on_first_call, True

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Materialize and fill what is uninitialized, given the arguments of `forward`."""
        raise NotImplementedError(f"{type(self).__name__} has no initialize_parameters method")

    def has_uninitialized_params(self: Any) -> bool:
        """Whether one of the module's own parameters or buffers still waits for its shape."""
        return any(map(is_lazy, (*self._parameters.values(), *self._buffers.values())))


class LazyLayer(LazyModuleMixin):
    """A built-in layer that is made with no input features, and then forgets the tensors that depend on them."""

    def _forget(self: Any, *names: str) -> None:
        for name in names:
            if (old := getattr(self, name)) is not None:
                kind = UninitializedParameter if name in self._parameters else UninitializedBuffer
                setattr(self, name, kind(device=old.device, dtype=old.dtype))

    def _materialize(self: Any, **shapes: tuple[int, ...]) -> None:
        """Give the tensors their shapes and first values. Those from a state dict stay as they are."""
        waiting = [name for name in shapes if is_lazy(getattr(self, name))]
        loaded = {name: x for name, x in self.state_dict().items() if not is_lazy(x)}
        kept = {name: x.clone() for name, x in loaded.items()} if waiting else {}
        for name in waiting:
            getattr(self, name).materialize(shapes[name])
        if waiting:
            self.reset_parameters()
        for name, values in kept.items():
            loaded[name].copy_(values)

    def reset_parameters(self: Any) -> None:
        if not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]
