"""For users' own tests: comparing tensors, and making random ones."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from minitorch_backends.core import dtypes
from minitorch_backends.core.devices import DeviceLike
from minitorch_backends.core.promotion import promote_types
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions import creation, random
from minitorch_backends.functions.conversion import memory_format as MemoryFormat
from minitorch_backends.functions.host import host_values

_TOLERANCES = {
    dtypes.float16: (1e-3, 1e-5),
    dtypes.bfloat16: (1.6e-2, 1e-5),
    dtypes.float32: (1.3e-6, 1e-5),
    dtypes.float64: (1e-7, 1e-7),
    dtypes.complex64: (1.3e-6, 1e-5),
    dtypes.complex128: (1e-7, 1e-7),
}
"""The default rtol and atol. Other dtypes must be equal."""
_NUMBERS = {bool: dtypes.bool, int: dtypes.int64, float: dtypes.float64, complex: dtypes.complex128}


class _Rules(NamedTuple):
    allow_subclasses: bool
    rtol: float | None
    atol: float | None
    equal_nan: bool
    attributes: list[str]


def _as_number(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, int | float | complex) else None


def _worst(kind: str, differences: NDArray[Any], wrong: NDArray[Any], allowed: float) -> str:
    index = np.unravel_index(np.argmax(np.where(wrong, differences, -1)), wrong.shape)
    limit = f" (up to {allowed} allowed)" if allowed else ""
    if not wrong.ndim:
        return f"{kind.capitalize()} difference: {differences[index]}{limit}"
    return f"Greatest {kind} difference: {differences[index]} at index {tuple(map(int, index))}{limit}"


def _value_fault(actual: Any, expected: Any, kinds: Sequence[dtypes.dtype], rules: _Rules) -> str | None:
    rtol, atol = map(max, zip(*(_TOLERANCES.get(kind, (0.0, 0.0)) for kind in kinds), strict=True))
    if rules.rtol is not None and rules.atol is not None:
        rtol, atol = rules.rtol, rules.atol
    wide = np.complex128 if any(kind.is_complex for kind in kinds) else np.float64
    ours, theirs = actual.astype(wide), expected.astype(wide)
    with np.errstate(all="ignore"):
        if actual.dtype.kind in "iu" and expected.dtype.kind in "iu":
            # Large integers that differ may be one float.
            distance = np.asarray(np.abs(actual.astype(object) - expected.astype(object)), np.float64)
            wrong = distance > atol + rtol * np.abs(theirs)
        else:
            distance, wrong = np.abs(ours - theirs), ~np.isclose(ours, theirs, rtol, atol, rules.equal_nan)
        relative = distance / np.abs(theirs)
    if not wrong.any():
        return None
    if wrong.ndim:
        summary = f"Mismatched elements: {wrong.sum()} / {wrong.size} ({wrong.mean():.1%})"
    else:
        summary = f"Expected {expected} but got {actual}."
    heading = f"{'Tensor-likes' if wrong.ndim else 'Scalars'} are not {'close' if rtol or atol else 'equal'}!\n"
    return "\n".join(
        [heading, summary, _worst("absolute", distance, wrong, atol), _worst("relative", relative, wrong, rtol)]
    )


def _attribute(tensor: Tensor, name: str) -> Any:
    if name == "stride":
        return tensor.stride() if str(tensor.layout).endswith(".strided") else None
    return getattr(tensor, name)


def _tensor_fault(actual: Tensor, expected: Tensor, rules: _Rules) -> str | None:
    for name in rules.attributes:
        if (ours := _attribute(actual, name)) != (theirs := _attribute(expected, name)):
            return f"The values for attribute '{name}' do not match: {ours} != {theirs}."
    if actual.is_meta or expected.is_meta:
        return None
    common = promote_types(actual.dtype, expected.dtype)
    values = [host_values(tensor.detach().to_dense().to(common)) for tensor in (actual, expected)]
    return _value_fault(values[0], values[1], (actual.dtype, expected.dtype), rules)


def _leaf_fault(actual: Any, expected: Any, rules: _Rules) -> str | None:
    if actual is None or expected is None:
        return None if actual is expected else f"None mismatch: {actual} is not {expected}"
    numbers = _as_number(actual), _as_number(expected)
    if None not in numbers and isinstance(numbers[0], bool) == isinstance(numbers[1], bool):
        kinds = [next(kind for cls, kind in _NUMBERS.items() if isinstance(number, cls)) for number in numbers]
        if "dtype" in rules.attributes and kinds[0] is not kinds[1]:
            return f"The (d)types do not match: {type(numbers[0])} != {type(numbers[1])}."
        return _value_fault(np.array(numbers[0]), np.array(numbers[1]), kinds, rules)
    related = isinstance(actual, type(expected)) or isinstance(expected, type(actual))
    if not (related if rules.allow_subclasses else type(actual) is type(expected)) or not (
        isinstance(actual, Tensor | np.ndarray)
    ):
        raise TypeError(f"assert_close: cannot compare a {type(actual).__name__} with a {type(expected).__name__}")
    tensors = [x if isinstance(x, Tensor) else creation.tensor(x) for x in (actual, expected)]
    return _tensor_fault(tensors[0], tensors[1], rules)


def _faults(actual: Any, expected: Any, rules: _Rules, path: str) -> Iterator[str]:
    fault, keys = None, []
    if all(isinstance(x, Sequence) and not isinstance(x, str) for x in (actual, expected)):
        keys = list(range(len(actual)))
        if len(actual) != len(expected):
            fault = f"The length of the sequences mismatch: {len(actual)} != {len(expected)}"
    elif isinstance(actual, Mapping) and isinstance(expected, Mapping):
        keys = list(actual)
        if actual.keys() != expected.keys():
            fault = f"The keys of the mappings do not match: {keys} != {list(expected)}"
    else:
        fault = _leaf_fault(actual, expected, rules)
    if fault is not None:
        yield f"{fault}\n\nThe failure occurred for item {path}" if path else fault
        return
    for key in keys:
        yield from _faults(actual[key], expected[key], rules, f"{path}[{key!r}]")


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Assert that `|actual - expected| <= atol + rtol * |expected|`, for tensors, arrays, numbers and nests of them."""
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: give both rtol and atol, or neither")
    checks = {
        "shape": True,
        "layout": check_layout,
        "stride": check_stride,
        "device": check_device,
        "dtype": check_dtype,
    }
    rules = _Rules(allow_subclasses, rtol, atol, equal_nan, [name for name, wanted in checks.items() if wanted])
    for fault in _faults(actual, expected, rules, ""):
        raise AssertionError(fault if msg is None else msg if isinstance(msg, str) else msg(fault))


