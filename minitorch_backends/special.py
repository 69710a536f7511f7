"""Special functions, under the names that PyTorch's `special` gives them."""

from typing import TYPE_CHECKING

from minitorch_backends.core.calling import exported
from minitorch_backends.functions.arithmetic import xlogy
from minitorch_backends.functions.pointwise import erf, expm1, log1p, logit, round, sigmoid
from minitorch_backends.functions.reductions import log_softmax, logsumexp, softmax

if TYPE_CHECKING:
    from minitorch_backends._stubs.special import *  # noqa: F403

expit = sigmoid
globals().update(exported("special"))
__all__ = ["erf", "expit", "expm1", "log1p", "log_softmax", "logit", "logsumexp", "round", "softmax", "xlogy"]
__all__ += exported("special")
