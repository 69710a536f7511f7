"""The base of every backend that wraps another one."""

import functools
from collections.abc import Callable
from typing import Any

from minitorch_backends.backend.memory import Loan
from minitorch_backends.backend.ops import OPS, Op
from minitorch_backends.backend.protocol import Backend
from minitorch_backends.backend.versions import up_to_date


class Decorator(Backend[Any]):
    """A backend that passes everything on to `inner`.

    Override `intercept` to handle every op alike, or single ops by name. `super().add(x, y)` goes to `intercept`.
    """

    def __init__(self, inner: Backend[Any]) -> None:
        self.inner = up_to_date(inner)
        self.name = inner.name
        self.device_type = inner.device_type
        self.device_index = inner.device_index
        self.shares_host_memory = inner.shares_host_memory

    def intercept(self, op: Op, args: tuple[Any, ...]) -> Any:
        """Run one call. `op.default(self, *args)` would run it as its parts instead, each of which comes back here."""
        return getattr(self.inner, op.name)(*args)

    def synchronize(self) -> None:
        self.inner.synchronize()

    def from_dlpack(self, source: Any, /) -> Any:
        return self.inner.from_dlpack(source)

    def is_exclusive(self, box: list[Any], /) -> bool:
        return self.inner.is_exclusive(box)

    def _on_loan(self, loan: Loan, /) -> Any:
        return self.inner._on_loan(loan)

    def _loan_of(self, x: Any, /) -> Loan | None:
        return self.inner._loan_of(x)

    def _kept_view(self, x: Any, loan: Loan, /) -> Any:
        return self.inner._kept_view(x, loan)


def _forward(op: Op) -> Callable[..., Any]:
    @functools.wraps(op.default)
    def method(self: Decorator, *args: Any) -> Any:
        return self.intercept(op, args)

    return method


for _op in OPS.values():
    setattr(Decorator, _op.name, _forward(_op))
