"""The tables that hold hooks, under the names that libraries read, and calling a module that has some."""

import itertools
import warnings
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from minitorch_backends.functions.gradients import RemovableHandle

if TYPE_CHECKING:
    from minitorch_backends.nn.modules.module import Module

__all__ = [
    "_global_backward_hooks", "_global_backward_pre_hooks", "_global_buffer_registration_hooks",
    "_global_forward_hooks", "_global_forward_hooks_always_called", "_global_forward_hooks_with_kwargs",
    "_global_forward_pre_hooks", "_global_module_registration_hooks", "_global_parameter_registration_hooks",
    "register_module_backward_hook",
    "register_module_buffer_registration_hook", "register_module_forward_hook", "register_module_forward_pre_hook",
    "register_module_full_backward_hook", "register_module_full_backward_pre_hook",
    "register_module_module_registration_hook", "register_module_parameter_registration_hook",
]  # fmt: skip

Function: TypeAlias = Callable[..., Any]
Table: TypeAlias = OrderedDict[Any, Any]

TABLES = (
    "_forward_pre_hooks", "_forward_pre_hooks_with_kwargs", "_forward_hooks", "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called", "_backward_pre_hooks", "_backward_hooks", "_state_dict_pre_hooks",
    "_state_dict_hooks", "_load_state_dict_pre_hooks", "_load_state_dict_post_hooks",
)  # fmt: skip
"""Each module has these. Those with a longer name mark some keys of another."""

_global_forward_pre_hooks: Table = OrderedDict()
_global_forward_hooks: Table = OrderedDict()
_global_forward_hooks_with_kwargs: Table = OrderedDict()
_global_forward_hooks_always_called: Table = OrderedDict()
_global_backward_pre_hooks: Table = OrderedDict()
_global_backward_hooks: Table = OrderedDict()
_global_parameter_registration_hooks: Table = OrderedDict()
_global_buffer_registration_hooks: Table = OrderedDict()
_global_module_registration_hooks: Table = OrderedDict()
RARE_USES: set[str] = set()
"""Which of compiling, backward pre-hooks and global hooks this process has used. Until then, no call looks for them."""

_keys = itertools.count()


class Handle(RemovableHandle):
    """Keeps a hook in a table, last or first, and its key in the tables that mark it."""

    def __init__(self, table: Table, hook: Function, prepend: bool = False, *marks: dict[Any, bool] | None) -> None:
        # A module from a pickle has the keys of another process.
        self.id = next(key for key in _keys if key not in table)
        self._table, self._marks = table, [mark for mark in marks if mark is not None]
        for mark in self._marks:
            mark[self.id] = True
        table[self.id] = hook
        if prepend:
            table.move_to_end(self.id, last=False)

    def remove(self) -> None:
        """Stop calling the hook."""
        for table in (self._table, *self._marks):
            table.pop(self.id, None)


@dataclass(frozen=True)
class Hook:
    """How the first release's pickles hold a hook."""

    function: Function
    with_kwargs: bool
    always_call: bool = False


def empty_tables() -> dict[str, Any]:
    """What the calls and the state dict of a new module look at."""
    return {"_compiled_call_impl": None, **{name: OrderedDict() for name in TABLES}}


def bring_up_to_date(attributes: dict[str, Any]) -> None:
    """Give the `__dict__` of a module from an older pickle the tables that it lacks."""
    attributes.update({name: table for name, table in empty_tables().items() if name not in attributes})
    if attributes["_backward_pre_hooks"]:
        RARE_USES.add("backward pre-hooks")
    for name in ("_forward_pre_hooks", "_forward_hooks", "_backward_hooks"):
        for key, hook in list(attributes[name].items()):
            if isinstance(hook, Hook):
                attributes[name][key] = hook.function
                for mark, wanted in (("with_kwargs", hook.with_kwargs), ("always_called", hook.always_call)):
                    if wanted:
                        attributes[f"{name}_{mark}"][key] = True


# Methods of `Module`


def register_forward_pre_hook(
    self: "Module", hook: Function, *, prepend: bool = False, with_kwargs: bool = False
) -> RemovableHandle:
    """Call `hook(module, args)` before `forward`. What it returns, unless None, replaces the arguments."""
    return Handle(self._forward_pre_hooks, hook, prepend, self._forward_pre_hooks_with_kwargs if with_kwargs else None)


