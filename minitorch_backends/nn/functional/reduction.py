"""How the losses take their operands, and turn one value for each element into their result."""

import warnings

from minitorch_backends.backend import DType
from minitorch_backends.backend.dtypes import FLOATS, HALVES
from minitorch_backends.core.promotion import common_dtype, converted, floating, widened
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.dispatch.stack import current_stack


def chosen_reduction(op: str, size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """The checked reduction. PyTorch's two older flags win over `reduction`, as they do there."""
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce not in (None, True) else "mean" if size_average in (None, True) else "sum"
        warnings.warn(f"{op}: size_average and reduce are deprecated. Pass reduction={reduction!r}.", stacklevel=4)
    if reduction not in ("mean", "none", "sum"):
        raise ValueError(f"{op}: reduction must be 'none', 'mean' or 'sum', got {reduction!r}")
    return reduction


def reduced(losses: Tensor, reduction: str, dtype: DType, total_weight: Tensor | None = None) -> Tensor:
    """The losses, their sum or their mean, in `dtype`. Under autocast they stay in float32."""
    if reduction == "mean":
        losses = losses.mean() if total_weight is None else losses.sum() / total_weight
    elif reduction == "sum":
        losses = losses.sum()
    return losses if dtype in HALVES and current_stack().layers.autocast else converted(losses, dtype)


def promoted(op: str, input: Tensor, target: Tensor, to_float: bool = False) -> tuple[Tensor, Tensor, DType]:
    """Both tensors in the dtype to compute in, and the dtype of the result. Integers need `to_float`."""
    dtype = common_dtype([require_tensor(op, "input", input), require_tensor(op, "target", target)])
    if dtype not in FLOATS and not to_float:
        raise NotImplementedError(f"{op}: expected floating point tensors, got {input.dtype} and {target.dtype}")
    dtype = floating(dtype)
    return widened(converted(input, dtype)), widened(converted(target, dtype)), dtype
