"""Adam (Kingma and Ba, 2015) and AdamW (Loshchilov and Hutter, 2019)."""

import math
from typing import Any

from minitorch_backends.backend import Backend
from minitorch_backends.backend.arguments import AdamStep
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.dispatch.grad_mode import no_grad
from minitorch_backends.functions.creation import zeros_like
from minitorch_backends.optim.first_order import (
    FirstOrder,
    as_real,
    decayed_gradient,
    fused_update,
    mean_square,
    real_gradient,
    refuse_sparse,
)
from minitorch_backends.optim.optimizer import Group, Params, State

__all__ = ["Adam", "AdamW"]


class Adam(FirstOrder):
    """Steps by the mean gradient over its root mean square. `foreach` and `fused` are hints that change nothing."""

    _NOT_NEGATIVE = ("eps",)

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults = {
            "lr": lr, "betas": tuple(betas), "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad,
            "maximize": maximize, "foreach": foreach, "capturable": capturable, "differentiable": differentiable,
            "fused": fused, "decoupled_weight_decay": decoupled_weight_decay,
        }  # fmt: skip
        super().__init__(params, defaults)

    def _step_group(self, group: Group) -> None:
        name, (beta1, beta2) = type(self).__name__, group["betas"]
        settings = AdamStep(
            float(group["lr"]), float(beta1), float(beta2), float(group["eps"]), float(group["weight_decay"]),
            bool(group["decoupled_weight_decay"]), 0,
        )  # fmt: skip

        def update(b: Backend[Any], grad: Any, overwrite: bool, value: Any, mean: Any, square: Any) -> tuple[Any, ...]:
            return b.adam_update(value, grad, mean, square, settings, overwrite)

        for param in group["params"]:
            if (grad := param._grad) is None:
                continue
            state = self.state[param]
            if not state:
                state.update(step=0, exp_avg=zeros_like(param), exp_avg_sq=zeros_like(param))
            if (count := int(state["step"]) + 1) != settings.step:
                settings = AdamStep(*settings[:-1], count)
            if group["amsgrad"]:
                refuse_sparse(name, grad)
                _amsgrad_update(param, grad, state, settings, group)
            else:
                fused_update(name, (param, state["exp_avg"], state["exp_avg_sq"]), grad, group, update)
            state["step"] = count


@no_grad()
def _amsgrad_update(param: Tensor, grad: Tensor, state: State, settings: AdamStep, group: Group) -> None:
    """Adam, dividing by the largest mean square so far (Reddi, Kale and Kumar, 2018)."""
    lr, beta1, beta2, eps, _, _, count = settings
    if "max_exp_avg_sq" not in state:
        state["max_exp_avg_sq"] = zeros_like(param)
    mean, square, largest = (as_real(state[key]) for key in ("exp_avg", "exp_avg_sq", "max_exp_avg_sq"))
    param = as_real(param)
    grad = decayed_gradient(param, real_gradient(grad), group)
    mean.lerp_(grad, 1 - beta1)
    largest.clamp_min_(mean_square(square, grad, beta2))
    param.addcdiv_(mean, largest.sqrt() / math.sqrt(1 - beta2**count) + eps, value=-lr / (1 - beta1**count))


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly, and stays out of the running means."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, foreach=foreach, maximize=maximize, capturable=capturable,
            differentiable=differentiable, fused=fused, decoupled_weight_decay=True,
        )  # fmt: skip

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # The state that is being loaded may be Adam's.
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True