def register_forward_hook(
    self: "Module", hook: Function, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """Call `hook(module, args, output)` after `forward`. What it returns, unless None, replaces the output."""
    return Handle(
        self._forward_hooks, hook, prepend, self._forward_hooks_with_kwargs if with_kwargs else None,
        self._forward_hooks_always_called if always_call else None,
    )  # fmt: skip


def register_full_backward_pre_hook(self: "Module", hook: Function, prepend: bool = False) -> RemovableHandle:
    """Call `hook(module, grad_output)` before the module's backward pass. It may return another `grad_output`."""
    RARE_USES.add("backward pre-hooks")
    return Handle(self._backward_pre_hooks, hook, prepend)


def register_full_backward_hook(self: "Module", hook: Function, prepend: bool = False) -> RemovableHandle:
    """Call `hook(module, grad_input, grad_output)`, with the gradients of the positional arguments and the outputs.

    What it returns, unless None, replaces `grad_input`.
    """
    return Handle(self._backward_hooks, hook, prepend)


def register_backward_hook(self: "Module", hook: Function) -> RemovableHandle:
    """The older name of `register_full_backward_hook`. PyTorch's shows the inputs of the module's last op instead."""
    return Handle(self._backward_hooks, hook)


# Hooks on all modules, which run before a module's own


def _on_every_call(table: Table, hook: Function, *marks: Table | None) -> RemovableHandle:
    RARE_USES.add("global hooks")
    return Handle(table, hook, False, *marks)


def any_global() -> bool:
    """Whether a hook watches the calls of all modules."""
    return bool(
        _global_forward_hooks or _global_forward_pre_hooks or _global_backward_hooks or _global_backward_pre_hooks
    )


def register_module_forward_pre_hook(hook: Function) -> RemovableHandle:
    """`Module.register_forward_pre_hook` for every module."""
    return _on_every_call(_global_forward_pre_hooks, hook)


def register_module_forward_hook(
    hook: Function, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """`Module.register_forward_hook` for every module."""
    return _on_every_call(
        _global_forward_hooks, hook, _global_forward_hooks_with_kwargs if with_kwargs else None,
        _global_forward_hooks_always_called if always_call else None,
    )  # fmt: skip


def register_module_full_backward_pre_hook(hook: Function) -> RemovableHandle:
    """`Module.register_full_backward_pre_hook` for every module."""
    return _on_every_call(_global_backward_pre_hooks, hook)


def register_module_full_backward_hook(hook: Function) -> RemovableHandle:
    """`Module.register_full_backward_hook` for every module."""
    return _on_every_call(_global_backward_hooks, hook)


def register_module_backward_hook(hook: Function) -> RemovableHandle:
    """`Module.register_backward_hook` for every module."""
    return register_module_full_backward_hook(hook)


def register_module_parameter_registration_hook(hook: Function) -> RemovableHandle:
    """Call `hook(module, name, parameter)` when any module gets a parameter. It may return another."""
    return Handle(_global_parameter_registration_hooks, hook)


def register_module_buffer_registration_hook(hook: Function) -> RemovableHandle:
    """Call `hook(module, name, buffer)` when any module gets a buffer. It may return another."""
    return Handle(_global_buffer_registration_hooks, hook)


def register_module_module_registration_hook(hook: Function) -> RemovableHandle:
    """Call `hook(module, name, submodule)` when any module gets a submodule. It may return another."""
    return Handle(_global_module_registration_hooks, hook)


_ON_REGISTRATION = {
    "_parameters": _global_parameter_registration_hooks,
    "_buffers": _global_buffer_registration_hooks,
    "_modules": _global_module_registration_hooks,
}


def registered(module: "Module", table: str, name: str, value: Any) -> Any:
    """What the registration hooks make of a new member."""
    if value is not None or table != "_parameters":
        for hook in list(_ON_REGISTRATION[table].values()):
            if (result := hook(module, name, value)) is not None:
                value = result
    return value


def _listed(table: Table, with_kwargs: Table, always: Table) -> list[tuple[Function, bool, bool]]:
    return [(hook, key in with_kwargs, key in always) for key, hook in table.items()]


def _after_forward(module: "Module") -> list[tuple[Function, bool, bool]]:
    """Each forward hook, with whether it takes kwargs and whether it runs after a failure."""
    return _listed(
        _global_forward_hooks, _global_forward_hooks_with_kwargs, _global_forward_hooks_always_called
    ) + _listed(module._forward_hooks, module._forward_hooks_with_kwargs, module._forward_hooks_always_called)


def call(module: "Module", /, *args: Any, **kwargs: Any) -> Any:
    """Run `forward` between its hooks. The tables are copied first, since a hook may remove itself."""
    before_backward = [*_global_backward_pre_hooks.values(), *module._backward_pre_hooks.values()]
    after_backward = [*_global_backward_hooks.values(), *module._backward_hooks.values()]
    before = [(hook, False) for hook in _global_forward_pre_hooks.values()]
    before += [(hook, key in module._forward_pre_hooks_with_kwargs) for key, hook in module._forward_pre_hooks.items()]
    output = watched = waiting = None
    try:
        for hook, with_kwargs in before:
            if (result := hook(module, args, *[kwargs] * with_kwargs)) is None:
                continue
            if not with_kwargs:
                args = result if isinstance(result, tuple) else (result,)
            elif isinstance(result, tuple) and len(result) == 2:
                args, kwargs = result
            else:
                raise RuntimeError(f"a pre-hook with kwargs must return None or (args, kwargs), got {result!r}")
        if before_backward or after_backward:
            # Imported here, so that models without such hooks do not load all of autograd.
            from minitorch_backends.nn.modules.backward_hooks import WatchedCall

            watched = WatchedCall(module, before_backward, after_backward)
            args = watched.inputs(args)
        output = module.forward(*args, **kwargs)
        waiting = _after_forward(module)
        while waiting:
            hook, with_kwargs, _ = waiting.pop(0)
            if (result := hook(module, args, *[kwargs] * with_kwargs, output)) is not None:
                output = result
    except Exception:
        for hook, with_kwargs, always in _after_forward(module) if waiting is None else waiting:
            try:
                if always and (result := hook(module, args, *[kwargs] * with_kwargs, output)) is not None:
                    output = result
            except Exception as error:
                warnings.warn(f"a hook with always_call=True failed after another error: {error!r}", stacklevel=3)
        raise
    return output if watched is None else watched.outputs(output)
