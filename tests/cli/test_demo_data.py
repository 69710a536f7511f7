import gzip
import io
import random
import struct
import zipfile

import numpy as np
import pytest

from minitorch_backends.cli import main
from minitorch_backends.cli.demo.data import load_data

IMAGES = np.random.default_rng(0).integers(256, size=(10, 5, 5), dtype=np.uint8)
LABELS = np.arange(10, dtype=np.uint8) % 3
ARRAYS = {"x_train": IMAGES[:6], "y_train": LABELS[:6], "x_test": IMAGES[6:], "y_test": LABELS[6:]}
NAMES = "train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def folder(path, rename=str, encode=bytes):
    for name, array in zip(NAMES, ARRAYS.values(), strict=True):
        (path / rename(name)).write_bytes(encode(idx(array)))
    return path


def npz(path, save=np.savez, **changes):
    save(path / "data.npz", **{key: value for key, value in (ARRAYS | changes).items() if value is not None})
    return path / "data.npz"


def renamed(path, keys):
    np.savez(path / "other.npz", **dict(zip(keys.split(), ARRAYS.values(), strict=True)))
    return path / "other.npz"


def nested(path, inside):
    (path / inside).mkdir(parents=True)
    folder(path / inside)
    return path


def each(x=lambda images: images, y=lambda labels: labels):
    return {key: (x if key[0] == "x" else y)(value) for key, value in ARRAYS.items()}


def complaint(capsys, path):
    assert main(["train", "--data", str(path)]) == 2
    output, errors = capsys.readouterr()
    assert (output, errors.count("\n")) == ("", 1)
    assert errors.startswith(f"minitorch train: {path}")
    return errors


def test_the_digits():
    data = load_data(None)
    assert (data.train.images.shape, data.test.images.shape) == ((1437, 1, 8, 8), (360, 1, 8, 8))
    assert not {image.tobytes() for image in data.train.images} & {image.tobytes() for image in data.test.images}
    counts = np.bincount(np.concatenate([data.train.labels, data.test.labels]))
    assert counts.tolist() == [178, 182, 177, 183, 181, 182, 181, 179, 174, 180]


@pytest.mark.parametrize(
    "write",
    [
        folder,
        lambda path: folder(path, lambda name: name + ".gz", gzip.compress),
        lambda path: folder(folder(path), lambda name: name + ".gz", gzip.compress),
        lambda path: folder(path, lambda name: name + ".gz"),
        lambda path: folder(path, lambda name: name.replace("-idx", ".idx")),
        lambda path: folder(path, lambda name: "emnist-digits-" + name.replace("t10k", "test")),
        lambda path: nested(path, "raw"),
        lambda path: nested(path, "MNIST/raw"),
        lambda path: nested(nested(path, "data/MNIST/raw"), ".trash"),
        npz,
        lambda path: renamed(path, "X_train y_train X_test y_test"),
        lambda path: renamed(path, "trainX trainY testX testY"),
        lambda path: renamed(path, "Xtr Ytr Xte Yte"),
        lambda path: renamed(path, "train_images train_labels test_images test_labels"),
        lambda path: renamed(path, "train-data train-targets val-data val-targets"),
        lambda path: npz(path, x_val=IMAGES[:2], y_val=LABELS[:2], train_data=IMAGES[:1]),
        lambda path: npz(path, **each(y=lambda y: np.eye(3)[y])),
        lambda path: npz(path, y_test=np.eye(3, dtype=bool)[LABELS[6:]]),
        lambda path: npz(path, np.savez_compressed, extra=IMAGES),
        lambda path: npz(path, **each(lambda x: x[:, None], lambda y: y[:, None])),
        lambda path: npz(path, **each(lambda x: x[..., None], lambda y: y.astype(float))),
        lambda path: npz(path, **each(lambda x: np.asfortranarray(x.reshape(-1, 25), ">f8"))),
    ],
)
def test_every_way_to_store_it_gives_the_same_data(tmp_path, write):
    data = load_data(write(tmp_path))
    expected = (IMAGES[:, None] - IMAGES[:6].mean()) / IMAGES[:6].std()
    np.testing.assert_allclose(np.concatenate([data.train.images, data.test.images]), expected, atol=1e-6)
    assert [*data.train.labels, *data.test.labels] == LABELS.tolist()
    assert (data.classes, data.description) == (3, load_data(npz(tmp_path)).description)


def test_one_hot_rows_count_a_class_that_training_lacks(tmp_path):
    assert load_data(npz(tmp_path, y_train=np.eye(5)[LABELS[:6]], y_test=[0, 1, 2, 4])).classes == 5


def test_two_data_sets_under_one_folder_are_named(capsys, tmp_path):
    errors = complaint(capsys, nested(nested(tmp_path, "MNIST/raw"), "FashionMNIST/raw"))
    assert f"Name one of: {tmp_path / 'FashionMNIST/raw'}, {tmp_path / 'MNIST/raw'}" in errors


