"""The curves of a run as a picture."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from minitorch_backends.debug.text import printable
from minitorch_backends.serialization.atomic import replacing
from minitorch_backends.support.interrupts import uninterrupted
from minitorch_backends.training.callback import Callback
from minitorch_backends.training.progress import Record

if TYPE_CHECKING:
    from minitorch_backends.training.trainer import Trainer

_SUFFIXES = (".png", ".svg", ".pdf")
_SECONDS_BETWEEN_DRAWINGS = 30


class Plot(Callback):
    """Draws the loss and each metric when the run ends, and between epochs in a long one. Needs the extra `plot`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self._seconds_unseen = Path(path), 0.0
        if self.path.suffix.lower() not in _SUFFIXES or self.path.is_dir():
            raise ValueError(f"{self.path}: a plot must be a file whose name ends in one of {', '.join(_SUFFIXES)}")
        try:
            with uninterrupted():
                from matplotlib.figure import Figure
        except ImportError as error:
            raise ImportError(f"Plot: needs the extra 'plot', or 'pip install matplotlib': {error}") from None
        self._new_figure = Figure

    def on_start(self, trainer: "Trainer") -> None:
        """Find out now, and not after the run, if the folder takes no files."""
        if trainer.is_main:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not os.access(self.path.parent, os.W_OK):
                raise PermissionError(f"{self.path}: cannot write to its folder")

    def on_epoch(self, trainer: "Trainer", record: Record) -> None:
        """Draw, unless the last picture is recent."""
        self._seconds_unseen += record["seconds"]
        if self._seconds_unseen >= _SECONDS_BETWEEN_DRAWINGS:
            self.on_end(trainer)

    def on_end(self, trainer: "Trainer") -> None:
        """Draw all that the run has done, resumed parts included."""
        progress, names, self._seconds_unseen = trainer.progress, trainer._names, 0.0
        if not trainer.is_main or not progress.step:
            return
        figure = self._new_figure(figsize=(5 * len(names), 3.6), layout="constrained")
        for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
            if name == "loss":
                steps, losses = zip(*progress.loss_curve(), strict=True)
                axes.plot(steps, losses, color="C0", alpha=0.3, linewidth=0.8, label="steps")
                axes.set_yscale("log" if min(losses) > 0 else "linear")
            for key, label, color in (name, "training", "C0"), (f"val_{name}", "validation", "C1"):
                if points := [(record["step"], record[key]) for record in progress.history if key in record]:
                    axes.plot(*zip(*points, strict=True), marker=".", color=color, label=label)
            axes.set_title(printable(name), parse_math=False)
            axes.set_xlabel("step")
            axes.grid(alpha=0.3)
            if axes.lines:
                axes.legend()
        with replacing(self.path) as file:
            figure.savefig(file, format=self.path.suffix[1:].lower(), dpi=120)
