"""Modules that have moved since a release still import under their old names, which stored pickles hold."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_FUNCTION_FAMILIES = (
    "arithmetic", "backward", "comparison", "contraction", "conversion", "creation", "gathering", "gradients",
    "indexing", "interop", "joining", "pointwise", "printing", "products", "random", "reductions", "sorting",
    "statistics", "views", "writes",
)  # fmt: skip
_MOVED = {
    **{f"core.{family}": f"functions.{family}" for family in _FUNCTION_FAMILIES},
    "config.stack": "dispatch.stack",
    "core.grad_mode": "dispatch.grad_mode",
}
_PREFIX = f"{__package__}."


class _Finder:
    """Python asks this last, so only for a module that has no file."""

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        found = name.startswith(_PREFIX) and name.removeprefix(_PREFIX) in _MOVED
        return ModuleSpec(name, self) if found else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        sys.modules[name] = importlib.import_module(_PREFIX + _MOVED[name.removeprefix(_PREFIX)])


sys.meta_path.append(_Finder())
