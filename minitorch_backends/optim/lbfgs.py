"""Limited-memory BFGS."""

from typing import Any

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.dispatch.grad_mode import enable_grad, no_grad
from minitorch_backends.functions.creation import zeros_like
from minitorch_backends.functions.joining import cat
from minitorch_backends.optim.first_order import as_real, real_gradient
from minitorch_backends.optim.line_search import Probe, strong_wolfe
from minitorch_backends.optim.optimizer import Closure, Group, Optimizer, Params, State

__all__ = ["LBFGS"]

_LEAST_CURVATURE = 1e-10


class LBFGS(Optimizer):
    """A quasi-Newton method over all parameters as one vector. Its state is kept under the first parameter."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr, "max_iter": max_iter, "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change, "history_size": history_size,
            "line_search_fn": line_search_fn,
        }  # fmt: skip
        super().__init__(params, defaults)

    def add_param_group(self, param_group: Group) -> None:
        """Add the only group."""
        if self.param_groups:
            raise ValueError("LBFGS: there can be only one parameter group")
        super().add_param_group(param_group)

    def _check_options(self, group: Group) -> None:
        if not float(group["lr"]) >= 0 or group["history_size"] < 1:
            raise ValueError(
                f"LBFGS: expected lr >= 0 and history_size >= 1, got {group['lr']} and {group['history_size']}"
            )
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError(f"LBFGS: line_search_fn is None or 'strong_wolfe', not {group['line_search_fn']!r}")

    @no_grad()
    def step(self, closure: Closure | None = None) -> Any:
        """Run up to `max_iter` iterations, calling `closure` for the loss and its gradients. Returns the first loss."""
        if closure is None:
            raise TypeError("LBFGS: step needs a closure that computes the loss and calls backward")
        group = self.param_groups[0]
        state = self.state[group["params"][0]]
        if not state:
            state.update(func_evals=0, n_iter=0, old_dirs=[], old_stps=[], ro=[], H_diag=1.0)
        objective = _Objective(group["params"], closure, state)
        last_evaluation = state["func_evals"] + group["max_eval"]
        first_loss, grad = objective.evaluate()
        loss, small = float(first_loss), group["tolerance_change"]
        for remaining in reversed(range(group["max_iter"])):
            if _largest(grad) <= group["tolerance_grad"]:
                break
            distance = float(group["lr"])
            if state["n_iter"]:
                _remember(state, grad - state["prev_flat_grad"], state["d"] * state["t"], group["history_size"])
            else:
                distance *= min(1.0, 1 / float(grad.abs().sum()))
            direction = _direction(state, grad)
            state.update(n_iter=state["n_iter"] + 1, d=direction, t=distance, prev_flat_grad=grad, prev_loss=loss)
            here = Probe(0.0, loss, grad, float(grad.dot(direction)))
            if here.slope > -small:
                break
            if group["line_search_fn"] is not None:
                budget = last_evaluation - state["func_evals"]
                state["t"], loss, grad, _ = objective.search(here, direction, distance, budget)
            else:
                objective.move(direction, distance)
                if remaining:
                    result, grad = objective.evaluate()
                    loss = float(result)
            stalled = abs(loss - here.loss) < small or _largest(direction) * state["t"] <= small
            if stalled or state["func_evals"] >= last_evaluation:
                break
        return first_loss


class _Objective:
    """The loss as a function of one flat vector."""

    def __init__(self, params: list[Tensor], closure: Closure, state: State) -> None:
        self._params, self._closure, self._state = params, closure, state

    def evaluate(self) -> tuple[Any, Tensor]:
        with enable_grad():
            loss = self._closure()
        self._state["func_evals"] += 1
        grads = [zeros_like(p) if p.grad is None else p.grad for p in self._params]
        return loss, cat([real_gradient(grad.to_dense()).reshape(-1) for grad in grads])

    def move(self, direction: Tensor, distance: float) -> None:
        params = [as_real(param) for param in self._params]
        for param, piece in zip(params, direction.split([p.numel() for p in params]), strict=True):
            param.add_(piece.view_as(param), alpha=distance)

    def search(self, here: Probe, direction: Tensor, guess: float, budget: int) -> Probe:
        """Move to a good point along `direction`."""
        origins = [param.clone() for param in self._params]

        def probe(distance: float) -> Probe:
            self.move(direction, distance)
            try:
                loss, grad = self.evaluate()
            finally:
                for param, origin in zip(self._params, origins, strict=True):
                    param.copy_(origin)
            return Probe(distance, float(loss), grad, float(grad.dot(direction)))

        best = strong_wolfe(probe, here, guess, _largest(direction), budget)
        self.move(direction, best.distance)
        return best


def _largest(vector: Tensor) -> float:
    return float(vector.abs().max())


def _remember(state: State, grad_change: Tensor, move: Tensor, history_size: int) -> None:
    """Add the last move to the history, unless it would make the inverse Hessian indefinite."""
    curvature = float(grad_change.dot(move))
    if curvature > _LEAST_CURVATURE:
        for key, newest in (("old_dirs", grad_change), ("old_stps", move), ("ro", 1 / curvature)):
            state[key] = [*state[key], newest][-history_size:]
        state["H_diag"] = curvature / float(grad_change.dot(grad_change))


def _direction(state: State, grad: Tensor) -> Tensor:
    """Minus the gradient times the estimated inverse Hessian, by the two-loop recursion."""
    history = list(zip(state["old_dirs"], state["old_stps"], map(float, state["ro"]), strict=True))
    direction: Tensor = -grad
    weights = []
    for grad_change, move, inverse_curvature in reversed(history):
        weights.append(float(move.dot(direction)) * inverse_curvature)
        direction = direction.sub(grad_change, alpha=weights[-1])
    direction = direction * float(state["H_diag"])
    for grad_change, move, inverse_curvature in history:
        direction = direction.add(move, alpha=weights.pop() - float(grad_change.dot(direction)) * inverse_curvature)
    return direction
