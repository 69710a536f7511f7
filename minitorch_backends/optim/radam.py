"""RAdam (Liu and others, 2020)."""

import math

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.optim.first_order import (
    Composed,
    decayed_gradient,
    mean_square,
)
from minitorch_backends.optim.optimizer import Group, Params, State

__all__ = ["RAdam"]


class RAdam(Composed):
    """Adam that scales its steps only once the mean square rests on enough samples, and gently at first."""

    _NOT_NEGATIVE = ("eps",)

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "maximize": maximize,
            "foreach": foreach, "capturable": capturable, "decoupled_weight_decay": decoupled_weight_decay,
            "differentiable": differentiable,
        }  # fmt: skip
        super().__init__(params, defaults)

    def _starts(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0, "exp_avg_sq": 0}

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        grad, (beta1, beta2) = decayed_gradient(param, grad, group), map(float, group["betas"])
        count = state["step"]
        mean, square = state["exp_avg"].lerp_(grad, 1 - beta1), mean_square(state["exp_avg_sq"], grad, beta2)
        rate, filled = float(group["lr"]) / (1 - beta1**count), 1 - beta2**count
        # The lengths of the plain averages that match the running mean square in the end, and now.
        limit = 2 / (1 - beta2) - 1
        length = limit - 2 * count * beta2**count / filled
        if length > 5:
            trust = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
            param.addcdiv_(mean, square.sqrt() + group["eps"], value=-rate * math.sqrt(trust * filled))
        else:
            param.sub_(mean, alpha=rate)
