"""One run of a model as a graph for TensorBoard: a node for each function that it calls, inside its module's box."""

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from minitorch_backends import nn
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.dispatch.grad_mode import no_grad
from minitorch_backends.overrides import TorchFunctionMode
from minitorch_backends.utils._pytree import tree_leaves
from minitorch_backends.utils.tensorboard import protos

_FORMAT_VERSION = 22


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


class _Tracer(TorchFunctionMode):
    def __init__(self, model: nn.Module) -> None:
        self.graph = protos.graphs.GraphDef(versions={"producer": _FORMAT_VERSION})
        root = type(model).__name__
        self.boxes = {
            id(part): "/".join([root, *filter(None, name.split("."))]) for name, part in model.named_modules()
        }
        self.scopes = [root]
        members = [*model.named_parameters(), *model.named_buffers()]
        self._members = {id(tensor): f"{root}/{name.replace('.', '/')}" for name, tensor in members}
        self._uses = Counter(self.boxes.values())
        # Holding each tensor keeps its id from being used again.
        self._sources: dict[int, tuple[str, Tensor]] = {}

    def add(self, name: str, op: str, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        sources = [self._source(tensor) for tensor in inputs]
        self._uses[name] += 1
        name += f"_{self._uses[name]}" * (self._uses[name] > 1)
        node = self.graph.node.add(name=name, op=op, input=sources)
        for position, tensor in enumerate(outputs):
            node.attr["_output_shapes"].list.shape.add(dim=[{"size": size} for size in tensor.shape])
            self._sources[id(tensor)] = name + f":{position}" * (position > 0), tensor

    def _source(self, tensor: Tensor) -> str:
        if id(tensor) not in self._sources:
            name = self._members.get(id(tensor))
            self.add(name or f"{self.scopes[-1]}/constant", "Parameter" if name else "Constant", [], [tensor])
        return self._sources[id(tensor)][0]

    def __torch_function__(
        self, func: Callable[..., Any], types: Sequence[type], args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:  # fmt: skip
        result, op = func(*args, **(kwargs or {})), getattr(func, "__name__", "call").strip("_")
        if outputs := _tensors(args[0] if op == "setitem" else result):
            self.add(f"{self.scopes[-1]}/{op}", op, _tensors([list(args), dict(kwargs or {})]), outputs)
        return result

    def enter(self, module: nn.Module, args: Any) -> None:
        self.scopes.append(self.boxes[id(module)])

    def leave(self, module: nn.Module, args: Any, output: Any) -> None:
        self.scopes.pop()


def traced(model: nn.Module, inputs: Any) -> Any:
    """The graph of `model(*inputs)`, or of `model(inputs)` if that is no tuple or list."""
    tracer, arguments = _Tracer(model), inputs if isinstance(inputs, tuple | list) else [inputs]
    for tensor in _tensors(arguments):
        tracer.add("input/x", "Input", [], [tensor])
    with contextlib.ExitStack() as stack:
        for part in model.modules():
            stack.callback(setattr, part, "training", part.training)
            stack.callback(part.register_forward_pre_hook(tracer.enter).remove)
            stack.callback(part.register_forward_hook(tracer.leave).remove)
        model.eval()
        with no_grad(), tracer:
            result = model(*arguments)
    for tensor in _tensors(result):
        tracer.add("output/y", "Output", [tensor], [])
    return tracer.graph
