"""What the optimizers that update each parameter from its own gradient share."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from minitorch_backends.backend import Backend
from minitorch_backends.backend.levels import without_derivatives
from minitorch_backends.core import dtypes
from minitorch_backends.core.devices import same_device
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.core.updates import update_in_place
from minitorch_backends.dispatch.grad_mode import enable_grad
from minitorch_backends.functions.creation import tensor
from minitorch_backends.optim.optimizer import Closure, Group, Optimizer, State


class FirstOrder(Optimizer):
    """A parameter's "step" is an int while training, which is quicker, and a tensor in a `state_dict`."""

    _NOT_NEGATIVE: ClassVar[tuple[str, ...]] = ()
    """The options that must be at least zero, besides "lr" and "weight_decay"."""

    def _check_options(self, group: Group) -> None:
        name = type(self).__name__
        for option in ("lr", "weight_decay", *self._NOT_NEGATIVE):
            if not float(group[option]) >= 0:
                raise ValueError(f"{name}: {option} must be at least 0, got {group[option]}")
        for option in ("capturable", "differentiable"):
            if group.get(option):
                raise NotImplementedError(f"{name}: {option}=True is not supported")

    def step(self, closure: Closure | None = None) -> Any:
        """Update each parameter that has a gradient. Returns the result of `closure`, which runs first."""
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        for group in self.param_groups:
            self._step_group(group)
        return loss

    def _step_group(self, group: Group) -> None:
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        """The options and the state, in PyTorch's layout. The tensors are not copies."""
        result = super().state_dict()
        for state in result["state"].values():
            if "step" in state:
                state["step"] = tensor(float(state["step"]), dtype=dtypes.float32, device="cpu")
        return result

    def _loaded_state(self, number: int, param: Tensor, saved: State) -> State:
        for key, value in saved.items():
            if key != "step" and isinstance(value, Tensor) and value.shape != param.shape:
                raise ValueError(
                    f"load_state_dict: the saved {key!r} of parameter {number} has shape {list(value.shape)}, "
                    f"but the parameter has {list(param.shape)}"
                )
        state = super()._loaded_state(number, param, saved)
        if "step" in state:
            state["step"] = int(state["step"])
        return state


def fused_update(
    op: str, tensors: Sequence[Tensor], grad: Tensor, group: Group, update: Callable[..., Sequence[Any]]
) -> None:
    """Replace a parameter and its state by `update(backend, gradient, overwrite, *arrays)`."""
    device, slope = grad._backend, without_derivatives(grad._read())

    def checked(b: Backend[Any], arrays: list[Any], overwrite: bool) -> Sequence[Any]:
        # A model can be converted or resized after its optimizer has made state, and the kernels check nothing.
        for position, array in enumerate(arrays):
            owner = tensors[position]
            is_elsewhere = owner._backend is not device and not same_device(owner._backend, device)
            if array.shape != slope.shape or array.dtype != slope.dtype or is_elsewhere:
                raise RuntimeError(
                    f"{op}: a parameter, its gradient and its state must match, but one is {slope.dtype} of shape "
                    f"{list(slope.shape)} on {device.name} and one is {array.dtype} of shape {list(array.shape)} on "
                    f"{owner._backend.name}. Make the optimizer after converting the model."
                )
        return update(b, b.neg(slope) if group["maximize"] else slope, overwrite, *arrays)

    update_in_place(tensors, checked)


def descent_gradient(param: Tensor, grad: Tensor, maximize: bool, weight_decay: float) -> Tensor:
    """The gradient of what is being minimized, with the L2 penalty."""
    grad = -grad if maximize else grad
    return grad.add(param, alpha=weight_decay) if weight_decay else grad
