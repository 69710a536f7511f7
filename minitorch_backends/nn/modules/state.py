"""Loading a state dict: everything is checked before anything is changed."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.core.updates import check_writable
from minitorch_backends.dispatch.grad_mode import no_grad
from minitorch_backends.nn.parameter import Parameter, is_lazy

if TYPE_CHECKING:
    from minitorch_backends.nn.modules.module import Module

EXTRA_STATE = "_extra_state"
"""The key for what a module's own `get_extra_state` returns and its `set_extra_state` takes."""


class IncompatibleKeys(NamedTuple):
    """The keys that only the module has, and those that only the state dict has."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


def own_tensors(module: "Module") -> Iterator[tuple[str, Tensor]]:
    """What one module puts into a state dict, without its children."""
    for name, tensor in (module._parameters | module._buffers).items():
        if tensor is not None and name not in module._non_persistent_buffers_set:
            yield name, tensor


def _places(root: "Module") -> dict[str, tuple["Module", str]]:
    """The module and the name that each key stands for."""
    places = {}
    for path, module in root.named_modules(remove_duplicate=False):
        names = [name for name, _ in own_tensors(module)] + [EXTRA_STATE] * hasattr(type(module), "set_extra_state")
        places.update({f"{path}.{name}" if path else name: (module, name) for name in names})
    return places


def _mismatch(key: str, value: Any, tensor: Tensor, assign: bool) -> str | None:
    if not isinstance(value, Tensor):
        return f"{key!r} must be a Tensor, not {type(value).__name__}"
    if is_lazy(tensor):
        return None
    if is_lazy(value):
        return f"{key!r} has no values in the state dict"
    if value.shape != tensor.shape and (value.shape, tensor.shape) != ((1,), ()):
        return (
            f"size mismatch for {key!r}: the state dict has shape {list(value.shape)}, the model {list(tensor.shape)}"
        )
    if not assign:
        check_writable(f"load_state_dict: {key!r}", tensor)
    elif tensor.requires_grad and not value.is_floating_point():
        return f"{key!r} requires grad, so it cannot become {value.dtype}"
    return None


@no_grad()
def load(root: "Module", state_dict: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    """See `Module.load_state_dict`."""
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"load_state_dict: expected a mapping of names to tensors, got {type(state_dict).__name__}")
    places = _places(root)
    keys = IncompatibleKeys(
        [key for key, (module, name) in places.items() if key not in state_dict and name not in module._optional_state],
        [key for key in state_dict if key not in places],
    )
    found = [(key, module, name, state_dict[key]) for key, (module, name) in places.items() if key in state_dict]
    problems = [
        f"{kind} key(s) in state_dict: {', '.join(map(repr, listed))}"
        for kind, listed in zip(("Missing", "Unexpected"), keys, strict=True)
        if strict and listed
    ]
    for key, module, name, value in found:
        if name != EXTRA_STATE and (problem := _mismatch(key, value, _tensor(module, name), assign)):
            problems.append(problem)
    if problems:
        raise RuntimeError("\n  ".join([f"load_state_dict: cannot load into {type(root).__name__}:", *problems]))
    for _, module, name, value in found:
        if name == EXTRA_STATE:
            module.set_extra_state(value)
            continue
        tensor = _tensor(module, name)
        if is_lazy(value):
            continue
        if is_lazy(tensor):
            tensor.materialize(value.shape)
        value = value if value.shape == tensor.shape else value[0]
        if not assign:
            tensor.copy_(value)
        elif name in module._buffers:
            setattr(module, name, value)
        else:
            parameter = value if isinstance(value, Parameter) else Parameter(value, False)
            setattr(module, name, parameter.requires_grad_(tensor.requires_grad))
    return keys


def _tensor(module: "Module", name: str) -> Tensor:
    tensor: Tensor = (module._buffers if name in module._buffers else module._parameters)[name]
    return tensor
