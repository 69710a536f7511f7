"""`DataParallel` over two backends, which are two devices."""

import copy

import numpy as np
import pytest

import minitorch_backends as mt
from minitorch_backends import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.norm = nn.Linear(3, 3), nn.Linear(3, 3), nn.BatchNorm1d(3)
        self.second.weight = self.first.weight

    def forward(self, x, extra, scale=1):
        out = self.second(self.first(x).tanh()) * scale + extra["shift"]
        self.norm(x.repeat(2, 1))
        return {"out": out, "rest": (out.sum(), None)}


@pytest.mark.parametrize("batch", [1, 5])
def test_shares_give_the_result_and_the_gradients_of_the_whole(batch):
    mt.manual_seed(0)
    with mt.use_backend("cpu"):
        whole, x, shift = Model(), mt.randn(batch, 3), mt.randn(batch, 3)
        split = nn.DataParallel(copy.deepcopy(whole), ["cpu", "numpy"])
        want, got = (model(x, {"shift": shift}, scale=2) for model in (whole, split))
        assert got["rest"][0].shape == (min(batch, 2),) and got["rest"][1] is None
        np.testing.assert_allclose(got["out"].tolist(), want["out"].tolist(), atol=1e-6)
        for result in (want, got):
            result["rest"][0].sum().backward()
        for name in ("first.weight", "first.bias", "second.bias"):
            grads = (model.get_parameter(name).grad.tolist() for model in (split.module, whole))
            np.testing.assert_allclose(*grads, atol=1e-5)
        np.testing.assert_allclose(split.module.norm.running_mean.tolist(), (x[:3].mean(0) / 10).tolist(), atol=1e-6)


def test_the_module_must_be_on_the_first_device():
    layer = nn.Linear(1, 1, device="numpy")
    with mt.use_backend("cpu"), pytest.raises(RuntimeError, match="must be on"):
        nn.DataParallel(layer, ["cpu", "numpy"])(mt.ones(2, 1))


def test_one_gpu_takes_the_module_and_its_inputs():
    layer, x = nn.Linear(2, 1), mt.ones(3, 2)
    want = layer(x).tolist()
    with mt.use_backend("cuda-emulated"):
        out = nn.DataParallel(layer)(x)
        assert out.is_cuda and layer.weight.is_cuda
        np.testing.assert_allclose(out.tolist(), want, atol=1e-6)
