"""Optimizer steps, each one pass over the parameter and its state."""

import math
from collections.abc import Sequence

from minitorch_backends.backend import AdamStep, SgdStep
from minitorch_backends.cuda.array import CudaArray, scalar
from minitorch_backends.cuda.kernels.elementwise import Formula, apply_into
from minitorch_backends.cuda.language.extend import device_function
from minitorch_backends.cuda.language.functions import sqrt, where
from minitorch_backends.cuda.language.pack import Pack, Packs
from minitorch_backends.cuda.state import Device


@device_function
def _decayed(grad: Pack, param: Pack, decay: Pack) -> Pack:
    return where(decay == 0, grad, grad + param * decay)  # 0 times an infinite parameter would be NaN.


@Formula
def _sgd(grad: Pack, param: Pack, lr: Pack, decay: Pack) -> Pack:
    return param - _decayed(grad, param, decay) * lr


@Formula
def _sgd_momentum(
    grad: Pack, param: Pack, velocity: Pack, lr: Pack, decay: Pack, momentum: Pack, share: Pack, nesterov: Pack
) -> Packs:
    direction = _decayed(grad, param, decay)
    moving = velocity * momentum + direction * share
    return param - where(nesterov != 0, direction + moving * momentum, moving) * lr, moving


@Formula
def _adam(
    grad: Pack, param: Pack, mean: Pack, square: Pack, decay: Pack, shrink: Pack, beta1: Pack, share1: Pack,
    beta2: Pack, share2: Pack, unbias: Pack, eps: Pack, step_size: Pack,
) -> Packs:  # fmt: skip
    direction = _decayed(grad, param, decay)
    new_mean = mean * beta1 + direction * share1
    new_square = square * beta2 + direction * share2 * direction
    return param * shrink - new_mean / (sqrt(new_square) * unbias + eps) * step_size, new_mean, new_square


def _update(
    device: Device, formula: Formula, grad: CudaArray, state: Sequence[CudaArray], overwrite: bool, *settings: float
) -> list[CudaArray]:
    outputs = [old if overwrite and old.layout.is_dense() else device.empty(old.shape, old.dtype) for old in state]
    apply_into(device, formula, outputs, (grad, *state, *[scalar(setting, grad.dtype) for setting in settings]))
    return outputs


def sgd_update(
    device: Device, param: CudaArray, grad: CudaArray, velocity: CudaArray | None, step: SgdStep, overwrite: bool
) -> tuple[CudaArray, CudaArray | None]:
    """The protocol's op."""
    if velocity is None:
        return _update(device, _sgd, grad, [param], overwrite, step.lr, step.weight_decay)[0], None
    settings = step.lr, step.weight_decay, step.momentum, 1 - step.dampening, float(step.nesterov)
    param, velocity = _update(device, _sgd_momentum, grad, [param, velocity], overwrite, *settings)
    return param, velocity


def adam_update(
    device: Device, param: CudaArray, grad: CudaArray, mean: CudaArray, square: CudaArray, step: AdamStep,
    overwrite: bool,
) -> tuple[CudaArray, CudaArray, CudaArray]:  # fmt: skip
    """The protocol's op."""
    decay, shrink = (0.0, 1 - step.lr * step.weight_decay) if step.decoupled else (step.weight_decay, 1.0)
    param, mean, square = _update(
        device, _adam, grad, [param, mean, square], overwrite, decay, shrink, step.beta1, 1 - step.beta1, step.beta2,
        1 - step.beta2, 1 / math.sqrt(1 - step.beta2**step.step), step.eps, step.lr / (1 - step.beta1**step.step),
    )  # fmt: skip
    return param, mean, square
