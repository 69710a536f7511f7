"""The layers of `nn` against PyTorch's, on the same weights."""

import inspect
from collections import OrderedDict

import numpy as np
import pytest
import torch

import minitorch_backends as mt
from tests.nn.cases import SPATIAL, Call, Constant, classes, floats, grid, positive
from tests.nn.layers import LAYERS, Case
from tests.peers.harness import assert_same, both_refuse, compare

pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor", "ignore:mean is more than", "ignore:.NLLLoss2d")


def seeded(T, module):
    """`module`, with values that depend only on the shapes and the order of its parameters."""
    with T.no_grad():
        for number, parameter in enumerate(module.parameters()):
            parameter.copy_(T.tensor(floats(*parameter.shape, seed=number, low=-0.7, high=0.7)))
    return module


def flat(value):
    return [x for item in value for x in flat(item)] if isinstance(value, tuple | list) else [value]


def parameter_gradients(T, module, result):
    outputs = [out for out in flat(result) if out is not None and out.requires_grad]
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    if not parameters:
        return []
    weights = [T.tensor(floats(*out.shape, seed=7), dtype=out.dtype) for out in outputs]
    return T.autograd.grad(outputs, parameters, weights, retain_graph=True, materialize_grads=True)


@pytest.mark.parametrize("case", LAYERS, ids=repr)
def test_training_and_evaluation(case):
    def run(T, *tensors):
        module = seeded(T, case.build(T))
        trained = case.run(T, module, tensors)
        gradients = parameter_gradients(T, module, trained)
        return trained, gradients, module.state_dict(), case.run(T, module.eval(), tensors)

    compare(run, *case.inputs.arrays, strided=True, tolerance=(1e-4, 5e-5))


FIRST = list({case.layer.name: case for case in reversed(LAYERS)}.values())[::-1]


LAZY = [(Call("LazyLinear", 3), (2, 5, 4))] + [
    (Call(f"Lazy{kind}{rank}d", *args), (2, 4, *sizes))
    for rank, sizes in SPATIAL.items()
    for kind, *args in [("Conv", 6, 2, 1, 0, 1, 2), ("ConvTranspose", 6, 2), ("BatchNorm",), ("InstanceNorm",)]
]


@pytest.mark.parametrize(("layer", "shape"), LAZY, ids=repr)
def test_a_lazy_layer_becomes_the_same_layer(layer, shape):
    def run(T, x):
        module = Case(layer, Call("")).build(T).double()
        before = repr(module), list(module.state_dict()), defaults(type(module).__init__)
        module(x.double())
        return before, repr(module), seeded(T, module)(x.double()), module.state_dict()

    compare(run, floats(*shape))


@pytest.mark.parametrize("case", LAYERS, ids=repr)
def test_repr(case):
    assert repr(case.build(mt)) == repr(case.build(torch))


def test_every_layer_is_in_the_same_module_as_in_pytorch():
    for name in set(mt.nn.modules.__all__) & set(torch.nn.modules.__all__) - {
        "LazyLinear",
        "LinearCrossEntropyOptions",
    }:
        family = getattr(torch.nn, name).__module__.rpartition(".")[2]
        assert getattr(getattr(mt.nn.modules, family), name) is getattr(mt.nn, name)


def test_every_layer_is_compared():
    holders = {"Module", "ModuleDict", "ModuleList", "Parameter", "ParameterDict", "ParameterList", "RNNBase"}
    holders |= {
        "Container",
        "LinearCrossEntropyOptions",
        "RNNCellBase",
        "UninitializedBuffer",
        "UninitializedParameter",
    }
    layers = {name for name in mt.nn.__all__ if name[0].isupper()} - holders - {layer.name for layer, _ in LAZY}
    with_tests_of_their_own = {"Buffer", "DataParallel", "SyncBatchNorm"}
    assert layers - with_tests_of_their_own == {case.layer.name for case in LAYERS}


@pytest.mark.parametrize("case", [case for case in FIRST if list(case.build(mt).parameters())], ids=repr)
def test_bfloat16_layer(case):
    def run(T, dtype):
        module = seeded(T, case.build(T)).bfloat16().to(dtype)
        tensors = [T.tensor(x).bfloat16().to(dtype) if x.dtype.kind == "f" else T.tensor(x) for x in case.inputs.arrays]
        return flat(case.run(T, module, tensors))

    assert_same(run(mt, mt.bfloat16), [out.bfloat16() for out in run(torch, torch.float32)], tolerance=(3e-2, 3e-2))


