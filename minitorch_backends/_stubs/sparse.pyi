"""Written by `make generate` from the declarations. Do not edit."""

# mypy: disable-error-code="override, overload-overlap, overload-cannot-match, misc"
import builtins
import collections.abc
import minitorch_backends.core.dtypes
import minitorch_backends.core.tensor
import typing

def addmm(mat: minitorch_backends.core.tensor.Tensor, mat1: minitorch_backends.core.tensor.Tensor, mat2: minitorch_backends.core.tensor.Tensor, *, beta: builtins.float = ..., alpha: builtins.float = ...) -> minitorch_backends.core.tensor.Tensor: """`beta * mat + alpha * (mat1 @ mat2)`."""
def log_softmax(input: minitorch_backends.core.tensor.Tensor, dim: builtins.int, *, dtype: minitorch_backends.core.dtypes.dtype | None = ...) -> minitorch_backends.core.tensor.Tensor: """The logarithm of `softmax` at the stored entries."""
def mm(mat1: minitorch_backends.core.tensor.Tensor, mat2: minitorch_backends.core.tensor.Tensor, reduce: builtins.str | None = ...) -> minitorch_backends.core.tensor.Tensor: """The matrix product. With a CSR matrix, `reduce` may combine each row's terms by 'mean', 'amax' or 'amin'."""
def sampled_addmm(input: minitorch_backends.core.tensor.Tensor, mat1: minitorch_backends.core.tensor.Tensor, mat2: minitorch_backends.core.tensor.Tensor, *, beta: builtins.float = ..., alpha: builtins.float = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """`beta * input + alpha * (mat1 @ mat2)`, computed only at the entries of the sparse `input`."""
def softmax(input: minitorch_backends.core.tensor.Tensor, dim: builtins.int, *, dtype: minitorch_backends.core.dtypes.dtype | None = ...) -> minitorch_backends.core.tensor.Tensor: """Softmax over the stored entries alone."""
def sum(input: minitorch_backends.core.tensor.Tensor, dim: builtins.int | collections.abc.Sequence[builtins.int] | None = ..., dtype: minitorch_backends.core.dtypes.dtype | None = ...) -> minitorch_backends.core.tensor.Tensor: """The sum over some dimensions or all. It is dense if no sparse dimension is left."""
