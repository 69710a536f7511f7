"""Losses over classes: cross-entropy and negative log-likelihood."""

from typing import Any

from minitorch_backends.backend.compose import cast
from minitorch_backends.backend.dtypes import INT64, UINT8
from minitorch_backends.core.calling import public
from minitorch_backends.core.checks import as_int
from minitorch_backends.core.promotion import check_same_dtype, common_device, common_dtype, widened
from minitorch_backends.core.tensor import Tensor, require_tensor, wrap
from minitorch_backends.dispatch.stack import current_stack
from minitorch_backends.functions.comparison import where
from minitorch_backends.nn.functional.operands import floats, per_channel
from minitorch_backends.nn.functional.reduction import chosen_reduction, reduced


def _class_count(op: str, input: Tensor, target: Tensor, weight: Tensor | None) -> int:
    """The size of the class axis of `[C]` or `[N, C, ...]`, once the devices and the weight are checked."""
    shape = floats(op, input)._read().shape
    common_device(op, input, require_tensor(op, "target", target), weight)
    count: int = shape[len(shape) > 1] if shape else 0
    if not count:
        raise (IndexError if len(shape) != 1 else RuntimeError)(f"{op}: input of shape {list(shape)} has no classes")
    if weight is not None and weight.shape != (count,):
        raise RuntimeError(f"{op}: expected a weight for each of {count} classes, got shape {list(weight.shape)}")
    return count


def _classes(op: str, input: Tensor, target: Tensor, count: int, ignore: int) -> Any:
    """The int64 array of `target`, each in range or ignored, in the shape of `input` without its class axis."""
    b, shape, classes = current_stack()[input._backend], input._read().shape, target._read()
    if classes.dtype not in (INT64, UINT8):
        raise RuntimeError(f"{op}: expected int64 classes as the target, got {classes.dtype}")
    wanted = (shape[0], *shape[2:]) if len(shape) > 1 else ()
    if classes.shape != wanted:
        raise (ValueError if wanted and classes.shape[:1] != wanted[:1] else RuntimeError)(
            f"{op}: input of shape {list(shape)} needs a target of shape {list(wanted)}, got {list(classes.shape)}"
        )
    return b.check_index(cast(b, classes, INT64), count, False, ignore, op)


def _picked(scores: Tensor, classes: Tensor, weight: Tensor | None, ignore: int) -> tuple[Tensor, Tensor]:
    """Minus the weighted score of each class, or 0 where it is ignored, and the sum of the weights that count."""
    axis, counted = int(scores.ndim > 1), classes != ignore
    classes = where(counted, classes, 0)
    losses = -scores.gather(axis, classes.unsqueeze(axis)).squeeze(axis)
    shares = counted.to(scores.dtype) if weight is None else where(counted, widened(weight).take(classes), 0.0)
    return where(counted, losses * shares, 0.0), shares.sum()


@public("nn.functional")
def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: bool | None = None,
    ignore_index: int = -100, reduce: bool | None = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    """Minus the log-probability in `input` of each target class. The mean is over the weights of those not ignored."""
    reduction = chosen_reduction("nll_loss", size_average, reduce, reduction)
    count, ignore = _class_count("nll_loss", input, target, weight), as_int("nll_loss", "ignore_index", ignore_index)
    check_same_dtype("nll_loss", input, weight)
    classes = wrap(_classes("nll_loss", input, target, count, ignore), input._backend)
    losses, total = _picked(widened(input), classes, weight, ignore)
    return reduced(losses, reduction, input._read().dtype, total)


@public("nn.functional")
def cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: bool | None = None,
    ignore_index: int = -100, reduce: bool | None = None, reduction: str = "mean", label_smoothing: float = 0.0,
) -> Tensor:  # fmt: skip
    """`nll_loss` of the `log_softmax` of logits. `target` holds classes, or probabilities in the shape of `input`."""
    op = "cross_entropy"
    reduction = chosen_reduction(op, size_average, reduce, reduction)
    count, ignore = _class_count(op, input, target, weight), as_int(op, "ignore_index", ignore_index)
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"{op}: label_smoothing must be between 0 and 1, got {label_smoothing}")
    x, device = input._read(), input._backend
    if target._read().shape == x.shape:
        if not target.is_floating_point() or ignore >= 0:
            raise RuntimeError(
                f"{op}: a target in the input's shape {list(x.shape)} must hold floats and cannot have an "
                f"ignore_index, got {target.dtype} and {ignore}"
            )
        probabilities = widened(target) * (1 - label_smoothing) + label_smoothing / count
        losses = _against_all_classes(_log_probabilities(input) * probabilities, weight)
        return reduced(losses, reduction, common_dtype([input, target]))
    classes = _classes(op, input, target, count, ignore)
    if weight is None and not label_smoothing:
        b = current_stack()[device]
        if len(x.shape) == 2:
            return wrap(b.cross_entropy(x, classes, ignore, reduction)[0], device)
        rows = input.movedim(int(input.ndim > 1), -1).reshape(-1, count)._read()
        loss = b.cross_entropy(rows, b.reshape(classes, rows.shape[:1]), ignore, reduction)[0]
        return wrap(b.reshape(loss, classes.shape) if reduction == "none" else loss, device)
    check_same_dtype(op, input, weight)
    scores, labels = _log_probabilities(input), wrap(classes, device)
    losses, total = _picked(scores, labels, weight, ignore)
    if label_smoothing:
        spread = where(labels != ignore, _against_all_classes(scores, weight), 0.0)
        losses = losses * (1 - label_smoothing) + spread * (label_smoothing / count)
    return reduced(losses, reduction, x.dtype, total)


def _log_probabilities(logits: Tensor) -> Tensor:
    return widened(logits).log_softmax(int(logits.ndim > 1))


def _against_all_classes(scores: Tensor, weight: Tensor | None) -> Tensor:
    """Minus the weighted sum of the scores of all classes."""
    return -(scores if weight is None else scores * per_channel(weight, scores.ndim)).sum(int(scores.ndim > 1))
