"""The layers as functions, which take their parameters as arguments."""

from typing import TYPE_CHECKING

from minitorch_backends.core.calling import exported, load, public
from minitorch_backends.nn.functional import dense

if TYPE_CHECKING:
    from minitorch_backends._stubs.nn_functional import *  # noqa: F403

for _name in ("bilinear", "cosine_similarity", "embedding", "linear", "normalize", "one_hot", "pairwise_distance"):
    # Pickle finds a function by its name in its own module, so the declared one goes back there.
    setattr(dense, _name, public("nn.functional", out=_name == "normalize")(getattr(dense, _name)))

load(__name__)
globals().update(exported("nn.functional"))
__all__ = list(exported("nn.functional"))
