"""One optimizer step for one parameter."""

import math
from typing import Protocol

from minitorch_backends.backend.arguments import A, AdamStep, SgdStep
from minitorch_backends.backend.compose import cast, widen
from minitorch_backends.backend.declare import op
from minitorch_backends.backend.primitives import Primitives


class OptimizerOps(Primitives[A], Protocol[A]):
    """All arrays are floats of one shape. `overwrite` gives up the parameter and the state, but not `grad`."""

    @op(writes=("param", "velocity"))
    def sgd_update(
        self, param: A, grad: A, velocity: A | None, step: SgdStep, overwrite: bool, /
    ) -> tuple[A, A | None]:
        """The new parameter and velocity. `velocity` is None when there is no momentum."""
        value, direction = widen(self, param), widen(self, grad)
        if step.weight_decay:
            direction = self.add(direction, self.mul(value, step.weight_decay))
        if velocity is not None:
            moving = self.add(self.mul(widen(self, velocity), step.momentum), self.mul(direction, 1 - step.dampening))
            direction = self.add(direction, self.mul(moving, step.momentum)) if step.nesterov else moving
            velocity = cast(self, moving, param.dtype)
        return cast(self, self.sub(value, self.mul(direction, step.lr)), param.dtype), velocity

    @op(writes=("param", "mean", "square"))
    def adam_update(self, param: A, grad: A, mean: A, square: A, step: AdamStep, overwrite: bool, /) -> tuple[A, A, A]:
        """The new parameter, and the new running means of the gradient and of its square."""
        value, grad = widen(self, param), widen(self, grad)
        if step.weight_decay and step.decoupled:
            value = self.mul(value, 1 - step.lr * step.weight_decay)
        elif step.weight_decay:
            grad = self.add(grad, self.mul(value, step.weight_decay))
        mean = self.add(self.mul(widen(self, mean), step.beta1), self.mul(grad, 1 - step.beta1))
        square = self.add(self.mul(widen(self, square), step.beta2), self.mul(self.mul(grad, 1 - step.beta2), grad))
        spread = self.add(self.div(self.sqrt(square), math.sqrt(1 - step.beta2**step.step)), step.eps)
        value = self.sub(value, self.mul(self.div(mean, spread), step.lr / (1 - step.beta1**step.step)))
        return cast(self, value, param.dtype), cast(self, mean, param.dtype), cast(self, square, param.dtype)
