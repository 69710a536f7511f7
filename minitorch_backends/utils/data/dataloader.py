"""`DataLoader`, and the iterators that run one epoch of it."""

import itertools
import multiprocessing
import pickle
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.context import BaseContext
from typing import Any, Generic

from minitorch_backends.config.selection import get_backend
from minitorch_backends.functions.random import Generator
from minitorch_backends.utils.data.collate import default_collate, default_convert
from minitorch_backends.utils.data.dataset import IterableDataset, Sample
from minitorch_backends.utils.data.fetch import Fetcher, Signal
from minitorch_backends.utils.data.pool import Pool
from minitorch_backends.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler, draw_seed
from minitorch_backends.utils.data.worker import Failure, Inheritance, Job, WorkerInfo

__all__ = ["DataLoader", "default_collate"]

_FIXED = frozenset({"dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers"})


class DataLoader(Generic[Sample]):
    """Yields a dataset in batches. `pin_memory` is a hint that changes nothing."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: BaseContext | str | None = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        in_order: bool = True,
    ) -> None:
        if num_workers < 0 or timeout < 0 or (prefetch_factor is not None and prefetch_factor < 1):
            raise ValueError(
                "DataLoader: expected num_workers >= 0, timeout >= 0 and prefetch_factor >= 1, "
                f"got {num_workers}, {timeout} and {prefetch_factor}"
            )
        if not num_workers and (prefetch_factor or persistent_workers or multiprocessing_context or timeout):
            raise ValueError(
                "DataLoader: prefetch_factor, persistent_workers, multiprocessing_context and timeout need "
                "num_workers > 0"
            )
        if isinstance(dataset, IterableDataset) and (shuffle or sampler is not None or batch_sampler is not None):
            raise ValueError("DataLoader: an IterableDataset takes no shuffle, sampler or batch_sampler")
        if sampler is not None and shuffle:
            raise ValueError("DataLoader: sampler is mutually exclusive with shuffle")
        if batch_sampler is not None and (batch_size != 1 or shuffle or sampler is not None or drop_last):
            raise ValueError(
                "DataLoader: batch_sampler is mutually exclusive with batch_size, shuffle, sampler and drop_last"
            )
        if batch_size is None and drop_last:
            raise ValueError("DataLoader: batch_size=None turns batching off, so there is no batch for drop_last")

        if isinstance(dataset, IterableDataset):
            sampler = _Endless()
        elif sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        if isinstance(multiprocessing_context, str):
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)

        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.sampler, self.batch_sampler, self.generator = sampler, batch_sampler, generator
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)
        self.num_workers, self.timeout, self.worker_init_fn = num_workers, timeout, worker_init_fn
        self.prefetch_factor = (prefetch_factor or 2) if num_workers else None
        self.multiprocessing_context, self.persistent_workers = multiprocessing_context, persistent_workers
        self.pin_memory, self.in_order = pin_memory, in_order
        self._persistent: _InWorkers | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and name in vars(self):
            raise ValueError(f"DataLoader: {name} cannot be changed after the loader is made")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        return _Source.of(self).length()

    def __iter__(self) -> Iterator[Any]:
        # The seed is drawn even with no workers, so that their number does not change any later random number.
        source, seed = _Source.of(self), draw_seed(self.generator)
        fetcher = Fetcher(
            self.dataset, self.collate_fn, self.batch_sampler is not None, self.batch_size, self.drop_last
        )
        if not self.num_workers:
            return _InProcess(source, fetcher)
        epoch = self._persistent
        if epoch is None or epoch.closed:
            epoch = _InWorkers(self, source, self._start_workers(fetcher, seed))
        if self.persistent_workers:
            self._persistent = epoch
        epoch.begin()
        return epoch

    def _start_workers(self, fetcher: Fetcher, seed: int) -> Pool:
        # A device's driver does not survive a fork.
        method = None if get_backend().shares_host_memory else "spawn"
        context = self.multiprocessing_context or multiprocessing.get_context(method)
        infos = (WorkerInfo(n, self.num_workers, seed + n, self.dataset) for n in range(self.num_workers))
        return Pool(context, (Job(Inheritance(), info, fetcher, self.worker_init_fn) for info in infos))


class _Endless:
    """The sampler of an iterable dataset, which ends by itself."""

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)


class _Source:
    """What an epoch needs of its loader. A persistent epoch that held the loader itself would keep it alive."""

    def __init__(self, requests: Iterable[Any], counted: Any) -> None:
        self.requests, self._counted = requests, counted

    @staticmethod
    def of(loader: DataLoader[Any]) -> "_Source":
        if not isinstance(loader.dataset, IterableDataset):
            requests = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
            return _Source(requests, requests)
        if loader.batch_size is None:
            return _Source(loader.sampler, loader.dataset)
        return _Source(loader.sampler, BatchSampler(loader.dataset, loader.batch_size, loader.drop_last))

    def length(self) -> int:
        return len(self._counted)


class _Epoch(Iterator[Any]):
    def __init__(self, source: _Source) -> None:
        self._source = source

    def __len__(self) -> int:
        return self._source.length()


class _InProcess(_Epoch):
    def __init__(self, source: _Source, fetcher: Fetcher) -> None:
        super().__init__(source)
        self._requests, self._fetcher = iter(source.requests), fetcher

    def __next__(self) -> Any:
        batch = self._fetcher.fetch(next(self._requests))
        if batch is Signal.EXHAUSTED:
            raise StopIteration
        return batch


class _InWorkers(_Epoch):
    """A worker gets a new request each time that one of its batches is taken, so the workers take turns."""

    def __init__(self, loader: DataLoader[Any], source: _Source, pool: Pool) -> None:
        super().__init__(source)
        self._pool, self._count, self._ahead = pool, loader.num_workers, loader.prefetch_factor or 2
        self._timeout, self._in_order, self._persistent = loader.timeout, loader.in_order, loader.persistent_workers
        self._awaited: list[int] = []
        """The worker of each request that has not been answered, oldest first."""

    @property
    def closed(self) -> bool:
        return not self._pool.close.alive

    def begin(self) -> None:
        while self._awaited:
            self._receive()
        self._requests = iter(self._source.requests)
        for worker in range(self._count):
            self._pool.send(worker, Signal.RESTART)
        for worker in list(range(self._count)) * self._ahead:
            self._ask(worker)

    def _ask(self, worker: int) -> None:
        for request in itertools.islice(self._requests, 1):
            self._pool.send(worker, request)
            self._awaited.append(worker)

    def _receive(self) -> tuple[int, bytes]:
        if self.closed:
            raise RuntimeError("DataLoader: the workers of this epoch have stopped after an error")
        candidates = self._awaited[:1] if self._in_order else dict.fromkeys(self._awaited)
        worker, reply = self._pool.receive(candidates, self._timeout)
        self._awaited.remove(worker)
        return worker, reply

    def __next__(self) -> Any:
        while self._awaited:
            worker, reply = self._receive()
            batch = pickle.loads(reply)
            if batch is Signal.EXHAUSTED:
                continue
            self._ask(worker)
            if not isinstance(batch, Failure):
                return batch
            try:
                raise batch.error
            finally:
                del batch  # Or the traceback would hold itself, and these workers, until the next collection.
        if not self._persistent:
            self._pool.close()
        raise StopIteration
