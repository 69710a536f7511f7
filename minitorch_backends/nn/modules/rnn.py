"""Recurrent layers and their single-step cells."""

import itertools
import warnings
from typing import Any, ClassVar

from minitorch_backends.core import dtypes
from minitorch_backends.core.checks import as_int
from minitorch_backends.core.devices import DeviceLike
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.functions.joining import cat, stack
from minitorch_backends.nn import functional as F
from minitorch_backends.nn.functional import recurrent
from minitorch_backends.nn.functional.noise import checked_probability
from minitorch_backends.nn.functional.recurrent import State, Weights
from minitorch_backends.nn.modules.layer import Layer, fill_uniform
from minitorch_backends.nn.sequences import PackedSequence

_GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}


def _plain_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"RNN: nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


class _Recurrent(Layer):
    """What layers and cells share."""

    def __init__(self, mode: str, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.mode, self.input_size, self.hidden_size, self.bias = mode, input_size, hidden_size, bias

    def reset_parameters(self) -> None:
        fill_uniform(self.hidden_size, *self.parameters())

    def _check_input(self, input: Tensor, ranks: tuple[int, ...]) -> None:
        name = type(self).__name__
        if require_tensor(name, "input", input).ndim not in ranks:
            raise ValueError(f"{name}: expected {ranks[0]}-D or {ranks[1]}-D input, got shape {list(input.shape)}")
        if input.shape[-1] != self.input_size:
            raise RuntimeError(f"{name}: expected {self.input_size} input features, got shape {list(input.shape)}")

    def _initial_state(self, hx: Any, input: Tensor, leading: tuple[int, ...], output_size: int) -> State:
        """The checked parts of `hx`, or zeros."""
        name, is_pair = type(self).__name__, self.mode == "LSTM"
        shapes = [(*leading, output_size), (*leading, self.hidden_size)][: 1 + is_pair]
        if hx is None:
            return tuple(input.new_zeros(shape) for shape in shapes)
        state = tuple(require_tensor(name, "the state", part) for part in (hx if is_pair else [hx]))
        if [part.shape for part in state] != shapes:
            found = " and ".join(str(list(part.shape)) for part in state)
            raise RuntimeError(
                f"{name}: expected a state of shape {' and '.join(str(list(s)) for s in shapes)}, got {found}"
            )
        return state

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}, {super().extra_repr()}".removesuffix(", ")


