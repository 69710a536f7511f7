"""`minitorch check`: run the conformance suite on a backend."""

import argparse
import sys
import textwrap
from collections import Counter

from minitorch_backends.backend import OPS, BackendUnavailableError
from minitorch_backends.backend.dtypes import DTYPES
from minitorch_backends.config.selection import as_backend

_DTYPES = {dtype.name: dtype for dtype in DTYPES}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("spec", metavar="SPEC", help="the backend to check, such as cpu or 'fusion(cuda)'")
    parser.add_argument("--op", action="extend", nargs="+", metavar="NAME", help="check only these ops")
    parser.add_argument(
        "--dtype", action="extend", nargs="+", choices=_DTYPES, metavar="NAME", help="only these dtypes"
    )
    parser.add_argument("--quick", action="store_true", help="leave out the large cases")


def run(arguments: argparse.Namespace) -> int:
    """Print a line for each op. Returns 0 if all are right, 1 if one is wrong, and 2 if nothing could be checked."""
    from minitorch_backends.debug.text import printable
    from minitorch_backends.testing.suite import check_op, first_few, goes_through_host
    from minitorch_backends.testing.table import cases

    dtypes = None if arguments.dtype is None else [_DTYPES[name] for name in arguments.dtype]
    try:
        covered = {case.op for case in cases(*arguments.op or (), large=not arguments.quick, dtypes=dtypes)}
        if not covered:
            raise ValueError("none of these ops takes any of these dtypes")
        backend = as_backend(arguments.spec)
    except (ValueError, BackendUnavailableError) as error:
        print(f"minitorch check: {error}", file=sys.stderr)
        return 2
    counts: Counter[str] = Counter()
    on_host = []
    # Primitives come first: a wrong one spoils every default body that uses it.
    for op in sorted(covered, key=lambda op: (not OPS[op].primitive, op)):
        # The name goes out first, so that it is on the screen if a kernel hangs or crashes.
        print(f"{op:<26}", end="", flush=True)
        verdict = check_op(backend, op, large=not arguments.quick, dtypes=dtypes)
        counts[verdict.status] += 1
        print(f"{verdict.status:<8}{verdict.cases:>5} cases")
        for line in first_few(verdict.faults):
            print(f"    {printable(line)}")
        if OPS[op].host and verdict.status != "wrong" and goes_through_host(backend, op, dtypes):
            on_host.append(op if verdict.status == "default" else f"{op} (in part)")
    if on_host:
        print(
            textwrap.fill(f"left on the host, to NumPy and SciPy: {', '.join(on_host)}", 100, subsequent_indent="    ")
        )
    print(f"{counts['native']} native, {counts['default']} default, {counts['wrong']} wrong")
    return 1 if counts["wrong"] else 0
