"""Arithmetic on matrices in backend ops, so that one formula serves real and complex ones."""

from collections.abc import Callable
from typing import Any

from minitorch_backends.backend.arguments import Shape
from minitorch_backends.backend.compose import narrow, stack, transpose, whole
from minitorch_backends.backend.primitives import Primitives


class Matrices:
    """A batch of matrices, as its real part and, unless that is all, its imaginary part."""

    def __init__(self, b: Primitives[Any], real: Any, imag: Any = None) -> None:
        self.b, self.real, self.imag = b, real, imag
        self.shape: Shape = real.shape

    @classmethod
    def of(cls, b: Primitives[Any], x: Any, is_complex: bool) -> "Matrices":
        """An op's argument or result."""
        return cls(b, *(b.getitem(x, (*whole(x.shape[:-1]), part)) for part in (0, 1))) if is_complex else cls(b, x)

    @classmethod
    def row(cls, b: Primitives[Any], x: Any, is_complex: bool = False) -> "Matrices":
        """A batch of vectors, each as a matrix of one row."""
        return cls.of(b, x, is_complex).map(lambda part: b.reshape(part, (*part.shape[:-1], 1, part.shape[-1])))

    def array(self) -> Any:
        """The inverse of `of`."""
        return self.real if self.imag is None else stack(self.b, [self.real, self.imag], len(self.shape))

    def map(self, linear: Callable[[Any], Any]) -> "Matrices":
        """A linear function of real arrays, applied to each part."""
        return Matrices(self.b, linear(self.real), None if self.imag is None else linear(self.imag))

    @property
    def T(self) -> "Matrices":
        """The transpose."""
        return self.map(lambda part: transpose(self.b, part))

    @property
    def H(self) -> "Matrices":
        """The conjugate transpose."""
        return self.conj().T

    def conj(self) -> "Matrices":
        """The conjugate."""
        return self if self.imag is None else Matrices(self.b, self.real, self.b.neg(self.imag))

    def rows(self, start: int, stop: int) -> "Matrices":
        """Some rows."""
        return self.map(lambda part: narrow(self.b, part, len(self.shape) - 2, start, stop))

    def columns(self, start: int, stop: int) -> "Matrices":
        """Some columns."""
        return self.map(lambda part: narrow(self.b, part, len(self.shape) - 1, start, stop))

    def beside(self, other: "Matrices") -> "Matrices":
        """These columns, and then those of `other`."""
        return self._paired(other, lambda x, y: self.b.concat([x, y], len(self.shape) - 1))

    def offsets(self, size: int | None = None) -> Any:
        """How far above the diagonal each position is, in this shape or in a square of `size`."""
        rows, columns = self.shape[-2:] if size is None else (size, size)
        return self.b.sub(self.b.arange(columns), self.b.reshape(self.b.arange(rows), (rows, 1)))

    def where(self, mask: Any) -> "Matrices":
        """Zero wherever `mask` is false."""
        return self.map(lambda part: self.b.where(mask, part, 0.0))

    def tril(self, offset: int = 0) -> "Matrices":
        """Zero above a diagonal."""
        return self.where(self.b.le(self.offsets(), offset))

    def triu(self, offset: int = 0) -> "Matrices":
        """Zero below a diagonal."""
        return self.where(self.b.le(offset, self.offsets()))

    def diagonal(self) -> "Matrices":
        """Square matrices that are zero off the diagonal. A single row becomes the diagonal."""
        return self.where(self.b.eq(self.offsets(self.shape[-1]), 0))

    def _paired(self, other: "Matrices", op: Callable[[Any, Any], Any]) -> "Matrices":
        if self.imag is None and other.imag is None:
            return Matrices(self.b, op(self.real, other.real))
        first, second = (self.b.full(x.shape, 0.0, x.real.dtype) if x.imag is None else x.imag for x in (self, other))
        return Matrices(self.b, op(self.real, other.real), op(first, second))

    def _product(self, other: "Matrices", op: Callable[[Any, Any], Any]) -> "Matrices":
        if other.imag is None:
            return self.map(lambda part: op(part, other.real))
        if self.imag is None:
            return other.map(lambda part: op(self.real, part))
        real = self.b.sub(op(self.real, other.real), op(self.imag, other.imag))
        return Matrices(self.b, real, self.b.add(op(self.real, other.imag), op(self.imag, other.real)))

    def __neg__(self) -> "Matrices":
        return self.map(self.b.neg)

    def __add__(self, other: "Matrices") -> "Matrices":
        return self._paired(other, self.b.add)

    def __sub__(self, other: "Matrices") -> "Matrices":
        return self._paired(other, self.b.sub)

    def __matmul__(self, other: "Matrices") -> "Matrices":
        return self._product(other, self.b.matmul)

    def __mul__(self, other: "Matrices | float") -> "Matrices":
        if isinstance(other, Matrices):
            return self._product(other, self.b.mul)
        return self.map(lambda part: self.b.mul(part, other))

    def __truediv__(self, other: "Matrices") -> "Matrices":
        if other.imag is None:
            return self.map(lambda part: self.b.div(part, other.real))
        # Dividing by the larger part first keeps the squares in range.
        size = Matrices(self.b, self.b.maximum(self.b.abs(other.real), self.b.abs(other.imag)))
        turn = (other / size).conj()
        return self * turn / Matrices(self.b, (other * turn).real)
