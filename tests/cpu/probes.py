"""Small kernels that show what the launcher did, and a way to run a script in a fresh process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy as np

from minitorch_backends.cpu.jit import F32, I64, Scratch, kernel, present, subroutine


@kernel
def count_visits(chunk: int, chunks: int, visits: I64, rounds: int, private: Scratch) -> None:
    """Adds 1 to its own entry, or more if another thread touched its scratch meanwhile."""
    for i in range(rounds):
        private[i] = chunk
    visits[chunk] += 1
    for i in range(rounds):
        visits[chunk] += private[i] != chunk


def visits_each_chunk_once(chunks, rounds=64):
    visits = np.zeros(chunks, np.int64)
    count_visits(chunks, visits, rounds, rounds)
    return (visits == 1).all()


class Line(NamedTuple):
    slope: float
    offset: int


@subroutine
def _height(line: Line, x: float) -> float:
    return line.slope * x + line.offset


@kernel
def draw(chunk: int, chunks: int, out: F32, x: F32, line: Line, negate: bool) -> None:
    height = _height(line, x[chunk] if present(x) else np.float32(1))
    out[chunk] = -height if negate else height


def python_calls(action):
    """The Python functions that run during a call of a builtin, as finalizers do."""
    names = []
    sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_qualname) if event == "call" else None)
    try:
        action()
    finally:
        sys.setprofile(None)
    return names


def start_script(source, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(source)],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        text=True,
    )


def finish(process):
    try:
        output = process.communicate(timeout=240)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return output.strip()


def run_script(source, **environment):
    return finish(start_script(source, **environment))
