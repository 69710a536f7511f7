"""Spreading arguments over the devices of one process, and collecting the results. Gradients follow."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from minitorch_backends.core.devices import device as as_device
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.joining import cat

Device: TypeAlias = int | str | as_device


def _like(container: Any, items: Any) -> Any:
    return getattr(type(container), "_make", type(container))(items)


def _shares(value: Any, devices: Sequence[Device], dim: int) -> list[Any]:
    if isinstance(value, Tensor):
        return [
            part.to(as_device(device)) for part, device in zip(value.chunk(len(devices), dim), devices, strict=False)
        ]
    if not isinstance(value, tuple | list | dict) or not value:
        return [value] * len(devices)
    # A small batch gives fewer shares than there are devices.
    items = value.items() if isinstance(value, dict) else value
    return [_like(value, share) for share in zip(*(_shares(item, devices, dim) for item in items), strict=False)]


def scatter(inputs: Any, target_gpus: Sequence[Device], dim: int = 0) -> Sequence[Any]:
    """One share for each device. Tensors, also in tuples, lists and dicts, are split, and all else is repeated."""
    shares = _shares(inputs, target_gpus, dim)
    return tuple(shares) if isinstance(inputs, Tensor) else shares


def scatter_kwargs(
    inputs: Sequence[Any], kwargs: dict[str, Any] | None, target_gpus: Sequence[Device], dim: int = 0
) -> tuple[tuple[Any, ...], tuple[dict[str, Any], ...]]:
    """`scatter` for the arguments of a call."""
    shares = _shares((tuple(inputs), kwargs or {}), target_gpus, dim) if inputs or kwargs else [((), {})]
    return tuple(args for args, _ in shares), tuple(keywords for _, keywords in shares)


def gather(outputs: Sequence[Any], target_device: Device, dim: int = 0) -> Any:
    """Results of one structure, with their tensors joined along `dim`. Scalars become a vector."""
    first = outputs[0]
    if first is None:
        return None
    if isinstance(first, Tensor):
        return cat([(x if x.ndim else x[None]).to(as_device(target_device)) for x in outputs], dim)
    if not isinstance(first, tuple | list | dict):
        raise TypeError(
            f"gather: results must be tensors, or tuples, lists or dicts of them, got {type(first).__name__}"
        )
    if any(len(output) != len(first) for output in outputs):
        raise ValueError("gather: the results differ in length")
    if isinstance(first, dict):
        return type(first)((key, gather([output[key] for output in outputs], target_device, dim)) for key in first)
    return _like(first, (gather(parts, target_device, dim) for parts in zip(*outputs, strict=True)))
