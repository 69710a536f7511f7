"""Which display standard output can show."""

import os
import sys

from minitorch_backends.training.display import Display, LineDisplay


def choose_display(epochs: int, steps_per_epoch: int | None) -> Display:
    """The display that suits standard output."""
    if sys.stdout.isatty() and os.environ.get("TERM") != "dumb":
        from minitorch_backends.training.live import LiveDisplay  # rich is slow to import.

        return LiveDisplay(epochs, steps_per_epoch)
    return LineDisplay(epochs, steps_per_epoch)
