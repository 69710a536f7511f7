"""Runs the table on a backend."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple
from unittest import mock

from minitorch_backends.backend import OPS, Backend, Decorator, DType
from minitorch_backends.backend.versions import up_to_date
from minitorch_backends.config.selection import as_backend
from minitorch_backends.testing.case import Case
from minitorch_backends.testing.gradients import gradient_fault
from minitorch_backends.testing.table import cases
from minitorch_backends.testing.values import value_fault

_SHOWN_PER_OP = 4


class Verdict(NamedTuple):
    """How a backend did on one op."""

    op: str
    status: Literal["native", "default", "wrong"]
    """Whether it has its own body for the op or uses the protocol's, unless a check failed."""
    cases: int
    faults: tuple[str, ...]


def check_values(
    backend: str | Backend[Any], *ops: str, large: bool = True, dtypes: Iterable[DType] | None = None
) -> None:
    """Raise `AssertionError` unless `backend` agrees with the reference on `cases(*ops, large=..., dtypes=...)`."""
    backend = up_to_date(as_backend(backend))
    _assert_none(backend, faults(backend, cases(*ops, large=large, dtypes=dtypes), value_fault))


def check_gradients(backend: str | Backend[Any], *ops: str) -> None:
    """Raise `AssertionError` unless a tape over `backend` gives the ops, or all, right first and second derivatives."""
    backend = up_to_date(as_backend(backend))
    _assert_none(backend, faults(backend, (case for case in cases(*ops) if case.differentiable), gradient_fault))


def check_op(
    backend: str | Backend[Any], op: str, *, large: bool = True, dtypes: Iterable[DType] | None = None
) -> Verdict:
    """Check the values of one op, and if they are right its gradients, and report instead of raising."""
    backend, chosen = up_to_date(as_backend(backend)), cases(op, large=large, dtypes=dtypes)
    found = list(faults(backend, chosen, value_fault))
    found = found or list(faults(backend, (case for case in chosen if case.differentiable), gradient_fault))
    status: Literal["native", "default"] = "native" if is_native(backend, op) else "default"
    return Verdict(op, "wrong" if found else status, len(chosen), tuple(f"{case}: {fault}" for case, fault in found))


def is_native(backend: Backend[Any], op: str) -> bool:
    """Whether `backend`, or a backend that it passes the op on to, has its own body for it."""
    method = getattr(getattr(backend, op), "__func__", None)
    if isinstance(backend, Decorator) and method is getattr(Decorator, op):
        return is_native(backend.inner, op)
    return method is not OPS[op].default


def goes_through_host(backend: Backend[Any], op: str, dtypes: Iterable[DType] | None = None) -> bool:
    """Whether, in any small case of an op, the device under `backend` hands its values to NumPy to compute."""
    device = backend
    while isinstance(device, Decorator):
        device = device.inner
    for case in cases(op, large=False, dtypes=dtypes):
        if case.layout == "dense" and not case.raises:
            arguments = case.arguments(device)
            with mock.patch.object(device, "to_numpy", wraps=device.to_numpy) as download:
                getattr(up_to_date(device), op)(*arguments)
            if download.called:
                return True
    return False


def faults(
    backend: Backend[Any], chosen: Iterable[Case], judge: Callable[[Backend[Any], Case], str | None]
) -> Iterator[tuple[Case, str]]:
    """Each case that `judge` finds a fault in, or that raises, with what went wrong."""
    for case in chosen:
        try:
            fault = judge(backend, case)
        except Exception as error:
            fault = f"{type(error).__name__}: {error}"
        if fault is not None:
            yield case, fault


def first_few(messages: Iterable[str]) -> list[str]:
    """The first faults of one op, and a count of the rest."""
    lines = list(messages)
    rest = len(lines) - _SHOWN_PER_OP
    return lines if rest <= 0 else [*lines[:_SHOWN_PER_OP], f"and {rest} more"]


def _assert_none(backend: Backend[Any], found: Iterable[tuple[Case, str]]) -> None:
    by_op: dict[str, list[str]] = {}
    for case, fault in found:
        by_op.setdefault(case.op, []).append(f"{case}: {fault}")
    if by_op:
        lines = [line for messages in by_op.values() for line in first_few(messages)]
        raise AssertionError("\n".join([f"{backend.name} is wrong on {', '.join(by_op)}", *lines]))
