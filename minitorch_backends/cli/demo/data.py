"""Checks and scales labelled images, and serves them in batches."""

import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import minitorch_backends as mt
from minitorch_backends.cli.demo.files import Source, read_sources

MAX_CLASSES = 100_000
MAX_CHANNELS = 4


class Split(NamedTuple):
    """Images as (count, channels, height, width), and a class for each."""

    images: NDArray[np.float32]
    labels: NDArray[np.int64]


class Data(NamedTuple):
    """A data set, scaled so that the training pixels have mean 0 and deviation 1."""

    train: Split
    test: Split
    classes: int
    description: str
    """Tells this training data from any other, however it was stored."""


def load_data(path: Path | None) -> Data:
    """The data set at `path`, or the digits."""
    sources = read_sources(path)
    train, test = _split(*sources[:2]), _split(*sources[2:])
    if test.images.shape[1:] != train.images.shape[1:]:
        raise ValueError(
            f"{sources[2].name}: the images have shape {list(sources[2].array.shape[1:])}, "
            f"but the training images have {list(sources[0].array.shape[1:])}"
        )
    # One-hot rows say how many classes there are, even if the last never occurs.
    classes = max(int(train.labels.max()) + 1, sources[1].array[0].size)
    if test.labels.max() >= classes:
        raise ValueError(f"{sources[3].name}: has label {test.labels.max()}, but training labels end at {classes - 1}")
    checksum = zlib.crc32(train.labels.data, zlib.crc32(train.images.data))
    _standardise(train.images, test.images)
    size = "x".join(map(str, train.images.shape[1:]))
    return Data(train, test, classes, f"{len(train.labels)} images of {size}, checksum {checksum:08x}")


def _standardise(train: NDArray[np.float32], test: NDArray[np.float32]) -> None:
    mean = train.mean(dtype=np.float64)
    # In parts, because the squares are float64.
    parts = np.array_split(train.reshape(-1), 256)
    deviation = math.sqrt(sum(np.square(part - mean).sum() for part in parts) / train.size)
    for images in (train, test):
        images -= mean
        images /= np.float64(deviation or 1)


def _split(images: Source, labels: Source) -> Split:
    for name, array in (images, labels):
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{name}: expected numbers, got dtype {array.dtype}")
        if not array.size:
            raise ValueError(f"{name}: is empty, with shape {list(array.shape)}")
    split = Split(_images(*images), _labels(*labels))
    if len(split.images) != len(split.labels):
        raise ValueError(f"{labels.name}: has {len(split.labels)} labels for {len(split.images)} images")
    return split


def _images(name: str, stored: NDArray[Any]) -> NDArray[np.float32]:
    if stored.ndim == 2 and (side := math.isqrt(stored.shape[1])) ** 2 == stored.shape[1]:
        images = stored.reshape(-1, 1, side, side)
    elif stored.ndim == 3:
        images = stored[:, None]
    elif stored.ndim == 4 and min(stored.shape[1], stored.shape[3]) <= MAX_CHANNELS:
        images = stored if stored.shape[1] <= stored.shape[3] else stored.transpose(0, 3, 1, 2)
    else:
        raise ValueError(
            f"{name}: expected images of shape (N, H, W), (N, C, H, W) or (N, H, W, C) with C up to {MAX_CHANNELS}, "
            f"or flattened squares, got {list(stored.shape)}"
        )
    with np.errstate(over="ignore"):
        pixels = images.astype(np.float32, order="C")
    if not (finite := np.isfinite(pixels)).all():
        where = np.unravel_index(finite.argmin(), pixels.shape)
        raise ValueError(f"{name}: image {where[0]} has the pixel {images[where]}, which is not a finite float32")
    return pixels


def _one_hot_classes(name: str, rows: NDArray[Any]) -> NDArray[np.int64]:
    if not (valid := ((rows == 1).sum(1) == 1) & (np.count_nonzero(rows, axis=1) == 1)).all():
        raise ValueError(
            f"{name}: labels of shape {list(rows.shape)} must be one-hot, but row {valid.argmin()} is not a single 1 "
            "among zeros"
        )
    return np.asarray(rows.argmax(1), np.int64)


def _labels(name: str, stored: NDArray[Any]) -> NDArray[np.int64]:
    if stored.ndim == 2 and stored.shape[1] > 1:
        stored = _one_hot_classes(name, stored)
    if stored.ndim == 0 or stored.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name}: expected one label for each image, got shape {list(stored.shape)}")
    labels = stored.reshape(-1).astype(np.float64)
    if not (valid := (labels >= 0) & (labels < MAX_CLASSES) & (labels == np.floor(labels))).all():
        where = valid.argmin()
        raise ValueError(f"{name}: label {where} is {stored.flat[where]}, not an integer from 0 to {MAX_CLASSES - 1}")
    return labels.astype(np.int64)


class Batches:
    """One rank's share of each batch. The whole batches depend on the seed and the epoch, and not on the ranks."""

    def __init__(self, split: Split, size: int, rank: int, ranks: int, seed: int | None = None) -> None:
        self._split, self._size, self._seed, self._epoch = split, size, seed, 0
        self._share = slice(rank, None, ranks)

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass, if there is a seed."""
        self._epoch = epoch

    def __len__(self) -> int:
        return math.ceil(len(self._split.labels) / self._size)

    def __iter__(self) -> Iterator[tuple[mt.Tensor, mt.Tensor]]:
        images, labels = self._split
        order = np.arange(len(labels))
        if self._seed is not None:
            np.random.default_rng([self._seed, self._epoch]).shuffle(order)
        for start in range(0, len(order), self._size):
            if len(chosen := order[start : start + self._size][self._share]):
                yield mt.from_numpy(images[chosen]), mt.from_numpy(labels[chosen])
