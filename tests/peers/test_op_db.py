import pytest
import torch

import minitorch_backends as mt
from tests.peers import op_db


@pytest.mark.parametrize(
    ("dtypes", "share"), [((torch.float32, torch.int64), 0.9), ((torch.complex64,), 0.7)], ids=["real", "complex"]
)
def test_most_ops_are_wholly_right_and_the_rest_raise(dtypes, share):
    verdicts = op_db.judge_all(dtypes)
    named = lambda status: {name: verdict.detail for name, verdict in verdicts.items() if verdict.status == status}
    assert named("wrong") == {}
    assert len(named("right")) >= share * (len(named("right")) + len(named("raises"))) > 200, named("raises")


@pytest.mark.parametrize(
    ("faulty", "status", "detail"),
    [
        (lambda x: x.exp() * 1.001, "wrong", "result 0 has"),
        (lambda x: x.double().exp(), "wrong", "float64"),
        (lambda x: x.detach().exp(), "wrong", "no gradient"),
        (lambda x: x.exp() + (x - x.detach()) * 0.01, "wrong", "gradient: "),
        (lambda x: x.no_such_method(), "raises", "AttributeError"),
    ],
)
def test_each_kind_of_fault_is_found(faulty, status, detail, monkeypatch):
    monkeypatch.setattr(mt, "exp", faulty)
    verdict = op_db.judge(next(op for op in op_db.public_ops() if op.name == "exp"), torch.float32)
    assert verdict.status == status and detail in verdict.detail