def test_channels_first_or_last(tmp_path):
    first = load_data(npz(tmp_path, **each(lambda x: np.stack([x, x // 2, x // 3], 1))))
    last = load_data(npz(tmp_path, **each(lambda x: np.stack([x, x // 2, x // 3], -1))))
    assert first.train.images.shape == (6, 3, 5, 5)
    np.testing.assert_array_equal(first.train.images, last.train.images)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_test": None}, "lacks y_test. It has: x_train, y_train, x_test"),
        ({"y_train": LABELS[:5]}, "y_train: has 5 labels for 6 images"),
        ({"y_train": [0, 1, 2, -1, 0, 0]}, "y_train: label 3 is -1"),
        ({"y_train": [0, 1, 2, 0.5, 0, 0]}, "label 3 is 0.5"),
        ({"y_train": [0, 1, 2, np.nan, 0, 0]}, "label 3 is nan"),
        ({"y_train": [0, 1, 2, 2**40, 0, 0]}, f"label 3 is {2**40}"),
        ({"y_train": np.ones((6, 2, 2))}, "got shape [6, 2, 2]"),
        ({"y_train": np.tri(6)}, "must be one-hot, but row 1 is not"),
        ({"y_train": np.eye(6) * 0.9}, "must be one-hot, but row 0 is not"),
        ({"y_train": None, "Y_train": LABELS[:6], "train_y": LABELS[:6]}, "Y_train and train_y could each be y_train"),
        ({"y_train": 1}, "got shape []"),
        ({"y_train": list("abcdef")}, "expected numbers, got dtype <U1"),
        ({"y_train": np.array([{}] * 6)}, "y_train: Object arrays cannot be loaded"),
        ({"y_test": [0, 1, 2, 3]}, "y_test: has label 3, but training labels end at 2"),
        ({"x_test": IMAGES[6:, :4]}, "x_test: the images have shape [4, 5], but the training images have [5, 5]"),
        ({"x_test": IMAGES[:0]}, "x_test: is empty"),
        ({"x_train": np.ones((6, 7))}, "got [6, 7]"),
        ({"x_train": np.ones((6, 5, 5, 5))}, "got [6, 5, 5, 5]"),
        ({"x_train": np.full((6, 5, 5), 1e300)}, "image 0 has the pixel 1e+300"),
        ({"x_test": IMAGES[6:] * np.array([1, 1, np.nan, 1])[:, None, None]}, "image 2 has the pixel nan"),
    ],
)
def test_bad_arrays(capsys, tmp_path, changes, message):
    assert message in complaint(capsys, npz(tmp_path, **changes))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "not an IDX file"),
        (b"<html>Not found", "starts with b'<htm'"),
        (idx(IMAGES)[:9], "ends inside its header"),
        (idx(IMAGES[:6])[:-1], "promises 150 bytes for shape [6, 5, 5], but there are 149"),
        (idx(IMAGES[:6]) + b"x", "there are more"),
        (gzip.compress(idx(IMAGES[:6]), mtime=0)[:-9], "ended before"),
        (b"\0\0\x08\x03" + b"\xff" * 12, "an array may have 4294967296 bytes"),
        (idx(LABELS[:6]), "got [6]"),
    ],
    ids=range(8),
)
def test_bad_idx_files(capsys, tmp_path, contents, message):
    (folder(tmp_path) / NAMES[0]).write_bytes(contents)
    errors = complaint(capsys, tmp_path)
    assert NAMES[0] in errors
    assert message in errors


def test_wrong_paths(capsys, tmp_path):
    assert "neither train-images-idx3-ubyte nor" in complaint(capsys, tmp_path)
    assert "expected a folder" in complaint(capsys, folder(tmp_path) / NAMES[0])
    assert "several data sets" in complaint(capsys, folder(tmp_path, lambda name: "other-" + name))


@pytest.mark.parametrize("shape", [(10**15,), (10**30,), (5, 5, 5)])
def test_an_npy_header_that_lies(capsys, tmp_path, shape):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(npz(tmp_path, x_train=None), "a") as archive:
        archive.writestr("x_train.npy", header.getvalue() + IMAGES[:6].tobytes())
    assert "x_train" in complaint(capsys, tmp_path / "data.npz")


@pytest.mark.parametrize("kind", ["stored", "deflated", "gzip"])
def test_random_damage_is_refused_or_harmless(tmp_path, kind):
    if kind == "gzip":
        path, victim = folder(tmp_path, encode=gzip.compress), tmp_path / NAMES[0]
    else:
        path = victim = npz(tmp_path, np.savez if kind == "stored" else np.savez_compressed)
    whole, expected, dice = victim.read_bytes(), load_data(path), random.Random(0)
    for _ in range(300):
        position = dice.randrange(len(whole))
        victim.write_bytes(whole[:position] + dice.randbytes(1) + whole[position + 1 :] * (dice.random() < 0.9))
        try:
            np.testing.assert_equal(tuple(load_data(path)), tuple(expected))
        except ValueError as error:
            assert str(error).startswith(str(path))
