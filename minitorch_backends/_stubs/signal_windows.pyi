"""Written by `make generate` from the declarations. Do not edit."""

# mypy: disable-error-code="override, overload-overlap, overload-cannot-match, misc"
import builtins
import collections.abc
import minitorch_backends.core.tensor
import minitorch_backends.functions.creation
import typing

def bartlett(M: builtins.int, *, sym: builtins.bool = ..., **options: typing.Unpack[minitorch_backends.functions.creation.Options]) -> minitorch_backends.core.tensor.Tensor: """A triangle."""
def blackman(M: builtins.int, *, sym: builtins.bool = ..., **options: typing.Unpack[minitorch_backends.functions.creation.Options]) -> minitorch_backends.core.tensor.Tensor: """Blackman's sum of cosines."""
def cosine(M: builtins.int, *, sym: builtins.bool = ..., **options: typing.Unpack[minitorch_backends.functions.creation.Options]) -> minitorch_backends.core.tensor.Tensor: """One arch of a cosine."""
def exponential(M: builtins.int, *, center: builtins.float | None = ..., tau: builtins.float = ..., sym: builtins.bool = ..., **options: typing.Unpack[minitorch_backends.functions.creation.Options]) -> minitorch_backends.core.tensor.Tensor: """A peak at `center` or in the middle, which falls by a factor of e every `tau` points."""
def gaussian(M: builtins.int, *, std: builtins.float = ..., sym: builtins.bool = ..., **options: typing.Unpack[minitorch_backends.functions.creation.Options]) -> minitorch_backends.core.tensor.Tensor: """A bell curve with a standard deviation of `std` points."""
def general_cosine(M: builtins.int, *, a: collections.abc.Iterable[builtins.float], sym: builtins.bool = ..., **options: typing.Unpack[minitorch_backends.functions.creation.Options]) -> minitorch_backends.core.tensor.Tensor: """A sum of cosines with the weights `a`."""
def general_hamming(M: builtins.int, *, alpha: builtins.float = ..., sym: builtins.bool = ..., **options: typing.Unpack[minitorch_backends.functions.creation.Options]) -> minitorch_backends.core.tensor.Tensor: """A raised cosine, from `2 * alpha - 1` to 1."""
def hamming(M: builtins.int, *, sym: builtins.bool = ..., **options: typing.Unpack[minitorch_backends.functions.creation.Options]) -> minitorch_backends.core.tensor.Tensor: """A raised cosine, from 0.08 to 1."""
def hann(M: builtins.int, *, sym: builtins.bool = ..., **options: typing.Unpack[minitorch_backends.functions.creation.Options]) -> minitorch_backends.core.tensor.Tensor: """A raised cosine, from 0 to 1."""
def kaiser(M: builtins.int, *, beta: builtins.float = ..., sym: builtins.bool = ..., **options: typing.Unpack[minitorch_backends.functions.creation.Options]) -> minitorch_backends.core.tensor.Tensor: """Kaiser's window, which a larger `beta` makes narrower."""
def nuttall(M: builtins.int, *, sym: builtins.bool = ..., **options: typing.Unpack[minitorch_backends.functions.creation.Options]) -> minitorch_backends.core.tensor.Tensor: """Nuttall's sum of four cosines, with the lowest side lobes."""
