"""Progress on standard output: live on a terminal, and plain lines anywhere else."""

import collections
import time
from datetime import timedelta
from typing import TYPE_CHECKING

from minitorch_backends.debug.text import printable
from minitorch_backends.training.callback import Callback
from minitorch_backends.training.progress import Progress, Record

if TYPE_CHECKING:
    from minitorch_backends.training.trainer import Trainer

_SECONDS_BETWEEN_LINES = 30
_STEPS_FOR_SPEED = 50
_NOT_METRICS = ("epoch", "step", "lr", "samples", "seconds")


class Display(Callback):
    """Shows nothing."""

    def say(self, text: str) -> None:
        """Show a line that stays."""


class Pace:
    """Throughput and time left, from the latest steps."""

    def __init__(self, epochs: int, steps_per_epoch: int | None) -> None:
        self.epochs, self.steps_per_epoch = epochs, steps_per_epoch
        self._latest: collections.deque[Record] = collections.deque(maxlen=_STEPS_FOR_SPEED)

    def add(self, record: Record) -> None:
        """Count a step."""
        self._latest.append(record)

    def share_done(self, progress: Progress) -> float | None:
        """From 0 to 1, once the length of an epoch is known."""
        steps = self._steps(progress)
        return (progress.epoch + min(progress.step_in_epoch / steps, 1)) / self.epochs if steps else None

    def position(self, progress: Progress) -> str:
        """The epoch, and the step in it."""
        steps = self._steps(progress)
        return f"epoch {progress.epoch + 1}/{self.epochs}  step {progress.step_in_epoch}" + (
            f"/{steps}" if steps else ""
        )

    def speed(self, progress: Progress) -> str:
        """Samples a second, and the training time left."""
        seconds = sum(record["seconds"] for record in self._latest)
        text = throughput(sum(record["samples"] for record in self._latest), seconds)
        if (done := self.share_done(progress)) is None:
            return text
        steps_left = (1 - done) * self.epochs * self._steps(progress)
        return f"{text}  {timedelta(seconds=round(steps_left * seconds / len(self._latest)))} left"

    def _steps(self, progress: Progress) -> int:
        return self.steps_per_epoch or (int(progress.history[0]["step"]) if progress.history else 0)


def throughput(samples: float, seconds: float) -> str:
    """Samples a second, with decimals only if they are few."""
    rate = samples / seconds
    return f"{rate:,.{0 if rate >= 100 else 2}f} samples/s"


def metrics_text(record: Record) -> str:
    """The loss and the metrics, with their names."""
    shown = {name: value for name, value in record.items() if name not in _NOT_METRICS}
    styles = {name: ".4f" if value == 0 or 1e-3 <= abs(value) < 1e5 else ".2e" for name, value in shown.items()}
    return "  ".join(f"{printable(name)} {value:{styles[name]}}" for name, value in shown.items())


def epoch_line(record: Record, epochs: int) -> str:
    """The summary of an epoch."""
    return (
        f"epoch {record['epoch']}/{epochs}  {metrics_text(record)}  {throughput(record['samples'], record['seconds'])}"
    )


class LineDisplay(Display):
    """A line for each epoch, and now and then one within a long epoch."""

    def __init__(self, epochs: int, steps_per_epoch: int | None) -> None:
        self._pace, self._said_at = Pace(epochs, steps_per_epoch), time.monotonic()

    def say(self, text: str) -> None:
        """Print a line at once."""
        print(printable(text), flush=True)
        self._said_at = time.monotonic()

    def on_step(self, trainer: "Trainer", record: Record) -> None:
        """Break a long silence."""
        pace = self._pace
        pace.add(record)
        if time.monotonic() - self._said_at >= _SECONDS_BETWEEN_LINES:
            self.say(f"{pace.position(trainer.progress)}  {metrics_text(record)}  {pace.speed(trainer.progress)}")

    def on_epoch(self, trainer: "Trainer", record: Record) -> None:
        """Print the summary."""
        self.say(epoch_line(record, self._pace.epochs))
