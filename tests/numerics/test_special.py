import math

import numpy as np
import pytest
import scipy.special

import minitorch_backends as mt
from minitorch_backends import special
from minitorch_backends.autograd import gradcheck, gradgradcheck

INF, NAN = math.inf, math.nan
SAME_NAME = "entr erfc erfcx erfinv exp2 expit gammaln i0 i0e i1 i1e log_ndtr ndtr ndtri psi sinc"
FUNCTIONS = {
    **{name: (getattr(special, name), getattr(scipy.special, name)) for name in SAME_NAME.split()},
    **{name: (getattr(special, f"bessel_{name}"), getattr(scipy.special, name)) for name in ("j0", "j1", "y0", "y1")},
    "k0": (special.modified_bessel_k0, scipy.special.k0),
    "k1": (special.modified_bessel_k1, scipy.special.k1),
    "k0e": (special.scaled_modified_bessel_k0, lambda x: np.exp(x) * scipy.special.k0(x)),
    "k1e": (special.scaled_modified_bessel_k1, lambda x: np.exp(x) * scipy.special.k1(x)),
    "airy": (special.airy_ai, lambda x: scipy.special.airy(x)[0]),
    "spherical": (special.spherical_bessel_j0, lambda x: np.sin(x) / x),
    "trigamma": (lambda x: mt.polygamma(1, x), lambda x: scipy.special.polygamma(1, x)),
    "tetragamma": (lambda x: x.polygamma(2), lambda x: scipy.special.polygamma(2, x)),
    "mvlgamma": (lambda x: mt.mvlgamma(x + 1, 3), lambda x: scipy.special.multigammaln(x + 1, 3)),
    "igamma": (lambda x: mt.igamma(x.new_tensor(2.0), x), lambda x: 1 - (1 + x) * np.exp(-x)),
    "igammac": (lambda x: special.gammaincc(x.new_tensor(2.0), x), lambda x: (1 + x) * np.exp(-x)),
    "zeta": (lambda x: special.zeta(2.5, x), lambda x: scipy.special.zeta(2.5, x)),
    "xlog1py": (lambda x: special.xlog1py(x + 1, x), lambda x: (x + 1) * np.log1p(x)),
}


def points(*values):
    return mt.tensor(values, dtype=mt.float64, requires_grad=True)


def slopes(function, x):
    (first,) = mt.autograd.grad(function(x).sum(), x, create_graph=True)
    return first.tolist(), mt.autograd.grad(first.sum(), x)[0].tolist()


@pytest.mark.usefixtures("host_backend")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_derivatives_and_batches(name):
    (function, expected), x = FUNCTIONS[name], points(0.125, 0.5, 0.875)
    plain = x.detach()
    for dtype, tolerance in ((mt.float64, 1e-13), (mt.float32, 1e-6), (mt.bfloat16, 1e-2)):
        result = function(plain.to(dtype))
        assert result.dtype == dtype and result.tolist() == pytest.approx(expected(plain.numpy()), rel=tolerance)
    assert gradcheck(function, x) and gradgradcheck(function, x)
    gradient = pytest.approx(slopes(function, x)[0])
    assert mt.func.jvp(function, (plain,), (mt.ones_like(plain),))[1].tolist() == gradient
    assert mt.vmap(mt.func.grad(function))(plain).tolist() == gradient


@pytest.mark.parametrize(
    ("function", "x", "first", "second"),
    [
        (mt.sinc, 0.0, 0.0, -(math.pi**2) / 3),
        (special.i1, 0.0, 0.5, 0.0),
        (special.bessel_j1, 0.0, 0.5, 0.0),
        (mt.i0, 0.0, 0.0, 0.5),
        (special.log_ndtr, -1000.0, 1000.001, -0.999999),
        (special.log_ndtr, 50.0, 0.0, 0.0),
    ],
)
def test_derivatives_where_the_plain_formula_fails(function, x, first, second):
    assert slopes(function, points(x)) == (pytest.approx([first]), pytest.approx([second]))


