"""Adadelta (Zeiler, 2012)."""

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.optim.first_order import (
    Composed,
    decayed_gradient,
    mean_square,
)
from minitorch_backends.optim.optimizer import Group, Params, State

__all__ = ["Adadelta"]


class Adadelta(Composed):
    """Scales the gradient by the size of recent steps over the size of recent gradients."""

    _NOT_NEGATIVE = ("eps",)

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay, "maximize": maximize,
            "capturable": capturable, "foreach": foreach, "differentiable": differentiable,
        }  # fmt: skip
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        if not 0 <= group["rho"] <= 1:
            raise ValueError(f"Adadelta: rho must be between 0 and 1, got {group['rho']}")

    def _starts(self, group: Group) -> dict[str, float]:
        return {"square_avg": 0, "acc_delta": 0}

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        grad, rho, eps = decayed_gradient(param, grad, group), group["rho"], group["eps"]
        gradient_size = (mean_square(state["square_avg"], grad, rho) + eps).sqrt()
        direction = (state["acc_delta"] + eps).sqrt() / gradient_size * grad
        mean_square(state["acc_delta"], direction, rho)
        param.sub_(direction, alpha=float(group["lr"]))