def defaults(function):
    named = [p for p in inspect.signature(function).parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    return [(p.name, getattr(p.default, "__name__", p.default)) for p in named]


@pytest.mark.parametrize("name", sorted({case.layer.name for case in LAYERS} - {"RNN", "AvgPool1d"}))
def test_constructors_take_the_same_arguments(name):
    assert defaults(getattr(mt.nn, name).__init__) == defaults(getattr(torch.nn, name).__init__)


INITIALISED = [
    Call("Linear", 100, 400), Call("Bilinear", 10, 20, 400), Call("Conv2d", 20, 400, 3, groups=2),
    Call("ConvTranspose2d", 20, 400, 3), Call("Embedding", 40, 50, padding_idx=2), Call("LSTM", 10, 100),
    Call("GRUCell", 10, 140), Call("MultiheadAttention", 400, 2, add_bias_kv=True, kdim=8), Call("PReLU", 3),
    Call("MultiheadAttention", 40, 2), Call("Transformer", 32, 2, 1, 1, 32, bias=False), Call("BatchNorm1d", 3),
    Call("LayerNorm", 3), Call("GroupNorm", 1, 3), Call("RMSNorm", 3),
]  # fmt: skip


def assert_same_distribution(ours, theirs):
    ours, theirs = ours.detach().double().numpy(), theirs.detach().double().numpy()
    quantiles = [0.05, 0.25, 0.5, 0.75, 0.95]
    # About four standard errors of the difference of two such quantiles.
    margin = 12 * theirs.std() / np.sqrt(theirs.size)
    np.testing.assert_allclose(np.quantile(ours, quantiles), np.quantile(theirs, quantiles), 0, margin)


@pytest.mark.parametrize("layer", INITIALISED, ids=repr)
def test_initial_values_have_the_same_distribution(layer):
    torch.manual_seed(0)
    ours, theirs = (Case(layer, Call("")).build(T).state_dict() for T in (mt, torch))
    for key in theirs:
        assert_same_distribution(ours[key], theirs[key])


@pytest.mark.parametrize(
    "call",
    [
        Call("uniform_", -1, 3), Call("normal_", 1, 0.1), Call("trunc_normal_", std=0.02), Call("trunc_normal_"),
        Call("trunc_normal_", 1, 2, 3, 4), Call("trunc_normal_", 0, 1, -4, -3), Call("xavier_uniform_", 2.0),
        Call("xavier_normal_"), Call("kaiming_uniform_", 5**0.5), Call("kaiming_normal_", 0, "fan_out", "relu"),
        Call("kaiming_normal_", nonlinearity="tanh"), Call("orthogonal_", 2), Call("constant_", 0.5), Call("ones_"),
        Call("zeros_"),
    ],
    ids=repr,
)  # fmt: skip
def test_init(call):
    torch.manual_seed(0)
    filled = [getattr(T.nn.init, call.name)(T.empty(20, 50, 3, 3), *call.args, **call.kwargs) for T in (mt, torch)]
    assert_same_distribution(*filled)


def test_init_patterns_and_gains():
    def run(T):
        init, names = T.nn.init, ["linear", "conv2d", "sigmoid", "tanh", "relu", "leaky_relu", "selu"]
        patterns = init.eye_(T.ones(2, 3)), init.dirac_(T.ones(6, 2, 3, 2), 2), init.dirac_(T.ones(2, 3, 4))
        return patterns, [init.calculate_gain(name) for name in names], init.calculate_gain("leaky_relu", 0.2)

    compare(run)


@pytest.mark.parametrize("name", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize("lengths", [[5, 3, 3, 1], [2, 4, 1, 3]], ids=str)
def test_packed_sequences(name, lengths):
    def run(T, x, hidden):
        rnn, module = T.nn.utils.rnn, seeded(T, getattr(T.nn, name)(3, 2, 2, bidirectional=True))
        packed = rnn.pack_padded_sequence(x, T.tensor(lengths), True, enforce_sorted=lengths[0] == 5)
        out, state = module(packed, (hidden, hidden * 2) if name == "LSTM" else hidden)
        padded = rnn.pad_packed_sequence(out, True, -1.0, 6)
        return packed, padded, state, parameter_gradients(T, module, (padded, state))

    compare(run, floats(4, 5, 3), floats(4, 4, 2))


@pytest.mark.parametrize("options", grid(batch_first=[False, True], padding_side=["left", "right"]), ids=str)
def test_padding_and_packing_lists(options):
    def run(T, *items):
        rnn = T.nn.utils.rnn
        packed = rnn.pack_sequence(items, enforce_sorted=False)
        return rnn.pad_sequence(list(items), padding_value=9, **options), packed, rnn.unpack_sequence(packed)

    compare(run, floats(2, 3), floats(4, 3), floats(1, 3))
    compare(run, classes(2), classes(3))


@pytest.mark.parametrize(
    "call",
    [
        *(Call("clip_grad_norm_", *args) for args in [(1.0,), (100,), (0.5, 1), (0.5, "inf"), (2, 3.0)]),
        Call("clip_grad_value_", 0.5),
    ],
    ids=repr,
)
@pytest.mark.parametrize("scale", [1.0, 0.0, float("nan"), float("inf")])
def test_clipping(call, scale):
    def run(T):
        parameters = [T.nn.Parameter(T.zeros(shape)) for shape in [(2, 3), (), (4,), (2,)]]
        for parameter, factor in zip(parameters, (scale, bool(scale), bool(scale)), strict=False):
            parameter.grad = T.tensor(floats(*parameter.shape)) * factor
        return getattr(T.nn.utils, call.name)(iter(parameters), *call.args), [p.grad for p in parameters]

    compare(run)


def test_parameter_vectors():
    def run(T):
        module = T.nn.Linear(3, 2)
        T.nn.utils.vector_to_parameters(T.arange(8.0), module.parameters())
        return module.state_dict(), T.nn.utils.parameters_to_vector(module.parameters())

    compare(run)


def tree(T):
    nn = T.nn
    root, shared = nn.Module(), nn.Linear(2, 2)
    root.body = nn.Sequential(OrderedDict(first=shared, norm=nn.BatchNorm1d(2), again=shared))
    root.heads = nn.ModuleDict({"z": nn.Embedding(2, 2), "a": nn.ModuleList([nn.Linear(2, 2), None, nn.ReLU()])})
    root.heads["z"].weight = shared.weight
    root.scales = nn.ParameterDict({"z": T.ones(1), "a": nn.Parameter(T.ones(2))})
    root.shifts = nn.ParameterList([T.ones(3), nn.Parameter(T.ones(4), requires_grad=False)])
    root.register_buffer("kept", T.ones(1))
    root.register_buffer("cache", T.ones(1), persistent=False)
    root.register_parameter("absent", None)
    root.own = nn.Parameter(T.ones(1))
    return seeded(T, root)


def test_names_and_order():
    def run(T):
        root, visited = tree(T), []
        root.apply(lambda module: visited.append(type(module).__name__))
        walks = [
            root.named_children(), root.named_modules(), root.named_modules(prefix="p", remove_duplicate=False),
            root.named_parameters(), root.named_parameters("p", False), root.named_parameters(remove_duplicate=False),
            root.named_buffers(), root.body[1:].named_children(), root.heads["a"][2:].named_children(),
        ]  # fmt: skip
        partial = root.load_state_dict({"own": T.zeros(1), "cache": T.zeros(1), "body.x": T.ones(1)}, strict=False)
        return [[name for name, _ in walk] for walk in walks], visited, root.state_dict(), list(map(sorted, partial))

    compare(run)


@pytest.mark.parametrize("grad", [True, False])
def test_backward_hooks(grad):
    def run(T):
        seen, layer = [], seeded(T, T.nn.Bilinear(2, 2, 3))
        x, y = T.tensor(floats(4, 2), requires_grad=grad), T.tensor(floats(4, 2, seed=1))
        layer.register_full_backward_hook(lambda module, inputs, outputs: seen.append((inputs, outputs)))
        if grad:
            layer.register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] * 2, None), prepend=True)
        (layer(x, y) * layer(x * 3, y)).sum().backward()
        return seen, x.grad, layer.weight.grad

    compare(run)


