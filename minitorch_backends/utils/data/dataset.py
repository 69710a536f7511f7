"""Datasets: collections of samples, read by index or in sequence."""

import bisect
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.functions.random import Generator
from minitorch_backends.utils.data.sampler import permutation

__all__ = [
    "ChainDataset",
    "ConcatDataset",
    "Dataset",
    "IterableDataset",
    "StackDataset",
    "Subset",
    "TensorDataset",
    "random_split",
]

Sample = TypeVar("Sample", covariant=True)


class Dataset(Generic[Sample]):
    """A subclass defines `__getitem__` and usually `__len__`. If it has `__getitems__`, that reads whole batches."""

    def __getitem__(self, index: Any) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} has no __getitem__ method")

    def __add__(self, other: "Dataset[Sample]") -> "Dataset[Sample]":
        return ConcatDataset([self, other])


class IterableDataset(Dataset[Sample], Iterable[Sample]):
    """A subclass defines `__iter__`. Each worker process runs it, and can pick its share by `get_worker_info`."""

    def __add__(self, other: Dataset[Sample]) -> Dataset[Sample]:
        return ChainDataset([self, other])


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Each sample is one row from each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        sizes = [require_tensor("TensorDataset", "each argument", tensor).size(0) for tensor in tensors]
        if len(set(sizes)) > 1:
            raise AssertionError(f"TensorDataset: Size mismatch between tensors, whose first dimensions are {sizes}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return self.tensors[0].size(0)


def samples_at(dataset: Any, indices: Iterable[Any]) -> list[Any]:
    """Several samples, read in one call if the dataset can."""
    if read_many := getattr(dataset, "__getitems__", None):
        samples: list[Any] = read_many(indices)
        return samples
    return [dataset[index] for index in indices]


class StackDataset(Dataset[Any]):
    """Each sample is one from each dataset: a tuple of them, or a dict if the datasets are given by keyword."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise ValueError("StackDataset: expected at least one dataset, and all by position or all by keyword")
        self.datasets: Any = args or kwargs
        if len(set(sizes := [len(part) for part in self._parts()])) > 1:
            raise ValueError(f"StackDataset: Size mismatch between datasets, whose lengths are {sizes}")

    def _parts(self) -> list[Any]:
        return list(self.datasets.values() if isinstance(self.datasets, dict) else self.datasets)

    def _sample(self, values: Iterable[Any]) -> Any:
        return dict(zip(self.datasets, values, strict=True)) if isinstance(self.datasets, dict) else tuple(values)

    def __getitem__(self, index: Any) -> Any:
        return self._sample([part[index] for part in self._parts()])

    def __getitems__(self, indices: list[Any]) -> list[Any]:
        return list(map(self._sample, zip(*[samples_at(part, indices) for part in self._parts()], strict=True)))

    def __len__(self) -> int:
        return len(self._parts()[0])


class Subset(Dataset[Sample]):
    """The samples of a dataset at some indices."""

    def __init__(self, dataset: Dataset[Sample], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> Sample:
        return self.dataset[[self.indices[i] for i in index] if isinstance(index, list) else self.indices[index]]

    def __getitems__(self, indices: Iterable[int]) -> list[Sample]:
        if type(self).__getitem__ is not Subset.__getitem__:
            return [self[index] for index in indices]
        return samples_at(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[Sample]):
    """Several indexed datasets, one after another."""

    def __init__(self, datasets: Iterable[Dataset[Sample]]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not self.datasets or any(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise AssertionError("ConcatDataset: expected one or more datasets, and no IterableDataset")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> Sample:
        if not -len(self) <= index < len(self):
            error = ValueError if index < 0 else IndexError
            raise error(f"ConcatDataset: index {index} is out of range for {len(self)} samples")
        index = index % len(self)
        which = bisect.bisect_right(self.cumulative_sizes, index)
        sample: Sample = self.datasets[which][index - (self.cumulative_sizes[which - 1] if which else 0)]
        return sample

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[Sample]):
    """Several iterable datasets, one after another."""

    def __init__(self, datasets: Iterable[Dataset[Sample]]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not all(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise AssertionError("ChainDataset: every dataset must be an IterableDataset")

    def __iter__(self) -> Iterator[Sample]:
        return itertools.chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


def random_split(dataset: Any, lengths: Sequence[float], generator: Generator | None = None) -> list[Subset[Any]]:
    """Disjoint random subsets with these lengths, or with these fractions of the whole if they add up to 1."""
    total, sizes = len(dataset), list[Any](lengths)
    if math.isclose(sum(sizes), 1) and min(sizes) >= 0:
        sizes = [math.floor(total * fraction) for fraction in sizes]
        for position in range(total - sum(sizes)):
            sizes[position % len(sizes)] += 1
        if 0 in sizes:
            warnings.warn(f"random_split: the split at index {sizes.index(0)} is empty", stacklevel=2)
    if sum(sizes) != total or any(size < 0 for size in sizes):
        raise ValueError(f"random_split: lengths must be at least 0 and add up to 1 or {total}, got {list(lengths)}")
    order = permutation(total, generator)
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [Subset(dataset, order[start:stop]) for start, stop in bounds]
