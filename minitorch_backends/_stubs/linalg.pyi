"""Written by `make generate` from the declarations. Do not edit."""

# mypy: disable-error-code="override, overload-overlap, overload-cannot-match, misc"
import builtins
import collections.abc
import minitorch_backends.core.dtypes
import minitorch_backends.core.tensor
import typing

def norm(A: minitorch_backends.core.tensor.Tensor, ord: builtins.float | builtins.str | None = ..., dim: builtins.int | collections.abc.Sequence[builtins.int] | None = ..., keepdim: builtins.bool = ..., *, dtype: minitorch_backends.core.dtypes.dtype | None = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """A vector norm along one dimension, or the Frobenius norm. Other matrix norms are not supported."""
def vector_norm(x: minitorch_backends.core.tensor.Tensor, ord: builtins.float = ..., dim: builtins.int | collections.abc.Sequence[builtins.int] | None = ..., keepdim: builtins.bool = ..., *, dtype: minitorch_backends.core.dtypes.dtype | None = ..., out: typing.Any = ...) -> minitorch_backends.core.tensor.Tensor: """The `ord`-norm of the elements along `dim`. Its gradient at zero is zero."""