class RNNBase(_Recurrent):
    """A stack of recurrent layers, with `dropout` between them. Returns the last layer's outputs and the last state."""

    _shown_unless: ClassVar = {
        "proj_size": 0, "num_layers": 1, "bias": True, "batch_first": False, "dropout": 0, "bidirectional": False,
    }  # fmt: skip

    def __init__(
        self, mode: str, input_size: int, hidden_size: int, num_layers: int = 1, bias: bool = True,
        batch_first: bool = False, dropout: float = 0.0, bidirectional: bool = False, proj_size: int = 0,
        device: DeviceLike = None, dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        super().__init__(mode, input_size, hidden_size, bias)
        name = type(self).__name__
        if min(as_int(name, "each size", size) for size in (input_size, hidden_size, num_layers)) < 1:
            raise ValueError(f"{name}: sizes must be positive, got {input_size}, {hidden_size} and {num_layers} layers")
        if not 0 <= proj_size < hidden_size or (proj_size and mode != "LSTM"):
            raise ValueError(f"{name}: proj_size is for an LSTM, and must be below {hidden_size}, got {proj_size}")
        if dropout and num_layers == 1:
            warnings.warn(f"{name}: dropout goes between layers, so with one layer it does nothing", stacklevel=3)
        self.num_layers, self.batch_first, self.bidirectional = num_layers, batch_first, bidirectional
        self.dropout, self.proj_size = checked_probability(name, dropout), proj_size
        gates, output_size = _GATES[mode] * hidden_size, proj_size or hidden_size
        for layer, direction in itertools.product(range(num_layers), self._directions):
            inputs = output_size * len(self._directions) if layer else input_size
            shapes: dict[str, tuple[int, ...]] = {"weight_ih": (gates, inputs), "weight_hh": (gates, output_size)}
            if bias:
                shapes.update(bias_ih=(gates,), bias_hh=(gates,))
            if proj_size:
                shapes.update(weight_hr=(proj_size, hidden_size))
            for kind, shape in shapes.items():
                self._add_parameter(f"{kind}_l{layer}{direction}", shape, device, dtype)
        self.reset_parameters()

    @property
    def _directions(self) -> tuple[str, ...]:
        """What each direction adds to the names of its parameters."""
        return ("", "_reverse") if self.bidirectional else ("",)

    def _weights(self, layer: int, direction: str) -> Weights:
        kinds = Weights._fields[: 4 if self.bias else 2] + ("weight_hr",) * bool(self.proj_size)
        return Weights(**{kind: getattr(self, f"{kind}_l{layer}{direction}") for kind in kinds})

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each layer and direction."""
        places = itertools.product(range(self.num_layers), self._directions)
        return [[weight for weight in self._weights(*place) if weight is not None] for place in places]

    def flatten_parameters(self) -> None:
        """Nothing to do: no backend needs the weights in one buffer."""

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        out: Tensor | PackedSequence
        if isinstance(input, PackedSequence):
            out, state = self._run_packed(input, hx)
            return out, state if self.mode == "LSTM" else state[0]
        self._check_input(input, (2, 3))
        batched = input.ndim == 3
        steps = input.unsqueeze(1) if not batched else input.transpose(0, 1) if self.batch_first else input
        if not steps.shape[0]:
            raise RuntimeError(f"{type(self).__name__}: input of shape {list(input.shape)} has no steps")
        state = self._stacked_state(hx, input, (steps.shape[1],) if batched else ())
        (out,), state = self._run([steps], state if batched else tuple(part.unsqueeze(1) for part in state))
        if not batched:
            out, state = out.squeeze(1), tuple(part.squeeze(1) for part in state)
        elif self.batch_first:
            out = out.transpose(0, 1)
        return out, state if self.mode == "LSTM" else state[0]

    def _stacked_state(self, hx: Any, input: Tensor, batch: tuple[int, ...]) -> State:
        leading = self.num_layers * len(self._directions), *batch
        return self._initial_state(hx, input, leading, self.proj_size or self.hidden_size)

    def _run_packed(self, input: PackedSequence, hx: Any) -> tuple[PackedSequence, State]:
        self._check_input(input.data, (2, 2))
        shapes = [(len(list(run)), batch) for batch, run in itertools.groupby(input.batch_sizes.tolist())]
        pieces = input.data.split([steps * batch for steps, batch in shapes])
        state = self._stacked_state(hx, input.data, (shapes[0][1],))
        if input.sorted_indices is not None:
            state = tuple(part.index_select(1, input.sorted_indices) for part in state)
        blocks, state = self._run([x.unflatten(0, shape) for x, shape in zip(pieces, shapes, strict=True)], state)
        if input.unsorted_indices is not None:
            state = tuple(part.index_select(1, input.unsorted_indices) for part in state)
        return input._replace(data=cat([block.flatten(0, 1) for block in blocks])), state

    def _run(self, blocks: list[Tensor], initial: State) -> tuple[list[Tensor], State]:
        finals: list[State] = []
        for layer in range(self.num_layers):
            if layer:
                blocks = [F.dropout(block, self.dropout, self.training) for block in blocks]
            sides = []
            for direction in self._directions:
                state, weights = tuple(part[len(finals)] for part in initial), self._weights(layer, direction)
                outputs, state = recurrent.run_blocks(self.mode, blocks, state, weights, bool(direction))
                sides.append(outputs)
                finals.append(state)
            blocks = [cat(pair, 2) for pair in zip(*sides, strict=True)] if self.bidirectional else sides[0]
        return blocks, tuple(stack(parts) for parts in zip(*finals, strict=True))


class RNN(RNNBase):
    """Elman layers, with "tanh" or "relu". The other arguments are those of `RNNBase`."""

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, nonlinearity: str = "tanh", *args: Any,
        **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(_plain_mode(nonlinearity), input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class GRU(RNNBase):
    """Gated recurrent units. The arguments are those of `RNNBase` after `mode`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class LSTM(RNNBase):
    """Long short-term memory, whose state is `(hidden, cell)`. The arguments are those of `RNNBase` after `mode`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)


class RNNCellBase(_Recurrent):
    """The parameters of a cell with `num_chunks` gates."""

    _shown_unless: ClassVar = {"bias": True}

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool, num_chunks: int, device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        super().__init__("", input_size, hidden_size, bias)
        gates = num_chunks * hidden_size
        self._add_parameter("weight_ih", (gates, input_size), device, dtype)
        self._add_parameter("weight_hh", (gates, hidden_size), device, dtype)
        self._add_parameter("bias_ih", (gates,), device, dtype, bias)
        self._add_parameter("bias_hh", (gates,), device, dtype, bias)
        self.reset_parameters()


class _Cell(RNNCellBase):
    def __init__(
        self, mode: str, input_size: int, hidden_size: int, bias: bool, device: DeviceLike, dtype: dtypes.dtype | None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, _GATES[mode], device, dtype)
        self.mode = mode

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        self._check_input(input, (1, 2))
        state = self._initial_state(hx, input, input.shape[:-1], self.hidden_size)
        weights = Weights(self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)
        state = recurrent.step(self.mode, input, state, weights)
        return state if self.mode == "LSTM" else state[0]


class RNNCell(_Cell):
    """One step of `RNN`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh",
        device: DeviceLike = None, dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        super().__init__(_plain_mode(nonlinearity), input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = nonlinearity

    def extra_repr(self) -> str:
        return super().extra_repr() + (", nonlinearity=relu" if self.nonlinearity == "relu" else "")


class GRUCell(_Cell):
    """One step of `GRU`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        super().__init__("GRU", input_size, hidden_size, bias, device, dtype)


class LSTMCell(_Cell):
    """One step of `LSTM`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: DeviceLike = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:  # fmt: skip
        super().__init__("LSTM", input_size, hidden_size, bias, device, dtype)
