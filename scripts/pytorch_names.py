"""Lists the documented names of the installed PyTorch, for `supported` to say which are missing here."""

import importlib
import types
from typing import Any

import torch

from scripts.supported import NAMESPACES, PYTORCH_NAMES


def _is_documented(value: Any) -> bool:
    if isinstance(value, types.ModuleType) or not (getattr(value, "__module__", None) or "torch").startswith("torch"):
        return False
    if type(getattr(value, "__self__", None)).__name__.startswith(("PyCapsule", "pybind11")) or "pybind11" in repr(
        type(value)
    ):
        return False  # Its compiler's bindings, whose signatures pass for documents.
    return isinstance(value, torch.dtype | torch.layout) or (
        bool(value.__doc__) and type(value) not in (str, int, bool)
    )


def names(namespace: str) -> list[str]:
    """The documented names in a module or class."""
    *package, last = f"torch.{namespace}".rstrip(".").split(".")
    is_class = last[0].isupper()
    module = importlib.import_module(".".join(package if is_class else [*package, last]))
    holder = getattr(module, last) if is_class else module
    listed = dir(holder) if is_class or not namespace else getattr(holder, "__all__", dir(holder))
    return sorted(
        {
            name
            for name in listed
            if name[0] != "_"
            and not (name.isupper() and not namespace)
            and _is_documented(getattr(holder, name, None) or 0)
        }
    )


if __name__ == "__main__":
    lines = [f"{namespace}.{name}".lstrip(".") for namespace in NAMESPACES for name in names(namespace)]
    PYTORCH_NAMES.write_text("\n".join(lines) + "\n", encoding="utf-8")
