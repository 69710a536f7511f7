import importlib.metadata
import runpy
import sys
import tomllib
import types
from pathlib import Path

import pytest

from minitorch_backends import compat
from minitorch_backends.compat.version import VERSION

ROOT = Path(__file__).parents[2]


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


def test_every_way_in_has_one_version():
    [on_path] = importlib.metadata.distributions(path=[str(Path(compat.__file__).with_name("path"))])
    assert project(ROOT / "torch-alias")["version"] == on_path.version == VERSION


def test_it_is_no_dependency():
    assert not any(requirement.startswith("torch") for requirement in project(ROOT)["dependencies"])


@pytest.mark.parametrize("installed", [None, VERSION, "2.13.0", "2.4.1+cpu"])
def test_it_will_not_replace_pytorch(installed, tmp_path, monkeypatch):
    interface = "hatchling.builders.hooks.plugin.interface"
    monkeypatch.setitem(sys.modules, interface, types.SimpleNamespace(BuildHookInterface=object))
    monkeypatch.setattr("sysconfig.get_path", lambda *_: str(tmp_path))
    if installed:
        (folder := tmp_path / f"torch-{installed}.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: torch\nVersion: {installed}\n")
    hook = runpy.run_path(ROOT / "torch-alias" / "hatch_build.py")["KeepPyTorch"]()
    if installed in (None, VERSION):
        assert hook.initialize("standard", {}) is None
    else:
        with pytest.raises(SystemExit, match="is installed here"):
            hook.initialize("standard", {})
