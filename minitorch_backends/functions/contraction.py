"""`einsum`, as a chain of batched matrix products."""

import functools
import itertools
import math
import re
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from minitorch_backends.backend.dtypes import BOOL
from minitorch_backends.core.calling import public
from minitorch_backends.core.checks import MAX_ELEMENTS
from minitorch_backends.core.promotion import common_device
from minitorch_backends.core.tensor import Tensor, require_tensor

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
# Trying every order takes a time that grows with the factorial of the number of operands.
_MOST_FOR_BEST_ORDER = 5


class _Labelled(NamedTuple):
    """A tensor and a label for each axis. The axes under an ellipsis are labelled by their distance from its end."""

    tensor: Tensor
    labels: list[str]

    def sizes(self, labels: Sequence[str]) -> list[int]:
        return [self.tensor.shape[self.labels.index(label)] for label in labels]

    def ordered(self, labels: Sequence[str]) -> Tensor:
        return self.tensor.permute([self.labels.index(label) for label in labels])

    def without_broadcast(self, sizes: dict[str, int]) -> "_Labelled":
        """Without the axes of size 1 that another term has in full, so that nothing is expanded."""
        labels = [label for label, size in zip(self.labels, self.tensor.shape, strict=True) if size == sizes[label]]
        return self if labels == self.labels else _Labelled(self.tensor.reshape(self.sizes(labels)), labels)

    def summed_to(self, kept: set[str]) -> "_Labelled":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        total = self.tensor.sum(axes, dtype=self.tensor.dtype) if axes else self.tensor
        return _Labelled(total, [label for label in self.labels if label in kept])


def _labels(equation: str, term: str, hidden: int | None = None, rank: int = 0) -> list[str]:
    """The labels of one term, whose ellipsis stands for `hidden` axes, or else for as many as make up `rank`."""
    match = _TERM.fullmatch(term)
    if match is None:
        raise RuntimeError(f"einsum: {term!r} in {equation!r} may hold only letters and one '...'")
    before, dots, after = match.groups()
    count = 0 if not dots else rank - len(before + after) if hidden is None else hidden
    return [*before, *(str(distance) for distance in range(count, 0, -1)), *after]


