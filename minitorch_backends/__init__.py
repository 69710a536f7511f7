"""A deep-learning framework with PyTorch's API, whose backends are chosen by configuration."""

# Hundreds of names read better packed than one to a line.
# fmt: off
# isort: skip_file
import importlib
from math import e, inf, nan, pi
from typing import TYPE_CHECKING, Any

from minitorch_backends import _moved  # noqa: F401 - keeps earlier import paths
from minitorch_backends.backend import Backend
from minitorch_backends.config.registry import register_backend
from minitorch_backends.config.selection import get_backend, set_backend, use_backend
from minitorch_backends.functions import methods as _methods  # noqa: F401 - gives Tensor its methods
from minitorch_backends.functions.arithmetic import (
    add, addcdiv, addcmul, atan2, bitwise_and, bitwise_left_shift, bitwise_or, bitwise_right_shift, bitwise_xor, div,
    floor_divide, fmod, lerp, logaddexp, mul, pow, remainder, sub, true_divide, xlogy,
)
from minitorch_backends.functions.comparison import (
    allclose, clamp, clamp_max, clamp_min, eq, equal, ge, gt, isclose, isfinite, isinf, isnan, le, logical_and,
    logical_not, logical_or, logical_xor, lt, masked_fill, maximum, minimum, nan_to_num, ne, where,
)
from minitorch_backends.functions.contraction import einsum
from minitorch_backends.functions.conversion import clone, memory_format
from minitorch_backends.functions.creation import (
    arange, as_tensor, empty, empty_like, eye, full, full_like, linspace, logspace, ones, ones_like, tensor, zeros,
    zeros_like,
)
from minitorch_backends.functions.creation import tensor_type as _tensor_type
from minitorch_backends.core.devices import device, get_default_device, set_default_device
from minitorch_backends.core.dtypes import (
    bfloat16, bool, dtype, finfo, float16, float32, float64, get_default_dtype, iinfo, int8, int16, int32, int64,
    set_default_dtype, uint8,
)
from minitorch_backends.functions.gathering import (
    argwhere, gather, index_add, index_copy, index_fill, index_select, masked_select, nonzero, scatter, scatter_add,
    take, take_along_dim,
)
from minitorch_backends.dispatch.grad_mode import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled
from minitorch_backends.functions.indexing import index_put
from minitorch_backends.core.interop import from_dlpack, from_numpy
from minitorch_backends.functions.joining import (
    cat, column_stack, diag, diag_embed, diff, flip, hstack, meshgrid, repeat_interleave, roll, stack, tile, tril, triu,
    vstack,
)
from minitorch_backends.functions.pointwise import (
    abs, acos, asin, atan, atanh, bitwise_not, ceil, cos, cosh, erf, exp, expm1, floor, frac, log, log1p, log2, log10,
    logit, neg, reciprocal, relu, round, rsqrt, sigmoid, sign, sin, sinh, sqrt, square, tan, tanh, trunc,
)
from minitorch_backends.core.printing import set_printoptions
from minitorch_backends.functions.products import addmm, baddbmm, bmm, dot, matmul, mm, mv, outer, tensordot, trace
from minitorch_backends.core.promotion import promote_types, result_type
from minitorch_backends.functions.random import (
    Generator, bernoulli, default_generator, get_rng_state, initial_seed, manual_seed, multinomial, normal, rand,
    rand_like, randint, randint_like, randn, randn_like, randperm, seed, set_rng_state,
)
from minitorch_backends.functions.reductions import (
    all, amax, amin, any, argmax, argmin, count_nonzero, cumprod, cumsum, log_softmax, logsumexp, max, mean, min,
    nanmean, nansum, prod, softmax, sum,
)
from minitorch_backends.core.size import Size
from minitorch_backends.functions.sorting import (
    argsort, bincount, bucketize, isin, kthvalue, median, searchsorted, sort, topk, unique,
)
from minitorch_backends.functions.statistics import cdist, norm, std, std_mean, var, var_mean
from minitorch_backends.core.tensor import Tensor, is_tensor
from minitorch_backends.functions.views import (
    broadcast_shapes, broadcast_tensors, broadcast_to, chunk, detach, diagonal, flatten, movedim, narrow, permute,
    ravel, reshape, select, split, squeeze, t, tensor_split, transpose, unbind, unflatten, unsqueeze,
)
from minitorch_backends.core.writes import zero_
from minitorch_backends.tape import TapeBackend

if TYPE_CHECKING:
    from minitorch_backends import (
        accelerator,
        amp,
        autograd,
        backend,
        cuda,
        debug,
        distributed,
        distributions,
        func,
        linalg,
        nn,
        optim,
        testing,
        training,
        utils,
    )
    from minitorch_backends.amp import autocast
    from minitorch_backends.cpu import CpuBackend
    from minitorch_backends.cpu.numpy_backend import NumpyBackend
    from minitorch_backends.cpu.threads import get_num_threads, set_num_threads
    from minitorch_backends.cuda.precision import get_float32_matmul_precision, set_float32_matmul_precision
    from minitorch_backends.func import vmap
    from minitorch_backends.serialization import load, save

__version__ = "0.1.0"

short, int, long, half, float, double = int16, int32, int64, float16, float32, float64
preserve_format, contiguous_format, channels_last = memory_format
concat = concatenate = cat
clip, multiply, divide, subtract, swapaxes = clamp, mul, div, sub, transpose
numel, is_floating_point = Tensor.numel, Tensor.is_floating_point