def _bounds(dtype: dtypes.dtype, low: float | None, high: float | None) -> tuple[float, float]:
    """The range to draw from, within that of the dtype."""
    inexact = dtype.is_floating_point or dtype.is_complex
    info: Any = None if dtype is dtypes.bool else dtypes.finfo(dtype) if inexact else dtypes.iinfo(dtype)
    least, most = (0, 2) if info is None else (info.min, info.max + (not inexact and dtype is not dtypes.int64))
    low, high = max(-9, least) if low is None else low, min(10 - inexact, most) if high is None else high
    if (
        math.isnan(low)
        or math.isnan(high)
        or low > high
        or (low == high and not inexact)
        or high < least
        or low >= most
    ):
        raise ValueError(f"make_tensor: there is no {dtype} value from low={low} up to high={high}")
    return max(low, least), min(high, most)


def make_tensor(
    *shape: int | Sequence[int],
    dtype: dtypes.dtype,
    device: DeviceLike,
    low: float | None = None,
    high: float | None = None,
    requires_grad: bool = False,
    noncontiguous: bool = False,
    exclude_zero: bool = False,
    memory_format: MemoryFormat | None = None,
) -> Tensor:
    """Uniform random values from `low` up to `high`, which by default are about -9 and 9."""
    inexact = dtype.is_floating_point or dtype.is_complex
    if noncontiguous and memory_format is not None:
        raise ValueError("make_tensor: noncontiguous and memory_format exclude each other")
    if requires_grad and not inexact:
        raise ValueError(f"make_tensor: a tensor of dtype {dtype} cannot require grad")
    sizes: list[Any] = list(shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape)
    if spread := noncontiguous and math.prod(sizes) > 1:
        sizes[-1] *= 2
    low, high = _bounds(dtype, low, high)
    if inexact:
        parts = random.rand([*sizes, 1 + dtype.is_complex], dtype=dtypes.float64, device=device)
        parts = parts * high + (1 - parts) * low
        result = (parts[..., 0] + 1j * parts[..., 1] if dtype.is_complex else parts[..., 0]).to(dtype, copy=True)
    else:
        result = random.randint(math.ceil(low), math.ceil(high), sizes, device=device).to(dtype)
    if exclude_zero:
        result[result == 0] = dtypes.finfo(dtype).tiny if inexact else 1
    if spread:
        result = result[..., 1::2]
    elif memory_format is not None:
        result = result.clone(memory_format=memory_format)
    return result.detach().requires_grad_(requires_grad)
