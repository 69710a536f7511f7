"""The layers against PyTorch's, on the samples of its installed `module_db`, in training and in evaluation."""

import copy
import functools
import warnings

import numpy as np
import pytest
import torch
from torch.testing._internal.common_modules import module_db

import minitorch_backends as mt
from tests.peers.harness import as_array, assert_same, dtype_name, floats
from tests.peers.op_db import flat

TOLERANCE = (2e-4, 5e-5)
MOST_SAMPLES = 16
"""For each layer and mode. A few layers have hundreds, of which a seeded choice is taken."""


def converted(T, value, tensors, device="cpu"):
    """`value` for framework `T`, with fresh tensors. Each is kept in `tensors`, so that one given twice stays one."""
    again = functools.partial(converted, T, tensors=tensors, device=device)
    if isinstance(value, torch.Tensor):
        if id(value) not in tensors:
            made = T.tensor(as_array(value), dtype=getattr(T, dtype_name(value))).to(device)
            tensors[id(value)] = made.requires_grad_(value.requires_grad)
        return tensors[id(value)]
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(again, value))
    if isinstance(value, dict):
        return {key: device if key == "device" else again(item) for key, item in value.items()}
    if T is torch:
        return copy.deepcopy(value)
    if isinstance(value, torch.dtype):
        return getattr(mt, str(value).removeprefix("torch."))
    if isinstance(value, torch.nn.LinearCrossEntropyOptions):
        return mt.nn.LinearCrossEntropyOptions(**{name: again(getattr(value, name)) for name in value.__slots__})
    if isinstance(value, torch.nn.TransformerEncoderLayer):
        attention, linear = value.self_attn, value.linear1
        return mt.nn.TransformerEncoderLayer(
            linear.in_features, attention.num_heads, linear.out_features, value.dropout.p, again(value.activation),
            value.norm1.eps, attention.batch_first, value.norm_first, linear.bias is not None,
        )  # fmt: skip
    return getattr(mt.nn.functional, value.__name__) if callable(value) else value


def build(T, info, sample, device="cpu"):
    args, kwargs = converted(T, (sample.constructor_input.args, sample.constructor_input.kwargs), {}, device)
    return getattr(T.nn, info.module_cls.__name__)(*args, **kwargs).to(device, T.float32)


def run(T, module, sample, device="cpu"):
    """The outputs, the gradients of the inputs and parameters, and the state afterwards."""
    tensors = {}
    args, kwargs = converted(T, (sample.forward_input.args, sample.forward_input.kwargs), tensors, device)
    outputs = flat(module(*args, **kwargs))
    recorded = [x for x in outputs if x is not None and x.requires_grad]
    leaves = [x for x in (*tensors.values(), *module.parameters()) if x.requires_grad]
    weights = [T.tensor(floats(*x.shape, seed=number)).to(x) for number, x in enumerate(recorded)]
    grads = T.autograd.grad(recorded, leaves, weights, materialize_grads=True) if recorded else []
    return {"outputs": outputs, "gradients": grads, "state": dict(module.state_dict())}


def without_dropout(module):
    for layer in module.modules():
        if type(layer).__name__ == "Dropout":
            layer.p = 0.0
        elif isinstance(getattr(layer, "dropout", None), float):
            layer.dropout = 0.0
    return module


def shapes(results):
    return [
        None if x is None else (tuple(x.shape), dtype_name(x)) for x in (*results["outputs"], *results["gradients"])
    ]


@functools.cache
def samples(info, training):
    torch.manual_seed(0)
    # Over 50 frames, PyTorch's own float32 gradient of the CTC loss is off by more than the tolerance.
    dtype = torch.float64 if info.name == "nn.CTCLoss" else torch.float32
    found = info.module_inputs_func(info, device="cpu", dtype=dtype, requires_grad=True, training=training)
    found = [sample for sample in found if sample.forward_input is not None]
    return [found[number] for number in np.random.default_rng(int(training)).permutation(len(found))[:MOST_SAMPLES]]


@pytest.fixture(autouse=True)
def _without_warnings():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("info", module_db, ids=lambda info: info.name)
def test_values_gradients_and_state(info):
    for training in (True, False):
        for number, sample in enumerate(samples(info, training)):
            theirs, ours = (without_dropout(build(T, info, sample)).train(training) for T in (torch, mt))
            assert repr(ours) == repr(theirs).replace("torch.", "minitorch.")
            if info.is_lazy:
                run(torch, theirs, sample)
            ours.load_state_dict(converted(mt, theirs.state_dict(), {}))
            before = torch.get_rng_state()
            want = run(torch, theirs, sample)
            got = run(mt, ours, sample)
            assert shapes(got) == shapes(want)
            if torch.equal(before, torch.get_rng_state()):
                assert_same(got, want, f"sample {number} ({sample.desc}), training={training}", TOLERANCE)


@pytest.mark.parametrize("info", module_db, ids=lambda info: info.name)
def test_shapes_on_the_meta_device(info):
    for sample in samples(info, True)[:3]:
        want = run(mt, build(mt, info, sample), sample)
        try:
            got = run(mt, build(mt, info, sample, "meta"), sample, "meta")
        except RuntimeError:
            with pytest.raises(RuntimeError):
                run(torch, build(torch, info, sample, "meta"), sample, "meta")
        else:
            assert shapes(got) == shapes(want) and got["outputs"][0].is_meta
