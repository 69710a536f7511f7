"""Making one batch, in the main process or in a worker."""

import enum
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.creation import tensor
from minitorch_backends.utils.data.collate import collate_tensor_fn, default_collate, default_collate_fn_map
from minitorch_backends.utils.data.dataset import IterableDataset, Subset, TensorDataset, samples_at
from minitorch_backends.utils.data.sampler import BatchSampler


class Signal(enum.Enum):
    """Messages that no index or batch can be mistaken for, even after pickling."""

    RESTART = enum.auto()
    EXHAUSTED = enum.auto()
    STOP = enum.auto()


class Fetcher:
    """Turns what the sampler yields into a batch. For an iterable dataset, any request gives the next batch."""

    def __init__(
        self, dataset: Any, collate: Callable[[Any], Any], batched: bool, batch_size: int | None, drop_last: bool
    ) -> None:
        self.dataset, self._collate, self._batched = dataset, collate, batched
        self._batch_size, self._drop_last = batch_size, drop_last
        self._stream: Iterator[Any] | None = None

    def restart(self) -> None:
        """Begin another epoch."""
        self._stream = None

    def fetch(self, request: Any) -> Any:
        """The batch, or `Signal.EXHAUSTED` at the end of an iterable dataset."""
        try:
            return self._next_in_stream() if isinstance(self.dataset, IterableDataset) else self._by_index(request)
        except StopIteration as error:
            # Passed on, it would end the epoch early without a word.
            raise RuntimeError("DataLoader: the dataset or collate_fn raised StopIteration") from error

    def _next_in_stream(self) -> Any:
        if self._stream is None:
            size = self._batch_size
            self._stream = iter(self.dataset if size is None else BatchSampler(self.dataset, size, self._drop_last))
        samples = next(self._stream, Signal.EXHAUSTED)
        return samples if samples is Signal.EXHAUSTED else self._collate(samples)

    def _by_index(self, request: Any) -> Any:
        if not self._batched:
            return self._collate(self.dataset[request])
        stacks = self._collate is default_collate and default_collate_fn_map.get(Tensor) is collate_tensor_fn
        if stacks and (batch := _gathered(self.dataset, request)) is not None:
            return batch
        return self._collate(samples_at(self.dataset, request))


def _gathered(dataset: Any, indices: Any) -> list[Tensor] | None:
    """The default batch in one op for each tensor, if `dataset` is a `TensorDataset` or a subset of one."""
    source = dataset
    while type(source) is Subset:
        source = source.dataset
    if type(source) is not TensorDataset or not isinstance(indices, list):
        return None
    while dataset is not source:
        dataset, indices = dataset.dataset, [dataset.indices[index] for index in indices]
    if not indices or not set(map(type, indices)) <= {int, np.int64, np.int32}:
        return None
    rows = np.array(indices, np.int64)
    return [column[tensor(rows, device=column._backend)] for column in source.tensors]
