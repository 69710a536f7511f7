"""Linear algebra, under the names that PyTorch's `linalg` gives it."""

from typing import TYPE_CHECKING

from minitorch_backends.core.calling import exported, load

if TYPE_CHECKING:
    from minitorch_backends._stubs.linalg import *  # noqa: F403

load("minitorch_backends.functions.linalg")
globals().update(exported("linalg"))
__all__ = list(exported("linalg"))
