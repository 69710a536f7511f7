"""Attention: cuBLAS for the products, and one kernel between them for scaling, masks, softmax and dropout.

The scores are held in full, but for as few batch entries at a time as fit the workspace.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from minitorch_backends.backend import Counter, Wanted
from minitorch_backends.backend.dtypes import BOOL, FLOAT32, accumulator
from minitorch_backends.cuda.array import CudaArray, positions, scalar
from minitorch_backends.cuda.kernels.elementwise import Formula
from minitorch_backends.cuda.kernels.matmul import matmul, matmul_into
from minitorch_backends.cuda.kernels.random import dropped, stream
from minitorch_backends.cuda.kernels.reduction import Reduction, no_results, reduce_and_rewrite
from minitorch_backends.cuda.kernels.softmax import EXPONENTIALS, probability, sum_of_exponentials
from minitorch_backends.cuda.kernels.totals import SUM
from minitorch_backends.cuda.language.extend import device_function
from minitorch_backends.cuda.language.functions import every, log, where
from minitorch_backends.cuda.language.pack import Pack, Packs, like
from minitorch_backends.cuda.launch import Source
from minitorch_backends.cuda.state import Device


class Problem(NamedTuple):
    """The arguments that the forward and backward ops share."""

    query: CudaArray
    key: CudaArray
    value: CudaArray
    mask: CudaArray | None
    causal: bool
    scale: float
    dropout_p: float
    counter: Counter | None


@device_function
def _score(product: Pack, scale: Pack, bias: Pack, allowed: Pack, key_place: Pack, last_visible: Pack) -> Pack:
    return where((allowed != 0) & (key_place <= last_visible), product * scale + bias, -math.inf)


@device_function
def _weight(state: Packs, score: Pack) -> Pack:
    return where(state[0] == -math.inf, 0, probability(state, score))


@device_function
def _maybe_dropped(x: Pack, p: Pack, boost: Pack, key: Pack, position: Pack) -> Pack:
    if every(p == 0):
        return x
    return dropped(x, p, boost, key, position)


@Formula
def _first_score(terms: Packs) -> Packs:
    return _score(*terms), like(1, terms[0])


@Formula
def _log_sum_exp(state: Packs) -> Pack:
    return where(state[0] == -math.inf, 0, state[0] + log(sum_of_exponentials(state)))


@Formula
def _attention(
    state: Packs, product: Pack, scale: Pack, bias: Pack, allowed: Pack, key_place: Pack, last_visible: Pack, p: Pack,
    boost: Pack, key: Pack, position: Pack,
) -> Pack:  # fmt: skip
    weight = _weight(state, _score(product, scale, bias, allowed, key_place, last_visible))
    return _maybe_dropped(weight, p, boost, key, position)


@Formula
def _attention_backward(
    state: Packs, weight: Pack, grad: Pack, p: Pack, boost: Pack, key: Pack, position: Pack, scale: Pack
) -> Packs:
    factor = _maybe_dropped(like(1, weight), p, boost, key, position)
    return weight * (grad * factor - state[0]) * scale, weight * factor


@Formula
def _weighted_grad(terms: Packs) -> Packs:
    weight, grad, p, boost, key, position = terms
    return (weight * _maybe_dropped(grad, p, boost, key, position),)


_SCORES = Reduction("attention", _first_score, EXPONENTIALS.combine, _log_sum_exp, "vv")
_EXPECTED_GRAD = Reduction("attention_backward", _weighted_grad, SUM.combine, no_results)


def _parts(device: Device, problem: Problem) -> Iterator[tuple[int, int, Problem]]:
    batch, heads, queries, _ = problem.query.shape
    each = heads * queries * problem.key.shape[2]
    # The backward pass holds up to four arrays of scores.
    step = max(device.workspace_bytes // (4 * each * accumulator(problem.query.dtype).itemsize), 1)
    for start in range(0, batch, step):
        stop = min(start + step, batch)
        query, key, value = (array.narrow(0, start, stop) for array in problem[:3])
        mask, counter = problem.mask, problem.counter
        if mask is not None and mask.shape[0] > 1:
            mask = mask.narrow(0, start, stop)
        if counter is not None:
            counter = Counter(counter.key, counter.offset + start * each)
        yield start, stop, problem._replace(query=query, key=key, value=value, mask=mask, counter=counter)


def _dropout_terms(problem: Problem, scores: CudaArray) -> list[Source]:
    p = problem.dropout_p if problem.counter else 0.0
    return [
        scalar(p, FLOAT32),
        scalar(1 / (1 - p), scores.dtype),
        *stream(scores.shape, problem.counter or Counter(0, 0)),
    ]


def _weights(device: Device, problem: Problem, narrow: bool, log_sum_exp: CudaArray | None) -> CudaArray:
    """The weights after dropout, in the inputs' dtype if `narrow` and else in the accumulator's."""
    query, key, _, mask = problem[:4]
    wide = accumulator(query.dtype)
    scores = matmul(device, query, key.transpose(), wide)
    queries, keys = scores.shape[2:]
    terms: list[Source] = [
        scores,
        scalar(problem.scale, wide),
        mask if mask is not None and mask.dtype != BOOL else scalar(0.0, wide),
        mask if mask is not None and mask.dtype == BOOL else scalar(True, BOOL),
        positions((keys,)),
        positions((queries, 1), 0 if problem.causal else keys),
    ]
    weights = device.empty(scores.shape, query.dtype) if narrow and wide != query.dtype else scores
    results = [log_sum_exp or device.empty((*scores.shape[:3], 1), wide)]
    rewritten = terms + _dropout_terms(problem, scores)
    reduce_and_rewrite(device, _SCORES, _attention, 3, terms, [weights], rewritten, results)
    return weights


def attention(device: Device, problem: Problem) -> tuple[CudaArray, CudaArray]:
    """The protocol's op, for arrays that are not empty."""
    query = problem.query
    out = device.empty((*query.shape[:3], problem.value.shape[3]), query.dtype)
    log_sum_exp = device.empty(query.shape[:3], accumulator(query.dtype))
    for start, stop, part in _parts(device, problem):
        weights = _weights(device, part, True, log_sum_exp.narrow(0, start, stop).unsqueeze(3))
        matmul_into(device, out.narrow(0, start, stop), weights, part.value)
    return out, log_sum_exp


def attention_backward(device: Device, grad: CudaArray, problem: Problem, wanted: Wanted) -> list[CudaArray | None]:
    """The protocol's op, for arrays that are not empty."""
    dtype = grad.dtype
    grads = [
        device.empty(array.shape, dtype) if want else None for array, want in zip(problem[:3], wanted, strict=True)
    ]
    for start, stop, part in _parts(device, problem):
        incoming = grad.narrow(0, start, stop)
        weights = _weights(device, part._replace(counter=None), False, None)
        terms = [weights, matmul(device, incoming, part.value.transpose(), weights.dtype)]
        grad_scores, used = (
            terms[::-1] if dtype == weights.dtype else (device.empty(weights.shape, dtype) for _ in terms)
        )
        inputs = [*terms, *_dropout_terms(part, weights)]
        rewritten = [*inputs, scalar(problem.scale, weights.dtype)]
        reduce_and_rewrite(device, _EXPECTED_GRAD, _attention_backward, 3, inputs, [grad_scores, used], rewritten)
        products = (grad_scores, part.key), (grad_scores.transpose(), part.query), (used.transpose(), incoming)
        for result, factors in zip(grads, products, strict=True):
            if result is not None:
                matmul_into(device, result.narrow(0, start, stop), *factors)
    return grads
