"""Runs one function here and in PyTorch, and compares shape, dtype, value and gradient."""

import re
import types
import warnings

import numpy as np
import pytest
import torch

import minitorch_backends as mt

TOLERANCES = {"float64": (1e-9, 1e-11), "float32": (1e-4, 1e-5), "float16": (4e-3, 2e-3), "bfloat16": (3e-2, 2e-2)}
ERRORS = (RuntimeError, IndexError, ValueError, TypeError, AssertionError)


def floats(*shape, seed=0, low=-2.0, high=2.0, dtype=np.float32):
    return np.asarray(np.random.default_rng([seed, *shape]).uniform(low, high, shape), dtype)


def integers(*shape, seed=0, low=0, high=5, dtype=np.int64):
    return np.asarray(np.random.default_rng([seed, *shape]).integers(low, high, shape), dtype)


def dtype_name(tensor):
    return str(tensor.dtype).split(".")[-1]


def as_array(tensor):
    tensor = tensor.detach()
    return (tensor.double() if tensor.is_floating_point() else tensor).numpy()


def assert_same(got, want, what="result", tolerance=None):
    """Compare tensors, numbers, None, or nested sequences and dicts of them."""
    if isinstance(want, torch.Tensor):
        assert isinstance(got, mt.Tensor), f"{what}: got {got!r}"
        assert (tuple(got.shape), dtype_name(got)) == (tuple(want.shape), dtype_name(want)), (
            f"{what}: got {dtype_name(got)} {tuple(got.shape)}, want {dtype_name(want)} {tuple(want.shape)}"
        )
        if want.is_floating_point():
            rtol, atol = tolerance or TOLERANCES[dtype_name(want)]
            np.testing.assert_allclose(as_array(got), as_array(want), rtol, atol, err_msg=what)
        else:
            np.testing.assert_array_equal(as_array(got), as_array(want), err_msg=what)
    elif isinstance(want, dict):
        assert list(got) == list(want), what
        for key in want:
            assert_same(got[key], want[key], f"{what}[{key!r}]", tolerance)
    elif isinstance(want, tuple | list):
        assert len(got) == len(want), what
        for position, (ours, theirs) in enumerate(zip(got, want, strict=True)):
            assert_same(ours, theirs, f"{what}[{position}]", tolerance)
    else:
        assert got == (pytest.approx(want, rel=1e-5, nan_ok=True) if isinstance(want, float) else want), what


def _input(T, array, grad, strided):
    if not isinstance(array, np.ndarray):
        return array
    if strided and array.ndim:
        spaced = np.repeat(array.T, 2, axis=0).copy()
        tensor = T.tensor(spaced)[::2].permute(*reversed(range(array.ndim)))
    else:
        tensor = T.tensor(array)
    return tensor.requires_grad_() if grad and tensor.is_floating_point() else tensor


def _tensors(T, value):
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in _tensors(T, item)]
    return [value] if isinstance(value, T.Tensor) else []


def _run(T, function, arrays, grad, strided):
    inputs = [_input(T, array, grad, strided) for array in arrays]
    with warnings.catch_warnings():
        if T is torch:
            warnings.simplefilter("ignore")
        result = function(T, *inputs)
    outputs = [out for out in _tensors(T, result) if out.requires_grad]
    leaves = [x for x in _tensors(T, inputs) if x.requires_grad]
    if not outputs or not leaves:
        return result, [], None
    weights = [T.tensor(floats(*out.shape, seed=99 + n)).to(out.dtype) for n, out in enumerate(outputs)]
    grads = T.autograd.grad(outputs, leaves, weights, materialize_grads=True)
    return result, [out.requires_grad for out in _tensors(T, result)], grads


def compare(function, *arrays, grad=True, strided=False, tolerance=None):
    """`function(T, *tensors)` agrees for both frameworks. Arrays become tensors, non-contiguous ones if `strided`."""
    want = _run(torch, function, arrays, grad, strided)
    got = _run(mt, function, arrays, grad, strided)
    for what, ours, theirs in zip(("result", "requires_grad", "gradient"), got, want, strict=True):
        assert_same(ours, theirs, what, tolerance)


