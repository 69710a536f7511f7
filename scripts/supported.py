"""Writes docs/supported.md from the package's public names. Run it as `make generate`."""

import importlib
import types
from pathlib import Path

import minitorch_backends as mt

PAGE = Path(__file__).parents[1] / "docs" / "supported.md"
MODULES = [
    "accelerator", "amp", "autograd", "autograd.functional", "cuda", "distributed", "distributions", "fft", "func",
    "linalg", "sparse", "special",
    "nn", "nn.functional", "nn.init", "nn.parallel", "nn.utils", "nn.utils.rnn", "optim", "optim.lr_scheduler",
    "utils.checkpoint", "utils.data",
]  # fmt: skip
INTRODUCTION = """\
# Supported names

Every public name in the modules that mirror PyTorch's, with `mt` for `minitorch_backends`.
[differences.md](differences.md) says where they behave differently. `make generate` writes this page.

| Where | Count | Names |
|---|---|---|
"""


def public_names(module: types.ModuleType) -> list[str]:
    """What a module exports, apart from other modules."""
    return [name for name in module.__all__ if not isinstance(getattr(module, name), types.ModuleType)]


def row(where: str, names: list[str]) -> str:
    """One line of the table."""
    ordered = sorted((name for name in names if not name.startswith("_")), key=lambda name: (name.lower(), name))
    return f"| `{where}` | {len(ordered)} | {' '.join(f'`{name}`' for name in ordered)} |\n"


def page() -> str:
    """The text of the page."""
    rows = [row("mt", public_names(mt)), row("mt.Tensor", dir(mt.Tensor)), row("mt.nn.Module", dir(mt.nn.Module))]
    rows += [row(f"mt.{name}", public_names(importlib.import_module(f"{mt.__name__}.{name}"))) for name in MODULES]
    return INTRODUCTION + "".join(sorted(rows, key=lambda line: line.split("`")[1].lower()))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
