"""Making a module without filling its parameters."""

import inspect
from typing import Any

from minitorch_backends.functions.creation import empty
from minitorch_backends.functions.random import get_rng_state, set_rng_state
from minitorch_backends.nn.modules.module import Module
from minitorch_backends.nn.utils.recomputed import AnyModule


def skip_init(module_cls: type[AnyModule], *args: Any, **kwargs: Any) -> AnyModule:
    """`module_cls(*args, **kwargs)` with arbitrary values, and no random numbers drawn. It must take `device`."""
    if not issubclass(module_cls, Module) or "device" not in inspect.signature(module_cls).parameters:
        raise RuntimeError(f"skip_init: expected a Module class that takes a device, got {module_cls.__name__}")
    device, random_state = empty(0, device=kwargs.pop("device", None)).device, get_rng_state()
    module = module_cls(*args, device="meta", **kwargs)
    set_rng_state(random_state)
    return module.to_empty(device=device)
