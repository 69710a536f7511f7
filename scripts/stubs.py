"""Writes the stubs through which type checkers and editors see the declared functions. `make generate` runs it."""

import inspect
import re
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import minitorch_backends as mt
from minitorch_backends.core import calling

FOLDER = Path(mt.__file__).with_name("_stubs")
HEADER = '"""Written by `make generate` from the declarations. Do not edit."""\n\n'
TENSOR = f"{mt.Tensor.__module__}.Tensor"
_QUALIFIED = re.compile(r"\b((?:[a-z_]\w*\.)+)\w+")
_BUILTIN = re.compile(r"(?<![\w.'])(bool|int|float|complex|str|bytes|slice|range|type|tuple|list|dict|object)\b")


def _annotation(annotation: Any) -> str:
    """Spelled in full, since the functions hide builtins such as `float`."""
    if annotation is None or isinstance(annotation, str):
        return "None" if annotation is None else "typing.Any"
    text = f"{annotation.__module__}.{annotation.__qualname__}" if isinstance(annotation, type) else repr(annotation)
    text = re.sub(r"~\w+|ForwardRef\([^)]*\)", "typing.Any", text.replace("NoneType", "None"))
    text = re.sub(r"^\*(.*)", r"typing.Unpack[\1]", re.sub(r"<class '([\w.]+)'>", r"\1", text))
    return _BUILTIN.sub(r"builtins.\1", text)


def _parameters(function: Callable[..., Any], is_method: bool, takes_out: bool) -> str:
    parameters = list(inspect.signature(function).parameters.values())
    if takes_out and all(p.name != "out" for p in parameters):
        place = len(parameters) - any(p.kind == p.VAR_KEYWORD for p in parameters)
        parameters.insert(place, inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Any))
    parts, starred = [], False
    for position, p in enumerate(parameters):
        if p.kind == p.KEYWORD_ONLY and not starred:
            parts.append("*")
        starred |= p.kind in (p.VAR_POSITIONAL, p.KEYWORD_ONLY)
        stars = "*" if p.kind == p.VAR_POSITIONAL else "**" if p.kind == p.VAR_KEYWORD else ""
        typed = f"{stars}{p.name}: {_annotation(p.annotation)}{'' if p.default is p.empty else ' = ...'}"
        parts.append("self" if is_method and not position else typed)
        if p.kind == p.POSITIONAL_ONLY and all(q.kind != p.kind for q in parameters[position + 1 :]):
            parts.append("/")
    return ", ".join(parts)


def _lines(name: str, declared: calling.Declared, is_method: bool) -> Iterator[str]:
    source = declared.source
    if source is None:
        yield f"{name} = {declared.home}.{name}"
    elif isinstance(declared.value, property):
        yield f"{name}: {_annotation(source.__annotations__['return'])}"
    elif source is calling._operator:
        yield f"def {name}(self, other: typing.Any) -> {TENSOR}: ..."
    else:
        overloads = typing.get_overloads(source)
        for variant in overloads or [source]:
            if overloads:
                yield "@typing.overload"
            returns = _annotation(variant.__annotations__["return"])
            summary = (source.__doc__ or "").partition("\n")[0].replace("\\", "\\\\").replace('"', "'")
            yield f'def {name}({_parameters(variant, is_method, declared.takes_out)}) -> {returns}: """{summary}"""'


def stubs() -> dict[str, str]:
    """The text of each stub, by file name."""
    for name in mt.__all__:
        getattr(mt, name)
    files = {"__init__.pyi": HEADER}
    for namespace, table in calling.DECLARED.items():
        is_method = namespace == calling.METHODS
        lines = [line for name in sorted(table) for line in _lines(name, table[name], is_method)]
        if is_method:
            new = "def __new__(cls, *args: typing.Any, device: typing.Any = ...) -> typing.Self: ..."
            lines = ["class Methods:", *(f"    {line}" for line in (new, *lines))]
        code = [line.partition('"""')[0] for line in lines]
        modules = sorted({found.rstrip(".") for line in code for found in _QUALIFIED.findall(line)})
        ignored = '# mypy: disable-error-code="override, overload-overlap, overload-cannot-match, misc"'
        name = {calling.TOP: "top", calling.METHODS: "methods"}.get(namespace, namespace.replace(".", "_"))
        files[f"{name}.pyi"] = HEADER + "\n".join(
            [ignored, *(f"import {module}" for module in modules), "", *lines, ""]
        )
    return files


if __name__ == "__main__":
    for old in FOLDER.glob("*.pyi"):
        old.unlink()
    for file_name, text in stubs().items():
        (FOLDER / file_name).write_text(text, encoding="utf-8")
