import copy
import io
import math
import pickle

import numpy as np
import pytest
import safetensors.numpy

import minitorch_backends as mt
from minitorch_backends.serialization import FileFormatError, structure
from minitorch_backends.serialization.safetensors import encode


def saved(value):
    file = io.BytesIO()
    mt.save(value, file)
    return file.getvalue()


@pytest.mark.parametrize("dtype", [mt.cfloat, mt.cdouble])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
@pytest.mark.parametrize(
    "through",
    [copy.copy, copy.deepcopy, lambda z: pickle.loads(pickle.dumps(z)), lambda z: mt.load(io.BytesIO(saved(z)))],
)
def test_tensors_come_back(through, shape, dtype):
    z = mt.nn.Parameter(mt.randn(shape, dtype=dtype).mH)
    back = through(z)
    assert (type(back), back.dtype, back.requires_grad, back.is_leaf) == (mt.nn.Parameter, dtype, True, True)
    assert back.equal(z)


def test_numbers_arrays_and_dtypes_are_saved():
    number, dtype, array = mt.load(io.BytesIO(saved([complex(1, -math.inf), mt.cdouble, np.array([[1j, 2]]).T])))
    assert (number, dtype, array.dtype, array.tolist()) == (complex(1, -math.inf), mt.cdouble, complex, [[1j], [2]])


def test_safetensors_reads_complex64():
    assert safetensors.numpy.load(saved({"z": mt.tensor([1 + 2j])}))["z"].tolist() == [1 + 2j]


@pytest.mark.parametrize("node", ['{"tensor":"x"}', '{"tensor":"y"}', "[]", "{}"])
def test_pairs_that_are_none_are_refused(node):
    arrays, text = {"x": np.zeros(3)}, f'{{"pairs":{node}}}'
    metadata = dict(zip(structure._KEYS, ("1", text, structure._checksum(text, arrays)), strict=True))
    with pytest.raises(FileFormatError):
        mt.load(io.BytesIO(b"".join(encode(arrays, metadata))))


class Foreign:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@pytest.mark.parametrize("dtype", [mt.bfloat16, mt.float32, mt.cfloat, mt.cdouble])
@pytest.mark.parametrize("exported", [Foreign, mt.to_dlpack, lambda x: x.__dlpack__(max_version=(1, 0))])
def test_dlpack_shares_memory(exported, dtype, host_backend):
    x = mt.arange(6).to(dtype).reshape(2, 3)
    other = mt.from_dlpack(exported(x[1:]))
    other[0, 0], x[1, 2] = 7, 9
    assert (other.dtype, other.tolist(), x.tolist()) == (dtype, [[7, 4, 9]], [[0, 1, 2], [7, 4, 9]])


def test_dlpack_refusals():
    capsule = mt.to_dlpack(mt.ones(1))
    mt.from_dlpack(capsule)
    with pytest.raises(RuntimeError, match="consumed"):
        mt.from_dlpack(capsule)
    with pytest.raises(TypeError, match=r"from_dlpack: .* list"):
        mt.from_dlpack([1])
    with pytest.raises(BufferError, match="resolve_conj"):
        mt.to_dlpack(mt.tensor([1j]).conj())