def test_printed_model():
    def run(T):
        nn = T.nn
        layers = [
            nn.Conv2d(2, 4, 3, padding=1, groups=2, bias=False), nn.ConvTranspose1d(2, 2, 3, 2, output_padding=1),
            nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten(),
            nn.Dropout(0.1), nn.Embedding(3, 4, 0), nn.LayerNorm(3), nn.GroupNorm(1, 2), nn.GELU(), nn.Softmax(1),
            nn.LSTM(2, 3, 2, batch_first=True), nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 2), nn.Tanh()]),
        ]  # fmt: skip
        return repr(nn.Sequential(*layers))

    assert run(mt) == run(torch)


_X, _STATE = floats(5, 2, 4), floats(1, 2, 3)
REFUSALS = [
    *(Case(layer, Call("")) for layer in [
        Call("Conv2d", 3, 4, 3, groups=2), Call("Conv2d", 2, 2, 3, 2, "same"), Call("Conv1d", 2, 2, 3, padding="full"),
        Call("Conv2d", 2, 2, 3, padding_mode="wrap"), Call("ConvTranspose2d", 2, 2, 3, padding_mode="reflect"),
        Call("Linear", -1, 2), Call("Linear", 2.0, 2), Call("Embedding", 3, 2, 3), Call("Dropout", 2),
        Call("GroupNorm", 3, 4), Call("LSTM", 2, 0), Call("LSTM", 2, 3, proj_size=3), Call("GRU", 2, 3, proj_size=1),
        Call("LSTM", 2, 3, 2, dropout=2), Call("RNN", 2, 3, nonlinearity="gelu"), Call("MultiheadAttention", 5, 2),
        Call("TransformerEncoderLayer", 4, 2, activation="tanh"), Call("Sequential", len), Call("ModuleList", [1]),
        Call("ModuleDict", {"a.b": None}), Call("ModuleDict", {"keys": None}), Call("Module"),
    ]),
    Case(Call("BatchNorm2d", 2), Call("", _X)),
    Case(Call("BatchNorm1d", 3), Call("", _X)),
    Case(Call("BatchNorm1d", 3), Call("", floats(1, 3))),
    Case(Call("InstanceNorm1d", 3, affine=True), Call("", _X)),
    Case(Call("ConvTranspose1d", 2, 2, 3, 2), Call("", _X, output_size=[11])),
    Case(Call("LSTM", 3, 3), Call("", _X)),
    Case(Call("LSTM", 4, 3), Call("", floats(4))),
    Case(Call("LSTM", 4, 3), Call("", floats(0, 2, 4))),
    Case(Call("LSTM", 4, 3), Call("", _X, _STATE, floats(1, 1, 3)), pair=True),
    Case(Call("GRU", 4, 3), Call("", _X, floats(2, 3))),
    Case(Call("GRU", 4, 3), Call("", _X[:, 0], _STATE)),
    Case(Call("GRU", 4, 3, 2), Call("", _X, _STATE)),
    Case(Call("GRUCell", 4, 3), Call("", _X)),
    Case(Call("GRUCell", 4, 3), Call("", _X[0], floats(1, 3))),
    Case(Call("MultiheadAttention", 6, 2), Call("", _X, _X, _X)),
    Case(Call("MultiheadAttention", 4, 2), Call("", _X, _X, _X[1:])),
    Case(Call("MultiheadAttention", 4, 2), Call("", _X, _X, _X, attn_mask=positive(5, 1))),
    Case(Call("MultiheadAttention", 4, 2), Call("", _X, _X, _X, attn_mask=classes(5, 5))),
    Case(Call("MultiheadAttention", 4, 2), Call("", _X, _X, _X, Constant(floats(5, 2) > 0))),
    Case(Call("MultiheadAttention", 4, 2), Call("", _X, _X, _X, is_causal=True)),
    Case(Call("Transformer", 4, 2, 1, 1, 4), Call("", _X, _X[:, :1])),
]  # fmt: skip


@pytest.mark.parametrize("case", REFUSALS, ids=repr)
def test_refusal(case):
    def run(T, *tensors):
        module = case.build(T)
        if tensors or case.layer.name == "Module":
            case.run(T, module, tensors)

    if case.layer.name == "ModuleDict":
        for T in (torch, mt):
            with pytest.raises(KeyError):
                run(T)
    else:
        both_refuse(run, *case.inputs.arrays)
