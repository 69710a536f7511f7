"""The gradients of convolutions for their input and their weight, without a forward pass."""

from collections.abc import Sequence
from typing import Any

from minitorch_backends.core.checks import as_int, checked_shape
from minitorch_backends.core.tensor import Tensor, require_tensor, wrap
from minitorch_backends.dispatch.stack import current_stack
from minitorch_backends.functions.creation import Sizes
from minitorch_backends.nn.functional.convolution import convolution_window
from minitorch_backends.nn.functional.operands import floats, operands, per_axis

__all__ = ["conv1d_input", "conv1d_weight", "conv2d_input", "conv2d_weight", "conv3d_input", "conv3d_weight"]


def _gradient(op: str, rank: int, known: Tensor, size: Sequence[int], grad_output: Tensor, *settings: Any) -> Tensor:
    """The gradient for the operand that has `size`, where `known` is the other one."""
    device, grad, other = operands(op, floats(op, grad_output), require_tensor(op, "each operand", known))
    for_input, wanted = op.endswith("input"), checked_shape(op, size)
    shape, weight = (wanted, other.shape) if for_input else (other.shape, wanted)
    if len(shape) != rank + 2:
        raise RuntimeError(f"{op}: expected {rank + 2}-D input, got shape {list(shape)}")
    stride, padding, dilation, groups = settings
    window = convolution_window(
        op, shape, weight, None, per_axis(op, "stride", stride, rank, 1), per_axis(op, "padding", padding, rank, 0),
        per_axis(op, "dilation", dilation, rank, 1), groups := as_int(op, "groups", groups),
    )  # fmt: skip
    if grad.shape != (output := (shape[0], weight[0], *window.output)):
        raise RuntimeError(f"{op}: expected grad_output of shape {list(output)}, got {list(grad.shape)}")
    b = current_stack()[device]
    if for_input:
        return wrap(b.convolution_input_grad(grad, other, shape, window, groups), device)
    return wrap(b.convolution_weight_grad(grad, other, window, groups), device)


def _functions(rank: int) -> tuple[Any, Any]:
    def for_input(
        input_size: Sequence[int], weight: Tensor, grad_output: Tensor, stride: Sizes = 1, padding: Sizes = 0,
        dilation: Sizes = 1, groups: int = 1,
    ) -> Tensor:  # fmt: skip
        """The gradient of a convolution for its input."""
        return _gradient(for_input.__name__, rank, weight, input_size, grad_output, stride, padding, dilation, groups)

    def for_weight(
        input: Tensor, weight_size: Sequence[int], grad_output: Tensor, stride: Sizes = 1, padding: Sizes = 0,
        dilation: Sizes = 1, groups: int = 1,
    ) -> Tensor:  # fmt: skip
        """The gradient of a convolution for its weight."""
        return _gradient(for_weight.__name__, rank, input, weight_size, grad_output, stride, padding, dilation, groups)

    for_input.__name__ = for_input.__qualname__ = f"conv{rank}d_input"
    for_weight.__name__ = for_weight.__qualname__ = f"conv{rank}d_weight"
    return for_input, for_weight


conv1d_input, conv1d_weight = _functions(1)
conv2d_input, conv2d_weight = _functions(2)
conv3d_input, conv3d_weight = _functions(3)
