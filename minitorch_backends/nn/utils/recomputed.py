"""What the tools share that turn a parameter into an attribute which a hook computes before each call."""

from typing import Any, TypeVar

from minitorch_backends.nn.modules.module import Module
from minitorch_backends.nn.parameter import Parameter, is_lazy

AnyModule = TypeVar("AnyModule", bound=Module)


def hook_keys(module: Module, kind: type, name: str, attribute: str = "name") -> list[Any]:
    """The keys of the module's pre-hooks of this kind that compute the tensor `name`."""
    hooks = module._forward_pre_hooks.items()
    return [key for key, hook in hooks if isinstance(hook, kind) and getattr(hook, attribute) == name]


def parameter_of(op: str, module: Module, name: str) -> Parameter:
    """One of the module's own parameters, which must have values."""
    parameter: Parameter | None = module._parameters.get(name)
    if parameter is None or is_lazy(parameter):
        raise ValueError(f"{op}: {module._get_name()} has no parameter {name!r} with values")
    return parameter
