"""Random programs of views, writes, saved values, loans and `no_grad`, for any framework with PyTorch's API."""

import random

import numpy as np

ACTIONS = ["view", "view", "detach", "quiet view", "lend", *["write"] * 4, *["use"] * 3]
VIEWS = [
    lambda x: x[1:],
    lambda x: x[..., ::2],
    lambda x: x[0] if x.ndim > 1 else x[None],
    lambda x: x.transpose(0, -1),
    lambda x: x.reshape(-1),
    lambda x: x.unsqueeze(-1),
    lambda x: x.contiguous(),
]


def uses(weights, guard):
    """Ops that save their operand or their result for the backward pass. `guard` sees whatever they will save."""
    return [
        lambda x: x + 1,
        lambda x: guard(x) * weights[1],
        lambda x: guard(x).square() / 4,
        lambda x: guard((x / 4).tanh()),
    ]


def writes(weights, guard):
    return [
        lambda x: x.mul_(1.5),
        lambda x: x.add_(weights[1]),
        lambda x: x.fill_(0.5),
        lambda x: x.copy_(weights[1] * 2),
        lambda x: x.__setitem__(0, x[-1] * 3),
        lambda x: x.__setitem__([0], weights[1] * 1),
        lambda x: x.__setitem__(-1, guard(x[0]).sin()),
        lambda x: x.mul_(weights[1]) if guard(x) is x else x.copy_(guard(x) * weights[1]),
    ]


def run_program(T, seed, steps=12, side=4, guarded=False):
    """The final value of every tensor and of every array that shares one, and the gradients of the two leaves.

    With `guarded`, only copies are saved for the backward pass, so no write meets a pin. PyTorch needs that.
    """
    rng, values = random.Random(seed), np.random.default_rng(seed).uniform(0.5, 1.5, (3, side, side))
    weights = [T.tensor(values[0], requires_grad=True), T.tensor(1.25, dtype=T.float64, requires_grad=True)]
    tensors, constants, pinning = [weights[0] * 1, T.tensor(values[1])], set(), []
    arrays = [x.detach().numpy() for x in tensors if rng.random() < 0.3 and x.is_cpu]
    guard = (lambda x: x.clone()) if guarded else lambda x: x
    for _ in range(steps):
        position = rng.randrange(len(tensors))
        x, action = tensors[position], rng.choice(ACTIONS)
        if action in ("view", "quiet view"):
            quiet = action == "quiet view" or position in constants
            with T.set_grad_enabled(not quiet):
                result = rng.choice(VIEWS)(x)
            if result.numel() and result is not x:
                constants |= {len(tensors)} if quiet else set()
                tensors.append(result)
        elif action == "detach":
            tensors.append(x.detach())
        elif action == "lend":
            arrays += [x.detach().numpy()] if x.is_cpu else []
        elif action == "use":
            used = rng.choice(uses(weights, guard))(x.detach() if position in constants else x)
            # PyTorch's results keep their operand's strides, which decide what a later reshape aliases.
            tensors.append(used if used.is_contiguous() else used.contiguous())
        else:
            write = rng.choice(writes(weights, guard))
            if rng.random() < 0.5:
                pinning.append(guard(x.detach() if position in constants else x) * weights[1])
            # PyTorch mistakes a view for a leaf once its base has joined the graph, until `grad_fn` is read.
            recorded = position not in constants and (x.grad_fn or True) and rng.random() < 0.8
            with T.set_grad_enabled(recorded):
                write(x)
    loss = sum(weight.sum() for weight in (*weights, *pinning))
    for position, x in enumerate(tensors):
        if position not in constants:
            loss = loss + (x * T.arange(1.0, x.numel() + 1).reshape(x.shape)).sum() * (position + 1)
    loss.backward()
    return [x.detach().clone().numpy() for x in (*tensors, *(weight.grad for weight in weights))] + arrays
