"""Writes docs/supported.md: which of PyTorch's documented names are here, and which not. `make generate` runs it."""

import functools
import importlib
import textwrap
import types
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import minitorch_backends as mt
from minitorch_backends.compat import lookup
from minitorch_backends.compat.names import Kind, joined, tables

PAGE = Path(__file__).parents[1] / "docs" / "supported.md"
PYTORCH_NAMES = Path(__file__).with_name("pytorch_names.txt")
NAMESPACES = [
    "", "Tensor", "accelerator", "amp", "autograd", "autograd.functional", "cuda", "distributed", "distributions",
    "distributions.constraints", "fft", "func", "linalg", "nn", "nn.Module", "nn.functional", "nn.init", "nn.parallel",
    "nn.utils", "nn.utils.rnn", "optim", "optim.lr_scheduler", "optim.swa_utils", "signal.windows", "sparse", "special",
    "utils.checkpoint", "utils.data",
]  # fmt: skip
INTRODUCTION = """\
# Supported names

The documented names of PyTorch 2.13, and which of them `minitorch_backends` has. A name that is here gives PyTorch's
result or raises an error, but for the [differences](differences.md). A name that only raises counts as missing.
Further names exist [under `import torch` alone](#only-under-import-torch). `make generate` writes this page.

| namespace | here | missing |
|---|--:|--:|
"""
ALIAS_INTRODUCTION = """\
## Only under `import torch`

Libraries ask for these names, so they exist where `torch` [means this package](pytorch.md). Private ones are left out.

"""


def holder_of(namespace: str) -> Any:
    """Our module or class of that name, or None."""
    try:
        if namespace.rpartition(".")[2][:1].isupper():
            return functools.reduce(getattr, namespace.split("."), mt)
        return importlib.import_module(f"{mt.__name__}.{namespace}".rstrip("."))
    except ModuleNotFoundError:
        return None


def split(namespace: str, documented: Iterable[str]) -> tuple[set[str], set[str]]:
    """The public names that a namespace has, and the documented ones that it lacks."""
    holder = holder_of(namespace)
    wanted = {path.rpartition(".")[2] for path in documented if path.rpartition(".")[0] == namespace}
    own = dir(holder) if isinstance(holder, type) else getattr(holder, "__all__", ())
    here = {name for name in {*own, *wanted} if name[0] != "_" and hasattr(holder, name)}
    aliased = {name for name, entry in tables().get(namespace, {}).items() if entry.kind is not Kind.RAISES}
    return {name for name in here if not isinstance(getattr(holder, name), types.ModuleType)}, wanted - here - aliased


def paragraph(label: str, names: set[str]) -> str:
    """Names in order, with each in-place form folded into its function as `name(_)`."""
    folded = [name + "(_)" * (f"{name}_" in names) for name in names if not (name[-1] == "_" and name[:-1] in names)]
    listed = ", ".join(f"`{name}`" for name in sorted(folded, key=lambda name: (name.lower(), name)))
    return textwrap.fill(f"**{label}:** {listed}.", 120, break_long_words=False) + "\n\n" if names else ""


def alias_section() -> str:
    """The tables' public names by what using them does, apart from those that have given way to the package's own."""
    groups: defaultdict[tuple[Kind, str], set[str]] = defaultdict(set)
    for path, entries in tables().items():
        module = lookup.find_module(path)
        for name in entries:
            if "._" not in f".{path}.{name}" and (entry := lookup.find_member(module, path, name)[1]):
                groups[entry.kind, entry.reason].add(joined(path, name))
    labels = {Kind.WORKS: "Work", Kind.NO_EFFECT: "No effect ({})", Kind.RAISES: "Raise when used ({})"}
    ordered = sorted(groups, key=lambda key: (list(Kind).index(key[0]), key[1]))
    return ALIAS_INTRODUCTION + "".join(paragraph(labels[kind].format(why), groups[kind, why]) for kind, why in ordered)


def page() -> str:
    """The text of the page."""
    documented, rows, sections = PYTORCH_NAMES.read_text(encoding="utf-8").split(), [], []
    for namespace in NAMESPACES:
        (here, missing), title = split(namespace, documented), f"mt.{namespace}".rstrip(".")
        rows.append(f"| [`{title}`](#{title.replace('.', '').lower()}) | {len(here)} | {len(missing)} |\n")
        sections.append(f"## `{title}`\n\n{paragraph('Missing', missing)}{paragraph('Here', here)}")
    return (INTRODUCTION + "".join(rows) + "\n" + "".join(sections) + alias_section()).rstrip() + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
