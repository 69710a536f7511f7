"""Functions of all of a model's parameters or gradients at once."""

from collections.abc import Iterable

from minitorch_backends.core.promotion import widened
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.dispatch.grad_mode import no_grad
from minitorch_backends.functions.creation import tensor
from minitorch_backends.functions.joining import cat, stack
from minitorch_backends.functions.statistics import vector_norm


def _listed(op: str, tensors: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else [require_tensor(op, "each item", item) for item in tensors]


def _gradients(op: str, parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in _listed(op, parameters) if parameter.grad is not None]


@no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False, foreach: bool | None = None,
) -> Tensor:  # fmt: skip
    """Scale the gradients so that their joint norm is at most `max_norm`, and return the norm that they had.

    `foreach` chooses among PyTorch's implementations, and makes no difference to the result.
    """
    grads, order = _gradients("clip_grad_norm_", parameters), float(norm_type)
    if not grads:
        return tensor(0.0)
    total = vector_norm(stack([vector_norm(widened(grad), order).to(grads[0].device) for grad in grads]), order)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(f"clip_grad_norm_: the gradients have a norm of {float(total)}, so they cannot be clipped")
    scale = (float(max_norm) / (total + 1e-6)).clamp_max(1.0)
    for grad in grads:
        grad.mul_(scale.to(grad.device))
    return total.to(grads[0].dtype) if len({grad.dtype for grad in grads}) == 1 else total


@no_grad()
def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None) -> None:
    """Clamp every element of every gradient to within `clip_value` of zero. For `foreach`, see `clip_grad_norm_`."""
    for grad in _gradients("clip_grad_value_", parameters):
        grad.clamp_(-float(clip_value), float(clip_value))


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All elements in one vector."""
    return cat([parameter.flatten() for parameter in _listed("parameters_to_vector", parameters)])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make each parameter show its part of a vector from `parameters_to_vector`."""
    listed = _listed("vector_to_parameters", parameters)
    parts = require_tensor("vector_to_parameters", "vec", vec).split([parameter.numel() for parameter in listed])
    for parameter, part in zip(listed, parts, strict=True):
        parameter.data = part.view(parameter.shape)
