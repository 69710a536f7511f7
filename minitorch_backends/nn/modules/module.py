"""`Module`: a tree of parameters, buffers and submodules, with a `forward`."""

import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self

from minitorch_backends.core import dtypes
from minitorch_backends.core.devices import DeviceLike
from minitorch_backends.core.gradients import RemovableHandle
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.dispatch.grad_mode import no_grad
from minitorch_backends.functions.conversion import PRESERVE, memory_format
from minitorch_backends.functions.creation import empty_like
from minitorch_backends.nn.modules import hooks, state
from minitorch_backends.nn.parameter import Parameter, is_lazy

_TABLES = ("_modules", "_parameters", "_buffers")


class Module:
    """The base of all layers and models. Assigning a `Parameter` or a `Module` to an attribute registers it."""

    training: bool
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]
    _forward_pre_hooks: hooks.Table
    _forward_hooks: hooks.Table
    _backward_hooks: hooks.Table
    _optional_state: ClassVar[tuple[str, ...]] = ()
    """The names that `load_state_dict` does not miss."""

    def __init__(self) -> None:
        vars(self).update(
            training=True, _parameters={}, _buffers={}, _modules={}, _non_persistent_buffers_set=set(),
            _forward_pre_hooks=OrderedDict(), _forward_hooks=OrderedDict(), _backward_hooks=OrderedDict(),
        )  # fmt: skip

    # Calling

    def _missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    forward: Callable[..., Any] = _missing_forward

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._forward_hooks or self._forward_pre_hooks or self._backward_hooks:
            return hooks.call(self, args, kwargs)
        return self.forward(*args, **kwargs)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. What it returns, unless None, replaces the arguments."""
        return hooks.register(self._forward_pre_hooks, hooks.Hook(hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. What it returns, unless None, replaces the output."""
        return hooks.register(self._forward_hooks, hooks.Hook(hook, with_kwargs, always_call), prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)`, with the gradients of the positional arguments and the outputs.

        What it returns, unless None, replaces `grad_input`.
        """
        return hooks.register(self._backward_hooks, hooks.Hook(hook, False), prepend)

    # Members

    def __getattr__(self, name: str) -> Any:
        attributes = self.__dict__
        if "_modules" in attributes:
            for table in _TABLES:
                if name in attributes[table]:
                    return attributes[table][name]
        # This runs a property that failed once more, so that its own error is the one raised.
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = self.__dict__
        table = next((table for table in _TABLES if name in attributes.get(table, ())), None)
        is_new_module = isinstance(value, Module) and table != "_parameters"
        wanted = "_parameters" if isinstance(value, Parameter) else "_modules" if is_new_module else table
        if wanted is None:
            object.__setattr__(self, name, value)
            return
        if table != wanted and (table or name in attributes):
            delattr(self, name)
        if is_new_module and wanted in attributes:
            # Asking whether the name is free would never end in a wrapper whose `__getattr__` asks this very module.
            self._modules[name] = value
        else:
            self._register(wanted, name, value)

    def __delattr__(self, name: str) -> None:
        for table in _TABLES:
            if name in self.__dict__.get(table, ()):
                del self.__dict__[table][name]
                self._non_persistent_buffers_set.discard(name)
                return
        object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        names = {*super().__dir__(), *self._parameters, *self._buffers, *self._modules}
        return sorted(name for name in names if not name[0].isdigit())

    def _register(self, table: str, name: str, value: Any) -> None:
        owner, kind = type(self).__name__, {"_parameters": Parameter, "_buffers": Tensor, "_modules": Module}[table]
        if table not in self.__dict__:
            raise AttributeError(f"{owner}: cannot assign {name!r} before Module.__init__() is called")
        if not isinstance(name, str):
            raise TypeError(f"{owner}: a name must be a string, got {name!r}")
        if not name or "." in name:
            raise KeyError(f"{owner}: a name cannot be empty or contain '.', got {name!r}")
        if name not in self.__dict__[table] and hasattr(self, name):
            raise KeyError(f"{owner}: attribute {name!r} already exists")
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{owner}: {name!r} must be a {kind.__name__} or None, not {type(value).__name__}")
        self.__dict__[table][name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter, or hold its place with None."""
        self._register("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module but is not learned. A persistent one is in `state_dict`."""
        self._register("_buffers", name, tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: "Module | None") -> None:
        """Add a submodule."""
        self._register("_modules", name, module)

    register_module = add_module

    def get_submodule(self, target: str) -> "Module":
        """The module at a dotted path."""
        module = self
        for name in target.split(".") if target else ():
            module = getattr(module, name)
            if not isinstance(module, Module):
                raise AttributeError(f"get_submodule: {name!r} in {target!r} is not a module")
        return module

    def _get_tensor(self, table: str, target: str) -> Any:
        path, _, name = target.rpartition(".")
        members = getattr(self.get_submodule(path), table)
        if name not in members:
            raise AttributeError(f"{type(self).__name__} has no {target!r} among its {table[1:]}")
        return members[name]

    def get_parameter(self, target: str) -> Any:
        """The parameter at a dotted path."""
        return self._get_tensor("_parameters", target)

    def get_buffer(self, target: str) -> Any:
        """The buffer at a dotted path."""
        return self._get_tensor("_buffers", target)

    # Walking the tree. What is shared comes once, under its first name, unless `remove_duplicate` is false.

    def named_modules(
        self, memo: "set[Module] | None" = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, "Module"]]:
        """This module and all below it that are not in `memo`, with their dotted paths."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, f"{prefix}.{name}" if prefix else name, remove_duplicate)

    def modules(self) -> Iterator["Module"]:
        """This module and all below it."""
        return (module for _, module in self.named_modules())

    def _named_members(self, table: str, prefix: str, recurse: bool, unique: bool) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, module in self.named_modules(None, prefix, unique) if recurse else [(prefix, self)]:
            for name, member in getattr(module, table).items():
                if member is not None and not (unique and id(member) in seen):
                    seen.add(id(member))
                    yield f"{path}.{name}" if path else name, member

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        """The direct submodules, with their names."""
        return self._named_members("_modules", "", False, True)

    def children(self) -> Iterator["Module"]:
        """The direct submodules."""
        return (child for _, child in self.named_children())

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters, with their dotted paths."""
        return self._named_members("_parameters", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers, with their dotted paths."""
        return self._named_members("_buffers", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The buffers."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[["Module"], object]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Modes and gradients

    def train(self, mode: bool = True) -> Self:
        """Set `training` here and below. Dropout and batch normalisation read it."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be a bool, got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Unfreeze or freeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or fill it with zeros."""
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad.detach_().zero_()

    # Saving and printing

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """The parameters and persistent buffers by dotted path. They share memory with the module's own."""
        destination = OrderedDict() if destination is None else destination
        for name, tensor in state.own_tensors(self):
            destination[prefix + name] = tensor if keep_vars or is_lazy(tensor) else tensor.detach()
        if hasattr(type(self), "get_extra_state"):
            destination[prefix + state.EXTRA_STATE] = self.get_extra_state()
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return destination

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> state.IncompatibleKeys:
        """Copy in the values of a `state_dict`, or with `assign` take its tensors themselves.

        A wrong shape raises, as does a missing or unexpected key if `strict`. Nothing has changed by then.
        """
        return state.load(self, state_dict, strict, assign)

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ""

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        settings, children = self.extra_repr().splitlines(), self._child_lines()
        if len(settings) < 2 and not children:
            return f"{type(self).__name__}({''.join(settings)})"
        body = "".join(f"\n{line}" for line in itertools.chain(settings, children)).replace("\n", "\n  ")
        return f"{type(self).__name__}({body}\n)"

    # Conversion. Parameters keep their identity, so an optimizer made earlier still updates them.

    def _apply(self, convert: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for child in self.children() if recurse else ():
            child._apply(convert)
        with no_grad():
            for parameter in self.parameters(recurse=False):
                for tensor in (parameter, parameter.grad):
                    if (
                        tensor is not None
                        and (result := convert(tensor.data if is_lazy(tensor) else tensor)) is not tensor
                    ):
                        tensor.data = result
        for name, buffer in self._buffers.items():
            if is_lazy(buffer):
                buffer.data = convert(buffer.data)
            elif buffer is not None:
                self._buffers[name] = convert(buffer)
        return self

    def to(
        self, *args: Any, device: DeviceLike = None, dtype: dtypes.dtype | None = None, non_blocking: bool = False,
        memory_format: memory_format = PRESERVE,
    ) -> Self:  # fmt: skip
        """Move all tensors to a device, and convert the floating point ones to a dtype, in place.

        Backends choose the fastest memory layout themselves, so `memory_format` leaves the tensors as they are.
        """
        for argument in args:
            if isinstance(argument, Tensor):
                device, dtype = argument._backend, argument.dtype
            elif isinstance(argument, dtypes.dtype) or argument in (float, int, bool):
                dtype = argument
            elif not isinstance(argument, bool | None):
                device = argument
        if dtype is not None and not dtypes.FROM_NUMPY[dtypes.numpy_dtype("to", dtype)].is_floating_point:
            raise TypeError(f"to: a module can only be converted to a floating point dtype, got {dtype}")
        if not isinstance(memory_format, type(PRESERVE)):
            raise TypeError(f"to: expected a memory format, got {memory_format!r}")
        return self._apply(lambda tensor: tensor.to(device=device, dtype=dtype if tensor.is_floating_point() else None))

    def to_empty(self, *, device: DeviceLike, recurse: bool = True) -> Self:
        """Move to a device without copying the values, as a model built on "meta" needs."""
        return self._apply(lambda tensor: empty_like(tensor, device=device), *(() if recurse else (False,)))

    def cpu(self) -> Self:
        """Move to the host."""
        return self._apply(Tensor.cpu)

    def cuda(self, device: DeviceLike = None) -> Self:
        """Move to a GPU."""
        return self._apply(lambda tensor: tensor.cuda(device))

    def type(self, dst_type: Any) -> Self:
        """Convert every tensor, integers too, as `Tensor.type` does."""
        return self._apply(lambda tensor: tensor.type(dst_type))

    def half(self) -> Self:
        """Convert to float16."""
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        """Convert to bfloat16."""
        return self.to(dtypes.bfloat16)

    def float(self) -> Self:
        """Convert to float32."""
        return self.to(dtypes.float32)

    def double(self) -> Self:
        """Convert to float64."""
        return self.to(dtypes.float64)