def test_edges():
    x = mt.tensor([-INF, -1.0, 0.0, INF])
    np.testing.assert_equal(mt.lgamma(x).tolist(), [INF] * 4)
    np.testing.assert_equal(mt.erfinv(x).tolist(), [NAN, -INF, 0, NAN])
    np.testing.assert_equal(special.entr(x).tolist(), [-INF, -INF, 0, -INF])
    np.testing.assert_equal(special.xlog1py(0, mt.tensor([-2.0, -1.0, INF, NAN])).tolist(), [0, 0, 0, NAN])
    assert special.spherical_bessel_j0(x[[0, 2, 3]]).tolist() == [0, 1, 0]
    assert mt.exp2(mt.arange(-100, 100)).tolist() == [2.0**n for n in range(-100, 100)]
    assert mt.polygamma(40, mt.tensor(20.0)).item() == pytest.approx(scipy.special.polygamma(40, 20.0), rel=1e-6)


@pytest.mark.parametrize(
    ("name", "cubic"),
    [
        ("chebyshev_polynomial_t", [4, 0, -3, 0]),
        ("chebyshev_polynomial_u", [8, 0, -4, 0]),
        ("chebyshev_polynomial_v", [8, -4, -4, 1]),
        ("chebyshev_polynomial_w", [8, 4, -4, -1]),
        ("hermite_polynomial_h", [8, 0, -12, 0]),
        ("hermite_polynomial_he", [1, 0, -3, 0]),
        ("laguerre_polynomial_l", [-1 / 6, 1.5, -3, 1]),
        ("legendre_polynomial_p", [2.5, 0, -1.5, 0]),
    ],
)
def test_polynomials(name, cubic):
    function, x = getattr(special, name), mt.linspace(-2, 2, 9, dtype=mt.float64)
    expected = pytest.approx(np.polyval(cubic, x.numpy()))
    assert function(x, 3).tolist() == expected and function(x, 3.7).tolist() == expected
    assert function(0.3, mt.tensor([-1, -0.5, 0, INF, NAN])).tolist() == [0, 1, 1, 0, 0]
    if name.startswith("chebyshev"):
        assert getattr(special, f"shifted_{name}")((x + 1) / 2, 3).tolist() == expected


def test_forms():
    x, out = mt.tensor([1.0, 4.0]), mt.empty(2)
    assert special.polygamma(1, x, out=out) is out and out[0].item() == pytest.approx(math.pi**2 / 6)
    assert x.clone().polygamma_(1).equal(out) and mt.lgamma(x.long()).equal(x.lgamma())
    assert x.lgamma_() is x and x.tolist() == pytest.approx([0, math.log(6)])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: mt.igamma(x, x).backward(), NotImplementedError, "igamma: the derivative for its first argument"),
        (lambda x: special.zeta(x, 1).backward(), NotImplementedError, "zeta: the derivative for its first argument"),
        (lambda x: special.legendre_polynomial_p(x, 2).backward(), NotImplementedError, "the derivative is not"),
        (lambda x: mt.polygamma(-1, x), RuntimeError, "must not be negative"),
        (lambda x: mt.polygamma(1, 2.0), TypeError, "must be a Tensor"),
        (lambda x: mt.mvlgamma(x, 0), RuntimeError, "at least 1"),
        (lambda x: mt.mvlgamma(x.bool(), 1), RuntimeError, "bool"),
        (lambda x: mt.igamma(x.long(), x.long()), NotImplementedError, "floating point"),
        (lambda x: mt.igamma(x, 1.0), TypeError, "must be a Tensor"),
        (lambda x: special.zeta(2, 3), TypeError, "must be a Tensor"),
        (lambda x: mt.erfc(x * 1j), NotImplementedError, "complex"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(points(2.0))
