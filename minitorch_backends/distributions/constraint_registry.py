"""For each constraint, a transform onto it from unconstrained numbers."""

import functools
from collections.abc import Callable
from typing import Any

from minitorch_backends import Tensor
from minitorch_backends.distributions import constraints as c
from minitorch_backends.distributions import transforms as t

__all__ = ["ConstraintRegistry", "biject_to", "transform_to"]

Factory = Callable[[Any], t.Transform]


class ConstraintRegistry:
    """Called with a constraint, gives the transform registered for its class."""

    def __init__(self) -> None:
        self._registry: dict[type, Factory] = {}

    def register(self, constraint: Any, factory: Factory | None = None) -> Any:
        """Register a function from a constraint to a transform. Without one, this is a decorator."""
        if factory is None:
            return functools.partial(self.register, constraint)
        kind = type(constraint) if isinstance(constraint, c.Constraint) else constraint
        if not (isinstance(kind, type) and issubclass(kind, c.Constraint)):
            raise TypeError(f"register: expected a constraint or its class, got {constraint!r}")
        self._registry[kind] = factory
        return factory

    def __call__(self, constraint: c.Constraint) -> t.Transform:
        if type(constraint) not in self._registry:
            raise NotImplementedError(f"no transform is registered for {type(constraint).__name__} constraints")
        return self._registry[type(constraint)](constraint)


biject_to = ConstraintRegistry()
"""Gives bijections, which have a `log_abs_det_jacobian`."""
transform_to = ConstraintRegistry()
"""Gives transforms that may have spare inputs, which suits optimization."""


def _placed(unit: t.Transform, start: Any, scale: Any) -> t.Transform:
    is_unit = not isinstance(start + scale, Tensor) and (start, scale) == (0, 1)
    return unit if is_unit else t.ComposeTransform([unit, t.AffineTransform(start, scale)])


def _shared(registry: ConstraintRegistry) -> dict[tuple[type, ...], Factory]:
    return {
        (c._Real,): lambda _: t.identity_transform,
        (c.independent,): lambda x: t.IndependentTransform(registry(x.base_constraint), x.reinterpreted_batch_ndims),
        (c.greater_than, c.greater_than_eq): lambda x: _placed(t.ExpTransform(), x.lower_bound, 1),
        (c.less_than,): lambda x: _placed(t.ExpTransform(), x.upper_bound, -1),
        (c.interval, c.half_open_interval): lambda x: _placed(
            t.SigmoidTransform(), x.lower_bound, x.upper_bound - x.lower_bound
        ),
        (c._CorrCholesky,): lambda _: t.CorrCholeskyTransform(),
        (c.cat,): lambda x: t.CatTransform(list(map(registry, x.cseq)), x.dim, x.lengths),
        (c.stack,): lambda x: t.StackTransform(list(map(registry, x.cseq)), x.dim),
    }


for _registry in (biject_to, transform_to):
    _registry._registry.update({kind: factory for kinds, factory in _shared(_registry).items() for kind in kinds})
biject_to.register(c.simplex, lambda _: t.StickBreakingTransform())
transform_to.register(c.simplex, lambda _: t.SoftmaxTransform())
transform_to.register(c.lower_cholesky, lambda _: t.LowerCholeskyTransform())
transform_to.register(c.positive_definite, lambda _: t.PositiveDefiniteTransform())
transform_to.register(c.positive_semidefinite, lambda _: t.PositiveDefiniteTransform())
