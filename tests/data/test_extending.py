"""What libraries build on: the table of collate functions, and the loader's private parts."""

import importlib
import sys

import pytest

import minitorch_backends as mt
from minitorch_backends.utils.data import DataLoader, StackDataset, Subset, TensorDataset, collate, dataloader


def test_stacked_datasets():
    by_name = StackDataset(x=Subset([1, 2, 3], [2, 1]), y="ab")
    assert by_name[1] == {"x": 2, "y": "b"} and StackDataset("ab", "cd")[0] == ("a", "c")
    [batch] = DataLoader(by_name, batch_size=2)
    assert batch["x"].tolist() == [3, 2] and batch["y"] == ["a", "b"]
    for arguments, keywords in (((), {}), (("a",), {"y": "a"}), (("a", "ab"), {})):
        with pytest.raises(ValueError, match="StackDataset"):
            StackDataset(*arguments, **keywords)


def test_a_program_chooses_how_a_type_is_collated(monkeypatch):
    monkeypatch.setitem(collate.default_collate_fn_map, mt.Tensor, lambda batch, collate_fn_map: sum(batch))
    monkeypatch.setitem(collate.default_collate_fn_map, type(None), lambda batch, collate_fn_map: None)
    assert [x.item() for [x] in DataLoader(TensorDataset(mt.arange(4)), batch_size=2)] == [1, 5]
    assert collate.default_collate([{"a": None}] * 2) == {"a": None}
    assert collate.collate([(1,), (2,)], collate_fn_map={int: lambda batch, collate_fn_map: max(batch)}) == [2]


def test_a_subclass_sets_attributes_first_and_brings_its_iterator():
    class Doubling(dataloader._SingleProcessDataLoaderIter):
        def _next_data(self):
            return super()._next_data() * 2

    class Loader(DataLoader):
        def __init__(self, dataset):
            self.dataset = dataset
            super().__init__(dataset, 2, pin_memory_device="")

        def _get_iterator(self):
            return Doubling(self)

    batches = iter(Loader([1, 2, 3]))
    assert [x.tolist() for x in batches] == [[2, 4], [6]] and batches._num_yielded == 2


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_persistent_workers_can_be_shut_down():
    loader = DataLoader([1, 2], num_workers=1, persistent_workers=True)
    assert len(list(loader)) == 2
    (first := loader._iterator)._shutdown_workers()
    assert len(list(loader)) == 2 and loader._iterator is not first


def test_tensorboard_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    for name in [name for name in sys.modules if "tensorboard." in name or name.endswith(".tensorboard")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ImportError, match="pip install tensorboard"):
        importlib.import_module("minitorch_backends.utils.tensorboard")
