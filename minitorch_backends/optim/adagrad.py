"""Adagrad (Duchi, Hazan and Singer, 2011)."""

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.optim.first_order import (
    Composed,
    decayed_gradient,
    filled_like,
)
from minitorch_backends.optim.optimizer import Group, Params, State

__all__ = ["Adagrad"]


class Adagrad(Composed):
    """Divides the gradient by the root of the sum of all its squares. It takes sparse gradients too."""

    _NOT_NEGATIVE = ("lr_decay", "initial_accumulator_value", "eps")

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr, "lr_decay": lr_decay, "eps": eps, "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value, "foreach": foreach, "maximize": maximize,
            "differentiable": differentiable, "fused": fused,
        }  # fmt: skip
        super().__init__(params, defaults)

    def add_param_group(self, param_group: Group) -> None:
        """Optimize more parameters, whose sums start at once."""
        super().add_param_group(param_group)
        for param in param_group["params"]:
            self.state[param] = {"step": 0, "sum": filled_like(param, param_group["initial_accumulator_value"])}

    def _starts(self, group: Group) -> dict[str, float]:
        return {"sum": group["initial_accumulator_value"]}

    def _check_gradient(self, grad: Tensor, group: Group) -> None:
        if grad.is_sparse and group["weight_decay"]:
            raise RuntimeError("Adagrad: weight_decay is not compatible with sparse gradients")

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        grad, total = decayed_gradient(param, grad, group), state["sum"]
        if grad.is_sparse:
            grad = grad.coalesce()
            sizes = total.add_(grad.square()).sparse_mask(grad).values()
            direction = grad.clone()
            direction.values().div_(sizes.sqrt() + group["eps"])
        else:
            direction = grad / (total.addcmul_(grad, grad).sqrt() + group["eps"])
        param.sub_(direction / (1 + (state["step"] - 1) * group["lr_decay"]), alpha=float(group["lr"]))
