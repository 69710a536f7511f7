"""Small tools that code written for PyTorch imports from here, under PyTorch's names."""

from collections.abc import Callable, Iterable, MutableMapping, Sequence
from typing import Any

__all__ = ["consume_prefix_in_state_dict_if_present"]


def _ntuple(n: int, name: str = "parse") -> Callable[[Any], tuple[Any, ...]]:
    """The function that repeats one value `n` times, and makes a tuple of several."""

    def as_tuple(x: Any) -> tuple[Any, ...]:
        return tuple(x) if isinstance(x, Iterable) else (x,) * n

    as_tuple.__name__ = name
    return as_tuple


_single, _pair, _triple, _quadruple = map(_ntuple, range(1, 5), ("_single", "_pair", "_triple", "_quadruple"))


def _reverse_repeat_tuple(t: Sequence[Any], n: int) -> tuple[Any, ...]:
    return sum(((item,) * n for item in t[::-1]), ())


def consume_prefix_in_state_dict_if_present(state_dict: MutableMapping[str, Any], prefix: str) -> None:
    """Remove a prefix such as "module." from the keys that have it, in place."""
    state_dict.update({key[len(prefix) :]: state_dict.pop(key) for key in list(state_dict) if key.startswith(prefix)})
    metadata = getattr(state_dict, "_metadata", {})
    paths = [path for path in metadata if path and f"{path}.".startswith(prefix)]
    metadata.update({path[len(prefix) :]: metadata.pop(path) for path in paths})
