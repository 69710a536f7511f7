"""Adamax (Kingma and Ba, 2015)."""

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.optim.first_order import (
    Composed,
    decayed_gradient,
)
from minitorch_backends.optim.optimizer import Group, Params, State

__all__ = ["Adamax"]


class Adamax(Composed):
    """Adam with a fading maximum of the gradient's size in place of its root mean square."""

    _NOT_NEGATIVE = ("eps",)

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "foreach": foreach,
            "maximize": maximize, "differentiable": differentiable, "capturable": capturable,
        }  # fmt: skip
        super().__init__(params, defaults)

    def _starts(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0, "exp_inf": 0}

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        grad, (beta1, beta2) = decayed_gradient(param, grad, group), map(float, group["betas"])
        mean = state["exp_avg"].lerp_(grad, 1 - beta1)
        largest = state["exp_inf"].mul_(beta2).clamp_min_(grad.abs() + group["eps"])
        param.addcdiv_(mean, largest, value=-float(group["lr"]) / (1 - beta1 ** state["step"]))
