"""Setting parts of a parameter to zero with a mask. The tensor becomes `<name>_orig` times `<name>_mask`."""

import numbers
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from minitorch_backends.core.checks import checked_dim
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.creation import ones_like
from minitorch_backends.functions.joining import cat
from minitorch_backends.functions.random import rand
from minitorch_backends.nn.modules.module import Module
from minitorch_backends.nn.utils.recomputed import AnyModule, hook_keys, parameter_of

__all__ = [
    "BasePruningMethod", "CustomFromMask", "Identity", "L1Unstructured", "LnStructured", "PruningContainer",
    "RandomStructured", "RandomUnstructured", "custom_from_mask", "global_unstructured", "identity", "is_pruned",
    "l1_unstructured", "ln_structured", "random_structured", "random_unstructured", "remove",
]  # fmt: skip


def _validate_pruning_amount_init(amount: Any) -> None:
    if not isinstance(amount, numbers.Real):
        raise TypeError(f"prune: amount must be an int or a float, got {amount!r}")
    if not (float(amount) >= 0 and (isinstance(amount, numbers.Integral) or float(amount) <= 1)):
        raise ValueError(f"prune: amount must be a count, or a fraction from 0 to 1, got {amount}")


def _validate_pruning_amount(amount: float, tensor_size: int) -> None:
    if isinstance(amount, numbers.Integral) and amount > tensor_size:
        raise ValueError(f"prune: cannot remove {amount} of {tensor_size}")


def _compute_nparams_toprune(amount: float, tensor_size: int) -> int:
    return int(amount) if isinstance(amount, numbers.Integral) else round(amount * tensor_size)


def _scores(tensor: Tensor, given: Tensor | None) -> Tensor:
    if given is not None and given.shape != tensor.shape:
        raise AssertionError(f"prune: importance_scores need shape {list(tensor.shape)}, got {list(given.shape)}")
    return tensor if given is None else given


def _keys(module: Module, name: str) -> list[Any]:
    return hook_keys(module, BasePruningMethod, name, "_tensor_name")


class BasePruningMethod(ABC):
    """A way to choose a mask, and the hook that applies it before each call.

    `PRUNING_TYPE` says what a method chooses from after other methods: the elements that are left ("unstructured"),
    the slices along its `dim` that are left ("structured"), or everything ("global").
    """

    PRUNING_TYPE: str
    _tensor_name: str

    @abstractmethod
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """`default_mask` with more zeros, for the importance scores `t`."""

    def apply_mask(self, module: Module) -> Tensor:
        """The pruned tensor."""
        original: Tensor = getattr(module, f"{self._tensor_name}_orig")
        mask: Tensor = getattr(module, f"{self._tensor_name}_mask")
        return original * mask.to(original.dtype)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    @classmethod
    def apply(
        cls, module: Module, name: str, *args: Any, importance_scores: Tensor | None = None, **kwargs: Any
    ) -> "BasePruningMethod":
        """Prune a parameter, or prune it further, by `cls(*args, **kwargs)`. A failure changes nothing."""
        method, keys = cls(*args, **kwargs), _keys(module, name)
        method._tensor_name = name
        if keys:
            earlier = module._forward_pre_hooks[keys[0]]
            tensor, mask = earlier.apply_mask(module), getattr(module, f"{name}_mask").clone()
            method = PruningContainer(*(earlier if isinstance(earlier, PruningContainer) else [earlier]), method)
        else:
            tensor = parameter_of("prune", module, name)
            mask = ones_like(tensor)
        mask = method.compute_mask(_scores(tensor, importance_scores), default_mask=mask)
        if keys:
            del module._forward_pre_hooks[keys[0]]
        else:
            delattr(module, name)
            module.register_parameter(f"{name}_orig", tensor)
        module.register_buffer(f"{name}_mask", mask)
        method(module, ())
        module.register_forward_pre_hook(method)
        return method

    def prune(self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None) -> Tensor:
        """A pruned copy of any tensor."""
        mask = ones_like(t) if default_mask is None else default_mask
        return t * self.compute_mask(_scores(t, importance_scores), default_mask=mask)

    def remove(self, module: Module) -> None:
        """Give the parameter its name back, with the zeros in it."""
        name, pruned = self._tensor_name, self.apply_mask(module)
        parameter = getattr(module, f"{name}_orig")
        parameter.data = pruned
        for suffix in ("", "_orig", "_mask"):
            if hasattr(module, name + suffix):
                delattr(module, name + suffix)
        module.register_parameter(name, parameter)