class _InFloat64(torch.overrides.TorchFunctionMode):
    """Runs again in float64 what PyTorch refuses."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        try:
            return func(*args, **kwargs or {})
        except RuntimeError:
            return func(*(x.double() if isinstance(x, torch.Tensor) else x for x in args), **kwargs or {})


def _in_float64(function, tensors):
    with _InFloat64():
        return function(torch, *tensors)


def _by_numpy(function, tensors):
    def lower_median(x, axis, keepdims):
        return (
            np.quantile(x, 0.5, axis, method="lower", keepdims=keepdims)
            if x.size
            else x.sum(keepdims=keepdims) * np.nan
        )

    def over_dims(reduce):
        def reduced(x, dim=None, keepdim=False):
            return torch.tensor(reduce(as_array(x), axis=dim if x.ndim else None, keepdims=keepdim))

        return reduced

    logsumexp = lambda x, **where: np.log(np.exp(x).sum(**where))
    table = {"prod": np.prod, "max": np.max, "min": np.min, "median": lower_median, "logsumexp": logsumexp}
    with np.errstate(divide="ignore"):
        return function(types.SimpleNamespace(**{name: over_dims(f) for name, f in table.items()}), *tensors)


def _by_planes(function, tensors):
    """3-D average pooling as 2-D pooling twice, which in PyTorch does let a kernel be larger than the image."""

    def avg_pool3d(
        x, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None
    ):
        pool, x = torch.nn.functional.avg_pool2d, x.double()
        sizes = [np.broadcast_to(size, 3).tolist() for size in (kernel_size, stride or kernel_size, padding)]
        flags = ceil_mode, count_include_pad
        planes = pool(x.flatten(0, -3), *(size[1:] for size in sizes), *flags, divisor_override)
        depths = ([size[0], neutral] for size, neutral in zip(sizes, (1, 1, 0), strict=True))
        result = pool(planes.reshape(-1, x.shape[-3], planes[0].numel()), *depths, *flags, divisor_override and 1)
        return result.reshape(*x.shape[:-3], -1, *planes.shape[1:])

    space = types.SimpleNamespace
    return function(space(nn=space(functional=space(avg_pool3d=avg_pool3d))), *tensors)


ACCEPTED = {
    # PyTorch lacks a kernel for the dtype, or forbids it, though the answer is plain.
    r'"(frac_cpu|logaddexp_cpu|median_out|pow)" not implemented for': _in_float64,
    r"arg(max|min)\(\): does not support bool input": _in_float64,
    r"nanmean\(\): expected input to have floating point": _in_float64,
    # These take `dim=None`, and `prod` several dimensions, as the other reductions do.
    r"(logsumexp|median|prod)\(\): argument 'dim' must be .* not NoneType": _by_numpy,
    r"(max|min|prod)\(\) received an invalid combination of arguments - got .*dim=(NoneType|tuple)": _by_numpy,
    # A window may be larger than the image that it pads in three dimensions, as it may in one or two.
    r"input image .* smaller than kernel size": _by_planes,
}
"""PyTorch's refusals of what the first release answered rightly, and where the right values come from."""
WITHOUT_DERIVATIVE = r"derivative for (aten::(floor_divide_?|remainder)|'inplace version of atanh') is not implemented"
"""PyTorch has the value and no gradient. Ours are checked against finite differences with the backends' cases."""


def _check_refusal(function, arrays, strided, refusal):
    reference = next((found for pattern, found in ACCEPTED.items() if re.search(pattern, str(refusal))), None)
    try:
        got = _run(mt, function, arrays, False, strided)[0]
    except ERRORS as error:
        assert reference or isinstance(error, type(refusal)), f"PyTorch raises {refusal!r}, and we {error!r}"
        return
    assert reference, f"PyTorch raises {refusal!r}, and we return {got!r}"
    want = reference(function, [_input(torch, array, False, False) for array in arrays])
    for ours, theirs in zip(_tensors(mt, got), _tensors(torch, want), strict=True):
        assert_same(ours.double(), theirs.double(), tolerance=TOLERANCES["float32"])


def compare_if_defined(function, *arrays, **options):
    """As `compare`, for sweeps with inputs that PyTorch refuses. So must we, unless `ACCEPTED`. False if it does."""
    try:
        _run(torch, function, arrays, options.get("grad", True), False)
    except ERRORS as refusal:
        if not re.search(WITHOUT_DERIVATIVE, str(refusal)):
            _check_refusal(function, arrays, options.get("strided", False), refusal)
            return False
        options["grad"] = False
    compare(function, *arrays, **options)
    return True


def both_refuse(function, *arrays):
    """Both frameworks raise, and code that catches PyTorch's exception catches ours."""
    with pytest.raises(ERRORS) as theirs:
        _run(torch, function, arrays, False, False)
    with pytest.raises(theirs.type):
        _run(mt, function, arrays, False, False)
