"""Downloading weights into a cache, and making models from a folder's `hubconf.py`."""

import hashlib
import importlib.util
import os
import re
import sys
import urllib.request
import zipfile
from collections.abc import Callable
from typing import Any
from urllib.parse import urlparse

import rich.console
import rich.progress

from minitorch_backends import serialization
from minitorch_backends.serialization.atomic import replacing
from minitorch_backends.serialization.reading import MapLocation

__all__ = ["download_url_to_file", "get_dir", "load", "load_state_dict_from_url", "set_dir"]

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")
"""Finds the start of the SHA-256 in a name such as `resnet18-f37072fd.pth`."""
_CHUNK_BYTES = 1 << 17

_folder: str | None = None


def _get_torch_home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return os.path.expanduser(os.environ.get("TORCH_HOME", os.path.join(cache, "torch")))


def get_dir() -> str:
    """The cache's folder: that of `set_dir`, or else PyTorch's own, which is `hub` in `$TORCH_HOME`."""
    return os.path.join(_get_torch_home(), "hub") if _folder is None else _folder


def set_dir(d: str | os.PathLike[str]) -> None:
    """Choose the cache's folder."""
    global _folder
    _folder = os.path.expanduser(d)


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Download to a path, which changes only if all has arrived and its SHA-256 starts with `hash_prefix`."""
    request = urllib.request.Request(url, headers={"User-Agent": "minitorch_backends.hub"})
    digest, received = hashlib.sha256(), 0
    bar = rich.progress.Progress(console=rich.console.Console(stderr=True), disable=not progress)
    with urllib.request.urlopen(request) as response, replacing(os.path.expanduser(dst)) as file, bar:
        length = response.headers.get("Content-Length", "")
        expected = int(length) if length.isdecimal() else None
        task = bar.add_task("", total=expected)
        while chunk := response.read(_CHUNK_BYTES):
            digest.update(chunk)
            received += file.write(chunk)
            bar.update(task, completed=received)
        if expected not in (None, received):
            raise RuntimeError(f"download_url_to_file: {url} ended after {received} of {expected} bytes")
        if not (found := digest.hexdigest()).startswith(hash_prefix or ""):
            raise RuntimeError(f'download_url_to_file: invalid hash value (expected "{hash_prefix}", got "{found}")')


def load_state_dict_from_url(
    url: str,
    model_dir: str | os.PathLike[str] | None = None,
    map_location: MapLocation = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """Load a file, which is downloaded unless it is in `model_dir`. `check_hash` goes by the hash in its name."""
    folder = os.path.join(get_dir(), "checkpoints") if model_dir is None else model_dir
    name = os.path.basename(urlparse(url).path) if file_name is None else file_name
    if name in ("", ".", ".."):
        raise ValueError(f"load_state_dict_from_url: {url} names no file. Pass file_name.")
    if not os.path.exists(path := os.path.join(folder, name)):
        os.makedirs(folder, exist_ok=True)
        print(f'Downloading: "{url}" to {path}')
        stated = HASH_REGEX.search(name) if check_hash else None
        download_url_to_file(url, path, stated[1] if stated else None, progress)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            # Before PyTorch's format was a zip archive itself, a checkpoint was often published inside one.
            if len(members := archive.infolist()) == 1:
                with archive.open(members[0]) as file:
                    return serialization.load(file, map_location, weights_only=weights_only)
    return serialization.load(path, map_location, weights_only=weights_only)


def load(
    repo_or_dir: str | os.PathLike[str], model: str, *args: Any, source: str = "github", trust_repo: Any = "check",
    force_reload: bool = False, verbose: bool = True, skip_validation: bool = False, **kwargs: Any,
) -> Any:  # fmt: skip
    """Run a folder's `hubconf.py`, and call its function `model`. As in PyTorch, a folder needs no other option."""
    if source.lower() == "github":
        raise NotImplementedError(
            f"hub.load: code is not fetched from GitHub. Clone {repo_or_dir}, and pass its folder and source='local'."
        )
    if source.lower() != "local":
        raise ValueError(f"hub.load: source must be 'github' or 'local', got {source!r}")
    sys.path.insert(0, folder := os.fspath(repo_or_dir))
    try:
        return _entry_point(folder, model)(*args, **kwargs)
    finally:
        sys.path.remove(folder)


def _entry_point(folder: str, model: str) -> Callable[..., Any]:
    spec = importlib.util.spec_from_file_location("hubconf", os.path.join(folder, "hubconf.py"))
    assert spec is not None and spec.loader is not None
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    if missing := [name for name in getattr(module, "dependencies", ()) if importlib.util.find_spec(name) is None]:
        raise RuntimeError(f"hub.load: Missing dependencies: {', '.join(missing)}")
    function: Callable[..., Any] | None = getattr(module, model, None)
    if not callable(function):
        raise RuntimeError(f"hub.load: Cannot find callable {model} in hubconf")
    return function
