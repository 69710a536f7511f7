"""Softmax and cross-entropy. One pass finds a row's peak and its sum of exponentials together."""

from minitorch_backends.backend.dtypes import INT64, accumulator
from minitorch_backends.cuda.array import CudaArray, positions, scalar
from minitorch_backends.cuda.kernels.elementwise import Formula, full
from minitorch_backends.cuda.kernels.reduction import Reduction, no_results, reduce, reduce_and_rewrite, state_itself
from minitorch_backends.cuda.kernels.totals import DOT, SUM, add_pairs
from minitorch_backends.cuda.language.extend import device_function
from minitorch_backends.cuda.language.functions import exp, log, where
from minitorch_backends.cuda.language.pack import Pack, Packs, like
from minitorch_backends.cuda.launch import Source
from minitorch_backends.cuda.state import Device


@Formula
def _join_exponentials(a: Packs, b: Packs) -> Packs:
    """A state is a peak, and the sum of `exp(x - peak)`."""
    first_wins = a[0] > b[0]
    # Equal peaks may both be infinite, and then have no difference.
    fade = where(a[0] == b[0], 1, exp(-abs(a[0] - b[0])))
    return where(first_wins, a[0], b[0]), where(first_wins, a[1] + b[1] * fade, a[1] * fade + b[1])


EXPONENTIALS = Reduction(
    "exponentials", Formula(lambda x: (x[0], like(1, x[0])), "first_exponential"), _join_exponentials, no_results, "vv"
)


@device_function
def sum_of_exponentials(state: Packs) -> Pack:
    """NaN if the peak is infinite, as it is when the peak is subtracted first."""
    return state[1] + (state[0] - state[0])


@device_function
def probability(state: Packs, x: Pack) -> Pack:
    """The softmax of one element of a row."""
    return exp(x - state[0]) * (1 / sum_of_exponentials(state))


_FORWARD = {
    False: Formula(lambda state, x: probability(state, x), "softmax"),
    True: Formula(lambda state, x: x - state[0] - log(sum_of_exponentials(state)), "log_softmax"),
}
_EXPECTED, _TOTAL = DOT._replace(finish=no_results), SUM._replace(finish=no_results)
_softmax_backward = Formula(lambda state, grad, out: out * (grad - state[0]), "softmax_backward")
_log_softmax_backward = Formula(lambda state, grad, out: grad - exp(out) * state[0], "log_softmax_backward")


def softmax(device: Device, x: CudaArray, axis: int, logarithmic: bool) -> CudaArray:
    """`softmax` or `log_softmax`."""
    out = device.empty(x.shape, x.dtype)
    reduce_and_rewrite(device, EXPONENTIALS, _FORWARD[logarithmic], axis, [x], [out], [x])
    return out


def softmax_backward(device: Device, grad: CudaArray, out: CudaArray, axis: int, logarithmic: bool) -> CudaArray:
    """The gradient of `softmax` or of `log_softmax`."""
    result = device.empty(grad.shape, grad.dtype)
    if logarithmic:
        reduce_and_rewrite(device, _TOTAL, _log_softmax_backward, axis, [grad], [result], [grad, out])
    else:
        reduce_and_rewrite(device, _EXPECTED, _softmax_backward, axis, [out, grad], [result], [grad, out])
    return result


@Formula
def _first_logit(element: Packs) -> Packs:
    logit, label, target = element
    return logit, like(1, logit), where(label == target, logit, 0)


_join = _join_exponentials.function


@Formula
def _join_logits(a: Packs, b: Packs) -> Packs:
    peak, total = _join(a, b)
    return peak, total, a[2] + b[2]


@Formula
def _row_loss(state: Packs, target: Pack, ignore: Pack) -> Packs:
    log_total = log(sum_of_exponentials(state))
    return where(target == ignore, 0, log_total - (state[2] - state[0])), log_total + state[0]


@Formula
def _cross_entropy_backward(
    state: Packs, logit: Pack, label: Pack, target: Pack, ignore: Pack, grad: Pack, count: Pack
) -> Pack:
    error = probability(state, logit) - like(label == target, logit)
    return where(target == ignore, 0, error * (grad / count))


_ROW_LOSS = Reduction("cross_entropy", _first_logit, _join_logits, _row_loss, "vvv")
_MEAN_LOSS = Reduction(
    "mean_loss",
    Formula(lambda row: (row[0], like(row[1] != row[2], row[1])), "counted_loss"),
    add_pairs,
    Formula(lambda state: state[0] / state[1], "mean_loss"),
    "vi",
)
_COUNT = Reduction(
    "count", Formula(lambda row: (like(row[0] != row[1], row[0]),), "counted"), SUM.combine, state_itself
)


def cross_entropy(
    device: Device, logits: CudaArray, target: CudaArray, ignore: int, reduction: str
) -> tuple[CudaArray, CudaArray]:
    """The protocol's op."""
    rows, classes = logits.shape
    wide, column, ignored = accumulator(logits.dtype), target.unsqueeze(1), scalar(ignore, INT64)
    dtypes = [logits.dtype if reduction == "none" else wide, wide]
    results = reduce(
        device, _ROW_LOSS, logits.shape, (1,), dtypes, [logits, positions((classes,)), column], [column, ignored]
    )
    loss, log_sum_exp = (result.view((rows,), (1,)) for result in results)
    if reduction == "none":
        return loss, log_sum_exp
    if not rows:
        return full(device, (), float("nan") if reduction == "mean" else 0.0, logits.dtype), log_sum_exp
    over_rows, inputs = (_MEAN_LOSS, (loss, target, ignored)) if reduction == "mean" else (SUM, (loss,))
    return reduce(device, over_rows, (rows,), (0,), [logits.dtype], inputs)[0].view((), ()), log_sum_exp


def cross_entropy_backward(
    device: Device, grad: CudaArray, logits: CudaArray, target: CudaArray, ignore: int, reduction: str
) -> CudaArray:
    """The protocol's op. It finds each peak again, since a log-sum-exp of large logits has lost its small digits."""
    rows, classes = logits.shape
    out, ignored = device.empty(logits.shape, logits.dtype), scalar(ignore, INT64)
    if rows:
        count = reduce(device, _COUNT, (rows,), (0,), [INT64], [target, ignored])[0] if reduction == "mean" else None
        inputs: list[Source] = [
            logits, positions((classes,)), target.unsqueeze(1), ignored, grad.unsqueeze(len(grad.shape)),
            count or scalar(1, INT64),
        ]  # fmt: skip
        reduce_and_rewrite(device, EXPONENTIALS, _cross_entropy_backward, 1, [logits], [out], inputs)
    return out
