"""No backend uses oneDNN, whatever `enabled` allows, and every CPU kernel is deterministic."""

import contextlib
import sys

from minitorch_backends.backends.switches import temporarily

__all__ = ["deterministic", "enabled", "flags", "is_available"]

enabled, deterministic = True, False


def is_available() -> bool:
    """False."""
    return False


def flags(enabled: bool = False, deterministic: bool = False) -> contextlib.AbstractContextManager[None]:
    """Set both switches for a block."""
    return temporarily(sys.modules[__name__], enabled=enabled, deterministic=deterministic)
