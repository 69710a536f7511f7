"""Reads the arrays of a data set from IDX files, an `.npz` or the digits in this package."""

import gzip
import math
import os
import re
import struct
import zipfile
import zlib
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_ARRAY_BYTES = 4 << 30

_IMAGES, _LABELS = "x|images?|imgs?|data|inputs?|features", "y|labels?|lbls?|targets?"
_TRAIN, _TEST, _VALIDATION = "train|training|tr", "test|testing|te", "val|valid|validation|dev"
_MAX_FOLDER_DEPTH = 3
_IDX_NAMES = ("train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1")
_IDX_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_GZIP_MAGIC = b"\x1f\x8b"


class Source(NamedTuple):
    """An array as it was stored, and what to call it in an error."""

    name: str
    array: NDArray[Any]


def read_sources(path: Path | None) -> list[Source]:
    """The training images and labels, then the test images and labels."""
    if path is None:
        return _digits()
    if path.is_dir():
        folder = _idx_folder(path)
        return [_read_idx(_find_idx(folder, name)) for name in _IDX_NAMES]
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such file or folder")
    if not path.is_file() or not zipfile.is_zipfile(path):
        raise ValueError(f"{path}: expected a folder of IDX files or a whole .npz file")
    return _read_npz(path)


def _digits() -> list[Source]:
    text = gzip.decompress(resources.files(__package__).joinpath("digits.csv.gz").read_bytes()).decode()
    rows = np.loadtxt(text.splitlines(), np.uint8, delimiter=",")
    held_out = np.arange(len(rows)) % 5 == 0
    parts = rows[~held_out], rows[held_out]
    return [Source("digits", array) for part in parts for array in (part[:, :-1], part[:, -1])]


def _idx_files(folder: Path, name: str) -> list[Path]:
    # Copies in the wild have a prefix, "test" for "t10k", or a dot before "idx".
    pattern = re.compile(r"(\w[\w-]*-)?" + name.replace("t10k", "(t10k|test)").replace("-idx", "[-.]idx") + "-ubyte")
    return sorted(f for f in folder.iterdir() if pattern.fullmatch(f.name.removesuffix(".gz")) and f.is_file())


def _idx_folder(top: Path) -> Path:
    """The nearest folder at or under `top` with training images, as torchvision's `MNIST/raw`, or else `top`."""
    level = [top]
    for _ in range(_MAX_FOLDER_DEPTH + 1):
        if len(found := [folder for folder in level if _idx_files(folder, _IDX_NAMES[0])]) > 1:
            raise ValueError(f"{top}: has several data sets. Name one of: {', '.join(map(str, found))}")
        if found:
            return found[0]
        inside = (child for folder in level for child in sorted(folder.iterdir()) if child.name[0] != ".")
        level = [child for child in inside if os.access(child, os.R_OK | os.X_OK) and child.is_dir()]
    return top


def _find_idx(folder: Path, name: str) -> Path:
    found = _idx_files(folder, name)
    if not found:
        raise FileNotFoundError(f"{folder}: has neither {name}-ubyte nor {name}-ubyte.gz")
    if len({file.name.removesuffix(".gz").replace(".", "-") for file in found}) > 1:
        raise ValueError(f"{folder}: has several data sets: {', '.join(file.name for file in found)}")
    return found[0]


def _read_idx(path: Path) -> Source:
    with path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek().startswith(_GZIP_MAGIC) else raw
        try:
            magic = file.read(4)
            if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_DTYPES or not 1 <= magic[3] <= 4:
                raise ValueError(f"not an IDX file: it starts with {magic!r}")
            shape, dtype = struct.unpack(f">{magic[3]}I", file.read(4 * magic[3])), np.dtype(_IDX_DTYPES[magic[2]])
            size = _checked_size(math.prod(shape) * dtype.itemsize)
            data = file.read(size)
            if len(data) < size or file.read(1):
                found = len(data) if len(data) < size else "more"
                raise ValueError(f"its header promises {size} bytes for shape {list(shape)}, but there are {found}")
            return Source(str(path), np.frombuffer(data, dtype).reshape(shape))
        except struct.error:
            raise ValueError(f"{path}: the file ends inside its header") from None
        except (OSError, EOFError, ValueError, zlib.error) as error:
            raise ValueError(f"{path}: {error}") from None


def _spellings(keys: list[str], kind: str, part: str) -> list[str]:
    """The keys that name both, in either order and any case, as X_train, train_images and trainX do."""
    pattern = re.compile(rf"({kind})[-_. ]?({part})|({part})[-_. ]?({kind})", re.IGNORECASE)
    return [key for key in keys if pattern.fullmatch(key)]


def _chosen_keys(keys: list[str]) -> list[str]:
    """The four arrays' names. Validation data stands in where there is no test data."""
    either = f"{_IMAGES}|{_LABELS}"
    held_out = _TEST if _spellings(keys, either, _TEST) else _VALIDATION
    found = {
        f"{letter}_{usual}": _spellings(keys, kind, part)
        for usual, part in (("train", _TRAIN), ("test", held_out))
        for letter, kind in (("x", _IMAGES), ("y", _LABELS))
    }
    if missing := [usual for usual, spellings in found.items() if not spellings]:
        raise ValueError(f"lacks {', '.join(missing)}. It has: {', '.join(keys[:10]) or 'nothing'}")
    for usual, spellings in found.items():
        if len(spellings) > 1 and usual not in spellings:
            raise ValueError(f"{' and '.join(spellings)} could each be {usual}. Keep one, or give it that name")
    return [usual if usual in spellings else spellings[0] for usual, spellings in found.items()]


def _read_npz(path: Path) -> list[Source]:
    name = str(path)
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            sources = []
            for key in _chosen_keys(list(members)):
                name = f"{path}: {key}"
                _checked_size(members[key].file_size)
                with archive.open(members[key]) as file:
                    sources.append(Source(name, np.lib.format.read_array(file, allow_pickle=False)))
                    if file.read(1):
                        raise ValueError(f"has more data than its shape {list(sources[-1].array.shape)} takes")
            return sources
    except Exception as error:  # zipfile and NumPy's header parser raise a dozen kinds between them.
        raise ValueError(f"{name}: {error}") from None


def _checked_size(size: int) -> int:
    if size > MAX_ARRAY_BYTES:
        raise ValueError(f"an array may have {MAX_ARRAY_BYTES} bytes, and this one claims {size}")
    return size
