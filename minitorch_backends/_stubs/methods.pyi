"""Written by `make generate` from the declarations. Do not edit."""

# mypy: disable-error-code="override, overload-overlap, overload-cannot-match, misc"
import builtins
import collections.abc
import minitorch_backends.backend.protocol
import minitorch_backends.core.devices
import minitorch_backends.core.dtypes
import minitorch_backends.core.gradients
import minitorch_backends.core.tensor
import minitorch_backends.functions.conversion
import minitorch_backends.functions.creation
import minitorch_backends.functions.random
import minitorch_backends.functions.reductions
import minitorch_backends.tape.graph
import numpy
import typing

class Methods:
    def __new__(cls, *args: typing.Any, device: typing.Any = ...) -> typing.Self: ...
    H: minitorch_backends.core.tensor.Tensor
    T: minitorch_backends.core.tensor.Tensor
    def __abs__(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The absolute value."""
    def __add__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __and__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __array__(self, dtype: typing.Any = ..., copy: builtins.bool | None = ...) -> numpy.ndarray[builtins.tuple[typing.Any, ...], numpy.dtype[typing.Any]]: """NumPy's way to ask for the elements."""
    def __array_wrap__(self, array: numpy.ndarray[builtins.tuple[typing.Any, ...], numpy.dtype[typing.Any]], context: typing.Any = ..., return_scalar: builtins.bool = ...) -> minitorch_backends.core.tensor.Tensor: """What a NumPy function of this tensor returns."""
    def __bool__(self) -> builtins.bool: """The truth of the only element."""
    def __complex__(self) -> builtins.complex: """The only element as a complex number."""
    def __contains__(self, element: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> builtins.bool: """Whether any element equals `element`."""
    def __copy__(self) -> minitorch_backends.core.tensor.Tensor: """Another leaf on the same storage."""
    __cuda_array_interface__: builtins.dict[builtins.str, typing.Any]
    def __deepcopy__(self, memo: builtins.dict[builtins.int, typing.Any]) -> minitorch_backends.core.tensor.Tensor: """A copy with its own memory. Tensors that shared a storage and are copied together share the copy."""
    def __dlpack__(self, **options: typing.Any) -> typing.Any: """A DLPack capsule over this tensor's memory."""
    def __dlpack_device__(self) -> builtins.tuple[builtins.int, builtins.int]: """DLPack's numbers for the device."""
    def __eq__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __float__(self) -> builtins.float: """The only element as a float."""
    def __floordiv__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __format__(self, format_spec: builtins.str) -> builtins.str: """A 0-d tensor formats as its number."""
    def __ge__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __getitem__(self, key: typing.Any) -> minitorch_backends.core.tensor.Tensor: """A view, or if `key` holds lists, tensors or masks, a copy."""
    def __gt__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __iadd__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __iand__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __ifloordiv__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __ilshift__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __imod__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __imul__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __index__(self) -> builtins.int: """The only element, if it is an integer."""
    def __int__(self) -> builtins.int: """The only element as an int."""
    def __invert__(self, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`~input`, for integers and bools."""
    def __ior__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __ipow__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __irshift__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __isub__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __iter__(self) -> collections.abc.Iterator[minitorch_backends.core.tensor.Tensor]: """A view of each position along the first dimension."""
    def __itruediv__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __ixor__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __le__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __lshift__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __lt__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __matmul__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __mod__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __mul__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __ne__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __neg__(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """`-input`."""
    def __or__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __pos__(self) -> minitorch_backends.core.tensor.Tensor: """`+self`, which is this very tensor."""
    def __pow__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __radd__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __rand__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __reduce_ex__(self, protocol: typing.Any) -> builtins.tuple[typing.Any, ...]: """Pickle the elements, the device and whether gradients are wanted, but not the graph."""
    def __repr__(self) -> builtins.str: """The elements, and whatever about the tensor is not the default."""
    def __reversed__(self) -> minitorch_backends.core.tensor.Tensor: """A copy, reversed along the first dimension."""
    def __rfloordiv__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __rlshift__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __rmatmul__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __rmod__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __rmul__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __ror__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __rpow__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __rrshift__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __rshift__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __rsub__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __rtruediv__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __rxor__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __setitem__(self, key: typing.Any, value: typing.Any) -> None: """Write a number, or a tensor that broadcasts, to the elements that `key` names."""
    def __sub__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __truediv__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def __xor__(self, other: typing.Any) -> minitorch_backends.core.tensor.Tensor: ...
    def abs(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The absolute value."""
    def abs_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The absolute value."""
    def acos(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The inverse cosine."""
    def acos_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The inverse cosine."""
    def add(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, alpha: builtins.float | minitorch_backends.core.tensor.Tensor = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input + alpha * other`."""
    def add_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, alpha: builtins.float | minitorch_backends.core.tensor.Tensor = ...) -> minitorch_backends.core.tensor.Tensor: """`input + alpha * other`."""
    def addcdiv(self, tensor1: minitorch_backends.core.tensor.Tensor, tensor2: minitorch_backends.core.tensor.Tensor, *, value: builtins.float | minitorch_backends.core.tensor.Tensor = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input + value * tensor1 / tensor2`."""
    def addcdiv_(self, tensor1: minitorch_backends.core.tensor.Tensor, tensor2: minitorch_backends.core.tensor.Tensor, *, value: builtins.float | minitorch_backends.core.tensor.Tensor = ...) -> minitorch_backends.core.tensor.Tensor: """`input + value * tensor1 / tensor2`."""
    def addcmul(self, tensor1: minitorch_backends.core.tensor.Tensor, tensor2: minitorch_backends.core.tensor.Tensor, *, value: builtins.float | minitorch_backends.core.tensor.Tensor = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input + value * tensor1 * tensor2`."""
    def addcmul_(self, tensor1: minitorch_backends.core.tensor.Tensor, tensor2: minitorch_backends.core.tensor.Tensor, *, value: builtins.float | minitorch_backends.core.tensor.Tensor = ...) -> minitorch_backends.core.tensor.Tensor: """`input + value * tensor1 * tensor2`."""
    def addmm(self, mat1: minitorch_backends.core.tensor.Tensor, mat2: minitorch_backends.core.tensor.Tensor, *, beta: builtins.float = ..., alpha: builtins.float = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`beta * input + alpha * (mat1 @ mat2)`."""
    def addmm_(self, mat1: minitorch_backends.core.tensor.Tensor, mat2: minitorch_backends.core.tensor.Tensor, *, beta: builtins.float = ..., alpha: builtins.float = ...) -> minitorch_backends.core.tensor.Tensor: """`beta * input + alpha * (mat1 @ mat2)`."""
    def adjoint(self) -> minitorch_backends.core.tensor.Tensor: """A view of the conjugates with the last two dimensions swapped."""
    def all(self, dim: builtins.int | collections.abc.Sequence[builtins.int] | None = ..., keepdim: builtins.bool = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Whether no element is zero."""
    def allclose(self, other: minitorch_backends.core.tensor.Tensor, rtol: builtins.float = ..., atol: builtins.float = ..., equal_nan: builtins.bool = ..., *, out: typing.Any = ...) -> builtins.bool: """Whether `isclose` holds everywhere."""
    def amax(self, dim: builtins.int | collections.abc.Sequence[builtins.int] | None = ..., keepdim: builtins.bool = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The largest values. Ties share the gradient."""
    def amin(self, dim: builtins.int | collections.abc.Sequence[builtins.int] | None = ..., keepdim: builtins.bool = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The smallest values. Ties share the gradient."""
    def angle(self, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The angle from the positive real axis, between -pi and pi."""
    def any(self, dim: builtins.int | collections.abc.Sequence[builtins.int] | None = ..., keepdim: builtins.bool = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Whether some element is not zero."""
    def argmax(self, dim: builtins.int | None = ..., keepdim: builtins.bool = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The position of the first NaN, or else of the first largest value."""
    def argmin(self, dim: builtins.int | None = ..., keepdim: builtins.bool = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The position of the first NaN, or else of the first smallest value."""
    def argsort(self, dim: builtins.int = ..., descending: builtins.bool = ..., stable: builtins.bool = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The positions in sorted order, where NaN is largest. Equal elements always keep their order."""
    def argwhere(self, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The coordinates of the elements that are not zero, one row for each."""
    def asin(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The inverse sine."""
    def asin_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The inverse sine."""
    def atan(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The inverse tangent."""
    def atan2(self, other: minitorch_backends.core.tensor.Tensor, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The angle of the point with ordinate `input` and abscissa `other`."""
    def atan2_(self, other: minitorch_backends.core.tensor.Tensor) -> minitorch_backends.core.tensor.Tensor: """The angle of the point with ordinate `input` and abscissa `other`."""
    def atan_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The inverse tangent."""
    def atanh(self, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The inverse of `tanh`."""
    def atanh_(self) -> minitorch_backends.core.tensor.Tensor: """The inverse of `tanh`."""
    def backward(self, gradient: minitorch_backends.core.tensor.Tensor | None = ..., retain_graph: builtins.bool | None = ..., create_graph: builtins.bool = ..., inputs: minitorch_backends.core.tensor.Tensor | collections.abc.Iterable[minitorch_backends.core.tensor.Tensor] | None = ...) -> None: """Add the gradients of this tensor, weighted by `gradient`, to the `grad` of every leaf, or of `inputs` alone."""
    def baddbmm(self, batch1: minitorch_backends.core.tensor.Tensor, batch2: minitorch_backends.core.tensor.Tensor, *, beta: builtins.float = ..., alpha: builtins.float = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`beta * input + alpha * (batch1 @ batch2)`."""
    def baddbmm_(self, batch1: minitorch_backends.core.tensor.Tensor, batch2: minitorch_backends.core.tensor.Tensor, *, beta: builtins.float = ..., alpha: builtins.float = ...) -> minitorch_backends.core.tensor.Tensor: """`beta * input + alpha * (batch1 @ batch2)`."""
    def bernoulli(self, p: builtins.float | None = ..., *, generator: minitorch_backends.functions.random.Generator | None = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """1 with the probabilities in `input`, or with probability `p`, and otherwise 0."""
    def bernoulli_(self, p: minitorch_backends.core.tensor.Tensor | builtins.float = ..., *, generator: minitorch_backends.functions.random.Generator | None = ...) -> minitorch_backends.core.tensor.Tensor: """Fill with 1 with probability `p`, and otherwise with 0."""
    def bfloat16(self, memory_format: minitorch_backends.functions.conversion.memory_format = ...) -> minitorch_backends.core.tensor.Tensor: """This tensor in the dtype that the method is named after."""
    def bincount(self, weights: minitorch_backends.core.tensor.Tensor | None = ..., minlength: builtins.int = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """How often each non-negative integer occurs, or the sum of its weights."""
    def bitwise_and(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input & other`."""
    def bitwise_and_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """`input & other`."""
    def bitwise_left_shift(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input << other`."""
    def bitwise_left_shift_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """`input << other`."""
    def bitwise_not(self, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`~input`, for integers and bools."""
    def bitwise_not_(self) -> minitorch_backends.core.tensor.Tensor: """`~input`, for integers and bools."""
    def bitwise_or(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input | other`."""
    def bitwise_or_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """`input | other`."""
    def bitwise_right_shift(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input >> other`, keeping the sign."""
    def bitwise_right_shift_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """`input >> other`, keeping the sign."""
    def bitwise_xor(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input ^ other`."""
    def bitwise_xor_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """`input ^ other`."""
    def bmm(self, mat2: minitorch_backends.core.tensor.Tensor, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The products of two equally long batches of matrices."""
    def bool(self, memory_format: minitorch_backends.functions.conversion.memory_format = ...) -> minitorch_backends.core.tensor.Tensor: """This tensor in the dtype that the method is named after."""
    def broadcast_to(self, size: collections.abc.Sequence[builtins.int], *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """As `expand`."""
    def byte(self, memory_format: minitorch_backends.functions.conversion.memory_format = ...) -> minitorch_backends.core.tensor.Tensor: """This tensor in the dtype that the method is named after."""
    def cdouble(self, memory_format: minitorch_backends.functions.conversion.memory_format = ...) -> minitorch_backends.core.tensor.Tensor: """This tensor as complex128."""
    def ceil(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """Round up."""
    def ceil_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """Round up."""
    def cfloat(self, memory_format: minitorch_backends.functions.conversion.memory_format = ...) -> minitorch_backends.core.tensor.Tensor: """This tensor as complex64."""
    def char(self, memory_format: minitorch_backends.functions.conversion.memory_format = ...) -> minitorch_backends.core.tensor.Tensor: """This tensor in the dtype that the method is named after."""
    def chunk(self, chunks: builtins.int, dim: builtins.int = ..., *, out: typing.Any = ...) -> builtins.tuple[minitorch_backends.core.tensor.Tensor, ...]: """At most `chunks` pieces of one size, of which the last may be shorter."""
    def clamp(self, min: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float | None = ..., max: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float | None = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input`, raised to `min` and then lowered to `max`."""
    def clamp_(self, min: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float | None = ..., max: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float | None = ...) -> minitorch_backends.core.tensor.Tensor: """`input`, raised to `min` and then lowered to `max`."""
    def clamp_max(self, max: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input`, lowered to `max`."""
    def clamp_max_(self, max: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """`input`, lowered to `max`."""
    def clamp_min(self, min: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input`, raised to `min`."""
    def clamp_min_(self, min: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """`input`, raised to `min`."""
    def clip(self, min: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float | None = ..., max: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float | None = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input`, raised to `min` and then lowered to `max`."""
    def clip_(self, min: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float | None = ..., max: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float | None = ...) -> minitorch_backends.core.tensor.Tensor: """`input`, raised to `min` and then lowered to `max`."""
    def clone(self, *, memory_format: minitorch_backends.functions.conversion.memory_format = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """A copy that stays in the graph."""
    def conj(self) -> minitorch_backends.core.tensor.Tensor: """A view of the complex conjugates."""
    def conj_physical(self, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """A copy of the complex conjugates. A real tensor stays as it is."""
    def conj_physical_(self) -> minitorch_backends.core.tensor.Tensor: """A copy of the complex conjugates. A real tensor stays as it is."""
    def contiguous(self, memory_format: minitorch_backends.functions.conversion.memory_format = ...) -> minitorch_backends.core.tensor.Tensor: """This tensor if it is contiguous, and a copy if not."""
    def copy_(self, src: minitorch_backends.core.tensor.Tensor, non_blocking: builtins.bool = ...) -> minitorch_backends.core.tensor.Tensor: """Copy `src`, which may have another dtype or device and must broadcast. `non_blocking` only permits overlap."""
    def cos(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The cosine."""
    def cos_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The cosine."""
    def cosh(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The hyperbolic cosine."""
    def cosh_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The hyperbolic cosine."""
    def count_nonzero(self, dim: builtins.int | collections.abc.Sequence[builtins.int] | None = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """How many elements are not zero."""
    def cpu(self) -> minitorch_backends.core.tensor.Tensor: """This tensor on the host."""
    def cuda(self, device: typing.Union[minitorch_backends.core.devices.device, builtins.str, builtins.int, minitorch_backends.backend.protocol.Backend[typing.Any], None] = ..., non_blocking: builtins.bool = ...) -> minitorch_backends.core.tensor.Tensor: """This tensor on a GPU."""
    def cumprod(self, dim: builtins.int, *, dtype: minitorch_backends.core.dtypes.dtype | None = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Running products. Integers and bools are multiplied as int64."""
    def cumprod_(self, dim: builtins.int, *, dtype: minitorch_backends.core.dtypes.dtype | None = ...) -> minitorch_backends.core.tensor.Tensor: """Running products. Integers and bools are multiplied as int64."""
    def cumsum(self, dim: builtins.int, *, dtype: minitorch_backends.core.dtypes.dtype | None = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Running sums. Integers and bools are added as int64."""
    def cumsum_(self, dim: builtins.int, *, dtype: minitorch_backends.core.dtypes.dtype | None = ...) -> minitorch_backends.core.tensor.Tensor: """Running sums. Integers and bools are added as int64."""
    data: minitorch_backends.core.tensor.Tensor
    def detach(self, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The same elements, outside the graph."""
    def detach_(self) -> minitorch_backends.core.tensor.Tensor: """Take this tensor out of the graph."""
    def diag(self, diagonal: builtins.int = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The matrix with a vector on a diagonal, or a copy of a matrix's diagonal."""
    def diag_embed(self, offset: builtins.int = ..., dim1: builtins.int = ..., dim2: builtins.int = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Matrices of zeros with the last dimension of `input` on a diagonal."""
    def diagonal(self, offset: builtins.int = ..., dim1: builtins.int = ..., dim2: builtins.int = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """One diagonal of two dimensions, as a new last dimension."""
    def diff(self, n: builtins.int = ..., dim: builtins.int = ..., prepend: minitorch_backends.core.tensor.Tensor | None = ..., append: minitorch_backends.core.tensor.Tensor | None = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The differences between neighbours, taken `n` times."""
    def div(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, rounding_mode: builtins.str | None = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input / other`, exact, or rounded by 'floor' or 'trunc'."""
    def div_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, rounding_mode: builtins.str | None = ...) -> minitorch_backends.core.tensor.Tensor: """`input / other`, exact, or rounded by 'floor' or 'trunc'."""
    def divide(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, rounding_mode: builtins.str | None = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input / other`, exact, or rounded by 'floor' or 'trunc'."""
    def divide_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, rounding_mode: builtins.str | None = ...) -> minitorch_backends.core.tensor.Tensor: """`input / other`, exact, or rounded by 'floor' or 'trunc'."""
    def dot(self, tensor: minitorch_backends.core.tensor.Tensor, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The inner product of two vectors."""
    def double(self, memory_format: minitorch_backends.functions.conversion.memory_format = ...) -> minitorch_backends.core.tensor.Tensor: """This tensor in the dtype that the method is named after."""
    def eq(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input == other`."""
    def eq_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """`input == other`."""
    def equal(self, other: minitorch_backends.core.tensor.Tensor, *, out: typing.Any = ...) -> builtins.bool: """Whether the shapes and all elements are equal."""
    def erf(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The error function."""
    def erf_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The error function."""
    def exp(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """`e ** input`."""
    def exp_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """`e ** input`."""
    def expand(self, *sizes: builtins.int | collections.abc.Sequence[builtins.int], size: collections.abc.Sequence[builtins.int] | None = ...) -> minitorch_backends.core.tensor.Tensor: """Broadcast without copying. A size of -1 keeps that dimension."""
    def expand_as(self, other: minitorch_backends.core.tensor.Tensor) -> minitorch_backends.core.tensor.Tensor: """`expand` to the shape of `other`."""
    def expm1(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """`exp(input) - 1`, accurate near zero."""
    def expm1_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """`exp(input) - 1`, accurate near zero."""
    def exponential_(self, lambd: builtins.float = ..., *, generator: minitorch_backends.functions.random.Generator | None = ...) -> minitorch_backends.core.tensor.Tensor: """Fill with exponential values of rate `lambd`."""
    def fill_(self, value: minitorch_backends.core.tensor.Tensor | builtins.float) -> minitorch_backends.core.tensor.Tensor: """Set every element to a number or a 0-d tensor."""
    def fill_diagonal_(self, fill_value: builtins.float) -> minitorch_backends.core.tensor.Tensor: """Set the diagonal of a matrix."""
    def flatten(self, start_dim: builtins.int = ..., end_dim: builtins.int = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Merge a range of dimensions."""
    def flip(self, *axes: builtins.int | collections.abc.Sequence[builtins.int], dims: collections.abc.Sequence[builtins.int] | None = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """A copy, reversed along some dimensions."""
    def float(self, memory_format: minitorch_backends.functions.conversion.memory_format = ...) -> minitorch_backends.core.tensor.Tensor: """This tensor in the dtype that the method is named after."""
    def floor(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """Round down."""
    def floor_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """Round down."""
    def floor_divide(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input // other`, rounded down."""
    def floor_divide_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """`input // other`, rounded down."""
    def fmod(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The remainder with the sign of `input`."""
    def fmod_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """The remainder with the sign of `input`."""
    def frac(self, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """What `trunc` cuts off."""
    def frac_(self) -> minitorch_backends.core.tensor.Tensor: """What `trunc` cuts off."""
    def gather(self, dim: builtins.int, index: minitorch_backends.core.tensor.Tensor, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """For each position of `index`, the element there with `dim` replaced by the index."""
    def ge(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input >= other`."""
    def ge_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """`input >= other`."""
    grad: minitorch_backends.core.tensor.Tensor | None
    grad_fn: minitorch_backends.tape.graph.Node | None
    def gt(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input > other`."""
    def gt_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """`input > other`."""
    def half(self, memory_format: minitorch_backends.functions.conversion.memory_format = ...) -> minitorch_backends.core.tensor.Tensor: """This tensor in the dtype that the method is named after."""
    imag: minitorch_backends.core.tensor.Tensor
    def index_add(self, dim: builtins.int, index: minitorch_backends.core.tensor.Tensor, source: minitorch_backends.core.tensor.Tensor, *, alpha: builtins.float = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """A copy with `alpha * source` added where `index_select` would read."""
    def index_add_(self, dim: builtins.int, index: minitorch_backends.core.tensor.Tensor, source: minitorch_backends.core.tensor.Tensor, *, alpha: builtins.float = ...) -> minitorch_backends.core.tensor.Tensor: """Add `alpha * source` where `index_select` would read."""
    def index_copy(self, dim: builtins.int, index: minitorch_backends.core.tensor.Tensor, source: minitorch_backends.core.tensor.Tensor, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """A copy with `source` written where `index_select` would read."""
    def index_copy_(self, dim: builtins.int, index: minitorch_backends.core.tensor.Tensor, source: minitorch_backends.core.tensor.Tensor) -> minitorch_backends.core.tensor.Tensor: """Write `source` where `index_select` would read."""
    def index_fill(self, dim: builtins.int, index: minitorch_backends.core.tensor.Tensor, value: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """A copy with one number written where `index_select` would read."""
    def index_fill_(self, dim: builtins.int, index: minitorch_backends.core.tensor.Tensor, value: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """Write one number where `index_select` would read."""
    def index_put(self, indices: collections.abc.Sequence[minitorch_backends.core.tensor.Tensor], values: minitorch_backends.core.tensor.Tensor, accumulate: builtins.bool = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """A copy, changed as by `index_put_`."""
    def index_put_(self, indices: collections.abc.Sequence[minitorch_backends.core.tensor.Tensor], values: minitorch_backends.core.tensor.Tensor, accumulate: builtins.bool = ...) -> minitorch_backends.core.tensor.Tensor: """`self[indices] = values`, or with `accumulate` an addition in which repeated indices all count."""
    def index_select(self, dim: builtins.int, index: minitorch_backends.core.tensor.Tensor, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The slices along `dim` that a vector of positions names."""
    def int(self, memory_format: minitorch_backends.functions.conversion.memory_format = ...) -> minitorch_backends.core.tensor.Tensor: """This tensor in the dtype that the method is named after."""
    def is_conj(self) -> builtins.bool: """Whether this is a view that shows the conjugates of what its storage holds."""
    def is_contiguous(self, memory_format: minitorch_backends.functions.conversion.memory_format = ...) -> builtins.bool: """Whether the virtual strides are those of a new tensor in this format."""
    is_leaf: builtins.bool
    def is_neg(self) -> builtins.bool: """False: no view negates what its storage holds."""
    def isclose(self, other: minitorch_backends.core.tensor.Tensor, rtol: builtins.float = ..., atol: builtins.float = ..., equal_nan: builtins.bool = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Where `|input - other| <= atol + rtol * |other|`."""
    def isfinite(self, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Which elements are neither infinite nor NaN."""
    def isinf(self, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Which elements are infinite."""
    def isnan(self, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Which elements are NaN."""
    def isreal(self) -> minitorch_backends.core.tensor.Tensor: """Which elements have no imaginary part."""
    def item(self) -> typing.Any: """The only element, as a Python number."""
    def kthvalue(self, k: builtins.int, dim: builtins.int = ..., keepdim: builtins.bool = ..., *, out: typing.Any = ...) -> minitorch_backends.functions.reductions.ValuesAndIndices: """The `k`-th smallest value, counted from 1, and its position."""
    def le(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input <= other`."""
    def le_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """`input <= other`."""
    def lerp(self, end: minitorch_backends.core.tensor.Tensor, weight: minitorch_backends.core.tensor.Tensor | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input + weight * (end - input)`, exact at both ends."""
    def lerp_(self, end: minitorch_backends.core.tensor.Tensor, weight: minitorch_backends.core.tensor.Tensor | builtins.float) -> minitorch_backends.core.tensor.Tensor: """`input + weight * (end - input)`, exact at both ends."""
    def log(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The natural logarithm."""
    def log10(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The logarithm to base 10."""
    def log10_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The logarithm to base 10."""
    def log1p(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """`log(1 + input)`, accurate near zero."""
    def log1p_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """`log(1 + input)`, accurate near zero."""
    def log2(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The logarithm to base 2."""
    def log2_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The logarithm to base 2."""
    def log_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The natural logarithm."""
    def log_softmax(self, dim: builtins.int, dtype: minitorch_backends.core.dtypes.dtype | None = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`log(softmax(input))`, without underflow."""
    def logaddexp(self, other: minitorch_backends.core.tensor.Tensor, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`log(exp(input) + exp(other))`, without overflow."""
    def logical_and(self, other: minitorch_backends.core.tensor.Tensor, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Where neither is zero."""
    def logical_and_(self, other: minitorch_backends.core.tensor.Tensor) -> minitorch_backends.core.tensor.Tensor: """Where neither is zero."""
    def logical_not(self, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Which elements are zero."""
    def logical_not_(self) -> minitorch_backends.core.tensor.Tensor: """Which elements are zero."""
    def logical_or(self, other: minitorch_backends.core.tensor.Tensor, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Where either is not zero."""
    def logical_or_(self, other: minitorch_backends.core.tensor.Tensor) -> minitorch_backends.core.tensor.Tensor: """Where either is not zero."""
    def logical_xor(self, other: minitorch_backends.core.tensor.Tensor, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Where exactly one is zero."""
    def logical_xor_(self, other: minitorch_backends.core.tensor.Tensor) -> minitorch_backends.core.tensor.Tensor: """Where exactly one is zero."""
    def logit(self, eps: builtins.float | None = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The inverse of `sigmoid`, of `input` clamped to [eps, 1 - eps]."""
    def logit_(self, eps: builtins.float | None = ...) -> minitorch_backends.core.tensor.Tensor: """The inverse of `sigmoid`, of `input` clamped to [eps, 1 - eps]."""
    def logsumexp(self, dim: builtins.int | collections.abc.Sequence[builtins.int] | None, keepdim: builtins.bool = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`log(sum(exp(input)))`, without overflow."""
    def long(self, memory_format: minitorch_backends.functions.conversion.memory_format = ...) -> minitorch_backends.core.tensor.Tensor: """This tensor in the dtype that the method is named after."""
    def lt(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input < other`."""
    def lt_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """`input < other`."""
    mH: minitorch_backends.core.tensor.Tensor
    mT: minitorch_backends.core.tensor.Tensor
    def masked_fill(self, mask: minitorch_backends.core.tensor.Tensor, value: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input`, with `value` where `mask` is true."""
    def masked_fill_(self, mask: minitorch_backends.core.tensor.Tensor, value: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """`input`, with `value` where `mask` is true."""
    def masked_select(self, mask: minitorch_backends.core.tensor.Tensor, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The elements where `mask` is true, as a vector. The two broadcast."""
    def matmul(self, other: minitorch_backends.core.tensor.Tensor, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The matrix product. A vector counts as a row on the left or a column on the right, and batches broadcast."""
    @typing.overload
    def max(self, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The largest element; or along `dim` the first largest and its position; or the larger of each pair."""
    @typing.overload
    def max(self, dim: builtins.int, keepdim: builtins.bool = ..., *, out: typing.Any = ...) -> minitorch_backends.functions.reductions.ValuesAndIndices: """The largest element; or along `dim` the first largest and its position; or the larger of each pair."""
    @typing.overload
    def max(self, other: minitorch_backends.core.tensor.Tensor, /, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The largest element; or along `dim` the first largest and its position; or the larger of each pair."""
    def maximum(self, other: minitorch_backends.core.tensor.Tensor, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The larger of each pair, or NaN if either is."""
    def mean(self, dim: builtins.int | collections.abc.Sequence[builtins.int] | None = ..., keepdim: builtins.bool = ..., *, dtype: minitorch_backends.core.dtypes.dtype | None = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The mean of floats."""
    @typing.overload
    def median(self, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The lower of the middle values, or NaN if there is one. Along `dim`, its position too."""
    @typing.overload
    def median(self, dim: builtins.int, keepdim: builtins.bool = ..., *, out: typing.Any = ...) -> minitorch_backends.functions.reductions.ValuesAndIndices: """The lower of the middle values, or NaN if there is one. Along `dim`, its position too."""
    @typing.overload
    def min(self, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The smallest element; or along `dim` the first smallest and its position; or the smaller of each pair."""
    @typing.overload
    def min(self, dim: builtins.int, keepdim: builtins.bool = ..., *, out: typing.Any = ...) -> minitorch_backends.functions.reductions.ValuesAndIndices: """The smallest element; or along `dim` the first smallest and its position; or the smaller of each pair."""
    @typing.overload
    def min(self, other: minitorch_backends.core.tensor.Tensor, /, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The smallest element; or along `dim` the first smallest and its position; or the smaller of each pair."""
    def minimum(self, other: minitorch_backends.core.tensor.Tensor, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The smaller of each pair, or NaN if either is."""
    def mm(self, mat2: minitorch_backends.core.tensor.Tensor, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The product of two matrices."""
    def movedim(self, source: builtins.int | collections.abc.Sequence[builtins.int], destination: builtins.int | collections.abc.Sequence[builtins.int], *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Move some dimensions, and keep the others in order."""
    def mul(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input * other`."""
    def mul_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """`input * other`."""
    def multinomial(self, num_samples: builtins.int, replacement: builtins.bool = ..., *, generator: minitorch_backends.functions.random.Generator | None = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Positions drawn from each row of weights."""
    def multiply(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input * other`."""
    def multiply_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """`input * other`."""
    def mv(self, vec: minitorch_backends.core.tensor.Tensor, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """A matrix times a vector."""
    def nan_to_num(self, nan: builtins.float | None = ..., posinf: builtins.float | None = ..., neginf: builtins.float | None = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input` with NaN and infinities replaced, the latter by the dtype's limits unless given."""
    def nan_to_num_(self, nan: builtins.float | None = ..., posinf: builtins.float | None = ..., neginf: builtins.float | None = ...) -> minitorch_backends.core.tensor.Tensor: """`input` with NaN and infinities replaced, the latter by the dtype's limits unless given."""
    def nanmean(self, dim: builtins.int | collections.abc.Sequence[builtins.int] | None = ..., keepdim: builtins.bool = ..., *, dtype: minitorch_backends.core.dtypes.dtype | None = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The mean of all but NaN."""
    def nansum(self, dim: builtins.int | collections.abc.Sequence[builtins.int] | None = ..., keepdim: builtins.bool = ..., *, dtype: minitorch_backends.core.dtypes.dtype | None = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The sum of all but NaN."""
    def narrow(self, dim: builtins.int, start: builtins.int | minitorch_backends.core.tensor.Tensor, length: builtins.int, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`length` positions from `start` along one dimension."""
    def ne(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input != other`."""
    def ne_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """`input != other`."""
    def neg(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """`-input`."""
    def neg_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """`-input`."""
    def new_empty(self, *sizes: builtins.int | collections.abc.Sequence[builtins.int], size: collections.abc.Sequence[builtins.int] | None = ..., **options: typing.Unpack[minitorch_backends.functions.creation.Options]) -> minitorch_backends.core.tensor.Tensor: """Zeros with the dtype and device of this tensor."""
    def new_full(self, size: collections.abc.Sequence[builtins.int], fill_value: builtins.bool | builtins.int | builtins.float | minitorch_backends.core.tensor.Tensor, **options: typing.Unpack[minitorch_backends.functions.creation.Options]) -> minitorch_backends.core.tensor.Tensor: """One number, with the dtype and device of this tensor."""
    def new_ones(self, *sizes: builtins.int | collections.abc.Sequence[builtins.int], size: collections.abc.Sequence[builtins.int] | None = ..., **options: typing.Unpack[minitorch_backends.functions.creation.Options]) -> minitorch_backends.core.tensor.Tensor: """Ones with the dtype and device of this tensor."""
    def new_tensor(self, data: typing.Any, **options: typing.Unpack[minitorch_backends.functions.creation.Options]) -> minitorch_backends.core.tensor.Tensor: """A copy of `data` with the dtype and device of this tensor."""
    def new_zeros(self, *sizes: builtins.int | collections.abc.Sequence[builtins.int], size: collections.abc.Sequence[builtins.int] | None = ..., **options: typing.Unpack[minitorch_backends.functions.creation.Options]) -> minitorch_backends.core.tensor.Tensor: """Zeros with the dtype and device of this tensor."""
    @typing.overload
    def nonzero(self, *, as_tuple: typing.Literal[False] = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The coordinates of the elements that are not zero: one row for each, or one vector for each dimension."""
    @typing.overload
    def nonzero(self, *, as_tuple: typing.Literal[True], out: typing.Any = ...) -> builtins.tuple[minitorch_backends.core.tensor.Tensor, ...]: """The coordinates of the elements that are not zero: one row for each, or one vector for each dimension."""
    def norm(self, p: builtins.float | builtins.str | None = ..., dim: builtins.int | collections.abc.Sequence[builtins.int] | None = ..., keepdim: builtins.bool = ..., *, dtype: minitorch_backends.core.dtypes.dtype | None = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`linalg.vector_norm`, where 'fro' means 2."""
    def normal_(self, mean: builtins.float = ..., std: builtins.float = ..., *, generator: minitorch_backends.functions.random.Generator | None = ...) -> minitorch_backends.core.tensor.Tensor: """Fill with normal values."""
    def numpy(self, *, force: builtins.bool = ...) -> numpy.ndarray[builtins.tuple[typing.Any, ...], numpy.dtype[typing.Any]]: """The elements as a NumPy array, which on a host backend shares this tensor's memory. `force` detaches first."""
    def outer(self, vec2: minitorch_backends.core.tensor.Tensor, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The matrix of all products of two vectors' elements."""
    def permute(self, *order: builtins.int | collections.abc.Sequence[builtins.int], dims: collections.abc.Sequence[builtins.int] | None = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Reorder the dimensions."""
    def pow(self, exponent: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input ** exponent`."""
    def pow_(self, exponent: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """`input ** exponent`."""
    def prod(self, dim: builtins.int | collections.abc.Sequence[builtins.int] | None = ..., keepdim: builtins.bool = ..., *, dtype: minitorch_backends.core.dtypes.dtype | None = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The product. Integers and bools are multiplied as int64."""
    def random_(self, low: builtins.int | None = ..., to: builtins.int | None = ..., *, generator: minitorch_backends.functions.random.Generator | None = ...) -> minitorch_backends.core.tensor.Tensor: """Fill with integers: below one bound, between two, or with none, from 0 up to what the dtype holds exactly."""
    def ravel(self, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """All elements in one contiguous dimension."""
    real: minitorch_backends.core.tensor.Tensor
    def reciprocal(self, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`1 / input`."""
    def reciprocal_(self) -> minitorch_backends.core.tensor.Tensor: """`1 / input`."""
    def register_hook(self, hook: collections.abc.Callable[[minitorch_backends.core.tensor.Tensor], minitorch_backends.core.tensor.Tensor | None]) -> minitorch_backends.core.gradients.RemovableHandle: """Call `hook` with this tensor's gradient. A tensor that it returns replaces the gradient."""
    def register_post_accumulate_grad_hook(self, hook: collections.abc.Callable[[minitorch_backends.core.tensor.Tensor], None]) -> minitorch_backends.core.gradients.RemovableHandle: """Call `hook` with this leaf each time that a backward pass has added to its `grad`."""
    def relu(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """`max(input, 0)`, which keeps NaN."""
    def relu_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """`max(input, 0)`, which keeps NaN."""
    def remainder(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The remainder with the sign of `other`."""
    def remainder_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """The remainder with the sign of `other`."""
    def repeat(self, *times: builtins.int | collections.abc.Sequence[builtins.int], repeats: collections.abc.Sequence[builtins.int] | None = ...) -> minitorch_backends.core.tensor.Tensor: """Whole copies, that many along each dimension."""
    def repeat_interleave(self, repeats: builtins.int | minitorch_backends.core.tensor.Tensor | None = ..., dim: builtins.int | None = ..., *, output_size: builtins.int | None = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Each element or slice repeated in place. With one argument, each position repeated as often as it says."""
    requires_grad: builtins.bool
    def requires_grad_(self, requires_grad: builtins.bool = ...) -> minitorch_backends.core.tensor.Tensor: """Make this tensor a leaf that collects gradients, or a constant again."""
    def reshape(self, *sizes: builtins.int | collections.abc.Sequence[builtins.int], shape: collections.abc.Sequence[builtins.int] | None = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The same elements in another shape: a view if the strides allow it, and a copy if not."""
    def reshape_as(self, other: minitorch_backends.core.tensor.Tensor) -> minitorch_backends.core.tensor.Tensor: """`reshape` with the shape of `other`."""
    def resolve_conj(self) -> minitorch_backends.core.tensor.Tensor: """A copy of a conjugate view, and any other tensor itself."""
    def resolve_neg(self) -> minitorch_backends.core.tensor.Tensor: """`input` itself, since no view negates what its storage holds."""
    def retain_grad(self) -> None: """Fill `grad` for this computed tensor too."""
    retains_grad: builtins.bool
    def roll(self, shifts: builtins.int | collections.abc.Sequence[builtins.int], dims: builtins.int | collections.abc.Sequence[builtins.int] | None = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Shift elements along dimensions, or in row-major order, wrapping round."""
    def round(self, *, decimals: builtins.int = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Round to that many decimals, and halves to the even neighbour."""
    def round_(self, *, decimals: builtins.int = ...) -> minitorch_backends.core.tensor.Tensor: """Round to that many decimals, and halves to the even neighbour."""
    def rsqrt(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """`1 / sqrt(input)`."""
    def rsqrt_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """`1 / sqrt(input)`."""
    def scatter(self, dim: builtins.int, index: minitorch_backends.core.tensor.Tensor, src: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float | None = ..., *, value: builtins.float | None = ..., reduce: builtins.str | None = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """A copy with `src`, or one number, written where `gather` would read."""
    def scatter_(self, dim: builtins.int, index: minitorch_backends.core.tensor.Tensor, src: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float | None = ..., *, value: builtins.float | None = ..., reduce: builtins.str | None = ...) -> minitorch_backends.core.tensor.Tensor: """Write `src`, or one number, where `gather` would read."""
    def scatter_add(self, dim: builtins.int, index: minitorch_backends.core.tensor.Tensor, src: minitorch_backends.core.tensor.Tensor, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """A copy with `src` added where `gather` would read."""
    def scatter_add_(self, dim: builtins.int, index: minitorch_backends.core.tensor.Tensor, src: minitorch_backends.core.tensor.Tensor) -> minitorch_backends.core.tensor.Tensor: """Add `src` where `gather` would read."""
    def select(self, dim: builtins.int, index: builtins.int, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """One position along a dimension, which is dropped."""
    def sgn(self, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input / abs(input)`, and 0 at 0."""
    def sgn_(self) -> minitorch_backends.core.tensor.Tensor: """`input / abs(input)`, and 0 at 0."""
    def short(self, memory_format: minitorch_backends.functions.conversion.memory_format = ...) -> minitorch_backends.core.tensor.Tensor: """This tensor in the dtype that the method is named after."""
    def sigmoid(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """`1 / (1 + exp(-input))`."""
    def sigmoid_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """`1 / (1 + exp(-input))`."""
    def sign(self, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """-1, 0 or 1."""
    def sign_(self) -> minitorch_backends.core.tensor.Tensor: """-1, 0 or 1."""
    def sin(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The sine."""
    def sin_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The sine."""
    def sinh(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The hyperbolic sine."""
    def sinh_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The hyperbolic sine."""
    def softmax(self, dim: builtins.int, dtype: minitorch_backends.core.dtypes.dtype | None = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`exp(input)`, scaled to sum to 1 along `dim`."""
    def sort(self, dim: builtins.int = ..., descending: builtins.bool = ..., *, stable: builtins.bool = ..., out: typing.Any = ...) -> minitorch_backends.functions.reductions.ValuesAndIndices: """The sorted values, and `argsort`."""
    def split(self, split_size: builtins.int | collections.abc.Sequence[builtins.int], dim: builtins.int = ...) -> builtins.tuple[minitorch_backends.core.tensor.Tensor, ...]: """Pieces of one size, of which the last may be shorter, or of the sizes listed."""
    def sqrt(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The square root."""
    def sqrt_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The square root."""
    def square(self, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input ** 2`."""
    def square_(self) -> minitorch_backends.core.tensor.Tensor: """`input ** 2`."""
    def squeeze(self, dim: builtins.int | collections.abc.Sequence[builtins.int] | None = ..., *more: builtins.int, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Drop the dimensions of size 1, or those among `dim`."""
    def squeeze_(self, dim: builtins.int | collections.abc.Sequence[builtins.int] | None = ..., *more: builtins.int) -> minitorch_backends.core.tensor.Tensor: """Drop the dimensions of size 1, or those among `dim`."""
    def std(self, dim: builtins.int | collections.abc.Sequence[builtins.int] | None = ..., unbiased: builtins.bool | None = ..., keepdim: builtins.bool = ..., *, correction: builtins.float | None = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The root of `var`."""
    def sub(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, alpha: builtins.float | minitorch_backends.core.tensor.Tensor = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input - alpha * other`."""
    def sub_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, alpha: builtins.float | minitorch_backends.core.tensor.Tensor = ...) -> minitorch_backends.core.tensor.Tensor: """`input - alpha * other`."""
    def subtract(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, alpha: builtins.float | minitorch_backends.core.tensor.Tensor = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input - alpha * other`."""
    def subtract_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, alpha: builtins.float | minitorch_backends.core.tensor.Tensor = ...) -> minitorch_backends.core.tensor.Tensor: """`input - alpha * other`."""
    def sum(self, dim: builtins.int | collections.abc.Sequence[builtins.int] | None = ..., keepdim: builtins.bool = ..., *, dtype: minitorch_backends.core.dtypes.dtype | None = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The sum. Integers and bools are added as int64."""
    def swapaxes(self, dim0: builtins.int, dim1: builtins.int, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Swap two dimensions."""
    def t(self, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Transpose a matrix. A vector or a 0-d tensor stays as it is."""
    def t_(self) -> minitorch_backends.core.tensor.Tensor: """Transpose a matrix. A vector or a 0-d tensor stays as it is."""
    def take(self, index: minitorch_backends.core.tensor.Tensor, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The elements at positions counted in row-major order."""
    def take_along_dim(self, indices: minitorch_backends.core.tensor.Tensor, dim: builtins.int | None = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`gather`, with the other dimensions broadcast. With no `dim`, both are flattened."""
    def tan(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The tangent."""
    def tan_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The tangent."""
    def tanh(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The hyperbolic tangent."""
    def tanh_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """The hyperbolic tangent."""
    def tensor_split(self, indices_or_sections: builtins.int | collections.abc.Sequence[builtins.int] | minitorch_backends.core.tensor.Tensor, dim: builtins.int = ..., *, out: typing.Any = ...) -> builtins.tuple[minitorch_backends.core.tensor.Tensor, ...]: """Exactly that many nearly equal pieces, or the pieces between the positions listed."""
    def tile(self, *counts: builtins.int | collections.abc.Sequence[builtins.int], dims: collections.abc.Sequence[builtins.int] | None = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """As `repeat`, where missing leading counts are 1."""
    def to(self, *args: typing.Any, device: typing.Union[minitorch_backends.core.devices.device, builtins.str, builtins.int, minitorch_backends.backend.protocol.Backend[typing.Any], None] = ..., dtype: minitorch_backends.core.dtypes.dtype | None = ..., non_blocking: builtins.bool = ..., copy: builtins.bool = ..., memory_format: minitorch_backends.functions.conversion.memory_format = ...) -> minitorch_backends.core.tensor.Tensor: """This tensor with another device, dtype or both, or with those of another tensor. Itself, if nothing changes."""
    def tolist(self) -> typing.Any: """The elements as nested lists of Python numbers."""
    def topk(self, k: builtins.int, dim: builtins.int = ..., largest: builtins.bool = ..., sorted: builtins.bool = ..., *, out: typing.Any = ...) -> minitorch_backends.functions.reductions.ValuesAndIndices: """The `k` largest or smallest values, always in order, and their positions."""
    def trace(self, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The sum of a matrix's diagonal."""
    def transpose(self, dim0: builtins.int, dim1: builtins.int, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Swap two dimensions."""
    def transpose_(self, dim0: builtins.int, dim1: builtins.int) -> minitorch_backends.core.tensor.Tensor: """Swap two dimensions."""
    def tril(self, diagonal: builtins.int = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Matrices with zeros above a diagonal."""
    def tril_(self, diagonal: builtins.int = ...) -> minitorch_backends.core.tensor.Tensor: """Matrices with zeros above a diagonal."""
    def triu(self, diagonal: builtins.int = ..., *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Matrices with zeros below a diagonal."""
    def triu_(self, diagonal: builtins.int = ...) -> minitorch_backends.core.tensor.Tensor: """Matrices with zeros below a diagonal."""
    def true_divide(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input / other`, in floats."""
    def true_divide_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """`input / other`, in floats."""
    def trunc(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """Round toward zero."""
    def trunc_(self, *, out: minitorch_backends.core.tensor.Tensor | None = ...) -> minitorch_backends.core.tensor.Tensor: """Round toward zero."""
    def type(self, dtype: typing.Any = ..., non_blocking: builtins.bool = ...) -> typing.Any: """With no argument, a name such as 'minitorch.FloatTensor'. With such a name, class or a dtype, a conversion."""
    def type_as(self, other: minitorch_backends.core.tensor.Tensor) -> minitorch_backends.core.tensor.Tensor: """This tensor with the dtype and device of `other`."""
    def unbind(self, dim: builtins.int = ..., *, out: typing.Any = ...) -> builtins.tuple[minitorch_backends.core.tensor.Tensor, ...]: """Every position along a dimension."""
    def unflatten(self, dim: builtins.int, sizes: collections.abc.Sequence[builtins.int], *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Split one dimension into several."""
    def unfold(self, dimension: builtins.int, size: builtins.int, step: builtins.int) -> minitorch_backends.core.tensor.Tensor: """A copy of every window of `size` elements, `step` apart, with the window as a new last dimension."""
    def uniform_(self, a: builtins.float = ..., b: builtins.float = ..., /, *, generator: minitorch_backends.functions.random.Generator | None = ..., **bounds: builtins.float) -> minitorch_backends.core.tensor.Tensor: """Fill with uniform values from the first bound, or `from`, to the second, or `to`."""
    def unique(self, sorted: builtins.bool = ..., return_inverse: builtins.bool = ..., return_counts: builtins.bool = ..., *, out: typing.Any = ...) -> typing.Any: """The distinct values, always in order; and if asked, each element's place among them and their counts."""
    def unsqueeze(self, dim: builtins.int, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """Insert a dimension of size 1."""
    def unsqueeze_(self, dim: builtins.int) -> minitorch_backends.core.tensor.Tensor: """Insert a dimension of size 1."""
    def var(self, dim: builtins.int | collections.abc.Sequence[builtins.int] | None = ..., unbiased: builtins.bool | None = ..., keepdim: builtins.bool = ..., *, correction: builtins.float | None = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The sum of squared deviations over the count less `correction`, which is 1 unless `unbiased` is false."""
    def vdot(self, other: minitorch_backends.core.tensor.Tensor, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The inner product of two vectors, of which the first is conjugated."""
    def view(self, *sizes: builtins.int | collections.abc.Sequence[builtins.int], size: collections.abc.Sequence[builtins.int] | None = ...) -> minitorch_backends.core.tensor.Tensor: """The same elements in another shape, never copied."""
    def view_as(self, other: minitorch_backends.core.tensor.Tensor) -> minitorch_backends.core.tensor.Tensor: """`view` with the shape of `other`."""
    def where(self, condition: minitorch_backends.core.tensor.Tensor, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """This tensor where `condition` is true, and `other` elsewhere."""
    def xlogy(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float, *, out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`input * log(other)`, which is 0 where `input` is 0, unless `other` is NaN."""
    def xlogy_(self, other: minitorch_backends.core.tensor.Tensor | builtins.bool | builtins.int | builtins.float) -> minitorch_backends.core.tensor.Tensor: """`input * log(other)`, which is 0 where `input` is 0, unless `other` is NaN."""
    def zero_(self) -> minitorch_backends.core.tensor.Tensor: """Set every element to zero."""
