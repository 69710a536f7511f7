"""Learning-rate schedules. Most work from the group's present rate, so several can act on one optimizer."""

from minitorch_backends.optim.schedules.base import LRScheduler
from minitorch_backends.optim.schedules.combined import ChainedScheduler, SequentialLR
from minitorch_backends.optim.schedules.cycles import (
    CosineAnnealingLR,
    CosineAnnealingWarmRestarts,
    CyclicLR,
    OneCycleLR,
)
from minitorch_backends.optim.schedules.plateau import ReduceLROnPlateau
from minitorch_backends.optim.schedules.scaling import (
    ConstantLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

_LRScheduler = LRScheduler
