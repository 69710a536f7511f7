"""Mixed precision."""

from minitorch_backends.amp.autocast_mode import autocast, custom_bwd, custom_fwd, is_autocast_available
from minitorch_backends.amp.grad_scaler import GradScaler

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]
