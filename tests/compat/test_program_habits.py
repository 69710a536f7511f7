"""Ways of writing that well-known training scripts rely on, and that no one function's tests would try."""

import io

import numpy as np
import pytest

import minitorch_backends as mt
from minitorch_backends import nn
from minitorch_backends.compat.scanning import problem_with


def reloaded(value):
    file = io.BytesIO()
    mt.save(value, file, format="pytorch")
    file.seek(0)
    return mt.load(file)


@pytest.mark.parametrize(
    "path",
    [
        "activation.MultiheadAttention", "container.ModuleList", "conv.Conv2d", "dropout.Dropout",
        "linear.NonDynamicallyQuantizableLinear", "normalization.LayerNorm", "pixelshuffle.PixelShuffle", "rnn.LSTM",
        "sparse.Embedding", "transformer.TransformerEncoderLayer",
    ],
)  # fmt: skip
def test_a_layer_is_found_by_its_home_in_pytorch(path):
    assert not problem_with(f"torch.nn.modules.{path}")
    assert problem_with(f"torch.nn.modules.{path}Missing")


def test_a_whole_encoder_loads_once_its_classes_and_its_activation_are_listed():
    mt.manual_seed(0)
    layer = nn.TransformerEncoderLayer(4, 2, 8)
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).eval()
    with mt.serialization.safe_globals([nn.functional.relu, *{type(part) for part in model.modules()}]):
        loaded = reloaded(model)
    x = mt.randn(3, 1, 4)
    assert loaded is not model and mt.equal(loaded(x), model(x))


def test_a_sampled_index_stands_for_a_number():
    index = mt.multinomial(mt.tensor([0.0, 0.0, 5.0]), 1)[0]
    assert ["a", "b", "c"][index] == "c"
    assert mt.Tensor([[index]]).long().tolist() == [[2]]
    assert mt.ones(1, 1).type_as(index.data).fill_(index).tolist() == [[2]]


@pytest.mark.parametrize(("columns", "expected"), [([1, 0], [[0, 5, 2], [5, 0, 5]]), (1, [[0, 5, 2], [0, 5, 5]])])
def test_a_range_picks_the_rows_of_a_write(columns, expected):
    x = mt.arange(6.0).view(2, 3)
    marked = x.clone()
    marked[:, :2] *= 0.0
    marked[range(2), mt.tensor(columns) if isinstance(columns, list) else columns] = x.max()
    assert marked.tolist() == expected


def test_an_integer_edge_list_is_normalised_between_sparse_diagonals():
    edges = np.array([[0, 1], [0, 1], [2, 0]], dtype=np.int32)
    links = mt.eye(3) + mt.sparse_coo_tensor(edges.T, mt.ones(3), (3, 3), dtype=mt.int64)
    scale = mt.diag(links.sum(1).rsqrt()).to_sparse()
    counts = np.array([[1, 2, 0], [0, 1, 0], [1, 0, 1]])
    degrees = counts.sum(1)
    np.testing.assert_allclose((scale @ links @ scale).numpy(), counts / np.sqrt(np.outer(degrees, degrees)), rtol=1e-6)


def test_a_script_asks_which_transport_suits_its_device():
    choose = mt.distributed.get_default_backend_for_device
    assert [choose(device) for device in ("cpu", "cuda:1", mt.device("cuda"))] == ["gloo", "nccl", "nccl"]
    with pytest.raises(ValueError, match="no transport serves the device meta"):
        choose("meta")
