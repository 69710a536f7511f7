"""Activation checkpointing."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.dispatch.grad_mode import is_grad_enabled
from minitorch_backends.dispatch.stack import Wrap, current_stack, use_stack
from minitorch_backends.graph import Recorder
from minitorch_backends.transforms.replay import Block

Result = TypeVar("Result")
Contexts = tuple[AbstractContextManager[Any], AbstractContextManager[Any]]

_NO_DEBUG = "debug compares two runs of the function, which here runs once"


class _BlockInContext(Block):
    def __init__(self, context: AbstractContextManager[Any]) -> None:
        super().__init__()
        self._context = context

    def replay(self) -> None:
        with self._context:
            super().replay()


def noop_context_fn() -> Contexts:
    """The `context_fn` that adds nothing."""
    return contextlib.nullcontext(), contextlib.nullcontext()


def checkpoint(
    function: Callable[..., Result],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    determinism_check: str = "default",
    early_stop: bool = True,
    context_fn: Callable[[], Contexts] | None = None,
    debug: bool = False,
    **kwargs: Any,
) -> Result:
    """`function(*args, **kwargs)`, keeping none of its activations: the backward pass computes them again.

    `function` runs once. Its ops are replayed on the values that they had, so dropout repeats its masks, running
    statistics are updated once, and changing a weight in between spoils nothing. That is all that any setting of
    `use_reentrant`, `preserve_rng_state`, `determinism_check` and `early_stop` could ask for.

    `context_fn` returns two context managers: one for the run of `function`, and one for the replay.
    """
    if debug:
        raise NotImplementedError(f"checkpoint: {_NO_DEBUG}")
    if determinism_check not in ("default", "none"):
        raise ValueError(f"checkpoint: determinism_check must be 'default' or 'none', got {determinism_check!r}")
    forward, replay = (context_fn or noop_context_fn)()
    with forward:
        if not is_grad_enabled():
            return function(*args, **kwargs)
        with _recording(_BlockInContext(replay)):
            return function(*args, **kwargs)


@contextlib.contextmanager
def _recording(block: Block) -> Iterator[None]:
    stack = current_stack()
    recorder: Wrap = functools.partial(Recorder, recording=block)
    watchers, outer = (recorder, *stack.layers.watchers), stack.layers.on_record
    try:
        with use_stack(stack.changed(watchers=watchers, on_record=block)):
            yield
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


@contextlib.contextmanager
def set_checkpoint_early_stop(enable: bool) -> Iterator[None]:
    """A block with a default for `early_stop`. Either way, a replay runs just the ops that the backward pass needs."""
    yield


@contextlib.contextmanager
def set_checkpoint_debug_enabled(enabled: bool | None) -> Iterator[None]:
    """A block with a default for `debug`, which must stay off."""
    if enabled:
        raise NotImplementedError(f"set_checkpoint_debug_enabled: {_NO_DEBUG}")
    yield


def detach_variable(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Each tensor as a new leaf, which requires grad if it did."""
    if not isinstance(inputs, tuple):
        raise RuntimeError(f"detach_variable: expected a tuple, got {type(inputs).__name__}")
    return tuple(x.detach().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in inputs)
