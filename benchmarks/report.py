"""Tables of results, as Markdown."""

import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata

from benchmarks.contenders import OURS, Contender
from benchmarks.harness import Bench, Results
from benchmarks.worker import Workload

MISSING = "-"


@dataclass
class Table:
    """A titled table whose first column is text and whose others are figures."""

    title: str
    columns: Sequence[str]
    rows: list[Sequence[str]] = field(default_factory=list)

    def markdown(self) -> str:
        """The table, aligned so that it reads well in a terminal too."""
        widths = [max(3, *map(len, column)) for column in zip(self.columns, *self.rows, strict=True)]
        rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
        lines = [
            "| " + " | ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) + " |"
            for row in (self.columns, rule, *self.rows)
        ]
        return "\n".join([f"### {self.title}", "", *lines, ""])


def milliseconds(results: Results, contender: Contender) -> str:
    """A contender's median time."""
    if contender not in results:
        return MISSING
    value = results[contender].seconds * 1000
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def speedup(results: Results, rival: Contender, ours: Contender = OURS) -> str:
    """The rival's time over ours."""
    return f"{results[rival].seconds / results[ours].seconds:.2f}" if {rival, ours} <= {*results} else MISSING


def comparison(title: str, bench: Bench, cases: Mapping[str, Workload], rival: Contender, share: float) -> Table:
    """Time each chosen case for us and for one rival."""
    table = Table(title, ["case", OURS.name, rival.name, "their time over ours"])
    with bench.team((OURS, rival), share=share) as team:
        for name in bench.chosen(cases):
            team.build(cases[name])
            row = team.time()
            table.rows.append([name, milliseconds(row, OURS), milliseconds(row, rival), speedup(row, rival)])
    return table


def mebibytes(count: int) -> str:
    """A number of bytes in MiB."""
    return f"{count / 2**20:.0f}"


def setting() -> str:
    """The hardware and the versions that the figures come from."""
    from llvmlite import binding

    installed = {distribution.name.lower(): distribution.version for distribution in metadata.distributions()}
    versions = ", ".join(
        f"{name} {installed[name]}" for name in ("numpy", "numba", "torch", "jax") if name in installed
    )
    hardware = f"{os.cpu_count()} logical cores of {platform.machine()} {binding.get_host_cpu_name()}"
    return f"{hardware}; {platform.system()}; Python {platform.python_version()}, {versions}."
