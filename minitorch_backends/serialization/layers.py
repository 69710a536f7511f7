"""A whole module's attributes, where PyTorch's layers keep some that ours work out, or the other way round."""

import itertools
from collections.abc import Callable
from typing import Any

from minitorch_backends import nn
from minitorch_backends.nn import functional as F
from minitorch_backends.nn.modules.conv import _ConvNd


def _padding(layer: Any) -> list[int]:
    """Before and after each dimension, the last one first."""
    if not isinstance(layer.padding, str):
        return [amount for amount in reversed(layer.padding) for _ in range(2)]
    spans = [
        step * (size - 1) * (layer.padding == "same")
        for step, size in zip(layer.dilation, layer.kernel_size, strict=True)
    ]
    return [amount for span in reversed(spans) for amount in (span // 2, span - span // 2)]


def _weight_names(layer: Any) -> list[list[str]]:
    kinds = [
        "weight_ih",
        "weight_hh",
        *["bias_ih", "bias_hh"] * bool(layer.bias),
        *["weight_hr"] * bool(layer.proj_size),
    ]
    places = itertools.product(range(layer.num_layers), layer._directions)
    return [[f"{kind}_l{number}{direction}" for kind in kinds] for number, direction in places]


def _flat_names(layer: Any) -> list[str]:
    return [name for group in _weight_names(layer) for name in group]


_THEIRS: dict[type, dict[str, Callable[[Any], Any]]] = {
    _ConvNd: {"_reversed_padding_repeated_twice": _padding},
    nn.RNNBase: {
        "_all_weights": _weight_names,
        "_flat_weights_names": _flat_names,
        "_flat_weights": lambda layer: [getattr(layer, name) for name in _flat_names(layer)],
    },
    nn.ParameterList: {"_size": len},
    nn.ParameterDict: {"_keys": dict.fromkeys},
    nn.TransformerEncoderLayer: {
        "activation_relu_or_gelu": lambda layer: {id(F.relu): 1, id(F.gelu): 2}.get(id(layer.activation), 0)
    },
    nn.ReLU6: {"min_val": lambda layer: 0.0, "max_val": lambda layer: 6.0},
    **{kind: {"value": lambda layer: 0.0} for kind in (nn.ZeroPad1d, nn.ZeroPad2d, nn.ZeroPad3d)},
    nn.Upsample: {"name": lambda layer: type(layer).__name__},
}
_OURS: dict[type, dict[str, Any]] = {
    nn.AvgPool1d: {"divisor_override": None},
    nn.GRUCell: {"mode": "GRU"},
    nn.LSTMCell: {"mode": "LSTM"},
}


def for_pytorch(module: nn.Module, state: dict[str, Any]) -> dict[str, Any]:
    """The state of a module, with what PyTorch's class of that name expects besides."""
    extras = {name: find(module) for base in type(module).__mro__ for name, find in _THEIRS.get(base, {}).items()}
    return extras | state


def from_pytorch(cls: type, state: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `for_pytorch`. It runs no code of `cls`."""
    theirs = {name for base in cls.__mro__ for name in _THEIRS.get(base, {})}
    ours = {name: value for base in cls.__mro__ for name, value in _OURS.get(base, {}).items()}
    if nn.RNNCell in cls.__mro__ and type(nonlinearity := state.get("nonlinearity")) is str:
        ours["mode"] = f"RNN_{nonlinearity.upper()}"
    return vars(nn.Module()) | ours | {name: value for name, value in state.items() if name not in theirs}
