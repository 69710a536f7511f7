"""Functions that act alike on the real and the imaginary parts, most of them because they are linear."""

import contextlib
import functools
from typing import Any

import numpy as np

from minitorch_backends.core import dtypes
from minitorch_backends.core.pairs import stored
from minitorch_backends.core.routing import Call
from minitorch_backends.core.storage import lock
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.complex_numbers import holds_complex
from minitorch_backends.functions.complex_rules.conversion import cast
from minitorch_backends.functions.complex_rules.parts import components, is_complex, joined, operand
from minitorch_backends.functions.complex_rules.router import bind, enter

# Each key names the parameters that hold values, besides the first. The result has the dtype of the first.
_KEEPING = {
    "": """
        sum mean cumsum flip roll repeat repeat_interleave tril triu gather index_select take take_along_dim
        masked_select nan_to_num nn.functional.unfold nn.functional.fold nn.functional.pixel_shuffle
        nn.functional.pixel_unshuffle
    """,
    "value": "masked_fill fill_ index_fill_ __setitem__ nn.functional.pad",
    "src value": "scatter scatter_",
    "source": "index_copy_",
    "values": "index_put_",
}


def _halves(op: str, value: Any, beside: Any) -> tuple[Any, Any]:
    if value is None:
        return None, None
    if isinstance(value, list | tuple):
        pairs = [_halves(op, element, beside) for element in value]
        return [real for real, _ in pairs], [imag for _, imag in pairs]
    return components(operand(op, value, beside) if isinstance(value, np.ndarray | np.generic) else value)


def on_both_parts(call: Call, holders: list[str], promotes: bool = False) -> Any:
    """Run the body for the real parts of the parameters `holders`, and again for their imaginary parts."""
    op, bound = call.name, bind(call)
    arguments = bound.arguments
    first, target = next(iter(arguments.items()))
    holders = [name for name in (holders if promotes else (first, *holders)) if name in arguments]
    if (dtype := arguments.pop("dtype", None)) is not None:
        dtype = dtypes.FROM_NUMPY[dtypes.numpy_dtype(op, dtype)]
        target = arguments[first] = cast(target, dtype)
        if not dtype.is_complex:
            return call.body(*bound.args, **bound.kwargs, dtype=dtype)
    for name, value in arguments.items():
        if name not in holders and holds_complex(value):
            raise RuntimeError(f"{op}: {name} cannot be complex")
    if not promotes and not is_complex(target):
        if op == "__setitem__" and isinstance(arguments["value"], Tensor):
            return call.body(target, arguments["key"], cast(arguments["value"], target.dtype))
        raise RuntimeError(f"{op}: a complex value cannot be converted to {target.dtype} without overflow")
    if arguments.get("reduce") == "multiply":
        return NotImplemented
    writes = op.endswith("_")
    halves = {name: _halves(op, arguments[name], target) for name in holders}
    if writes and target.is_conj():
        # Storing the conjugates keeps the writes in the storage that the view shows.
        halves = {name: (real, imag if imag is None else -imag) for name, (real, imag) in halves.items()}
        halves[first] = stored(target).select(-1, 0), stored(target).select(-1, 1)
    results = []
    with lock if writes else contextlib.nullcontext():
        for side in (0, 1):
            arguments.update({name: pair[side] for name, pair in halves.items()})
            results.append(call.body(*bound.args, **bound.kwargs))
    if writes:
        return None if results[0] is None else target
    return joined(*results)


def _where(call: Call) -> Any:
    if len(call.args) + len(call.kwargs) == 1 or "self" in bind(call).arguments:
        return NotImplemented
    return on_both_parts(call, ["input", "other"], True)


for _holders, _names in _KEEPING.items():
    enter(_names, functools.partial(on_both_parts, holders=_holders.split()))
enter("cat stack", functools.partial(on_both_parts, holders=["tensors"], promotes=True))
enter("where", _where)
