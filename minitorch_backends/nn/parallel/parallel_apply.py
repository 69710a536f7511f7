"""Calling the copies of a module."""

from collections.abc import Sequence
from typing import Any

from minitorch_backends.nn.modules.module import Module
from minitorch_backends.nn.parallel.scatter_gather import Device


def parallel_apply(
    modules: Sequence[Module], inputs: Sequence[Any], kwargs_tup: Sequence[dict[str, Any]] | None = None,
    devices: Sequence[Device | None] | None = None,
) -> list[Any]:  # fmt: skip
    """Call each module with its arguments. The calls start in turn, and overlap as far as the devices queue work.

    Each runs where its tensors are: `devices` does not change what "cuda" means.
    """
    count = len(modules)
    calls = zip(modules, inputs, kwargs_tup or [{}] * count, devices or [None] * count, strict=True)
    return [
        module(*(args if isinstance(args, tuple | list) else [args]), **kwargs) for module, args, kwargs, _ in calls
    ]
