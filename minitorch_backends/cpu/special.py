"""Special functions on several threads."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from minitorch_backends.backend import Scalar
from minitorch_backends.backend.special import evaluate
from minitorch_backends.cpu.numpy_backend import HostArray, NumpyBackend
from minitorch_backends.cpu.threads import get_num_threads

# A block's float64 temporaries stay in the cache, and it takes far longer than starting a thread does.
_BLOCK = 1 << 15


class SpecialKernels(NumpyBackend):
    """SciPy's loops release the interpreter's lock, so blocks of a large array run side by side."""

    def special_unary(self, x: HostArray, function: str, /) -> HostArray:
        return _in_blocks(function, x)

    def special_binary(self, x: HostArray | Scalar, y: HostArray | Scalar, function: str, /) -> HostArray:
        return _in_blocks(function, x, y)


def _in_blocks(function: str, *operands: HostArray | Scalar) -> HostArray:
    arrays = [x for x in operands if isinstance(x, np.ndarray)]
    dtype, shape = arrays[0].dtype, np.broadcast(*arrays).shape
    if math.prod(shape) < 2 * _BLOCK:
        return evaluate(function, dtype, *operands)
    flat, out = [np.broadcast_to(x, shape).reshape(-1) for x in operands], np.empty(shape, dtype)

    def fill(start: int) -> None:
        block = slice(start, start + _BLOCK)
        out.reshape(-1)[block] = evaluate(function, dtype, *(x[block] for x in flat))

    with ThreadPoolExecutor(get_num_threads()) as pool:
        list(pool.map(fill, range(0, out.size, _BLOCK)))
    return out
