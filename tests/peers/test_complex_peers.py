import pytest
import torch

import minitorch_backends as mt


@pytest.mark.parametrize("name", ["bfloat16", "complex64", "complex128"])
@pytest.mark.parametrize("as_capsule", [False, True])
def test_dlpack_shares_memory_both_ways(name, as_capsule):
    ours = mt.arange(6).to(getattr(mt, name)).reshape(2, 3)
    theirs = torch.from_dlpack(mt.to_dlpack(ours.T) if as_capsule else ours.T)
    back = mt.from_dlpack(torch.to_dlpack(theirs.T) if as_capsule else theirs.T)
    ours[0, 0], theirs[1, 0], back[0, 2] = 7, 8, 9
    assert (theirs.dtype, back.dtype) == (getattr(torch, name), ours.dtype)
    assert ours.tolist() == theirs.T.tolist() == back.tolist() == [[7, 8, 9], [3, 4, 5]]


@pytest.mark.parametrize(
    "values",
    [1j, [1 + 2j, 30 - 4j], [[0.5 + 1j, -2j], [3, 1e-2j]], [1e9 + 1j, 1 - 1e-6j], [complex("nan+infj"), 1.5], []],
)
@pytest.mark.parametrize("name", ["complex64", "complex128"])
def test_printing(values, name):
    ours, theirs = (repr(T.tensor(values, dtype=getattr(T, name))) for T in (mt, torch))
    assert ours.replace("minitorch", "torch").split() == theirs.split()


def test_promotion_of_every_pair():
    names = ["bool", "int64", "bfloat16", "float32", "float64", "complex64", "complex128"]

    def table(T):
        operands = [1j, 1.0, *(T.ones(shape, dtype=getattr(T, name)) for name in names for shape in ((), (1,)))]
        return [str(T.result_type(x, y)).rpartition(".")[2] for x in operands for y in operands]

    assert table(mt) == table(torch)
