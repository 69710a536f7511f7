"""A linear layer and the cross-entropy of its logits in one call, which need not keep all logits in memory."""

import math
import re
import warnings
from dataclasses import dataclass

from minitorch_backends.core import dtypes
from minitorch_backends.core.calling import public
from minitorch_backends.core.promotion import widened
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.functions.joining import cat
from minitorch_backends.nn.functional import dense
from minitorch_backends.nn.functional.class_losses import cross_entropy
from minitorch_backends.nn.functional.operands import floats, operands
from minitorch_backends.nn.functional.reduction import chosen_reduction, reduced

_OP = "linear_cross_entropy"


@dataclass(frozen=True, slots=True)
class LinearCrossEntropyOptions:
    """Asks `linear_cross_entropy` to take a few rows at a time, and to compute their logits again for the gradient.

    A graph may always be retained, and each `acc_policy` gets the accuracy of the best.
    """

    allow_retain_graph: bool = False
    batch_chunk_size: int | None = None
    chunking_method: str | None = "auto"
    """With "aspect_ratio:n" a chunk's logits take 1/n of the memory of the input. None makes one chunk."""
    acc_policy: str = "auto"
    acc_dtype: dtypes.dtype | None = None
    """The least precision to compute in. Half types always use float32."""

    def __post_init__(self) -> None:
        size, method, dtype = self.batch_chunk_size, self.chunking_method, self.acc_dtype
        for name, is_valid in {
            "acc_policy": self.acc_policy in ("auto", "accurate", "balanced", "compact"),
            "chunking_method": method is None or re.fullmatch(r"auto|aspect_ratio(:0*[1-9]\d*)?", method),
            "batch_chunk_size": size is None or (isinstance(size, int) and size > 0),
            "acc_dtype": dtype is None or (isinstance(dtype, dtypes.dtype) and dtype.is_floating_point),
        }.items():
            if not is_valid:
                raise ValueError(f"LinearCrossEntropyOptions: {name} cannot be {getattr(self, name)!r}")


def _chunk_size(options: LinearCrossEntropyOptions, rows: Tensor, classes: int) -> int:
    if options.batch_chunk_size or options.chunking_method is None:
        return options.batch_chunk_size or max(len(rows), 1)
    return max(math.ceil(rows.numel() / max(classes, 1) / int(options.chunking_method.partition(":")[2] or 1)), 1)


def _in_chunks(
    input: Tensor, matrix: Tensor, bias: Tensor | None, target: Tensor, weight: Tensor | None, ignore: int,
    reduction: str, options: LinearCrossEntropyOptions,
) -> Tensor:  # fmt: skip
    # Imported here, so that other models do not load the recorder.
    from minitorch_backends.autograd.checkpointing import checkpoint

    dtype = dtypes.float64 if options.acc_dtype is dtypes.float64 else widened(input.new_zeros(())).dtype
    rows, classes = input.to(dtype).reshape(math.prod(input.shape[:-1]), input.shape[-1]), target.flatten()
    matrix, bias, weight = matrix.to(dtype), *(None if x is None else x.to(dtype) for x in (bias, weight))

    def chunk_losses(part: Tensor, wanted: Tensor) -> Tensor:
        return cross_entropy(dense.linear(part, matrix, bias), wanted, weight, ignore_index=ignore, reduction="none")

    size = _chunk_size(options, rows, len(matrix))
    losses = cat(
        [checkpoint(chunk_losses, *chunk) for chunk in zip(rows.split(size), classes.split(size), strict=True)]
    )
    counted = classes != ignore
    total = counted.sum() if weight is None else (weight.take(classes * counted) * counted).sum()
    return reduced(
        losses.reshape(target.shape), chosen_reduction(_OP, None, None, reduction), input._read().dtype, total
    )


@public("nn.functional")
def linear_cross_entropy(
    input: Tensor, linear_weight: Tensor, target: Tensor, *, linear_bias: Tensor | None = None,
    weight: Tensor | None = None, reduction: str = "mean", ignore_index: int | None = None,
    label_smoothing: float = 0.0, options: LinearCrossEntropyOptions | None = None,
) -> Tensor:  # fmt: skip
    """`cross_entropy` of the logits `[N, C, ...]` that a weight of `[C, ..., features]` makes of `[N, features]`."""
    outputs = require_tensor(_OP, "linear_weight", linear_weight).shape[:-1]
    if (
        not outputs
        or input.ndim not in (2, len(outputs))
        or input.ndim > 2
        or input.shape[-1] != linear_weight.shape[-1]
    ):
        raise RuntimeError(f"{_OP}: a weight of shape {list(linear_weight.shape)} does not suit {list(input.shape)}")
    if linear_bias is not None and linear_bias.shape != outputs:
        raise RuntimeError(f"{_OP}: expected a bias of shape {list(outputs)}, got {list(linear_bias.shape)}")
    shape = (*input.shape[:-1], *outputs)
    if require_tensor(_OP, "target", target).shape == shape and ignore_index is not None:
        raise RuntimeError(f"{_OP}: a target of probabilities cannot have an ignore_index")
    matrix, bias = linear_weight.flatten(0, -2), None if linear_bias is None else linear_bias.flatten()
    ignore = -100 if ignore_index is None else ignore_index
    if options is not None:
        if len(outputs) == 1 and not label_smoothing and target.shape == input.shape[:-1]:
            operands(_OP, floats(_OP, input), matrix, bias)
            return _in_chunks(input, matrix, bias, target, weight, ignore, reduction, options)
        warnings.warn(
            f"{_OP}: options need one class for each row and no smoothing, so they are not used", stacklevel=3
        )
    logits = dense.linear(input, matrix, bias).reshape(shape)
    return cross_entropy(logits, target, weight, None, ignore, None, reduction, label_smoothing)
