"""A module's tensor as a function of other tensors, computed whenever it is read."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from minitorch_backends.core.tensor import Tensor
from minitorch_backends.dispatch.grad_mode import no_grad
from minitorch_backends.nn.modules.container import ModuleDict, ModuleList
from minitorch_backends.nn.modules.module import Module
from minitorch_backends.nn.parameter import Parameter
from minitorch_backends.nn.utils.recomputed import AnyModule

__all__ = [
    "ParametrizationList", "cached", "is_parametrized", "register_parametrization", "remove_parametrizations",
    "transfer_parametrizations_and_params", "type_before_parametrizations",
]  # fmt: skip

_cache_enabled = 0
_cache: dict[tuple[int, str], tuple[Module, Tensor]] = {}
"""Holds the module too, so that no other can get its id."""


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """In this block, each parametrized tensor is computed only once."""
    global _cache_enabled
    _cache_enabled += 1
    try:
        yield
    finally:
        _cache_enabled -= 1
        if not _cache_enabled:
            _cache.clear()


def _register(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


def _inverted(parametrization: Module, value: Any) -> Any:
    """What `right_inverse` gives, or `value` if there is none."""
    if hasattr(parametrization, "right_inverse"):
        with contextlib.suppress(NotImplementedError):
            return parametrization.right_inverse(value)
    return value


def _check_like(source: str, result: Any, wanted: Tensor, shape: bool = True) -> None:
    if not isinstance(result, Tensor):
        raise ValueError(f"parametrize: {source} must return a tensor, got {type(result).__name__}")
    if result.dtype != wanted.dtype or (shape and result.shape != wanted.shape):
        raise ValueError(
            f"parametrize: {source} must return {wanted.dtype}{f' of shape {list(wanted.shape)}' * shape}, "
            f"got {result.dtype} of shape {list(result.shape)}"
        )


def _take_storage(tensor: Tensor, source: Tensor) -> None:
    """In place, so that an optimizer that holds `tensor` goes on working."""
    if source is not tensor:
        tensor.data = source


class ParametrizationList(ModuleList):
    """The parametrizations of one tensor, and their input: `original`, or `original0`, `original1` and so on."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not len(modules):
            raise ValueError("ParametrizationList: expected one or more modules")
        super().__init__(modules)
        self.unsafe, before = unsafe, original.detach()
        start: Any = original
        with no_grad():
            for module in reversed(list(self)):
                start = _inverted(module, start)
        self.is_tensor = isinstance(start, Tensor)
        if not self.is_tensor and not (isinstance(start, Sequence) and all(isinstance(x, Tensor) for x in start)):
            raise ValueError(f"parametrize: right_inverse must return one or more tensors, got {type(start).__name__}")
        self.ntensors = 1 if self.is_tensor else len(start)
        if self.is_tensor:
            _check_like("right_inverse", start, original, shape=False)
            if start.device != original.device:
                raise ValueError(f"parametrize: right_inverse must stay on {original.device}, got {start.device}")
            _take_storage(original, start)
            _register(self, "original", original)
        else:
            for name, part in zip(self._names(), start, strict=True):
                kept = Parameter(part, False) if isinstance(original, Parameter) else part
                _register(self, name, kept.requires_grad_(original.requires_grad))
        try:
            if not unsafe:
                _check_like("unless unsafe=True, a parametrization", self(), before)
        except Exception:
            original.data = before
            raise

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{number}" for number in range(self.ntensors)]

    @no_grad()
    def right_inverse(self, value: Any) -> None:
        """Set the originals so that the parametrized tensor becomes `value`."""
        for module in reversed(list(self)):
            if not hasattr(module, "right_inverse"):
                raise RuntimeError(f"parametrize: cannot assign, since {type(module).__name__} has no right_inverse")
            value = module.right_inverse(value)
        parts = [value] if self.is_tensor else value
        if not isinstance(parts, Sequence) or len(parts) != self.ntensors:
            raise ValueError(f"parametrize: right_inverse must return a sequence of {self.ntensors} tensors")
        pairs = [(getattr(self, name), part) for name, part in zip(self._names(), parts, strict=True)]
        for original, part in pairs:
            _check_like("right_inverse", part, original, shape=False)
        for original, part in pairs:
            _take_storage(original, part)

    def forward(self) -> Any:
        first, *others = self
        value = first(*(getattr(self, name) for name in self._names()))
        for module in others:
            value = module(value)
        return value


