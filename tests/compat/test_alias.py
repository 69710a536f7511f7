"""The alias lasts as long as its process, so the checks of `aliased.py` run in one of their own."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

import minitorch_backends as mt

SCRIPT = Path(__file__).with_name("aliased.py")
CHECKS = [node.name for node in ast.parse(SCRIPT.read_text()).body if getattr(node, "name", "").startswith("check_")]


@pytest.fixture(scope="module")
def errors():
    run = subprocess.run([sys.executable, "-m", "minitorch_backends", "run", SCRIPT], capture_output=True, timeout=300)
    assert run.returncode == 0, run.stderr.decode()
    return json.loads(run.stdout)


@pytest.mark.parametrize("check", CHECKS)
def test_under_the_alias(check, errors):
    assert errors[check] is None, errors[check]


def test_reading_the_tables_leaves_the_package_as_it_is():
    from minitorch_backends.compat import scanning

    assert scanning.problem_with("torch.fx.Graph") and not scanning.problem_with("torch.version.cuda")
    x = mt.ones(2)
    assert (str(x.dtype), repr(x.shape), x.type()) == (
        "minitorch.float32",
        "minitorch.Size([2])",
        "minitorch.FloatTensor",
    )
    assert type(mt.__version__) is str and not hasattr(mt, "fx") and not hasattr(mt, "uint16")