class PruningContainer(BasePruningMethod):
    """The methods that have pruned one tensor, in order."""

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[BasePruningMethod, ...] = ()
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        """Add a method for the same tensor."""
        if not isinstance(method, BasePruningMethod):
            raise TypeError(f"PruningContainer: expected a BasePruningMethod, got {type(method).__name__}")
        if vars(self).setdefault("_tensor_name", method._tensor_name) != method._tensor_name:
            raise ValueError(f"PruningContainer: this one prunes {self._tensor_name!r}, not {method._tensor_name!r}")
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, idx: int) -> BasePruningMethod:
        return self._pruning_methods[idx]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """What the last method makes of the part that `default_mask` leaves."""
        method: Any = self[-1]
        mask = default_mask.to(t.dtype, copy=True)
        left: Any = ...
        if method.PRUNING_TYPE == "unstructured":
            left = mask == 1
        elif method.PRUNING_TYPE == "structured":
            dim = checked_dim("prune", method.dim, t.ndim)
            left = (*[slice(None)] * dim, _rows(mask, dim).sum(1) != 0)
        elif method.PRUNING_TYPE != "global":
            raise ValueError(f"prune: PRUNING_TYPE cannot be {method.PRUNING_TYPE!r}")
        mask[left] = method.compute_mask(t[left], default_mask=mask[left]).to(mask.dtype)
        return mask


def _rows(tensor: Tensor, dim: int) -> Tensor:
    if tensor.ndim < 2:
        raise ValueError(f"prune: structured pruning needs two or more dimensions, got shape {list(tensor.shape)}")
    return tensor.detach().movedim(dim, 0).flatten(1)


class _Lowest(BasePruningMethod):
    """Removes the elements or slices with the lowest scores: a count of them if `amount` is an int, else a fraction."""

    PRUNING_TYPE = "unstructured"

    def __init__(self, amount: float) -> None:
        _validate_pruning_amount_init(amount)
        self.amount = amount

    def _kept(self, scores: Tensor, like: Tensor) -> Tensor:
        _validate_pruning_amount(self.amount, len(scores))
        lowest = scores.topk(_compute_nparams_toprune(self.amount, len(scores)), largest=False).indices
        return like.new_ones(len(scores)).index_fill_(0, lowest, 0)

    def _without_elements(self, scores: Tensor, mask: Tensor) -> Tensor:
        return mask * self._kept(scores.detach().flatten(), mask).view(mask.shape)

    def _without_slices(self, scores: Tensor, mask: Tensor, dim: int) -> Tensor:
        return (mask.movedim(dim, -1) * self._kept(scores, mask)).movedim(-1, dim).contiguous()


class Identity(BasePruningMethod):
    """Removes nothing."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class RandomUnstructured(_Lowest):
    """Removes elements at random."""

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return self._without_elements(rand(t.shape, device=t.device), default_mask)


class L1Unstructured(_Lowest):
    """Removes the elements that are nearest to zero."""

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return self._without_elements(t.abs(), default_mask)


class RandomStructured(_Lowest):
    """Removes slices along `dim` at random."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        super().__init__(amount)
        self.dim = dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return self._without_slices(rand(len(_rows(t, self.dim)), device=t.device), default_mask, self.dim)


