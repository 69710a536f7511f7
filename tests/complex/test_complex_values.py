import cmath
import itertools
import math
import os
import subprocess
import sys

import numpy as np
import pytest

import minitorch_backends as mt
from minitorch_backends.core.calling import DECLARED, RIGHT_FOR_COMPLEX

ANALYSIS = [
    "exp", "log", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh",
    "acosh", "atanh",
]  # fmt: skip
AXIS = [0.0, -0.0, 1e-20, -1e-5, 0.3, -0.7, 1.0, -1.0, 1.5, -2.0, 30.0]


def sample(*shape, seed=0):
    rng = np.random.default_rng(seed)
    return np.asarray(rng.normal(size=shape) + 1j * rng.normal(size=shape))


@pytest.mark.parametrize(("dtype", "tolerance"), [(mt.complex64, 2e-6), (mt.complex128, 4e-15)])
@pytest.mark.parametrize("name", ANALYSIS)
def test_analysis_is_right_on_both_sides_of_each_cut(name, dtype, tolerance, host_backend):
    z = mt.tensor([complex(*parts) for parts in itertools.product(AXIS, AXIS)], dtype=dtype)
    for point, got in zip(z.tolist(), getattr(z, name)().tolist(), strict=True):
        try:
            want = getattr(cmath, name)(point)
        except ValueError:
            assert cmath.isinf(got), point
        else:
            assert abs(got - want) <= tolerance * abs(want), point


def test_extreme_sizes_neither_overflow_nor_vanish():
    z = mt.tensor([3e30 + 4e30j, 3e-30 - 4e-30j])
    np.testing.assert_allclose(z.abs(), [5e30, 5e-30], rtol=1e-6)
    np.testing.assert_allclose(z / z, [1, 1], rtol=1e-6)
    for name in ("sqrt", "log", "asin", "acosh", "atanh"):
        np.testing.assert_allclose(getattr(z, name)(), [getattr(cmath, name)(x) for x in z.tolist()], rtol=1e-6)
    assert mt.tensor([200 + 1j, -200 + 1j]).tanh().tolist() == [1, -1]
    assert mt.tensor([200 + 1j, -200 + 1j]).sigmoid().tolist() == [1, 0]
    assert mt.tensor(200 + 0j).exp().item() == complex(math.inf, 0)
    assert mt.tensor(complex(math.inf, math.nan)).abs().item() == math.inf
    assert (1 / mt.tensor(complex(math.inf, 1))).item() == 0
    assert mt.tensor([5 + 12j]).abs().item() == 13
    np.testing.assert_allclose(mt.tensor(1e-10 + 2e-10j).log1p(), 1e-10 + 2e-10j, rtol=1e-6)
    np.testing.assert_allclose(mt.tensor(1e-10 + 2e-10j).expm1(), 1e-10 + 2e-10j, rtol=1e-6)


def test_powers():
    z = sample(4)
    for exponent in (0, 1, 2, 7, -3, 0.5, -0.5, 2.5, 1 - 2j):
        np.testing.assert_allclose(mt.tensor(z) ** exponent, z**exponent, rtol=1e-13)
    np.testing.assert_allclose((-2.0) ** mt.tensor(z), (-2.0 + 0j) ** z, rtol=1e-13)
    assert (mt.zeros(3, dtype=mt.cfloat) ** mt.tensor([0, 2.5, 1 + 1j])).tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("first", "second", "want"),
    [
        (([1], mt.float32), 1j, mt.complex64),
        (([1], mt.float64), 1j, mt.complex128),
        (([1], mt.int64), 1j, mt.complex64),
        (([1], mt.float16), 1j, mt.complex64),
        (([1], mt.complex64), ([1], mt.float64), mt.complex128),
        (([1], mt.complex64), (1, mt.float64), mt.complex64),
        (([1], mt.float32), (1, mt.complex128), mt.complex64),
        (([1], mt.float64), (1, mt.complex64), mt.complex128),
        (([1], mt.int64), (1, mt.complex128), mt.complex128),
        (([1], mt.bool), ([1], mt.complex64), mt.complex64),
    ],
)
def test_promotion(first, second, want):
    x, y = (mt.tensor(given[0], dtype=given[1]) if isinstance(given, tuple) else given for given in (first, second))
    assert mt.result_type(x, y) is want
    assert {(x + y).dtype, (y * x).dtype, (x / y).dtype, (y**x).dtype} == {want}


