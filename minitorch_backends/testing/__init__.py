"""The conformance suite: one table of cases that any backend can run. Also helpers for users' tests."""

from minitorch_backends.testing.case import Case
from minitorch_backends.testing.closeness import assert_close, make_tensor
from minitorch_backends.testing.suite import Verdict, check_gradients, check_op, check_values
from minitorch_backends.testing.table import cases

__all__ = ["Case", "Verdict", "assert_close", "cases", "check_gradients", "check_op", "check_values", "make_tensor"]