class LnStructured(_Lowest):
    """Removes the slices along `dim` whose `n`-norm is smallest."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, n: float | str, dim: int = -1) -> None:
        super().__init__(amount)
        self.n, self.dim = n, dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        rows = _rows(t, self.dim)
        norms = t.detach().movedim(self.dim, 0).norm("nuc", (1, 2)) if self.n == "nuc" else rows.norm(self.n, 1)
        return self._without_slices(norms, default_mask, self.dim)


class CustomFromMask(BasePruningMethod):
    """Removes what is zero in `mask`."""

    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if self.mask.shape != default_mask.shape:
            raise AssertionError(f"prune: the mask needs shape {list(default_mask.shape)}, got {list(self.mask.shape)}")
        return default_mask * self.mask.to(default_mask.dtype)


def identity(module: AnyModule, name: str) -> AnyModule:
    """Prune by `Identity`."""
    Identity.apply(module, name)
    return module


def random_unstructured(module: AnyModule, name: str, amount: float) -> AnyModule:
    """Prune by `RandomUnstructured`."""
    RandomUnstructured.apply(module, name, amount)
    return module


def l1_unstructured(module: AnyModule, name: str, amount: float, importance_scores: Tensor | None = None) -> AnyModule:
    """Prune by `L1Unstructured`."""
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_structured(module: AnyModule, name: str, amount: float, dim: int) -> AnyModule:
    """Prune by `RandomStructured`."""
    RandomStructured.apply(module, name, amount, dim)
    return module


def ln_structured(
    module: AnyModule, name: str, amount: float, n: float | str, dim: int, importance_scores: Tensor | None = None
) -> AnyModule:
    """Prune by `LnStructured`."""
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def custom_from_mask(module: AnyModule, name: str, mask: Tensor) -> AnyModule:
    """Prune by `CustomFromMask`."""
    CustomFromMask.apply(module, name, mask)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]], pruning_method: type[BasePruningMethod],
    importance_scores: Mapping[tuple[Module, str], Tensor] | None = None, **kwargs: Any,
) -> None:  # fmt: skip
    """Prune several parameters, each given as `(module, name)`, as if they were one vector."""
    if not isinstance(parameters, Iterable) or not isinstance(importance_scores, Mapping | None):
        raise TypeError(
            "global_unstructured: expected pairs of a module and a name, and scores in a dict by such pairs"
        )
    places, method = [(module, name) for module, name in parameters], pruning_method(**kwargs)
    if method.PRUNING_TYPE != "unstructured":
        raise TypeError(f"global_unstructured: the method must be unstructured, not {method.PRUNING_TYPE}")
    scores, masks, method._tensor_name = [], [], ""
    for module, name in places:
        keys = _keys(module, name)
        tensor = module._forward_pre_hooks[keys[0]].apply_mask(module) if keys else parameter_of("prune", module, name)
        scores.append(_scores(tensor, (importance_scores or {}).get((module, name))).detach().flatten())
        masks.append(getattr(module, f"{name}_mask") if keys else ones_like(tensor))
    joint = PruningContainer(method).compute_mask(cat(scores), cat([mask.flatten() for mask in masks]))
    for (module, name), mask, part in zip(places, masks, joint.split([len(x) for x in scores]), strict=True):
        custom_from_mask(module, name, part.view(mask.shape))


def remove(module: AnyModule, name: str) -> AnyModule:
    """Make the pruning of a parameter permanent, and drop its mask and its hook."""
    if not (keys := _keys(module, name)):
        raise ValueError(f"prune.remove: {name!r} of {module._get_name()} has not been pruned")
    module._forward_pre_hooks.pop(keys[0]).remove(module)
    return module


def is_pruned(module: Module) -> bool:
    """Whether a parameter of this module, or of one below it, has a mask."""
    return any(isinstance(hook, BasePruningMethod) for m in module.modules() for hook in m._forward_pre_hooks.values())