@functools.lru_cache(maxsize=1024)
def _parse(equation: str, ranks: tuple[int, ...]) -> tuple[list[list[str]], list[str]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise RuntimeError(f"einsum: {equation!r} has {len(terms)} terms, but there are {len(ranks)} operands")
    inputs = [_labels(equation, term, rank=rank) for term, rank in zip(terms, ranks, strict=True)]
    if tuple(map(len, inputs)) != ranks:
        raise RuntimeError(f"einsum: {equation!r} does not fit operands with {list(ranks)} dimensions")
    every = [label for labels in inputs for label in labels]
    if not arrow:
        right = "..." + "".join(sorted(label for label in every if label.isalpha() and every.count(label) == 1))
    output = _labels(equation, right, hidden=len({label for label in every if label.isdigit()}))
    if len(set(output)) != len(output) or not set(output) <= set(every):
        raise RuntimeError(f"einsum: each output label of {equation!r} must appear once there, and in some input")
    return inputs, output


def _diagonals(equation: str, tensor: Tensor, labels: list[str]) -> _Labelled:
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first, second = [axis for axis, other in enumerate(labels) if other == label][:2]
            if tensor.shape[first] != tensor.shape[second]:
                raise RuntimeError(
                    f"einsum: {label!r} in {equation!r} is repeated for unequal sizes {list(tensor.shape)}"
                )
            tensor = tensor.diagonal(0, first, second)
            labels = [*(other for axis, other in enumerate(labels) if axis not in (first, second)), label]
    return _Labelled(tensor, labels)


def _multiply(left: _Labelled, right: _Labelled, needed: set[str]) -> _Labelled:
    left, right = left.summed_to(needed | set(right.labels)), right.summed_to(needed | set(left.labels))
    shared = [label for label in left.labels if label in right.labels]
    batch, summed = [label for label in shared if label in needed], [label for label in shared if label not in needed]
    rows, columns = ([label for label in side.labels if label not in shared] for side in (left, right))
    batch_sizes, depth = left.sizes(batch), math.prod(left.sizes(summed))
    x = left.ordered(batch + rows + summed).reshape([*batch_sizes, math.prod(left.sizes(rows)), depth])
    y = right.ordered(batch + summed + columns).reshape([*batch_sizes, depth, math.prod(right.sizes(columns))])
    are_bools = x._read().dtype == y._read().dtype == BOOL
    product = x * y if not summed else (x.long() @ y.long()).bool() if are_bools else x @ y
    return _Labelled(product.reshape(batch_sizes + left.sizes(rows) + right.sizes(columns)), batch + rows + columns)


@functools.lru_cache(maxsize=1024)
def _order(terms: tuple[tuple[tuple[str, int], ...], ...], output: tuple[str, ...]) -> list[tuple[int, ...]]:
    """Which terms, given as labels with sizes, to multiply at each step. Their product joins the end of the list."""
    labels = sorted({label for term in terms for label, _ in term})
    if len(terms) < 3 or len(labels) > len(_LETTERS):
        return [tuple(range(len(terms)))]
    letters = dict(zip(labels, _LETTERS, strict=False))
    left = ",".join("".join(letters[label] for label, _ in term) for term in terms)
    stand_ins = (np.broadcast_to(False, [size for _, size in term]) for term in terms)
    search: Any = "optimal" if len(terms) <= _MOST_FOR_BEST_ORDER else "greedy", MAX_ELEMENTS
    return np.einsum_path(f"{left}->{''.join(letters[label] for label in output)}", *stand_ins, optimize=search)[0][1:]


def _contracted(terms: list[_Labelled], output: list[str]) -> Tensor:
    sized = tuple(tuple(zip(term.labels, term.tensor.shape, strict=True)) for term in terms)
    for step in _order(sized, tuple(output)):
        result, *factors = (terms[position] for position in sorted(step))
        terms = [term for position, term in enumerate(terms) if position not in step]
        while factors:
            factor = factors.pop(0)
            result = _multiply(result, factor, set(output).union(*(term.labels for term in terms + factors)))
        terms.append(result)
    return terms[0].summed_to(set(output)).ordered(output)


def _from_sublists(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The equation and the operands of `einsum(x, [0, 1], y, [1, 2], [0, 2])`."""

    def term(sublist: Any) -> str:
        if not isinstance(sublist, list | tuple):
            raise TypeError(f"einsum: expected a list of labels after each operand, not {type(sublist).__name__}")
        if any(label is not ... and label not in range(len(_LETTERS)) for label in sublist):
            raise ValueError(f"einsum: labels must be ... or integers from 0 to {len(_LETTERS) - 1}, got {sublist}")
        return "".join("..." if label is ... else _LETTERS[label] for label in sublist)

    paired = len(arguments) // 2 * 2
    return "->".join([",".join(map(term, arguments[1:paired:2])), *map(term, arguments[paired:])]), arguments[:paired:2]


@public(method=False, out=False)
def einsum(equation: str | Tensor, *operands: Any) -> Tensor:
    """Sum products over the labels that the output lacks. Three or more operands are multiplied in a cheap order."""
    if isinstance(equation, Tensor) and operands:
        equation, listed = _from_sublists((equation, *operands))
        operands = (listed,)
    if not isinstance(equation, str) or not operands:
        raise TypeError("einsum: expected an equation such as 'ij,jk->ik', and then its operands")
    tensors: Any = operands[0] if isinstance(operands[0], list | tuple) else operands
    common_device("einsum", *tensors)
    inputs, output = _parse(equation, tuple(tensor.ndim for tensor in tensors))
    terms = [_diagonals(equation, tensor, labels) for tensor, labels in zip(tensors, inputs, strict=True)]
    sizes: dict[str, int] = {}
    for term in terms:
        for label, size in zip(term.labels, term.tensor.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                shapes = [list(tensor.shape) for tensor in tensors]
                raise RuntimeError(
                    f"einsum: sizes {sizes[label]} and {size} do not broadcast in {equation!r} on {shapes}"
                )
    return _contracted([term.without_broadcast(sizes) for term in terms], output)


@public(method=False, complex=True)
def chain_matmul(*matrices: Tensor) -> Tensor:
    """The product of matrices, multiplied in a cheap order."""
    shapes = [list(require_tensor("chain_matmul", "each input", matrix).shape) for matrix in matrices]
    if {len(shape) for shape in shapes} != {2} or any(a[1] != b[0] for a, b in itertools.pairwise(shapes)):
        raise RuntimeError(f"chain_matmul: expected matrices that can be multiplied in turn, got shapes {shapes}")
    terms = [_Labelled(matrix, [str(number), str(number + 1)]) for number, matrix in enumerate(matrices)]
    return _contracted(terms, ["0", str(len(terms))]).clone()
