"""Batches of sequences of different lengths: padded to one length, or packed without padding."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from minitorch_backends.core.checks import as_ints
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.functions.creation import arange, tensor
from minitorch_backends.functions.joining import stack
from minitorch_backends.nn.functional.images import pad


class _Packed(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    """How many sequences have each step. It stays on the host."""
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The indices that undo a permutation."""
    return None if permutation is None else permutation.argsort().to(permutation.dtype)


def _conversion(name: str) -> Any:
    def convert(self: "PackedSequence", *args: Any, **kwargs: Any) -> "PackedSequence":
        return self._with_data(getattr(self.data, name)(*args, **kwargs))

    convert.__name__, convert.__doc__ = name, f"The same sequences with `data.{name}(...)`."
    return convert


class PackedSequence(_Packed):
    """The first step of every sequence, longest first, then the second step of those that have one, and so on."""

    __slots__ = ()

    def __new__(
        cls, data: Any, batch_sizes: Tensor | None = None, sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:  # fmt: skip
        if batch_sizes is None:
            if not isinstance(data, tuple | list) or len(data) != 2:
                raise AssertionError("PackedSequence: without batch_sizes, data must be the pair of both")
            data, batch_sizes = data
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return tuple.__new__(cls, (data, batch_sizes, sorted_indices, unsorted_indices))

    def _with_data(self, data: Tensor) -> Self:
        orders = (None if order is None else order.to(data.device) for order in self[2:])
        return self if data is self.data else type(self)(data, self.batch_sizes, *orders)

    @property
    def is_cuda(self) -> bool:
        """Whether the data is on a GPU."""
        return self.data.is_cuda

    to, cpu, cuda = map(_conversion, ("to", "cpu", "cuda"))
    double, float, half = map(_conversion, ("double", "float", "half"))
    long, int, short, char, byte = map(_conversion, ("long", "int", "short", "char", "byte"))


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Stack `[length, ...]` tensors as `[longest, batch, ...]`."""
    items = [require_tensor("pad_sequence", "each sequence", item) for item in sequences]
    if not items or padding_side not in ("left", "right"):
        raise RuntimeError(
            f"pad_sequence: expected sequences and a side of 'left' or 'right', got {len(items)} and {padding_side!r}"
        )
    longest, padded = max(map(len, items)), []
    for item in items:
        amounts = (longest - len(item), 0) if padding_side == "left" else (0, longest - len(item))
        padded.append(pad(item.to(items[0].dtype), (0, 0) * (item.ndim - 1) + amounts, value=padding_value))
    return stack(padded, 0 if batch_first else 1)


def _lengths(op: str, lengths: Tensor | Sequence[int]) -> tuple[int, ...]:
    return as_ints(op, "lengths", lengths.long().tolist() if isinstance(lengths, Tensor) else list(lengths))


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False
) -> list[Tensor]:
    """The inverse of `pad_sequence`."""
    items = padded_sequences.unbind(0 if batch_first else 1)
    return [item[:length] for item, length in zip(items, _lengths("unpad_sequence", lengths), strict=True)]


def _present(batch_sizes: Tensor, like: Tensor) -> Tensor:
    """`[steps, batch]`, true where a sequence in sorted order has that step."""
    return arange(int(batch_sizes[0]), device=like.device) < batch_sizes.to(like.device).unsqueeze(1)


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Pack `[steps, batch, ...]`. The longest sequences must come first, unless `enforce_sorted` is false."""
    op = "pack_padded_sequence"
    sizes, steps = _lengths(op, lengths), require_tensor(op, "input", input).transpose(0, int(batch_first))
    if not sizes or steps.shape[1:2] != (len(sizes),) or not 0 < min(sizes) <= max(sizes) <= len(steps):
        raise RuntimeError(f"{op}: lengths {list(sizes)} do not fit input of shape {list(input.shape)}, or include 0")
    order = sorted(range(len(sizes)), key=lambda number: -sizes[number])
    if enforce_sorted and order != sorted(order):
        raise RuntimeError(f"{op}: lengths {list(sizes)} must not increase. Sort them, or pass enforce_sorted=False.")
    batch_sizes = (arange(max(sizes), device="cpu").unsqueeze(1) < tensor(sizes, device="cpu")).sum(1)
    indices = tensor(order, device=input.device)
    data = steps[: max(sizes)].index_select(1, indices)[_present(batch_sizes, input)]
    return PackedSequence(data, batch_sizes, None if enforce_sorted else indices)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The inverse of `pack_padded_sequence`: the padded batch, and the lengths."""
    data, present = sequence.data, _present(sequence.batch_sizes, sequence.data)
    if total_length is not None:
        if total_length < len(present):
            raise ValueError(f"pad_packed_sequence: total_length {total_length} is below the longest, {len(present)}")
        present = pad(present, (0, 0, 0, total_length - len(present)))
    padded, lengths = data.new_full((*present.shape, *data.shape[1:]), padding_value), present.sum(0)
    padded = padded.index_put((present,), data)
    if (order := sequence.unsorted_indices) is not None:
        padded, lengths = padded.index_select(1, order), lengths[order]
    return padded.transpose(0, 1).contiguous() if batch_first else padded, lengths.cpu()


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack `[length, ...]` tensors."""
    return pack_padded_sequence(pad_sequence(sequences), list(map(len, sequences)), enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The inverse of `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
