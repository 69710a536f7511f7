"""Convolution and average pooling of integers. The backends' own take floats, which would round large values."""

import math

from minitorch_backends.backend import Shape, Window
from minitorch_backends.core.tensor import Tensor, apply


def _filters(weight: Tensor, groups: int) -> Tensor:
    return weight.flatten(1).unflatten(0, (groups, -1))


def convolution(input: Tensor, weight: Tensor, window: Window, groups: int) -> Tensor:
    """As the backend op, without a bias."""
    filters, batch = _filters(weight, groups), len(input)
    columns = apply("unfold", input, window, 0).reshape(batch, groups, filters.shape[2], math.prod(window.output))
    return (filters @ columns).reshape(batch, len(weight), *window.output)


def transposed_convolution(input: Tensor, weight: Tensor, shape: Shape, window: Window, groups: int) -> Tensor:
    """As the backend op `convolution_input_grad`."""
    columns = _filters(weight, groups).mT @ input.flatten(2).unflatten(1, (groups, len(weight) // groups))
    return apply("fold", columns.reshape(*shape[:2], math.prod(window.kernel), *window.output), shape, window)


def avg_pool(input: Tensor, window: Window, count_include_pad: bool, divisor: int | None) -> Tensor:
    """As the backend op, rounded toward zero."""
    totals = apply("unfold", input, window, 0).sum(2)
    if divisor is not None:
        return totals.div(divisor, rounding_mode="trunc")
    sizes = list(input.shape[2:])
    if count_include_pad:
        sizes = [size + 2 * pad for size, pad in zip(sizes, window.padding, strict=True)]
        window = window._replace(padding=(0,) * len(sizes))
    return totals.div(apply("unfold", input.new_ones((1, 1, *sizes)), window, 0).sum(2), rounding_mode="trunc")
