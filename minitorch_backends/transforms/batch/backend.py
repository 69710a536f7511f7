"""`BatchBackend`: `vmap` around any backend."""

from typing import Any

from minitorch_backends.backend import Backend, Decorator, Op
from minitorch_backends.backend.levels import Tagged, settle
from minitorch_backends.transforms.batch import axes, layers, random
from minitorch_backends.transforms.batch.array import Batch
from minitorch_backends.transforms.batch.rule import Call, Rule

_RULES: dict[str, Rule] = {**axes.RULES, **layers.RULES, **random.RULES}


class BatchBackend(Decorator):
    """Runs an op on every example of `batch` with a few large ops of `inner`, and never with a loop."""

    def __init__(self, inner: Backend[Any], batch: Batch) -> None:
        super().__init__(inner)
        self.batch = batch

    def intercept(self, op: Op, args: tuple[Any, ...]) -> Any:
        batch, batched = self.batch, False
        for x in op.arrays(args):
            if isinstance(x, Tagged):
                if x.level.ended:
                    return self.intercept(op, op.map_arrays(settle, args))
                batched = batched or x.level is batch
        if not batched and not op.random:
            return getattr(self.inner, op.name)(*args)
        if (rule := _RULES.get(op.name)) is not None:
            return rule(Call(op, self, self.inner, batch), *args)
        if op.primitive:
            raise NotImplementedError(f"{op.name}: vmap has no batching rule for this primitive")
        return op.default(self, *args)
