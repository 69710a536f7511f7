"""Runs every op on two backends, and stops at the first on which they differ."""

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from minitorch_backends.backend import Backend, Decorator, Op
from minitorch_backends.backend.versions import up_to_date
from minitorch_backends.config.selection import as_backend
from minitorch_backends.debug.calls import OpError, signature, user_line
from minitorch_backends.debug.compare import Host, Results, difference, download
from minitorch_backends.debug.saved_call import SavedCall, load_call, save_call


class ParityError(OpError):
    """Two backends gave different results for one call."""

    _call: SavedCall

    @property
    def op(self) -> str:
        """The name of the op."""
        return self._call.op.name

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the call and its inputs to a file, which `reproduce` runs again."""
        save_call(self._call, path)


class ParityBackend(Decorator):
    """Computes on `candidate`, and checks each op against `reference` on the same inputs, so errors never build up.

    Both may be settings. `rtol` replaces the relative error allowed in floats, which otherwise depends on the dtype.
    With `save_to`, the failing call is written to that file.
    """

    def __init__(
        self,
        candidate: str | Backend[Any],
        reference: str | Backend[Any],
        *,
        rtol: float | None = None,
        save_to: str | os.PathLike[str] | None = None,
    ) -> None:
        if rtol is not None and not 0 <= rtol < math.inf:
            raise ValueError(f"ParityBackend: rtol must be finite and not negative, got {rtol}")
        super().__init__(as_backend(candidate))
        self._reference = up_to_date(as_backend(reference))
        self._rtol = rtol
        self._save_to = save_to
        self.name = f"parity({self.inner.name}, {self._reference.name})"

    def intercept(self, op: Op, args: tuple[Any, ...]) -> Any:
        if op.boundary in ("out", "between"):
            return super().intercept(op, args)
        overwrites = bool(op.overwritten(args))
        values = op.map_arrays(lambda x: self._keep(x, overwrites), args)
        # The reference goes first, so that arguments that make no sense stop there and not in a raw kernel.
        expected = self._expect(op, values)
        result = super().intercept(op, args)
        actual = download(self.inner, op, result)
        fault = difference(op, values, actual, expected, self._rtol, inner_rounding=True)
        if fault is not None:
            raise self._error(op, values, fault)
        return result

    def _keep(self, x: Any, will_change: bool) -> Host:
        host = self.inner.to_numpy(x)
        return np.array(host) if will_change else host

    def _expect(self, op: Op, values: Sequence[Any]) -> Results:
        args = op.map_arrays(self._reference.from_numpy, op.without_overwrite(values))
        return download(self._reference, op, getattr(self._reference, op.name)(*args))

    def _error(self, op: Op, values: tuple[Any, ...], fault: str) -> ParityError:
        error = ParityError(
            f"{op.name}: {self.inner.name} differs from {self._reference.name}: {fault}\n"
            f"  in {signature(op, values)}\n  called from {user_line()}"
        )
        error._call = SavedCall(op, values, self.inner.name, self._reference.name, self._rtol)
        if self._save_to is not None:
            try:
                error.save(self._save_to)
                error.add_note(f"saved to {self._save_to}, which debug.reproduce runs again")
            except OSError as failure:
                error.add_note(f"not saved: {failure}")
        return error


def reproduce(
    path: str | os.PathLike[str],
    candidate: str | Backend[Any] | None = None,
    reference: str | Backend[Any] | None = None,
) -> None:
    """Run a saved call again, and raise `ParityError` if the backends still differ. They default to the saved names."""
    call = load_call(path)
    parity = ParityBackend(candidate or call.candidate, reference or call.reference, rtol=call.rtol)
    parity.intercept(call.op, call.op.map_arrays(parity.inner.from_numpy, call.args))
