"""The functions of `nn.functional` that take complex tensors, other than products and rearrangements."""

from typing import Any

from minitorch_backends.core import dtypes
from minitorch_backends.core.checks import as_ints
from minitorch_backends.core.routing import Call
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.functions.complex_rules.router import bind, formula, rule
from minitorch_backends.functions.norms import vector_norm

_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")


@formula("nn.functional.silu")
def _silu(input: Tensor, inplace: bool = False) -> Tensor:
    return input.mul_(input.sigmoid()) if inplace else input * input.sigmoid()


@rule(" ".join(f"nn.functional.{name}" for name in _DROPOUTS))
def _dropout(call: Call, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    arguments = bind(call)
    arguments.apply_defaults()
    if arguments.arguments["training"] and arguments.arguments["p"]:
        raise NotImplementedError(f"{call.name}: not supported for complex tensors in training")
    call.body(input.real, *args, **kwargs)
    return input


@formula("nn.functional.normalize")
def _normalize(input: Tensor, p: float = 2.0, dim: Any = 1, eps: float = 1e-12) -> Tensor:
    return input / vector_norm(input, p, dim, True).clamp_min(eps)


@formula("nn.functional.rms_norm")
def _rms_norm(input: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    shape = as_ints("rms_norm", "normalized_shape", normalized_shape)
    if not shape or input.shape[-len(shape) :] != shape or (weight is not None and weight.shape != shape):
        raise RuntimeError(f"rms_norm: the input must end in {list(shape)}, and a weight must have that shape")
    power = input.square().mean(tuple(range(-len(shape), 0)), True)
    result = input * (power + (dtypes.finfo(input.dtype).eps if eps is None else eps)).rsqrt()
    return result if weight is None else result * weight


@rule("nn.functional.l1_loss")
def _l1_loss(call: Call, input: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> Any:
    error = (require_tensor("l1_loss", "input", input) - require_tensor("l1_loss", "target", target)).abs()
    return call.body(error, error.new_zeros(()).expand(error.shape), *args, **kwargs)


@rule("nn.functional.triplet_margin_loss")
def _triplet_margin_loss(
    call: Call, anchor: Tensor, positive: Tensor, negative: Tensor, margin: float = 1.0, p: float = 2,
    eps: float = 1e-6, swap: bool = False, *args: Any, **kwargs: Any,
) -> Any:  # fmt: skip
    def distance(x: Tensor, y: Tensor) -> Tensor:
        return vector_norm(x - y + eps, p, -1, True)

    near, apart = distance(anchor, positive), distance(anchor, negative)
    apart = apart.minimum(distance(positive, negative)) if swap else apart
    # Three points on the real line that are as far apart have the same loss.
    return call.body(near.new_zeros(near.shape), near, apart, margin, 1, 0.0, False, *args, **kwargs)
