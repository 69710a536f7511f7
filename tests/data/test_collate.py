"""A batch comes in the containers of its samples."""

import collections
import types
from collections.abc import Mapping, MutableMapping, Sequence

import numpy as np
import pytest

from minitorch_backends.utils.data import default_collate, default_convert


class Views(list):
    def __init__(self, first, second):
        super().__init__([first, second])
        self.note = "kept"


class Row(Sequence):
    def __init__(self, items):
        self.items = list(items)

    def __getitem__(self, index):
        return self.items[index]

    def __len__(self):
        return len(self.items)


class Record(Mapping):
    def __init__(self, fields):
        self.fields = dict(fields)

    def __getitem__(self, key):
        return self.fields[key]

    def __iter__(self):
        return iter(self.fields)

    def __len__(self):
        return len(self.fields)


class Form(Record, MutableMapping):
    def __setitem__(self, key, value):
        self.fields[key] = value

    def __delitem__(self, key):
        del self.fields[key]


class Pair(Record):
    def __init__(self, first, second):
        super().__init__({0: first, 1: second})


SEQUENCES = [lambda items: Views(*items), Row, collections.deque, collections.UserList]
MAPPINGS = [Record, Form, types.MappingProxyType, collections.UserDict, collections.Counter, collections.ChainMap]


@pytest.mark.parametrize("make", SEQUENCES + MAPPINGS)
def test_the_type_is_kept_and_the_sample_is_unchanged(make):
    items = [np.int64(3), np.int64(4)]
    sample = make(dict(enumerate(items)) if make in MAPPINGS else items)
    batch, converted = default_collate([sample, sample]), default_convert(sample)
    assert type(batch) is type(converted) is type(sample)
    assert [batch[0].tolist(), batch[1].tolist(), converted[1].dim(), converted[1].item()] == [[3, 3], [4, 4], 0, 4]
    assert sample[0] is items[0] and sample[1] is items[1]


def test_attributes_are_kept():
    assert default_collate([Views(1, 2)]).note == "kept"
    assert default_collate([collections.deque([1], 5)]).maxlen == 5


@pytest.mark.parametrize(
    ("sample", "plain"), [(range(2), list), ((0, 1), list), (bytearray([0, 1]), list), (Pair(0, 1), dict)]
)
def test_a_container_that_cannot_be_rebuilt_becomes_plain(sample, plain):
    batch = default_collate([sample, sample])
    assert type(batch) is plain and batch[1].tolist() == [1, 1]
