"""Lending an optimizer to other parameters."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.optim.optimizer import Optimizer, State


def _problem(optimizer: Optimizer, count: int, saved: Any) -> str | None:
    if not optimizer.state:
        return "the optimizer has no state yet. Take a step first."
    if not isinstance(saved, dict) or not isinstance(saved.get("state"), dict) or "param_groups" not in saved:
        return "expected a state in the layout of `Optimizer.state_dict`"
    ours, theirs = (
        [(len(group["params"]), sorted(group)) for group in groups]
        for groups in (optimizer.param_groups, saved["param_groups"])
    )
    if ours != theirs:
        return f"the groups' sizes and options are {theirs}, but the optimizer's are {ours}"
    numbers = [number for group in saved["param_groups"] for number in group["params"]]
    if count < len(numbers):
        return f"got {count} parameters for an optimizer of {len(numbers)}"
    return "the state has a key that is no parameter's number" if saved["state"].keys() - set(numbers) else None


@contextlib.contextmanager
def swap_in_optimizer_params_and_state(
    optimizer: Optimizer, swapin_parameters: Mapping[str, Tensor], swapin_optim_state: dict[str, Any]
) -> Iterator[None]:
    """Within the block, steps change these parameters and the tensors of this `state_dict`, not the optimizer's own."""
    if problem := _problem(optimizer, len(swapin_parameters), swapin_optim_state):
        raise RuntimeError(f"swap_in_optimizer_params_and_state: {problem}")
    own_state, own_groups = optimizer.state, [dict(group) for group in optimizer.param_groups]
    state: defaultdict[Tensor, State] = defaultdict(dict)
    params = iter(swapin_parameters.values())
    try:
        for group, saved in zip(optimizer.param_groups, swapin_optim_state["param_groups"], strict=True):
            group.update(saved, params=list(itertools.islice(params, len(saved["params"]))))
            for param, number in zip(group["params"], saved["params"], strict=True):
                state[param] = dict(swapin_optim_state["state"].get(number, {}))
        optimizer.state = state
        yield
        # A step count is a number while training, so it does not change the caller's tensor by itself.
        for group, saved in zip(optimizer.param_groups, swapin_optim_state["param_groups"], strict=True):
            for param, number in zip(group["params"], saved["params"], strict=True):
                for key, given in swapin_optim_state["state"].get(number, {}).items():
                    if isinstance(given, Tensor) and isinstance(state[param].get(key), int | float):
                        given.fill_(state[param][key])
    finally:
        optimizer.state = own_state
        for group, own in zip(optimizer.param_groups, own_groups, strict=True):
            group.clear()
            group.update(own)