FIRST_USES = """
import os, numpy as np, minitorch_backends as mt
from minitorch_backends.core.routing import routers

mt.set_backend("numpy")
mt.finfo(mt.cfloat), (mt.ones(2) * 2).sum()
for number, first_use in enumerate([
    lambda: mt.tensor([1j]),
    lambda: 1j * mt.ones(1),
    lambda: mt.ones(1, dtype=mt.cdouble) * 1j,
    lambda: mt.ones(1).to(mt.cfloat) * 1j,
    lambda: mt.zeros(1) + np.array([1j]),
    lambda: mt.tensor(np.array([1j])),
    lambda: mt.from_numpy(np.array([-1j])).neg(),
    lambda: mt.linspace(1j, 2j, 1),
    lambda: mt.complex(mt.zeros(1), mt.ones(1)).clone(),
]):
    assert not routers
    if not (child := os.fork()):
        os._exit(first_use().tolist() != [1j])
    assert not os.waitpid(child, 0)[1], number
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_whatever_comes_first_switches_the_rules_on():
    subprocess.run([sys.executable, "-c", FIRST_USES], check=True)


def test_every_rule_belongs_to_a_public_function():
    from minitorch_backends.functions.complex_rules.router import RULES

    assert mt.nn.functional and mt.special and mt.convolution
    declared = {
        name if place in ("", "Tensor") else f"{place}.{name}" for place in DECLARED for name in DECLARED[place]
    }
    assert {name.rstrip("=") for name in RULES.keys() | RIGHT_FOR_COMPLEX if not name.endswith("_")} <= declared


@pytest.mark.parametrize("name", ["relu", "floor", "max", "argsort", "erf", "sign"])
def test_a_function_with_no_rule_names_itself(name):
    with pytest.raises(NotImplementedError, match=f"^{name}: .*complex"):
        getattr(mt, name)(mt.tensor([1j]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, z: x.add_(z), RuntimeError, "add_: result type .*complex64"),
        (lambda x, z: x.mul_(1j), RuntimeError, "mul_: result type .*complex64"),
        (lambda x, z: x.fill_(1j), RuntimeError, "fill_: a complex value"),
        (lambda x, z: x.add(x, alpha=1j), RuntimeError, "add: alpha"),
        (lambda x, z: mt.exp(z, out=x), RuntimeError, "exp: result type"),
        (lambda x, z: mt.full((1,), 1j, dtype=mt.float32), RuntimeError, "full: value 1j"),
        (lambda x, z: mt.tensor([1j], dtype=mt.float32), TypeError, "tensor: complex numbers"),
        (lambda x, z: z @ x.T, RuntimeError, "matmul: .*same dtype"),
        (lambda x, z: z + z.T, RuntimeError, r"add: shapes \[2, 3\] and \[3, 2\]"),
        (lambda x, z: z.reshape(5), RuntimeError, r"reshape: shape \[5\] .* size 6"),
        (lambda x, z: z.select(2, 0), IndexError, "select: dimension out of range"),
        (lambda x, z: z[0, 0, 0], IndexError, r"too many indices .* \[2, 3\]"),
        (lambda x, z: z < z, NotImplementedError, "lt: "),
        (lambda x, z: x.imag, RuntimeError, "imag: expected a complex"),
        (lambda x, z: mt.view_as_complex(x), RuntimeError, "size 2"),
        (lambda x, z: mt.view_as_complex(x.T), RuntimeError, "stride 1"),
        (lambda x, z: mt.complex(x, x.double()), RuntimeError, "complex: .*same dtype"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(mt.ones(2, 3), mt.ones(2, 3, dtype=mt.cfloat))


def test_casting_to_real_warns_and_to_bool_does_not():
    z = mt.tensor([1 + 2j, 2j, 0])
    with pytest.warns(UserWarning, match="discards the imaginary part"):
        assert z.float().tolist() == [1, 0, 0]
    x = mt.zeros(2)
    with pytest.warns(UserWarning, match="discards the imaginary part"):
        x[1] = z[0]
    assert x.tolist() == [0, 1]
    assert z.bool().tolist() == [True, True, False]


VIEWS = [
    lambda z: z.T,
    lambda z: z[1:, ::2],
    lambda z: z[None, -1],
    lambda z: z[..., 1],
    lambda z: z.reshape(2, -1),
    lambda z: z.diagonal(1),
    lambda z: z[1, 2, ...],
]


@pytest.mark.parametrize("conjugated", [False, True])
@pytest.mark.parametrize("view", VIEWS)
def test_views_alias_and_share_memory_with_numpy(view, conjugated, host_backend):
    memory, want = sample(3, 4), sample(3, 4)
    z, seen = mt.from_numpy(memory), view(want)
    seen.flags.writeable = True
    ours, turn = (view(z.conj()), np.conj) if conjugated else (view(z), np.array)
    assert ours.is_conj() == conjugated and ours.is_contiguous() == seen.flags.c_contiguous
    ours.mul_(2 + 1j).add_(1j)
    seen[...] = turn(turn(seen) * (2 + 1j) + 1j)
    np.testing.assert_allclose(memory, want)
    ours[ours.real > 0] = 3 - 4j
    seen[seen.real > 0] = turn(3 - 4j)
    np.testing.assert_allclose(memory, want)
    ours.imag = 5
    seen.imag = -5 if conjugated else 5
    memory += 1j
    np.testing.assert_allclose(ours.numpy(), turn(seen + 1j))


def test_real_views_alias():
    x = mt.arange(8.0).reshape(4, 2)
    z = mt.view_as_complex(x)
    z.real.zero_()
    z[1:] = z[:-1]
    mt.view_as_real(z)[0, 0] = 9
    z.view(mt.float32)[-1] = 7
    assert x.tolist() == [[9, 1], [0, 1], [0, 3], [0, 7]]
    assert x.view(mt.cfloat).tolist() == [[9 + 1j], [1j], [3j], [7j]]
    assert (z[1::2].stride(), z[1::2].storage_offset(), z.element_size()) == ((2,), 1, 8)
    z.numpy()[0] = -1j
    assert x[0].tolist() == [0, -1]


def test_strides_count_in_complex_elements():
    z = mt.arange(6.0) * 1j
    z.as_strided((2,), (3,), 1).fill_(7)
    z.unfold(0, 2, 2)[2, 1] = 8
    assert z.tolist() == [0, 7, 2j, 3j, 7, 8] and z[1:].data_ptr() - z.data_ptr() == 8
    other = z.new_empty(0).set_(z, 2, (2,), (1,))
    assert other.tolist() == [2j, 3j] and other.is_set_to(z[2:4])
    assert other.resize_(2, 2).tolist() == [[2j, 3j], [7, 8]]


def test_out_and_shape_changes_in_place():
    z, out = mt.tensor([[1j, 2]]), mt.empty(0, dtype=mt.cdouble)
    assert mt.mul(z, z, out=out) is out and out.tolist() == [[-1, 4]]
    assert z.t_().squeeze_().unsqueeze_(0).tolist() == [[1j, 2]] and z.shape == (1, 2)


def test_random_values_have_the_right_spread():
    zeros = mt.zeros(20000, dtype=mt.cfloat)
    for z in (mt.randn(20000, dtype=mt.cfloat), mt.normal(zeros, 1.0), zeros.normal_()):
        np.testing.assert_allclose([z.var(), z.real.var(), (z.real * z.imag).mean()], [1, 0.5, 0], atol=0.03)
    np.testing.assert_allclose(mt.rand(20000, out=z).mean(), 0.5 + 0.5j, atol=0.02)
    np.testing.assert_allclose(mt.rand_like(z).mean(), 0.5 + 0.5j, atol=0.02)


def test_autocast_leaves_complex_products_alone():
    z = mt.tensor(sample(4, 4), dtype=mt.cfloat)
    with mt.autocast("cpu", dtype=mt.bfloat16):
        product = z @ z
    assert product.equal(z @ z)


def test_printing():
    assert repr(mt.tensor([1 + 2j, -3j])) == "tensor([1.+2.j, -0.-3.j])"
    assert repr(mt.tensor(0.5 - 1j, dtype=mt.cdouble)) == "tensor(0.5000-1.j, dtype=minitorch.complex128)"
    assert repr(mt.ones(1, dtype=mt.cfloat, requires_grad=True)) == "tensor([1.+0.j], requires_grad=True)"
    assert f"{mt.tensor(1j):.1f}" == "0.0+1.0j" and complex(mt.tensor([2j])) == 2j
    assert mt.finfo(mt.cfloat).eps == mt.finfo(mt.float32).eps


def test_the_meta_device_knows_shapes():
    z = mt.zeros(2, 3, dtype=mt.cfloat, device="meta")
    result = (z @ z.mH).exp()
    assert (result.shape, result.dtype, result.is_meta) == ((2, 2), mt.complex64, True)


@pytest.mark.parametrize("unit", [1, 1j])
def test_a_copy_in_a_new_shape_needs_no_matching_strides(unit):
    assert mt.view_copy((mt.arange(4.0) * unit).view(2, 2).t(), (4,)).tolist() == [0, 2 * unit, unit, 3 * unit]


@pytest.mark.parametrize("dtype", [mt.float32, mt.complex64])
def test_volumes_with_their_channels_last(dtype):
    x, form = mt.randn(2, 3, 4, 5, 6, dtype=dtype), mt.channels_last_3d
    moved, resized = x.to(memory_format=form), x.new_zeros(0).resize_(x.shape, memory_format=form)
    for y in (moved, resized, mt.zeros_like(x, memory_format=form)):
        assert y.stride() == (360, 1, 90, 18, 3) and y.is_contiguous(memory_format=form)
    assert mt.equal(moved, x) and not moved.is_contiguous(memory_format=mt.channels_last)
    with pytest.raises(RuntimeError, match="channels_last_3d needs 5 dimensions"):
        x[0].contiguous(memory_format=form)
