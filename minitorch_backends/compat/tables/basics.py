"""The version, dtypes and type annotations, and the small private functions that libraries have come to use."""

import builtins
import os
import typing
from collections.abc import Callable, Sequence
from typing import Any

import minitorch_backends as mt
from minitorch_backends.compat import dtypes
from minitorch_backends.compat.names import answer, raises, same_as, unusable, works
from minitorch_backends.compat.version import VERSION, TorchVersion

works("version", __version__=VERSION, cuda=None, hip=None, rocm=None, xpu=None, debug=False, git_version="unknown")
works("torch_version", TorchVersion=TorchVersion, __version__=TorchVersion(VERSION))
works("__config__", show=answer(f"minitorch_backends, as PyTorch {VERSION}\n"))
unusable("", dtypes.REASON, **dtypes.NAMED, chalf=dtypes.NAMED["complex32"])

works(
    "types", Device=mt.device | str | int | None, Number=int | float | bool, Tensor=mt.Tensor,
    FileLike=str | os.PathLike[str] | typing.IO[bytes], _TensorOrTensors=mt.Tensor | Sequence[mt.Tensor],
    _Number=(bool, int, float), _bool=bool, _int=int, _float=float, _complex=complex, _device=mt.device,
    _dtype=mt.dtype, _size=mt.Size | list[int] | tuple[int, ...],
)  # fmt: skip
works("_prims_common", DeviceLikeType=mt.device | str | int, is_contiguous_or_false=mt.Tensor.is_contiguous)
works("_C", _TensorMeta=type(mt.Tensor), _TensorBase=mt.Tensor, TensorBase=mt.Tensor)
same_as("_C", "", "Generator Size default_generator device dtype is_grad_enabled memory_format")
same_as("_C._nn", "nn.functional", "gelu linear pad scaled_dot_product_attention")
same_as("_tensor", "", "Tensor")
same_as("functional", "", "Tensor broadcast_shapes broadcast_tensors cdist einsum meshgrid norm split tensordot unique")
same_as("autograd.grad_mode", "", "enable_grad inference_mode no_grad set_grad_enabled")
same_as("utils.hooks", "functions.gradients", "RemovableHandle")
raises("_C", "ops do not pass through PyTorch's dispatcher", "_ExcludeDispatchKeyGuard")
raises("nested", "there are no nested tensors. Pad them", "as_nested_tensor nested_tensor to_padded_tensor")


def _check_with(error_type: type[Exception], cond: Any, message: Callable[[], str] | None = None) -> None:
    if not (cond.all() if isinstance(cond, mt.Tensor) else cond):
        raise error_type(message() if message else "Expected cond to be True, but got False.")


def _checker(error_type: type[Exception]) -> Callable[..., None]:
    return lambda cond, message=None: _check_with(error_type, cond, message)


def _parse_to(*args: Any, **kwargs: Any) -> tuple[Any, Any, bool, Any]:
    """The device, dtype, `non_blocking` and memory format that the arguments of `to` name."""
    for argument in args:
        if isinstance(argument, mt.Tensor):
            kwargs.update(device=argument.device, dtype=argument.dtype)
        elif argument is not None:
            kind = (
                "dtype"
                if isinstance(argument, mt.dtype)
                else "non_blocking"
                if isinstance(argument, bool)
                else "device"
            )
            kwargs[kind] = argument
    device = None if kwargs.get("device") is None else mt.device(kwargs["device"])
    return device, kwargs.get("dtype"), kwargs.get("non_blocking", False), kwargs.get("memory_format")


def _typename(obj: Any, /) -> str:
    if isinstance(obj, mt.Tensor):
        return str(obj.type())
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    return f"{named.__module__}.{named.__qualname__}".removeprefix(f"{builtins.__name__}.")


def _softmax_backward_data(grad_output: mt.Tensor, output: mt.Tensor, dim: int, input_dtype: mt.dtype) -> mt.Tensor:
    return (output * (grad_output - (grad_output * output).sum(dim, keepdim=True))).to(input_dtype)


works(
    "", typename=_typename, _check=_checker(RuntimeError), _check_value=_checker(ValueError),
    _check_index=_checker(IndexError), _check_type=_checker(TypeError), _check_tensor_all=_checker(RuntimeError),
    _check_with=_check_with, _check_tensor_all_with=_check_with, _softmax_backward_data=_softmax_backward_data,
    _assert=lambda condition, message: _check_with(AssertionError, bool(condition), lambda: message),
    _assert_async=lambda input, message="assertion failed": _check_with(RuntimeError, bool(input), lambda: message),
    _shape_as_tensor=lambda input: mt.tensor(input.shape, dtype=mt.int64),
)  # fmt: skip
works("_C._nn", _parse_to=_parse_to)
works("_utils", _element_size=lambda dtype: dtype.itemsize)
