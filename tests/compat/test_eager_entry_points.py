import copy
import pickle
import typing

import pytest

import minitorch_backends as mt
from minitorch_backends import nn


class Net(nn.Module):
    limit: mt.jit.Final[int] = 3

    def __init__(self):
        super().__init__()
        self.linear, self.note = nn.Linear(2, 1), "a"

    def forward(self, x, scale=1):
        return self.linear(x) * scale if x.sum() > 0 else x

    @mt.jit.export
    def describe(self):
        return self.note


def test_a_compiled_module_stands_for_its_original():
    net, x = Net(), mt.ones(2)
    compiled = mt.compile(net, mode="max-autotune", fullgraph=True)
    assert compiled._orig_mod is net and compiled(x, scale=2).equal(2 * net(x))
    assert list(compiled.state_dict()) == ["_orig_mod.linear.weight", "_orig_mod.linear.bias"]
    compiled.note, compiled.extra = "b", nn.Parameter(mt.ones(1))
    assert (compiled.describe(), compiled.linear, compiled.limit) == ("b", net.linear, 3) and "note" in dir(compiled)
    assert "extra" in net.state_dict() and compiled.eval() is compiled and not net.linear.training
    net.train()
    del compiled.extra
    assert compiled.training and not hasattr(compiled, "extra")
    for twin in (copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        twin.load_state_dict(compiled.state_dict())
        assert twin._orig_mod is not net and twin(x).equal(net(x))


def test_hooks_of_a_compiled_module_and_of_its_original_each_fire_once():
    compiled, calls = mt.compile(Net()), []
    compiled.register_forward_hook(lambda *_: calls.append("outer"))
    compiled._orig_mod.register_forward_hook(lambda *_: calls.append("inner"))
    compiled(mt.ones(2))
    assert calls == ["inner", "outer"]


def test_compile_as_a_decorator_and_its_errors():
    net = Net()
    assert mt.compile(dynamic=True)(abs)(-1) == 1 and mt.compile(disable=True)(net) is net
    for error, options in [
        (RuntimeError, {"mode": "fast"}), (RuntimeError, {"mode": "default", "options": {}}),
        (NotImplementedError, {"backend": print}), (TypeError, {"model": 3}),
    ]:  # fmt: skip
        with pytest.raises(error, match="compile: "):
            mt.compile(**options)


def test_scripted_and_traced_code_follows_its_input():
    net, x = Net(), mt.ones(2)
    for eager in (mt.jit.script(net), mt.jit.trace(net, x)):
        assert eager(x).equal(net(x)) and eager(-x).equal(-x)
    assert mt.jit.wait(mt.jit.fork(net, x, scale=0)).item() == 0
    assert mt.jit.ignore(abs) is abs is mt.jit.ignore(drop=True)(abs)
    with pytest.raises(RuntimeError, match="evaluation"):
        mt.jit.freeze(net)
    assert not mt.jit.freeze(net.eval())(x).requires_grad and net(x).requires_grad


@pytest.mark.parametrize(
    ("kind", "fits", "does_not"),
    [
        (list[int], [1], [1, "a"]), (dict[str, typing.Any], {"a": 1}, {1: 1}), (tuple[int, str], (1, "a"), (1,)),
        (tuple[int, ...], (1, 2), [1]), (int | None, None, "a"), ((int, list[str]), ["a"], [1]),
    ],
)  # fmt: skip
def test_isinstance_looks_inside(kind, fits, does_not):
    assert mt.jit.isinstance(fits, kind) and not mt.jit.isinstance(does_not, kind)
