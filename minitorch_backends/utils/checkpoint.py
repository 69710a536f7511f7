"""Activation checkpointing."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from minitorch_backends.dispatch.grad_mode import is_grad_enabled
from minitorch_backends.dispatch.stack import Wrap, current_stack, use_stack
from minitorch_backends.graph import Recorder
from minitorch_backends.transforms.replay import Block

__all__ = ["checkpoint", "checkpoint_sequential"]

Result = TypeVar("Result")


def checkpoint(
    function: Callable[..., Result],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    determinism_check: str = "default",
    early_stop: bool = True,
    context_fn: None = None,
    debug: bool = False,
    **kwargs: Any,
) -> Result:
    """`function(*args, **kwargs)`, keeping none of its activations: the backward pass computes them again.

    `function` runs once. Its ops are replayed on the values that they had, so dropout repeats its masks, running
    statistics are updated once, and changing a weight in between spoils nothing. That is all that any setting of
    `use_reentrant`, `preserve_rng_state`, `determinism_check` and `early_stop` could ask for.
    """
    if context_fn is not None or debug:
        raise NotImplementedError("checkpoint: context_fn and debug are not supported, since the function runs once")
    if determinism_check not in ("default", "none"):
        raise ValueError(f"checkpoint: determinism_check must be 'default' or 'none', got {determinism_check!r}")
    if not is_grad_enabled():
        return function(*args, **kwargs)
    stack, block = current_stack(), Block()
    recorder: Wrap = functools.partial(Recorder, recording=block)
    watchers, outer = (recorder, *stack.layers.watchers), stack.layers.on_record
    try:
        with use_stack(stack.changed(watchers=watchers, on_record=block)):
            return function(*args, **kwargs)
    finally:
        block.end(outer if isinstance(outer, Block) else None)


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Run a `Sequential`, or a list of functions, as that many segments, of which all but the last are checkpointed."""
    layers = list(functions)
    if not isinstance(segments, int) or not 1 <= segments <= len(layers):
        raise ValueError(f"checkpoint_sequential: segments must be from 1 to {len(layers)}, got {segments!r}")

    def run(part: list[Callable[[Any], Any]], x: Any) -> Any:
        for layer in part:
            x = layer(x)
        return x

    length = len(layers) // segments
    last = length * (segments - 1)
    for start in range(0, last, length):
        input = checkpoint(run, layers[start : start + length], input)
    return run(layers[last:], input)
