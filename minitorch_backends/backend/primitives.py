"""The primitives: all that a new backend must write."""

from collections.abc import Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from minitorch_backends.backend.arguments import A, Axes, Index, Shape
from minitorch_backends.backend.declare import MissingPrimitiveError, primitive
from minitorch_backends.backend.dtypes import DType, Scalar


class Primitives(Protocol[A]):
    """The ops with no default body. See `Backend` for the rules that all ops share."""

    # Making arrays

    @primitive(boundary="in", exact=True)
    def from_numpy(self, array: NDArray[Any], /) -> A:
        """The values of a NumPy array with any strides. The result may share its memory."""
        raise MissingPrimitiveError

    @primitive(boundary="out", constant=True, exact=True)
    def to_numpy(self, x: A, /) -> NDArray[Any]:
        """The values of `x` on the host. The result may share memory with `x`."""
        raise MissingPrimitiveError

    @primitive(exact=True)
    def full(self, shape: Shape, value: Scalar, dtype: DType, /) -> A:
        """A new array filled with `value`."""
        raise MissingPrimitiveError

    @primitive()
    def arange(self, count: int, /) -> A:
        """The int64 values 0 to `count - 1`."""
        raise MissingPrimitiveError

    @primitive(linear=True, exact=True)
    def copy(self, x: A, /) -> A:
        """The same values in new, dense, row-major memory."""
        raise MissingPrimitiveError

    @primitive(elementwise=True, exact=True)
    def astype(self, x: A, dtype: DType, /) -> A:
        """Convert to another dtype. Floats truncate toward zero, integers wrap, and all but zero is true."""
        raise MissingPrimitiveError

    # Moving elements

    @primitive(view=True, linear=True, exact=True)
    def reshape(self, x: A, shape: Shape, /) -> A:
        """The same elements, in row-major order, in a new shape that has no -1."""
        raise MissingPrimitiveError

    @primitive(view=True, linear=True, exact=True)
    def permute(self, x: A, axes: Axes, /) -> A:
        """Axis `i` of the result is axis `axes[i]` of `x`."""
        raise MissingPrimitiveError

    @primitive(view=True, linear=True, exact=True)
    def broadcast_to(self, x: A, shape: Shape, /) -> A:
        """Repeat along new leading axes and along axes of size 1."""
        raise MissingPrimitiveError

    @primitive(view=True, linear=True, exact=True)
    def getitem(self, x: A, index: Index, /) -> A:
        """`x[index]`, where an integer drops its axis."""
        raise MissingPrimitiveError

    @primitive(writes=("x",), linear=True, exact=True)
    def setitem(self, x: A, index: Index, source: A, overwrite: bool, /) -> A:
        """`x` with `x[index]` replaced by `source`, which has that shape."""
        raise MissingPrimitiveError

    @primitive(linear=True, exact=True)
    def concat(self, arrays: Sequence[A], axis: int, /) -> A:
        """Join one or more arrays along an axis, in new memory."""
        raise MissingPrimitiveError

    @primitive(linear=True, exact=True)
    def gather(self, x: A, axis: int, index: A, /) -> A:
        """Pick along `axis`. `index` is int64, in range, and has the shape of `x` on every other axis."""
        raise MissingPrimitiveError

    @primitive(writes=("x",), linear=True, exact=True)
    def scatter(self, x: A, axis: int, index: A, source: A, overwrite: bool, /) -> A:
        """`x` with `source` written where `gather` would read. Which of several writes to one place wins is open."""
        raise MissingPrimitiveError

    @primitive(writes=("x",), linear=True)
    def scatter_add(self, x: A, axis: int, index: A, source: A, overwrite: bool, /) -> A:
        """`x` with `source` added where `gather` would read. Repeated indices all count."""
        raise MissingPrimitiveError

    @primitive(sized_by_values=True)
    def nonzero(self, x: A, /) -> A:
        """The int64 positions, in increasing order, at which a 1-D bool array is true."""
        raise MissingPrimitiveError

    @primitive(constant=True)
    def argsort(self, x: A, axis: int, /) -> A:
        """The int64 indices of a stable ascending sort, with NaN last."""
        raise MissingPrimitiveError

    # Functions of one array. All but neg and abs take floats only.

    @primitive(elementwise=True, exact=True)
    def neg(self, x: A, /) -> A:
        """`-x`, for numbers."""
        raise MissingPrimitiveError

    @primitive(elementwise=True, exact=True)
    def abs(self, x: A, /) -> A:
        """The absolute value, for numbers."""
        raise MissingPrimitiveError

    @primitive(elementwise=True, precision="float32 off the cpu")
    def exp(self, x: A, /) -> A:
        """`e ** x`."""
        raise MissingPrimitiveError

    @primitive(elementwise=True, precision="float32 off the cpu")
    def expm1(self, x: A, /) -> A:
        """`exp(x) - 1`, accurate near zero."""
        raise MissingPrimitiveError

    @primitive(elementwise=True, precision="float32 off the cpu")
    def log(self, x: A, /) -> A:
        """The natural logarithm."""
        raise MissingPrimitiveError

    @primitive(elementwise=True, precision="float32 off the cpu")
    def log1p(self, x: A, /) -> A:
        """`log(1 + x)`, accurate near zero."""
        raise MissingPrimitiveError

    @primitive(elementwise=True)
    def sqrt(self, x: A, /) -> A:
        """The square root."""
        raise MissingPrimitiveError

    @primitive(elementwise=True)
    def sin(self, x: A, /) -> A:
        """The sine."""
        raise MissingPrimitiveError

    @primitive(elementwise=True)
    def cos(self, x: A, /) -> A:
        """The cosine."""
        raise MissingPrimitiveError

    @primitive(elementwise=True)
    def tanh(self, x: A, /) -> A:
        """The hyperbolic tangent."""
        raise MissingPrimitiveError

    @primitive(elementwise=True)
    def erf(self, x: A, /) -> A:
        """The error function."""
        raise MissingPrimitiveError

    @primitive(elementwise=True, exact=True)
    def floor(self, x: A, /) -> A:
        """Round down."""
        raise MissingPrimitiveError

    @primitive(elementwise=True, exact=True)
    def round(self, x: A, /) -> A:
        """Round to the nearest whole number, and halves to the even one."""
        raise MissingPrimitiveError

    # Functions of two arrays

    @primitive(elementwise=True)
    def add(self, x: A | Scalar, y: A | Scalar, /) -> A:
        """`x + y`, which for bools is `or`."""
        raise MissingPrimitiveError

    @primitive(elementwise=True)
    def sub(self, x: A | Scalar, y: A | Scalar, /) -> A:
        """`x - y`, for numbers."""
        raise MissingPrimitiveError

    @primitive(elementwise=True)
    def mul(self, x: A | Scalar, y: A | Scalar, /) -> A:
        """`x * y`, which for bools is `and`."""
        raise MissingPrimitiveError

    @primitive(elementwise=True)
    def div(self, x: A | Scalar, y: A | Scalar, /) -> A:
        """`x / y`, for floats."""
        raise MissingPrimitiveError

    @primitive(elementwise=True, precision="float32 off the cpu")
    def pow(self, x: A | Scalar, y: A | Scalar, /) -> A:
        """`x ** y`, for numbers. A negative power of an integer truncates toward zero."""
        raise MissingPrimitiveError

    @primitive(elementwise=True)
    def floor_divide(self, x: A | Scalar, y: A | Scalar, /) -> A:
        """`x // y` as in Python, for numbers. An integer divided by zero gives zero."""
        raise MissingPrimitiveError

    @primitive(elementwise=True)
    def fmod(self, x: A | Scalar, y: A | Scalar, /) -> A:
        """The remainder with the sign of `x`, for numbers. An integer divided by zero gives zero."""
        raise MissingPrimitiveError

    @primitive(elementwise=True, exact=True)
    def maximum(self, x: A | Scalar, y: A | Scalar, /) -> A:
        """The larger value, or NaN if either is NaN."""
        raise MissingPrimitiveError

    @primitive(elementwise=True, exact=True)
    def minimum(self, x: A | Scalar, y: A | Scalar, /) -> A:
        """The smaller value, or NaN if either is NaN."""
        raise MissingPrimitiveError

    @primitive(elementwise=True)
    def atan2(self, x: A | Scalar, y: A | Scalar, /) -> A:
        """The angle of the point with ordinate `x` and abscissa `y`, for floats."""
        raise MissingPrimitiveError

    @primitive(elementwise=True, constant=True)
    def eq(self, x: A | Scalar, y: A | Scalar, /) -> A:
        """`x == y`, as bools."""
        raise MissingPrimitiveError

    @primitive(elementwise=True, constant=True)
    def lt(self, x: A | Scalar, y: A | Scalar, /) -> A:
        """`x < y`, as bools."""
        raise MissingPrimitiveError

    @primitive(elementwise=True, constant=True)
    def le(self, x: A | Scalar, y: A | Scalar, /) -> A:
        """`x <= y`, as bools."""
        raise MissingPrimitiveError

    @primitive(elementwise=True)
    def bitwise_and(self, x: A | Scalar, y: A | Scalar, /) -> A:
        """`x & y`, for integers and bools."""
        raise MissingPrimitiveError

    @primitive(elementwise=True)
    def bitwise_or(self, x: A | Scalar, y: A | Scalar, /) -> A:
        """`x | y`, for integers and bools."""
        raise MissingPrimitiveError

    @primitive(elementwise=True)
    def bitwise_xor(self, x: A | Scalar, y: A | Scalar, /) -> A:
        """`x ^ y`, for integers and bools."""
        raise MissingPrimitiveError

    @primitive(elementwise=True)
    def bitwise_right_shift(self, x: A | Scalar, y: A | Scalar, /) -> A:
        """`x >> y`, keeping the sign, for integers. `y` is less than the width and not negative."""
        raise MissingPrimitiveError

    @primitive(elementwise=True, exact=True)
    def where(self, condition: A, x: A | Scalar, y: A | Scalar, /) -> A:
        """`x` where the bool `condition` is true, and `y` elsewhere. At least one of `x` and `y` is an array."""
        raise MissingPrimitiveError

    # Reductions. They keep the dtype, `axes` is never empty, and extremes are never asked of no elements.

    @primitive(linear=True, precision="float32 off the cpu")
    def sum(self, x: A, axes: Axes, keepdim: bool, /) -> A:
        """The sum of numbers. Its error must not grow in proportion to the length."""
        raise MissingPrimitiveError

    @primitive(precision="float32")
    def prod(self, x: A, axes: Axes, keepdim: bool, /) -> A:
        """The product of numbers."""
        raise MissingPrimitiveError

    @primitive(exact=True)
    def amax(self, x: A, axes: Axes, keepdim: bool, /) -> A:
        """The largest value, or NaN if there is one."""
        raise MissingPrimitiveError

    @primitive(exact=True)
    def amin(self, x: A, axes: Axes, keepdim: bool, /) -> A:
        """The smallest value, or NaN if there is one."""
        raise MissingPrimitiveError

    @primitive(constant=True)
    def argmax(self, x: A, axis: int, keepdim: bool, /) -> A:
        """The int64 index of the first NaN, or else of the first largest value."""
        raise MissingPrimitiveError

    @primitive(constant=True)
    def argmin(self, x: A, axis: int, keepdim: bool, /) -> A:
        """The int64 index of the first NaN, or else of the first smallest value."""
        raise MissingPrimitiveError

    @primitive(linear=True, precision="float32 off the cpu")
    def cumsum(self, x: A, axis: int, /) -> A:
        """Running sums of numbers."""
        raise MissingPrimitiveError

    @primitive(precision="float32 off the cpu")
    def cumprod(self, x: A, axis: int, /) -> A:
        """Running products of numbers."""
        raise MissingPrimitiveError

    @primitive(precision="low")
    def matmul(self, x: A, y: A, /) -> A:
        """`[..., M, K] @ [..., K, N]`, for numbers. The leading axes, if any, are equal."""
        raise MissingPrimitiveError
