"""Lazy modules, random layers, and what the rarer layers do on every backend."""

import copy
import pickle

import pytest

import minitorch_backends as mt
from minitorch_backends import nn
from minitorch_backends.nn import functional as F


def lazy_model():
    return nn.Sequential(nn.LazyConv1d(3, 2), nn.LazyBatchNorm1d(), nn.Flatten(), nn.LazyLinear(2))


@pytest.mark.parametrize(
    "duplicate", [lambda model: model, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_an_optimizer_made_before_the_first_call_trains_a_lazy_model(duplicate):
    model = duplicate(lazy_model().double())
    optimizer, weight = mt.optim.SGD(model.parameters(), 0.1), model[3].weight
    optimizer.zero_grad()
    model(mt.randn(4, 2, 5, dtype=mt.float64)).square().sum().backward()
    before = weight.clone()
    optimizer.step()
    assert model[3].weight is weight and type(weight) is nn.Parameter and not mt.equal(weight, before)
    assert [type(layer) for layer in model] == [nn.Conv1d, nn.BatchNorm1d, nn.Flatten, nn.Linear]
    assert weight.shape == (2, 12) and not any(layer._forward_pre_hooks for layer in model)


def test_a_lazy_model_takes_its_shapes_from_a_state_dict():
    source, model, x = lazy_model(), lazy_model(), mt.randn(4, 2, 5)
    model.load_state_dict(source.state_dict())
    assert model[0].has_uninitialized_params()
    source(x)
    with pytest.raises(RuntimeError, match="has no values"):
        source.load_state_dict(model.state_dict())
    model.load_state_dict(source.state_dict())
    assert mt.equal(model.eval()(x), source.eval()(x)) and repr(model) == repr(source)


def test_a_partly_loaded_lazy_layer_keeps_what_was_loaded():
    layer = nn.LazyLinear(2)
    layer.load_state_dict({"bias": mt.tensor([5.0, 6.0])}, strict=False)
    assert layer(mt.zeros(3)).tolist() == [5, 6] and layer.weight.all()


@pytest.mark.parametrize("use", [mt.sum, nn.init.zeros_, mt.Tensor.numel, lambda x: mt.ones(1) * x, lambda x: x + 1])
def test_an_uninitialized_parameter_has_no_values(use):
    with pytest.raises(ValueError, match="no values yet"):
        use(nn.UninitializedParameter())


@pytest.mark.parametrize(("name", "shape"), [("alpha_dropout", (40000,)), ("feature_alpha_dropout", (200, 200, 2))])
def test_alpha_dropout_keeps_the_mean_and_the_variance(name, shape):
    out = getattr(F, name)(mt.randn(shape), 0.3, True)
    dropped = (out + 1.0595).abs() < 1e-4
    assert abs(out.mean()) < 0.03 and abs(out.var() - 1) < 0.03 and abs(dropped.float().mean() - 0.3) < 0.02
    assert name == "alpha_dropout" or (dropped[..., 0] != dropped[..., 1]).sum() < 20


def test_rrelu_draws_a_slope_for_each_element():
    x = mt.full((4000,), -2.0, requires_grad=True)
    out = nn.RReLU(0.1, 0.5)(x)
    out.sum().backward()
    assert mt.allclose(out, x * x.grad) and 0.1 <= x.grad.min() < 0.11 and 0.49 < x.grad.max() <= 0.5


def test_fractional_pooling_draws_windows_for_each_channel():
    x = mt.arange(81.0).view(9, 9).expand(1, 20, 9, 9)
    out, places = nn.FractionalMaxPool2d(2, 4, return_indices=True)(x)
    assert mt.equal(out.long(), places) and len({tuple(plane.flatten().tolist()) for plane in places[0]}) > 1


def test_sparse_init_zeroes_a_share_of_each_column():
    zeros = nn.init.sparse_(mt.empty(10, 30), 0.25) == 0
    assert zeros.sum(0).tolist() == [3] * 30 and zeros.any(1).all()
    with pytest.warns(FutureWarning, match="constant_"):
        assert nn.init.constant(mt.empty(2), 3).tolist() == [3, 3]


@pytest.mark.parametrize("backend", ["numpy", "cpu", "cuda-emulated"])
def test_integer_windows_are_exact(backend):
    large = 2**55 + 1
    with mt.use_backend(backend):
        x, taps = mt.tensor([[[large, 2, -5]]]), mt.tensor([[[1, 1]]])
        assert F.conv1d(x, taps).tolist() == [[[large + 2, -3]]]
        assert F.conv_transpose1d(x, taps).tolist() == [[[large, large + 2, -3, -5]]]
        assert F.avg_pool1d(x, 2, 1).tolist() == [[[large // 2 + 1, -1]]]


@pytest.mark.parametrize("options", [{}, {"batch_chunk_size": 2}, {"chunking_method": None, "acc_dtype": mt.float64}])
def test_linear_cross_entropy_in_chunks(options):
    x, matrix, weight = mt.randn(5, 3, requires_grad=True), mt.randn(4, 3, requires_grad=True), mt.rand(4)
    target, results = mt.tensor([0, 3, -100, 1, 3]), []
    for given in (None, nn.LinearCrossEntropyOptions(**options)):
        loss = F.linear_cross_entropy(x, matrix, target, weight=weight, options=given)
        results.append([loss, *mt.autograd.grad(loss, [x, matrix])])
    assert all(mt.allclose(*pair, atol=1e-6) for pair in zip(*results, strict=True))


def test_grouped_products_of_each_kind():
    a, b, ends = mt.randn(5, 5), mt.randn(2, 5, 5), mt.tensor([2, 5])
    assert mt.allclose(F.grouped_mm(b, a, offs=ends), mt.cat([b[0] @ a[:, :2], b[1] @ a[:, 2:]], 1), atol=1e-5)
    assert mt.allclose(F.grouped_mm(a, a, offs=ends), mt.stack([a[:, :2] @ a[:2], a[:, 2:] @ a[2:]]), atol=1e-5)


def test_a_prefix_leaves_a_state_dict():
    state = {"module.a": 1, "b": 2, "module.module.a": 3}
    nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")
    assert state == {"a": 1, "b": 2, "module.a": 3}


def test_moved_layers_unpickle_under_their_old_paths():
    for path, name in [("shapes", "Flatten"), ("shapes", "ZeroPad2d"), ("loss", "CosineSimilarity")]:
        assert pickle.loads(f"cminitorch_backends.nn.modules.{path}\n{name}\n.".encode()) is getattr(nn, name)
