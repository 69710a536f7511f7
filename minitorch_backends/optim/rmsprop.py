"""RMSprop (Tieleman and Hinton, 2012)."""

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.optim.first_order import (
    Composed,
    decayed_gradient,
    mean_square,
)
from minitorch_backends.optim.optimizer import Group, Params, State

__all__ = ["RMSprop"]


class RMSprop(Composed):
    """Divides the gradient by its running root mean square, or if `centered` by its standard deviation."""

    _NOT_NEGATIVE = ("momentum", "alpha", "eps")

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr, "momentum": momentum, "alpha": alpha, "eps": eps, "centered": centered,
            "weight_decay": weight_decay, "capturable": capturable, "foreach": foreach, "maximize": maximize,
            "differentiable": differentiable,
        }  # fmt: skip
        super().__init__(params, defaults)

    def _starts(self, group: Group) -> dict[str, float]:
        used = {"square_avg": True, "momentum_buffer": group["momentum"], "grad_avg": group["centered"]}
        return {key: 0 for key in used if used[key]}

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        grad = decayed_gradient(param, grad, group)
        variance = mean_square(state["square_avg"], grad, group["alpha"])
        if group["centered"]:
            variance = variance - state["grad_avg"].lerp_(grad, 1 - group["alpha"]).square()
        direction = grad / (variance.sqrt() + group["eps"])
        if group["momentum"]:
            direction = state["momentum_buffer"].mul_(group["momentum"]).add_(direction)
        param.sub_(direction, alpha=float(group["lr"]))
