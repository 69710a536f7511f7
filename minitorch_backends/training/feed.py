"""Batches from a loader, and the random state that lets another process carry on from the same place."""

import itertools
import random
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from minitorch_backends.core.dtypes import uint8
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.creation import tensor
from minitorch_backends.functions.random import Generator, default_generator

RandomState = dict[str, Any]


def sample_count(batch: Any) -> int:
    """The length of the target, or of the first tensor in it."""
    if not isinstance(batch, tuple | list) or len(batch) < 2:
        found = f"{len(batch)} items" if isinstance(batch, tuple | list) else type(batch).__name__
        raise TypeError(f"Trainer: a batch must be a tuple or list of the inputs and then the target, got {found}")
    target = batch[-1]
    while isinstance(target, Mapping | tuple | list) and target:
        target = next(iter(target.values() if isinstance(target, Mapping) else target))
    if not isinstance(target, Tensor) or not target.ndim:
        found = "a 0-d tensor" if isinstance(target, Tensor) else type(target).__name__
        raise TypeError(f"Trainer: the target must be a tensor with a row for each sample, got {found}")
    return len(target)


class Feed:
    """Hands out the batches of one optimizer step at a time.

    To resume, it replays the epoch's start from the random state of that time, and drops the batches that were used.
    That works for any loader, and costs the time to load them.
    """

    def __init__(self, loader: Iterable[Any], batches_per_step: int) -> None:
        self.loader, self._batches_per_step = loader, batches_per_step
        batch_sampler = getattr(loader, "batch_sampler", None)
        samplers = getattr(loader, "sampler", None), getattr(batch_sampler, "sampler", None)
        parts = loader, batch_sampler, *samplers, getattr(loader, "dataset", None)
        self._parts: list[Any] = list({id(part): part for part in parts}.values())
        generators = default_generator, *(getattr(part, "generator", None) for part in self._parts)
        self._generators = list(dict.fromkeys(g for g in generators if isinstance(g, Generator)))
        self._batches: Iterator[Any] = iter(())
        self._at_start = self._random_state()

    @property
    def steps(self) -> int | None:
        """How many steps an epoch takes, if the loader knows its length."""
        try:
            return -(-len(self.loader) // self._batches_per_step)  # type: ignore[arg-type]
        except TypeError:
            return None

    @property
    def generator_count(self) -> int:
        """How many generators the random state covers."""
        return len(self._generators)

    def start(self, epoch: int, steps_done: int) -> None:
        """Begin an epoch, or go back into one."""
        now = self._random_state()
        if not steps_done:
            self._at_start = now
        self._set_random_state(self._at_start)
        for part in self._parts:
            if hasattr(part, "set_epoch"):
                part.set_epoch(epoch)
        self._batches = filter(sample_count, self.loader)
        if steps_done:
            for _ in itertools.islice(self._batches, steps_done * self._batches_per_step):
                pass
            self._set_random_state(now)

    def take(self) -> list[Any]:
        """The next step's batches: fewer at the end of the epoch, and then none."""
        return list(itertools.islice(self._batches, self._batches_per_step))

    def undo_start(self) -> None:
        """Put back what starting the epoch drew, for a checkpoint before its first step."""
        self._set_random_state(self._at_start)

    def close(self) -> None:
        """Let go of the pass in progress, so that its workers end."""
        self._batches = iter(())

    def state_dict(self) -> dict[str, RandomState]:
        """The random state now and at the start of the epoch."""
        return {"now": self._random_state(), "at_start": self._at_start}

    def load_state_dict(self, state: dict[str, RandomState]) -> None:
        """Restore a `state_dict`."""
        self._at_start = state["at_start"]
        self._set_random_state(state["now"])

    def _random_state(self) -> RandomState:
        version, words, gauss = random.getstate()
        kind, keys, *rest = np.random.get_state()
        return {
            "generators": [generator.get_state().tolist() for generator in self._generators],
            "python": (version, np.array(words, np.int64), gauss),
            "numpy": (kind, np.asarray(keys, np.int64), *rest),
        }

    def _set_random_state(self, state: RandomState) -> None:
        for generator, saved in zip(self._generators, state["generators"], strict=True):
            generator.set_state(tensor(saved, dtype=uint8, device="cpu"))
        version, words, gauss = state["python"]
        random.setstate((version, tuple(words.tolist()), gauss))
        np.random.set_state(state["numpy"])
