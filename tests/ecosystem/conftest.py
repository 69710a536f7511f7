"""Runs each job with PyTorch and with this package, side by side. `make test-ecosystem` makes the two environments.

A job is a function `job_*(folder)` in a file of `jobs/`, written for PyTorch. It gets an empty folder, and returns
tensors, arrays, numbers and strings, in any nest of lists and dicts. `jobs/common.py` has what jobs share.
`more/` is a second group, with requirements of its own, which `make test-libraries` runs.
"""

import ast
import hashlib
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
JOBS = HERE / "jobs"


def pytest_addoption(parser):
    default = HERE.parents[1] / ".venv-ecosystem-pytorch" / "bin" / "python"
    parser.addoption("--pytorch-python", default=str(default), help="a Python with the libraries and real PyTorch")
    parser.addoption("--group", default="jobs", choices=["jobs", "more"], help="the folder of jobs to run")


def pytest_generate_tests(metafunc):
    if "job" in metafunc.fixturenames:
        jobs = [
            (file.stem, node.name)
            for file in sorted((HERE / metafunc.config.getoption("--group")).glob("*.py"))
            for node in ast.parse(file.read_text(encoding="utf-8")).body
            if isinstance(node, ast.FunctionDef) and node.name.startswith("job_")
        ]
        metafunc.parametrize("job", jobs, ids="-".join)


class Outcomes(dict):
    """By file, what its selected jobs gave on each side. A file's jobs share a process, as importing is slow."""

    def __init__(self, session, folder):
        self.selected = [item.callspec.params["job"] for item in session.items if "job" in item.fixturenames]
        self.pytorch, self.folder = session.config.getoption("--pytorch-python"), folder
        self.group = HERE / session.config.getoption("--group")
        self.cache = session.config.cache.mkdir("pytorch-results")

    def __missing__(self, file):
        names = [name for own, name in self.selected if own == file]
        sources = [self.group / f"{file}.py", JOBS / "common.py", HERE / "run_jobs.py", HERE / "requirements.txt"]
        sources += self.group.glob("requirements.txt")
        key = hashlib.sha256(repr([self.pytorch, *(path.read_bytes() for path in sources)]).encode()).hexdigest()
        kept = self.cache / key
        theirs = pickle.loads(kept.read_bytes()) if kept.exists() else {}
        unknown = [name for name in names if name not in theirs or theirs[name]["error"]]
        reference = unknown and self.start("pytorch", [self.pytorch], file, unknown)
        ours = self.start("minitorch", [sys.executable, "-m", "minitorch_backends", "run"], file, names)()
        if reference:
            theirs |= reference()
            kept.write_bytes(pickle.dumps(theirs))
        return self.setdefault(file, (ours, theirs))

    def start(self, side, python, file, names):
        (folder := self.folder / side / file).mkdir(parents=True)
        command = [*python, HERE / "run_jobs.py", side, file, *names]
        environment = os.environ | {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)

        def finish():
            try:
                process.wait(1200)
            finally:
                process.kill()
            crash = {"error": (folder / "log").read_text(errors="replace")[-6000:] or "The process died."}
            files = {name: folder / f"{name}.pickle" for name in names}
            return {name: pickle.loads(path.read_bytes()) if path.exists() else crash for name, path in files.items()}

        return finish


@pytest.fixture(scope="session")
def outcomes(request, tmp_path_factory):
    return Outcomes(request.session, tmp_path_factory.mktemp("jobs"))
