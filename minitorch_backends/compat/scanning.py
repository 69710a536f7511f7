"""Finds the `torch` names in a program's text that are missing here, or that raise."""

import ast
import functools
from types import ModuleType
from typing import Any, NamedTuple

from minitorch_backends.compat import lookup
from minitorch_backends.compat.names import Kind, joined

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)

Aliases = dict[str, str]
"""The variables that stand for a `torch` name, and its dotted path."""


class Finding(NamedTuple):
    """One use of a name, and what is wrong with it."""

    line: int
    name: str
    problem: str


@functools.cache
def problem_with(path: str) -> tuple[str, str] | None:
    """The shortest part of a path such as "torch.fx.Graph.nodes" that is missing or raises, and which it does."""
    value: Any = lookup.find_module("")
    here = ""
    for name in path.split(".")[1:]:
        entry, below = None, joined(here, name)
        try:
            if isinstance(value, ModuleType):
                value, entry = lookup.find_member(value, here, name)
            elif lookup.own_spec(here) is not None and (module := lookup.find_module(here)) and hasattr(module, name):
                value = getattr(module, name)  # A function hides the module of its name, as `autograd.gradcheck` does.
            else:
                value = getattr(value, name)
        except AttributeError:
            return f"torch.{below}", "is missing"
        except ImportError:
            return None  # It is here, and will say which optional package it needs.
        if entry and entry.kind is Kind.RAISES:
            return f"torch.{below}", f"raises when used: {entry.reason}"
        here = below
    return None


def _path(node: ast.AST | None, aliases: Aliases) -> str | None:
    if isinstance(node, ast.Attribute):
        return (owner := _path(node.value, aliases)) and f"{owner}.{node.attr}"
    return aliases.get(node.id) if isinstance(node, ast.Name) else None


class _Reader:
    """Reads statements in order. A function's body waits until those around it have been read, as in a run."""

    def __init__(self, aliases: Aliases) -> None:
        self.aliases = aliases
        self.uses: list[tuple[int, str]] = []
        self._functions: list[ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda] = []

    def read(self, body: list[Any]) -> list[tuple[int, str]]:
        for node in body:
            self._visit(node)
        for function in self._functions:
            parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
            inner = _Reader({name: path for name, path in self.aliases.items() if name not in parameters})
            self.uses += inner.read(function.body if isinstance(function.body, list) else [function.body])
        return self.uses

    def _bind(self, name: str, path: str | None) -> None:
        if path is not None and path.partition(".")[0] == "torch":
            self.aliases[name] = path
        else:
            self.aliases.pop(name, None)

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        package = "" if isinstance(node, ast.Import) else "." * node.level + (node.module or "")
        for alias in node.names:
            path = joined(package, alias.name.strip("*"))
            if path.partition(".")[0] == "torch":
                self.uses.append((alias.lineno, path))
            name = alias.asname or alias.name.partition(".")[0]
            self._bind(name, path if package or alias.asname else name)

    def _visit(self, node: ast.AST) -> None:
        if isinstance(node, ast.Import | ast.ImportFrom):
            self._import(node)
        elif isinstance(node, ast.Attribute) and (path := _path(node, self.aliases)):
            # Assigning to an attribute needs only its owner.
            self.uses.append((node.lineno, path if isinstance(node.ctx, ast.Load) else path.rpartition(".")[0]))
        elif isinstance(node, ast.Name):
            if isinstance(node.ctx, ast.Store):
                self._bind(node.id, None)
            elif node.id in self.aliases:
                self.uses.append((node.lineno, self.aliases[node.id]))
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            self._assign(node)
        elif isinstance(node, _SCOPES):
            for part in filter(None, [node.args, getattr(node, "returns", None), *getattr(node, "decorator_list", ())]):
                self._visit(part)
            self._functions.append(node)
        elif isinstance(node, (ast.ClassDef, *_COMPREHENSIONS)):
            outer = dict(self.aliases)
            for part in [*getattr(node, "generators", ()), *ast.iter_child_nodes(node)]:
                self._visit(part)
            self.aliases.clear()
            self.aliases.update(outer)
        else:
            for part in ast.iter_child_nodes(node):
                self._visit(part)

    def _assign(self, node: ast.Assign | ast.AnnAssign) -> None:
        for part in filter(None, [node.value, getattr(node, "annotation", None)]):
            self._visit(part)
        path = _path(node.value, self.aliases)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            if not isinstance(target, ast.Name):
                self._visit(target)
            elif not isinstance(node.value, ast.Constant | None):  # `torch = None` is what follows a failed import.
                self._bind(target.id, path)


def findings(tree: ast.Module, aliases: Aliases) -> list[Finding]:
    """What is wrong in a file, by line. `aliases` carries the imports from one cell of a notebook to the next."""
    found = {
        Finding(line, *problem) for line, path in _Reader(aliases).read(tree.body) if (problem := problem_with(path))
    }
    return sorted(found)
