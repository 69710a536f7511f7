"""Connectionist temporal classification (Graves et al., 2006), by the forward recursion alone."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from minitorch_backends.core.calling import public
from minitorch_backends.core.checks import as_int, as_ints
from minitorch_backends.core.promotion import widened
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.functions.comparison import where
from minitorch_backends.functions.creation import arange, tensor
from minitorch_backends.functions.joining import stack
from minitorch_backends.nn.functional.images import pad
from minitorch_backends.nn.functional.operands import floats
from minitorch_backends.nn.functional.reduction import chosen_reduction, reduced

Lengths: TypeAlias = Tensor | Sequence[int]

_OP = "ctc_loss"
_NEVER = -1e30
"""The logarithm of zero. Minus infinity would give the states that no path reaches a gradient of NaN."""


def _lengths(name: str, lengths: Lengths, batch: int, longest: float) -> tuple[int, ...]:
    if isinstance(lengths, Tensor) and lengths.is_floating_point():
        raise RuntimeError(f"{_OP}: {name} must be integers, got {lengths.dtype}")
    found = as_ints(_OP, name, lengths.flatten().tolist() if isinstance(lengths, Tensor) else lengths)
    if len(found) != batch or not 0 <= min(found) <= max(found) <= longest:
        raise RuntimeError(f"{_OP}: expected {batch} {name} from 0 to {longest}, got {list(found)}")
    return found


def _states(targets: Tensor, sizes: tuple[int, ...], blank: int) -> Tensor:
    """`[N, 2 * longest + 1]` classes: each target, with a blank before and after each of its labels."""
    lengths = np.array(sizes)
    if targets.shape != (lengths.sum(),) and (targets.ndim != 2 or len(targets) != len(sizes)):
        raise RuntimeError(f"{_OP}: targets of shape {list(targets.shape)} do not fit the lengths {list(sizes)}")
    starts = lengths.cumsum() - lengths if targets.ndim == 1 else np.arange(len(sizes)) * targets.shape[1]
    label, is_label = np.divmod(np.arange(2 * lengths.max() + 1), 2)
    places = np.where(is_label & (label < lengths[:, None]), starts[:, None] + label, targets.numel())
    return pad(targets.flatten().long(), (0, 1), value=blank)[tensor(places, device=targets.device)]


def _log_likelihoods(log_probs: Tensor, states: Tensor, frames: tuple[int, ...], sizes: Tensor) -> Tensor:
    """The logarithm of the summed probability of all paths through each row of `states`."""
    positions, ends = arange(states.shape[1], device=states.device), tensor(frames, device=states.device).unsqueeze(1)
    may_skip = states != pad(states, (2, 0), value=-1)[:, :-2]
    skip_cost = log_probs.new_zeros(states.shape).masked_fill(~may_skip | (positions < 2), _NEVER)
    reached, shortest = log_probs.new_zeros(states.shape).masked_fill(positions > 0, _NEVER), min(frames)
    emissions = log_probs.gather(2, states.expand(len(log_probs), -1, -1)).clamp_min(_NEVER)
    for frame, emitted in enumerate(emissions.unbind()[: max(frames)]):
        earlier = pad(reached, (2, 0), value=_NEVER)
        moved = stack([reached, earlier[:, 1:-1], earlier[:, :-2] + skip_cost]).logsumexp(0) + emitted
        reached = moved if frame < shortest else where(ends > frame, moved, reached)
    # A path ends on the last label or on the blank after it.
    return pad(reached, (1, 0), value=_NEVER).gather(1, stack([2 * sizes, 2 * sizes + 1], 1)).logsumexp(1)


@public("nn.functional")
def ctc_loss(
    log_probs: Tensor, targets: Tensor, input_lengths: Lengths, target_lengths: Lengths, blank: int = 0,
    reduction: str = "mean", zero_infinity: bool = False,
) -> Tensor:  # fmt: skip
    """Minus the log-probability that frames `[T, N, C]` spell their targets, which are `[N, S]` or end to end.

    The mean first divides each loss by its target's length. As in PyTorch, the gradient takes `log_probs` to come from
    a `log_softmax`, and includes a term that this removes.
    """
    reduction, x = chosen_reduction(_OP, None, None, reduction), widened(floats(_OP, log_probs))
    if x.ndim not in (2, 3) or not x.numel() or not 0 <= as_int(_OP, "blank", blank) < x.shape[-1]:
        raise RuntimeError(f"{_OP}: expected [T, N, C] or [T, C] with a class {blank}, got shape {list(x.shape)}")
    x, targets = x.reshape(len(x), -1, x.shape[-1]), require_tensor(_OP, "targets", targets).to(x.device)
    frames = _lengths("input_lengths", input_lengths, x.shape[1], len(x))
    sizes = _lengths("target_lengths", target_lengths, x.shape[1], math.prod(targets.shape[-1:]))
    lengths, ends = tensor(sizes, device=x.device), tensor(frames, device=x.device)
    x = x.masked_fill((arange(len(x), device=x.device).unsqueeze(1) >= ends).unsqueeze(2), 0.0)
    losses = -_log_likelihoods(x, _states(targets, sizes, blank), frames, lengths)
    impossible, mass = losses >= -_NEVER / 2, x.exp().sum((0, 2))
    losses = losses + (mass - mass.detach()).nan_to_num(0.0)
    if zero_infinity:
        losses = losses.masked_fill(impossible, 0.0)
    else:
        # The root of an absolute value of zero gives an infinite loss its gradient of NaN.
        losses = where(impossible, where(impossible, losses - losses.detach(), 1.0).abs().sqrt() + math.inf, losses)
    losses = losses / lengths.clamp_min(1) if reduction == "mean" else losses
    return reduced(losses.reshape(log_probs.shape[1:-1]), reduction, log_probs._read().dtype)
