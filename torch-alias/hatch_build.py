"""Stops the installation where there is a real PyTorch, which pip would remove to make room."""

import importlib.metadata
import sys
import sysconfig
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KeepPyTorch(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # pip hides the environment's packages from a build, but runs it with the environment's Python.
        schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
        in_venv = sys.prefix != sys.base_prefix
        folders = [
            sysconfig.get_path(kind, s) for s in schemes[: 1 if in_venv else 2] for kind in ("purelib", "platlib")
        ]
        for found in importlib.metadata.distributions(name="torch", path=folders):
            if not found.version.endswith("+minitorch"):
                raise SystemExit(
                    f"PyTorch {found.version} is installed here, and this would replace it. "
                    "Use another environment, or `minitorch run`, which needs no installation."
                )