def _refuse_pickling(self: Module) -> NoReturn:
    raise RuntimeError(f"{type(self).__name__}: a parametrized module cannot be pickled. Save its state_dict().")


def _deep_copy(self: Module, memo: dict[int, Any]) -> Module:
    """With a class of its own, so that removing a parametrization from one leaves the other whole."""
    cls: Any = type(self)
    twin: Module = object.__new__(type(cls)(cls.__name__, cls.__bases__, dict(vars(cls))))
    memo[id(self)] = twin
    Module.__setstate__(twin, copy.deepcopy(Module.__getstate__(self), memo))
    return twin


def _computed(name: str) -> property:
    def read(module: Module) -> Any:
        if not _cache_enabled:
            return module.parametrizations[name]()
        if (key := (id(module), name)) not in _cache:
            _cache[key] = module, module.parametrizations[name]()
        return _cache[key][1]

    return property(read, lambda module, value: module.parametrizations[name].right_inverse(value))


def register_parametrization(
    module: AnyModule, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> AnyModule:
    """From now on, reading the tensor gives `parametrization(tensor)`, and assigning to it calls `right_inverse`.

    Unless `unsafe`, the result must have the shape and dtype of the tensor.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            now = getattr(module, tensor_name)
            _check_like("unless unsafe=True, a parametrization", result := parametrization(now), now)
            _check_like("unless unsafe=True, right_inverse", _inverted(parametrization, result), now)
        module.parametrizations[tensor_name].append(parametrization).unsafe |= unsafe
        return module
    if module._parameters.get(tensor_name, module._buffers.get(tensor_name)) is None:
        raise ValueError(f"register_parametrization: {module._get_name()} has no parameter or buffer {tensor_name!r}")
    chain = ParametrizationList([parametrization], getattr(module, tensor_name), unsafe)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        # A property belongs to a class, so the module needs one of its own.
        cls = type(module)
        methods = {"__getstate__": _refuse_pickling, "__deepcopy__": getattr(cls, "__deepcopy__", _deep_copy)}
        module.__class__ = type(f"Parametrized{cls.__name__}", (cls,), methods)
        module.parametrizations = ModuleDict()
    setattr(type(module), tensor_name, _computed(tensor_name))
    module.parametrizations[tensor_name] = chain
    return module


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether that tensor of the module has a parametrization, or with no name whether any has."""
    chains = getattr(module, "parametrizations", None)
    return isinstance(chains, ModuleDict) and (len(chains) > 0 if tensor_name is None else tensor_name in chains)


def remove_parametrizations(module: AnyModule, tensor_name: str, leave_parametrized: bool = True) -> AnyModule:
    """Make the tensor an ordinary one again, with the value that it shows now, or else with that of its original."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"remove_parametrizations: {tensor_name!r} of {module._get_name()} is not parametrized")
    chain = module.parametrizations[tensor_name]
    if chain.is_tensor:
        tensor = chain.original
        if leave_parametrized:
            with no_grad():
                _take_storage(tensor, getattr(module, tensor_name))
    elif leave_parametrized:
        tensor = getattr(module, tensor_name).detach()
        if isinstance(chain.original0, Parameter):
            tensor = Parameter(tensor, any(getattr(chain, name).requires_grad for name in chain._names()))
    else:
        raise ValueError("remove_parametrizations: a tensor with several originals needs leave_parametrized=True")
    delattr(type(module), tensor_name)
    del module.parametrizations[tensor_name]
    _register(module, tensor_name, tensor)
    if not is_parametrized(module):
        del module.parametrizations
        module.__class__ = type(module).__bases__[0]
    return module


def type_before_parametrizations(module: Module) -> type:
    """The class that the module had."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def transfer_parametrizations_and_params(
    from_module: Module, to_module: AnyModule, tensor_name: str | None = None
) -> AnyModule:
    """Give `to_module` the same parametrizations and originals, of one tensor or of all."""
    if not is_parametrized(from_module):
        return to_module
    for name in list(from_module.parametrizations) if tensor_name is None else [tensor_name]:
        chain = from_module.parametrizations[name]
        if not hasattr(to_module, name):
            setattr(to_module, name, Parameter(getattr(from_module, name)))
        for parametrization in chain:
            register_parametrization(to_module, name, parametrization, unsafe=chain.unsafe)
        for original in chain._names():
            setattr(to_module.parametrizations[name], original, getattr(chain, original))
    return to_module
