"""Every function in `nn.functional`: on each backend, under each transform, and on bad input."""

import numpy as np
import pytest

import minitorch_backends as mt
from minitorch_backends.nn import functional as F
from tests.nn.cases import floats
from tests.nn.layers import LAYERS
from tests.nn.rare_cases import CALLS, FIRST_CALLS, REFUSALS

pytestmark = pytest.mark.filterwarnings("ignore:upsample.* is deprecated")
NOT_SMOOTH = {"one_hot", "dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout"}
EACH_LAYER = list({case.layer.name: case for case in reversed(LAYERS)}.values())
IN_PLACE = [name for name in F.__all__ if name.endswith("_")]
# Beyond the first call of each function, these reach its other ways of computing.
OTHER_PATHS = [
    next(call for call in CALLS if all(word in repr(call) for word in words.split()))
    for words in [
        "cross_entropy(6x4,6,4 smoothing", "cross_entropy(6x4,6x4", "cross_entropy(2x4x3x2,2x3x2,None",
        "batch_norm eps", "adaptive_avg_pool2d ,3)", "adaptive_max_pool2d ,3,", "pad( 1.5 -1", "pad( reflect",
        "pad( circular", "interpolate bicubic", "interpolate scale_factor=2", "attention 1x5)", "attention gqa",
        "grid_sample bicubic reflection", "grid_sample 3x4x2 border", "embedding_bag max", "embedding_bag per_sample",
    ]
]  # fmt: skip
SMOOTH = [call for call in FIRST_CALLS + OTHER_PATHS if call.name not in NOT_SMOOTH]


def first(result):
    return result[0] if isinstance(result, tuple) else result


def close(got, want, tolerance):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    np.testing.assert_allclose(got.detach().numpy(), want.detach().numpy(), tolerance, tolerance)


def as_function(call):
    """The call as a function of its float arguments alone, and their float64 values."""
    tensors = [mt.tensor(x, dtype=mt.float64 if x.dtype.kind == "f" else None) for x in call.arrays]

    def function(*values):
        # The gradient of `ctc_loss` is the true one only behind a `log_softmax`.
        remaining = iter([values[0].log_softmax(-1)] if call.name == "ctc_loss" else values)
        return first(call(mt, *(next(remaining) if x.is_floating_point() else x for x in tensors)))

    return function, tuple(x for x in tensors if x.is_floating_point())


def slope(function, point, direction, step=1e-6):
    ahead, behind = (function(*(x + d * s for x, d in zip(point, direction, strict=True))) for s in (step, -step))
    return (ahead - behind) / (2 * step)


def test_every_function_has_a_case():
    assert set(F.__all__) - {call.name for call in CALLS} == {"gumbel_softmax", *IN_PLACE}


@pytest.mark.parametrize("name", IN_PLACE)
def test_an_in_place_form_writes_the_result(name):
    x, settings = mt.tensor(floats(3, 4)), (0.5, 2.0) * (name == "threshold_")
    want = getattr(F, name[:-1])(x, *settings)
    assert getattr(F, name)(x, *settings) is x and mt.equal(x, want)


@pytest.mark.parametrize("call", SMOOTH, ids=repr)
def test_backends_agree(call):
    results = []
    for backend in ("numpy", "cpu", "cuda-emulated"):
        with mt.use_backend(backend):
            function, point = as_function(call)
            leaves = [x.float().requires_grad_() for x in point]
            out = function(*leaves)
            results.append([out, *mt.autograd.grad(out, leaves, mt.tensor(floats(*out.shape)))])
    for reference, on_cpu, on_cuda in zip(*results, strict=True):
        close(on_cpu, reference, 1e-4)
        close(on_cuda, reference, 1e-4)


@pytest.mark.parametrize("call", SMOOTH, ids=repr)
def test_derivatives_match_differences(call):
    function, point = as_function(call)
    direction, weights = tuple(map(mt.randn_like, point)), mt.randn_like(function(*point))
    close(mt.func.jvp(function, point, direction)[1], slope(function, point, direction), 1e-6)

    def along(*values, order):
        leaves = [x.detach().requires_grad_() for x in values]
        out = (function(*leaves).sin() * weights).sum()
        for _ in range(order):
            grads = mt.autograd.grad(out, leaves, create_graph=True)
            out = sum((grad * d).sum() for grad, d in zip(grads, direction, strict=True))
        return out

    for order in (1, 2):
        close(along(*point, order=order), slope(lambda *x, n=order - 1: along(*x, order=n), point, direction), 1e-5)


@pytest.mark.parametrize("call", SMOOTH, ids=repr)
def test_vmap_matches_a_loop(call):
    function, point = as_function(call)
    other = [x * 0.5 for x in point]
    batched = mt.vmap(function)(*map(mt.stack, zip(point, other, strict=True)))
    close(batched, mt.stack([function(*point), function(*other)]), 1e-10)


@pytest.mark.parametrize("call", SMOOTH, ids=repr)
def test_a_result_has_its_own_memory(call):
    function, point = as_function(call)
    before, out = [x.clone() for x in point], function(*point)
    out.fill_(7)
    assert all(map(mt.equal, point, before))


@pytest.mark.parametrize("case", EACH_LAYER, ids=repr)
def test_a_layer_follows_its_device(case):
    tensors = [mt.tensor(x) for x in case.inputs.arrays]
    layer = case.build(mt)
    want = first(case.run(mt, layer, tensors))
    got = first(case.run(mt, layer.to("numpy"), [x.to("numpy") for x in tensors]))
    assert got._backend.name == "numpy"
    close(got, want, 1e-4)


# This layer picks its rows by their targets' values.
@pytest.mark.parametrize("case", [case for case in EACH_LAYER if "AdaptiveLog" not in case.layer.name], ids=repr)
def test_a_layer_works_on_the_meta_device(case):
    shapes = []
    for device in ("numpy", "meta"):
        with mt.use_backend(device):
            tensors, layer = (
                [mt.tensor(x, requires_grad=x.dtype.kind == "f") for x in case.inputs.arrays],
                case.build(mt),
            )
            out = first(case.run(mt, layer, tensors))
            out.sum().backward()
        shapes.append([out.shape, *(x.grad.shape for x in (*tensors, *layer.parameters()) if x.grad is not None)])
    assert out.is_meta and shapes[0] == shapes[1]


@pytest.mark.parametrize(("error", "call"), REFUSALS, ids=lambda value: getattr(value, "__name__", repr(value)))
def test_a_refusal_opens_with_the_name(error, call):
    with pytest.raises(error, match=rf"^(nn\.functional\.)?{call.name}: "):
        call(mt, *map(mt.tensor, call.arrays))


@pytest.mark.parametrize("call", [call for call in FIRST_CALLS if len(call.arrays) > 1], ids=repr)
def test_mixed_devices_are_refused(call):
    tensors = [mt.tensor(x) for x in call.arrays]
    with pytest.raises(RuntimeError, match="same device"):
        call(mt, *tensors[:-1], tensors[-1].to("numpy"))