BoolTensor = _tensor_type(bool)
ByteTensor = _tensor_type(uint8)
CharTensor = _tensor_type(int8)
ShortTensor = _tensor_type(int16)
IntTensor = _tensor_type(int32)
LongTensor = _tensor_type(int64)
HalfTensor = _tensor_type(float16)
BFloat16Tensor = _tensor_type(bfloat16)
FloatTensor = _tensor_type(float32)
DoubleTensor = _tensor_type(float64)

# These load on first use, so that importing the package loads neither Numba nor CUDA.
_LAZY_NAMES = {
    "CpuBackend": "cpu",
    "NumpyBackend": "cpu.numpy_backend",
    "get_num_threads": "cpu.threads",
    "set_num_threads": "cpu.threads",
    "get_float32_matmul_precision": "cuda.precision",
    "set_float32_matmul_precision": "cuda.precision",
    "autocast": "amp",
    "vmap": "func",
    "save": "serialization",
    "load": "serialization",
}

__all__ = [
    "BFloat16Tensor", "Backend", "BoolTensor", "ByteTensor", "CharTensor", "CpuBackend", "DoubleTensor", "FloatTensor",
    "Generator", "HalfTensor", "IntTensor", "LongTensor", "NumpyBackend", "ShortTensor", "Size", "TapeBackend",
    "Tensor", "__version__", "abs", "accelerator", "acos", "add", "addcdiv", "addcmul", "addmm", "all", "allclose",
    "amax", "amin", "amp", "any", "arange", "argmax", "argmin", "argsort", "argwhere", "as_tensor", "asin", "atan",
    "atan2", "atanh", "autocast", "autograd", "backend", "baddbmm", "bernoulli", "bfloat16", "bincount", "bitwise_and",
    "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "bmm", "bool",
    "broadcast_shapes", "broadcast_tensors", "broadcast_to", "bucketize", "cat", "cdist", "ceil", "channels_last",
    "chunk", "clamp", "clamp_max", "clamp_min", "clip", "clone", "column_stack", "concat", "concatenate",
    "contiguous_format", "cos", "cosh", "count_nonzero", "cuda", "cumprod", "cumsum", "debug", "default_generator",
    "detach", "device", "diag", "diag_embed", "diagonal", "diff", "distributed", "distributions", "div", "divide",
    "dot", "double", "dtype", "e", "einsum", "empty", "empty_like", "enable_grad", "eq", "equal", "erf", "exp", "expm1",
    "eye", "finfo", "flatten", "flip", "float", "float16", "float32", "float64", "floor", "floor_divide", "fmod",
    "frac", "from_dlpack", "from_numpy", "full", "full_like", "func", "gather", "ge", "get_backend",
    "get_default_device", "get_default_dtype", "get_float32_matmul_precision", "get_num_threads", "get_rng_state", "gt",
    "half", "hstack", "iinfo", "index_add", "index_copy", "index_fill", "index_put", "index_select", "inf",
    "inference_mode", "initial_seed", "int", "int8", "int16", "int32", "int64", "is_floating_point", "is_grad_enabled",
    "is_tensor", "isclose", "isfinite", "isin", "isinf", "isnan", "kthvalue", "le", "lerp", "linalg", "linspace",
    "load", "log", "log1p", "log2", "log10", "log_softmax", "logaddexp", "logical_and", "logical_not", "logical_or",
    "logical_xor", "logit", "logspace", "logsumexp", "long", "lt", "manual_seed", "masked_fill", "masked_select",
    "matmul", "max", "maximum", "mean", "median", "memory_format", "meshgrid", "min", "minimum", "mm", "movedim", "mul",
    "multinomial", "multiply", "mv", "nan", "nan_to_num", "nanmean", "nansum", "narrow", "ne", "neg", "nn", "no_grad",
    "nonzero", "norm", "normal", "numel", "ones", "ones_like", "optim", "outer", "permute", "pi", "pow",
    "preserve_format", "prod", "promote_types", "rand", "rand_like", "randint", "randint_like", "randn", "randn_like",
    "randperm", "ravel", "reciprocal", "register_backend", "relu", "remainder", "repeat_interleave", "reshape",
    "result_type", "roll", "round", "rsqrt", "save", "scatter", "scatter_add", "searchsorted", "seed", "select",
    "set_backend", "set_default_device", "set_default_dtype", "set_float32_matmul_precision", "set_grad_enabled",
    "set_num_threads", "set_printoptions", "set_rng_state", "short", "sigmoid", "sign", "sin", "sinh", "softmax",
    "sort", "split", "sqrt", "square", "squeeze", "stack", "std", "std_mean", "sub", "subtract", "sum", "swapaxes", "t",
    "take", "take_along_dim", "tan", "tanh", "tensor", "tensor_split", "tensordot", "testing", "tile", "topk", "trace",
    "training", "transpose", "tril", "triu", "true_divide", "trunc", "uint8", "unbind", "unflatten", "unique",
    "unsqueeze", "use_backend", "utils", "var", "var_mean", "vmap", "vstack", "where", "xlogy", "zero_", "zeros",
    "zeros_like",
]


def __getattr__(name: str) -> Any:
    if name in _LAZY_NAMES:
        return getattr(importlib.import_module(f"{__name__}.{_LAZY_NAMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"minitorch_backends has no {name!r}. The names that it supports are in docs/supported.md.")


def __dir__() -> list[str]:
    return __all__
