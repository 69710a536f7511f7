"""Resilient backpropagation (Riedmiller and Braun, 1993)."""

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.comparison import where
from minitorch_backends.optim.first_order import Composed, descent_gradient
from minitorch_backends.optim.optimizer import Group, Params, State

__all__ = ["Rprop"]


class Rprop(Composed):
    """Gives each element a step that grows while its gradient keeps its sign, and shrinks when that changes."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr, "etas": etas, "step_sizes": step_sizes, "foreach": foreach, "maximize": maximize,
            "differentiable": differentiable, "capturable": capturable,
        }  # fmt: skip
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        if not 0 < group["etas"][0] < 1 < group["etas"][1]:
            raise ValueError(f"Rprop: expected 0 < etas[0] < 1 < etas[1], got {group['etas']}")

    def _starts(self, group: Group) -> dict[str, float]:
        return {"prev": 0, "step_size": float(group["lr"])}

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        grad, (shrink, grow) = descent_gradient(param, grad, group["maximize"], 0), group["etas"]
        agreement, size = grad * state["prev"], state["step_size"]
        turned = agreement < 0
        size.copy_(where(turned, size * shrink, where(agreement > 0, size * grow, size)).clamp(*group["step_sizes"]))
        # An element that has overshot rests for one step.
        param.addcmul_(state["prev"].copy_(grad.masked_fill(turned, 0)).sign(), size, value=-1)
