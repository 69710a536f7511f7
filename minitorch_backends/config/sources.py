"""What compiled code was made from, for the keys of the disk cache."""

import functools
import hashlib
import re
import time
from pathlib import Path

from minitorch_backends.support.version import __version__

PACKAGE = Path(__file__).parent.parent

_IMPORT = re.compile(
    r"^ *(?:from minitorch_backends([\w.]*) import (\([^)]*\)|.*)|import minitorch_backends([\w.]*))", re.MULTILINE
)
# These only forward names, and would drag in every kernel or the whole package.
_FRONTS = {PACKAGE / folder / "__init__.py" for folder in ("", "cpu", "cuda")}
_IMPORTED_AT = time.time()


@functools.cache
def _module_files(name: str) -> frozenset[Path]:
    stem = PACKAGE.joinpath(*name.split("."))
    return frozenset(file for file in (stem.with_suffix(".py"), stem / "__init__.py") if file.is_file())


@functools.cache
def _read(path: Path) -> tuple[bytes, set[Path]]:
    """A source file's digest, and the files of this package that it imports."""
    source = path.read_text(encoding="utf-8")
    if _IMPORTED_AT < path.stat().st_mtime <= time.time():
        # The running code may be older than the file, and must not be stored under the new file's key.
        source += f"# {_IMPORTED_AT}"
    imported: set[Path] = set()
    for parent, names, module in _IMPORT.findall(source):
        imported |= (files := _module_files(parent or module))
        if any(file.name == "__init__.py" for file in files):
            imported.update(*(_module_files(f"{parent}.{name}") for name in re.findall(r"\w+", names)))
    return hashlib.sha256(source.encode()).digest(), imported - _FRONTS


@functools.cache
def digest(*paths: Path) -> str:
    """Changes with these files and with every file of this package that they import, however indirectly.

    Where the sources are not files, as in a zipped or frozen program, the package's version stands for them.
    """
    files, unread = set(), [path for path in paths if path.is_file()]
    while unread:
        if (file := unread.pop()) not in files:
            files.add(file)
            unread.extend(_read(file)[1])
    return hashlib.sha256(b"".join([__version__.encode(), *sorted(_read(file)[0] for file in files)])).hexdigest()
