"""Downloads, shared memory and the loader's extension points, beside PyTorch's."""

import importlib
import inspect
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from torch.utils.data._utils import collate as their_collate

import minitorch_backends as mt
from minitorch_backends.utils.data import collate
from tests.peers.harness import assert_same


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("hub", "download_url_to_file get_dir load load_state_dict_from_url set_dir"),
        ("multiprocessing", "set_sharing_strategy spawn start_processes ProcessExitedException ProcessRaisedException"),
        ("serialization", "add_safe_globals get_unsafe_globals_in_checkpoint safe_globals"),
        ("utils.data", "DataLoader"),
    ],
)
def test_parameters_and_defaults(module, names):
    for name in names.split():
        functions = [getattr(importlib.import_module(f"{T.__name__}.{module}"), name) for T in (mt, torch)]
        ours, theirs = ([(p.name, p.default) for p in inspect.signature(f).parameters.values()] for f in functions)
        assert ours == theirs


@pytest.mark.parametrize(("first", "second"), [(mt, torch), (torch, mt)])
def test_the_cache_is_pytorchs(first, second, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    mt.save({"w": mt.arange(3)}, path := tmp_path / "net.pth", format="pytorch")
    first.hub.load_state_dict_from_url(path.as_uri(), progress=False)
    path.unlink()
    assert second.hub.load_state_dict_from_url(path.as_uri())["w"].tolist() == [0, 1, 2]


def test_what_sharing_and_sending_do():
    def run(T):
        importlib.import_module(f"{T.__name__}.multiprocessing")
        source, grid, weight = np.zeros(2), T.zeros(2, 3), T.nn.Parameter(T.ones(2))
        lent = T.from_numpy(source).share_memory_().add_(1)
        weight.sum().backward()
        column, parameter = ForkingPickler.loads(ForkingPickler.dumps([grid[:, 1], weight]))
        column.add_(2)
        facts = [x.is_shared() for x in (lent, grid, grid.clone(), grid.detach(), weight, weight.grad)]
        return facts, source.tolist(), grid.tolist(), column.stride(), parameter.requires_grad, parameter.grad

    assert run(mt) == run(torch)


def test_stacked_datasets_and_collate_tables():
    def run(T, module):
        data = T.utils.data.StackDataset(x=T.arange(6.0).reshape(3, 2), y=[(1, "a"), (2, "b"), (3, "c")])
        table = module.default_collate_fn_map | {T.Tensor: lambda batch, collate_fn_map: T.cat(batch)}
        joined = module.collate([data[0], data[2]], collate_fn_map=table)
        return list(T.utils.data.DataLoader(data, 2)), joined, module.collate([np.ones(2)] * 2, collate_fn_map=table)

    assert_same(run(mt, collate), run(torch, their_collate))
