"""Modules as functions of their parameters."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.joining import stack

if TYPE_CHECKING:
    from minitorch_backends.nn import Module

_Place = tuple[dict[str, Any], str]


def _places(module: "Module") -> Iterator[tuple[str, _Place]]:
    """Each parameter's and buffer's full name, with the dict that holds it and its key there."""
    for prefix, owner in module.named_modules(remove_duplicate=False):
        table: dict[str, Any]
        for table in (owner._parameters, owner._buffers):
            yield from ((f"{prefix}.{key}" if prefix else key, (table, key)) for key in table)


def _attribute(module: "Module", name: str) -> _Place | None:
    """The place of a tensor that is a plain attribute."""
    prefix, _, key = name.rpartition(".")
    owner = dict(module.named_modules(remove_duplicate=False)).get(prefix)
    return (vars(owner), key) if owner is not None and isinstance(vars(owner).get(key), Tensor) else None


def _merged(given: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    merged: dict[str, Tensor] = {}
    for part in given if isinstance(given, Sequence) else [given]:
        if not isinstance(part, Mapping):
            raise ValueError(f"functional_call: expected a dict of tensors, or several, got a {type(part).__name__}")
        if repeated := sorted(merged.keys() & part.keys()):
            raise ValueError(f"functional_call: {repeated} appear in more than one dict")
        merged.update(part)
    for name, value in merged.items():
        if value is not None and not isinstance(value, Tensor):
            raise TypeError(f"functional_call: {name!r} must be a Tensor, not {type(value).__name__}")
    return merged


def _with_ties(given: dict[str, Tensor], held: dict[str, Tensor]) -> dict[str, Tensor]:
    """`given`, and the same values under every other name of the tensors that it replaces."""
    first_names: dict[int, str] = {}
    for name in (name for name in given if name in held):
        first = first_names.setdefault(id(held[name]), name)
        if given[first] is not given[name]:
            raise ValueError(
                f"functional_call: got different values for {first!r} and {name!r}, which are tied. "
                "Pass tie_weights=False to untie them."
            )
    return given | {name: given[first_names[id(x)]] for name, x in held.items() if id(x) in first_names}


def functional_call(
    module: "Module",
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call `module` with the given tensors in place of its parameters and buffers of those names.

    A name that the module lacks is an error. With `strict`, so is leaving one out.
    """
    with swapped(module, parameter_and_buffer_dicts, tie_weights, strict):
        return module(*(args if isinstance(args, tuple) else () if args is None else (args,)), **(kwargs or {}))


@contextlib.contextmanager
def swapped(
    module: "Module",
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    tie_weights: bool = False,
    strict: bool = False,
) -> Iterator[None]:
    """A block in which `module` holds the given tensors, as it does during `functional_call`."""
    given, places = _merged(parameter_and_buffer_dicts), dict(_places(module))
    held = {name: table[key] for name, (table, key) in places.items() if table[key] is not None}
    values = _with_ties(given, held) if tie_weights else given
    places |= {name: place for name in values.keys() - places.keys() if (place := _attribute(module, name))}
    unexpected, missing = sorted(values.keys() - places.keys()), sorted(held.keys() - values.keys()) if strict else []
    if unexpected or missing:
        raise RuntimeError(
            f"functional_call: for {type(module).__name__}, unexpected keys: {unexpected}, missing keys: {missing}"
        )
    swaps = [(name, table, key, table[key]) for name in values for table, key in [places[name]]]
    try:
        for name, table, key, _ in swaps:
            table[key] = values[name]
        yield
        if isinstance(parameter_and_buffer_dicts, dict):
            # As `self.count = self.count + 1` does, a module may assign to a buffer instead of writing to it.
            parameter_and_buffer_dicts.update({name: table[key] for name, table, key, _ in swaps if name in given})
    finally:
        for _, table, key, original in swaps:
            table[key] = original


def stack_module_state(models: Sequence["Module"]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of models of one class, each stacked in a new leaf, to `vmap` an ensemble over."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state: expected one or more models, all of one class and in one mode")

    def stacked(states: list[dict[str, Any]]) -> dict[str, Tensor]:
        if any(state.keys() != states[0].keys() for state in states):
            raise RuntimeError("stack_module_state: the models must have parameters and buffers of the same names")
        found = {}
        for name, first in states[0].items():
            if any(state[name].requires_grad != first.requires_grad for state in states):
                raise RuntimeError(f"stack_module_state: {name!r} requires grad in some models only")
            found[name] = stack([state[name].detach() for state in states]).requires_grad_(first.requires_grad)
        return found

    return stacked([dict(m.named_parameters()) for m in models]), stacked([dict(m.named_buffers()) for m in models])


def replace_all_batch_norm_modules_(root: "Module") -> "Module":
    """Make every batch norm in `root` drop its running statistics, which a transform could not update."""
    for module in root.modules():
        # By name, since `nn` imports this package.
        if any(cls.__name__ == "_BatchNorm" for cls in type(module).__mro__) and module.track_running_stats:
            for name in ("running_mean", "running_var", "num_batches_tracked"):
                setattr(module, name, None)
            module.track_running_stats = False
    return root
