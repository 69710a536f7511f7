"""Checks that a backend computes what the reference does, and keeps the protocol's rules."""

import functools
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from minitorch_backends.backend import OPS, Backend
from minitorch_backends.debug.compare import Results, difference, download
from minitorch_backends.testing.case import Case
from minitorch_backends.testing.recipes import REFERENCE


def expected_results(case: Case, values: Sequence[Any]) -> Results:
    """What the reference computes for the op of `case` from these arguments, which it leaves as they are."""
    op = OPS[case.op]
    args = (values[0], REFERENCE, REFERENCE) if case.op == "transfer" else op.without_overwrite(values)
    return download(REFERENCE, op, getattr(REFERENCE, case.op)(*args))


@functools.lru_cache(maxsize=1)
def _standard(case: Case) -> tuple[tuple[Any, ...], Results]:
    values = case.values()
    return values, () if case.raises else expected_results(case, values)


def value_fault(backend: Backend[Any], case: Case) -> str | None:
    """What `backend` does wrong on `case`, if anything."""
    op = OPS[case.op]
    # The layouts of one row follow each other, and all but one have the same values.
    values, expected = _standard(case if case.layout == "broadcast" else replace(case, layout="", differentiable=()))
    args = case.arguments(backend, values)
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            actual = download(backend, op, getattr(backend, case.op)(*args))
            backend.synchronize()
    except Exception as error:
        if case.raises and isinstance(error, case.raises):
            return None
        raise
    if case.raises:
        return f"did not raise {case.raises.__name__}"
    fault = difference(op, values, actual, expected)
    return fault or _memory_fault(backend, case, values, args, actual)


def _memory_fault(
    backend: Backend[Any], case: Case, values: Sequence[Any], args: Sequence[Any], results: Results
) -> str | None:
    op = OPS[case.op]
    kept = [[None if i in case.overwritten else value for i, value in enumerate(call)] for call in (values, args)]
    inputs = [backend.to_numpy(array) for array in op.arrays(kept[1])]
    if any(before.tobytes() != after.tobytes() for before, after in zip(op.arrays(kept[0]), inputs, strict=True)):
        return "changed an argument that was not given up"
    if not backend.shares_host_memory or OPS[case.op].view or OPS[case.op].boundary in ("in", "out"):
        return None
    outputs = [result for result in results if result is not None]
    if any(np.may_share_memory(output, other) for output in outputs for other in inputs):
        return "a result shares memory with an argument"
    if case.op == "copy" and not outputs[0].flags.c_contiguous:
        return "the copy is not dense and row-major"
    return None
