"""The layers as functions, which take their parameters as arguments."""

from typing import TYPE_CHECKING

from minitorch_backends.core.calling import exported, load

if TYPE_CHECKING:
    from minitorch_backends._stubs.nn_functional import *  # noqa: F403

load(__name__)
globals().update(exported("nn.functional"))
__all__ = list(exported("nn.functional"))
