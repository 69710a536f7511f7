"""The optimizers before Adam that scale each element's step by the history of its gradient."""

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.dispatch.grad_mode import no_grad
from minitorch_backends.functions.creation import full_like, zeros_like
from minitorch_backends.optim.first_order import FirstOrder, descent_gradient
from minitorch_backends.optim.optimizer import Group, Params, State


class _Adaptive(FirstOrder):
    """Written in tensor ops. `foreach` and `fused` are hints that change nothing."""

    @no_grad()
    def _step_group(self, group: Group) -> None:
        for param in group["params"]:
            if param.grad is not None:
                grad = descent_gradient(param, param.grad, group["maximize"], group["weight_decay"])
                state = self.state[param]
                state["step"] = int(state.get("step", 0)) + 1
                param.sub_(self._direction(grad, state, group), alpha=float(group["lr"]))

    def _direction(self, grad: Tensor, state: State, group: Group) -> Tensor:
        """Update the state, and return what to subtract from the parameter at a learning rate of 1."""
        raise NotImplementedError


def _buffer(state: State, key: str, like: Tensor) -> Tensor:
    if key not in state:
        state[key] = zeros_like(like)
    found: Tensor = state[key]
    return found


def _mean_square(state: State, key: str, sample: Tensor, keep: float) -> Tensor:
    return _buffer(state, key, sample).mul_(keep).addcmul_(sample, sample, value=1 - keep)


class RMSprop(_Adaptive):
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

    def _direction(self, grad: Tensor, state: State, group: Group) -> Tensor:
        variance = _mean_square(state, "square_avg", grad, group["alpha"])
        velocity = _buffer(state, "momentum_buffer", grad) if group["momentum"] else None
        if group["centered"]:
            variance = variance - _buffer(state, "grad_avg", grad).lerp_(grad, 1 - group["alpha"]).square()
        scaled = grad / (variance.sqrt() + group["eps"])
        return scaled if velocity is None else velocity.mul_(group["momentum"]).add_(scaled)


class Adagrad(_Adaptive):
    """Divides the gradient by the root of the sum of all its squares (Duchi, Hazan and Singer, 2011)."""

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
            self.state[param] = {"step": 0, "sum": full_like(param, param_group["initial_accumulator_value"])}

    def _direction(self, grad: Tensor, state: State, group: Group) -> Tensor:
        total: Tensor = state["sum"].addcmul_(grad, grad)
        slowing = 1 + (state["step"] - 1) * group["lr_decay"]
        return grad.div(total.sqrt() + group["eps"]).div(slowing)


class Adadelta(_Adaptive):
    """Scales the gradient by the size of recent steps over the size of recent gradients (Zeiler, 2012)."""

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

    def _direction(self, grad: Tensor, state: State, group: Group) -> Tensor:
        rho, eps = group["rho"], group["eps"]
        gradient_size = (_mean_square(state, "square_avg", grad, rho) + eps).sqrt()
        direction: Tensor = (_buffer(state, "acc_delta", grad) + eps).sqrt() / gradient_size * grad
        _mean_square(state, "acc_delta", direction, rho)
        return direction
