"""The top level's layer functions, `nn.grad`, and corners of the rarer layers, against PyTorch."""

import numpy as np
import pytest
import torch

import minitorch_backends as mt
from tests.nn.cases import SPATIAL, Call, Constant, classes, floats, grid, positive
from tests.peers.harness import compare, integers
from tests.peers.test_nn_layers import seeded

X, Y, IMAGE, VECTOR = floats(5, 4), floats(5, 4, seed=1), floats(2, 4, 3, 3), floats(4)
SIGNS, STATISTICS = Constant(np.sign(floats(5))), (Constant(floats(4, seed=1)), Constant(positive(4)))
DOUBLES = [
    Call("layer_norm", X, (4,), VECTOR, None, 0.1, False), Call("group_norm", IMAGE, 2, VECTOR, None, 0.1, False),
    Call("embedding", X, classes(6), 1), Call("embedding", floats(4, 2), classes(6)), Call("cosine_similarity", X, Y),
    Call("adaptive_max_pool1d", X, 3), Call("constant_pad_nd", X, (1, -1), 2.0), Call("rrelu", X, 0.1, 0.3),
    Call("grid_sampler", IMAGE, floats(2, 2, 2, 2), 2, 1, True), Call("kl_div", X, positive(5, 4), 2),
    Call("affine_grid_generator", floats(2, 2, 3), IMAGE.shape, True),
    Call("binary_cross_entropy_with_logits", X, positive(5, 4), None, Constant(positive(4)), 2),
    Call("cosine_embedding_loss", X, Y, SIGNS, 0.1, 0), Call("hinge_embedding_loss", X[:, 0], SIGNS, 0.5, 2),
    Call("ctc_loss", floats(5, 2, 4), classes(2, 2, count=3), (5, 4), (2, 1), 3, 0),
    Call("margin_ranking_loss", X[:, 0], Y[:, 0], SIGNS, 0.5, 0), Call("poisson_nll_loss", X, Y, True, False, 0.1, 1),
    Call("triplet_margin_loss", X, Y, positive(5, 4), 2.0, 1, 0.1, True, 0),
]  # fmt: skip
for flag in (False, True):
    DOUBLES.append(Call("convolution", IMAGE, floats(4, 4, 2, 2), VECTOR, (2, 1), (1, 0), (1, 1), flag, (0, 0), 1))
    for kind in ("batch", "instance"):
        DOUBLES.append(Call(f"{kind}_norm", IMAGE, VECTOR, None, *STATISTICS, flag, 0.2, 0.1, False))
    DOUBLES += [Call(f"{kind}dropout", X, 1.0, flag) for kind in ("", "feature_", "alpha_", "feature_alpha_")]
for kind, gates in [("rnn_tanh", 2), ("rnn_relu", 2), ("gru", 6)]:
    DOUBLES.append(Call(f"{kind}_cell", X, Y[:, :2], floats(gates, 4), floats(gates, 2), floats(gates), floats(gates)))


@pytest.mark.parametrize("call", DOUBLES, ids=repr)
def test_top_level(call):
    def run(T, *tensors):
        args, kwargs = call.arguments(T, tensors)
        return getattr(T, call.name)(*args, **kwargs), args

    compare(lambda T, *tensors: run(T, *tensors)[0], *call.arrays)
    compare(lambda T, *tensors: [x for x in run(T, *tensors)[1] if T.is_tensor(x)], *call.arrays, grad=False)


def test_top_level_bags_and_lstm_cell():
    compare(lambda T, *args: T.embedding_bag(*args, False, 2), X, classes(6), np.array([0, 4]))
    compare(
        lambda T, x, h, c, *weights: T.lstm_cell(x, (h, c), *weights), X, X[:, :2], Y[:, :2], floats(8, 4), floats(8, 2)
    )


@pytest.mark.parametrize("rank", SPATIAL)
def test_convolution_gradients(rank):
    x, weight, settings = floats(2, 4, *SPATIAL[rank]), floats(6, 2, *(2,) * rank), (2, 1, 2, 2)
    output = getattr(mt, f"conv{rank}d")(mt.tensor(x), mt.tensor(weight), None, *settings).numpy()
    compare(lambda T, w, g: getattr(T.nn.grad, f"conv{rank}d_input")(x.shape, w, g, *settings), weight, output)
    compare(lambda T, x, g: getattr(T.nn.grad, f"conv{rank}d_weight")(x, weight.shape, g, *settings), x, output)


def test_integers_beyond_the_precision_of_floats():
    x, weight = integers(2, 4, 5, 5, low=-(2**57), high=2**57), integers(4, 2, 2, 2, low=-2, high=3)
    compare(
        lambda T, x, w: (T.conv2d(x, w, w[:, 0, 0, 0], 2, 1, 1, 2), T.conv_transpose2d(x, w, None, 2, 1, 1, 2)),
        x,
        weight,
    )
    for options in grid(ceil_mode=[False, True], count_include_pad=[False, True], divisor_override=[None, -3]):
        compare(Call("avg_pool2d", x, 2, 2, 1, **options), x)


@pytest.mark.parametrize("zero_infinity", [False, True])
def test_ctc_loss_with_a_target_that_is_too_long(zero_infinity):
    call = Call("ctc_loss", X, Constant(np.array([[1, 1], [1, 2]])), (2, 3), (2, 2), 0, "none", zero_infinity)
    compare(call, floats(4, 2, 3))


def test_adaptive_softmax_over_all_classes():
    def run(T, x):
        layer = seeded(T, T.nn.AdaptiveLogSoftmaxWithLoss(8, 9, [2, 5], 2.0))
        return layer.log_prob(x), layer.predict(x)

    compare(run, floats(30, 8))


def test_a_subclass_of_the_convolution_base():
    def run(T, x):
        base = T.nn.modules.conv._ConvTransposeNd
        layer = base(4, 2, *map(T.nn.modules.utils._pair, (3, 2, (1, 0), 1)), True, (0, 0), 1, True, "zeros")
        extras = layer._output_padding(x, (6, 7), layer.stride, layer.padding, layer.kernel_size, 2)
        return repr(layer), extras, layer._reversed_padding_repeated_twice, tuple(layer.weight.shape)

    compare(run, IMAGE)


def test_every_layer_function_of_the_top_level_is_there():
    shared = {name for name in mt.nn.functional.__all__ if hasattr(torch, name)}
    assert shared - set(mt.__all__) == set()
