"""Composed functions: `vmap`, `jvp`, second derivatives, and the tuned backend."""

import pytest

import minitorch_backends as mt
from tests.transforms.test_functions_under_transforms import assert_close, check, doubles


def places(y, size=3):
    return (y.detach() * 100).long() % size


def scattered(reduce, include_self):
    return lambda x, y: x.scatter_reduce(0, places(y), y, reduce, include_self=include_self)


def indexed(reduce):
    return lambda x, y: x.index_reduce(1, places(y[0], 4), y, reduce, include_self=False)


BINARY = "hypot logaddexp2 fmax fmin float_power ldexp kron inner dist rsub"
FUNCTIONS = {
    **{
        name: getattr(mt, name)
        for name in ["hypot", "logaddexp2", "fmax", "fmin", "float_power", "ldexp", "kron", "inner", "dist", "rsub"]
    },
    **{f"scatter_reduce {r} {own}": scattered(r, own) for r in ("mean", "prod", "amax") for own in (False, True)},
    **{f"index_reduce {reduce}": indexed(reduce) for reduce in ("mean", "prod", "amin")},
    "hyperbolic": lambda x, y: (x - 0.5).asinh() * (y + 1).acosh(),
    "signs": lambda x, y: x.copysign(y - 0.5) + x.frexp().mantissa + (x - 0.5).heaviside(y) + x.nextafter(y),
    "gcd": lambda x, y: places(x, 50).gcd(places(y, 50)) + places(x, 9).lcm(places(y, 9)),
    "windows": lambda x, y: (x * y).as_strided((3, 4), (2, 1), 1),
    "strides of a view": lambda x, y: (x * y).t()[1:].as_strided((2,), (4,)),
    "as_strided_scatter": lambda x, y: (x * y).as_strided_scatter(y[0], (4,), (3,), 1),
    "unfold": lambda x, y: (x * y).unfold(1, 2, 2),
    "view scatters": lambda x, y: x.select_scatter(y[0], 0, 1).diagonal_scatter(y[:, 0]).slice_scatter(y[:1], 0, 2),
    "masked_scatter": lambda x, y: x.masked_scatter(x > y, y),
    "put": lambda x, y: x.put(places(y[0], 12), y[1], True),
    "index_fill": lambda x, y: (x * y).index_fill(1, places(y[0]), y[1, 1]),
    "segment_reduce": lambda x, y: mt.segment_reduce(x * y, "max", lengths=mt.tensor([2, 1])),
    "quantile": lambda x, y: x.quantile(y[0], 1) + x.nanquantile(0.3),
    "middles": lambda x, y: x.median() + y.nanmedian() + x.nanmedian(0).values + y.mode(0).values,
    "scans": lambda x, y: x.cummax(1).values * y.cummin(0).values + x.logcumsumexp(1),
    "aminmax": lambda x, y: mt.stack((x * y).aminmax(dim=1)),
    "histogram": lambda x, y: (x * 0).sum() + x.histc(3, 0, 1) + y.histogram(3, range=(0, 1), weight=x).hist,
    "cov": lambda x, y: x.cov(aweights=y[0]) + y.corrcoef(),
    "calculus": lambda x, y: mt.trapezoid(x, y, dim=0) + mt.gradient(x, spacing=[y[0].cumsum(0)], dim=1)[0],
    "products": lambda x, y: x[0].addmv(x.T, y[:, 0], alpha=2) + x.addr(y[:, 0], x[1]),
    "addbmm": lambda x, y: x[0, 0].addbmm(x.view(3, 2, 2), y.view(3, 2, 2), beta=3),
    "folded matmul": lambda x, y: x.view(3, 1, 1, 4) @ y.view(3, 4, 1),
    "einsum": lambda x, y: mt.einsum("ab,cb,cd,d->a", x, y, x, y[0]),
    "renorm": lambda x, y: (x + y).renorm(2, 0, 2.0),
    "patterns": lambda x, y: mt.block_diag(
        mt.vander(x[0]), mt.combinations(y[0]), mt.cartesian_prod(x[0], y[0])
    ).rot90(),
    "nonzero_static": lambda x, y: (x > y).nonzero_static(size=7),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_under_transforms(name):
    with mt.use_backend("numpy"):
        check(FUNCTIONS[name])


@pytest.mark.parametrize("name", [n for n in FUNCTIONS if n not in ("gcd", "nonzero_static")])
def test_second_derivatives(name):
    with mt.use_backend("numpy"):
        x, y, step = doubles(3, 4), doubles(3, 4), doubles(2, 3, 4)
        slope = mt.func.grad(lambda both: FUNCTIONS[name](*both).sin().sum())
        both = mt.stack([x, y])
        difference = (slope(both + 1e-6 * step) - slope(both - 1e-6 * step)) / 2e-6
        assert_close(mt.func.grad(lambda both: (slope(both) * step).sum())(both), difference, 1e-5)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_tuned_backend_agrees(name):
    x, y = doubles(3, 4), doubles(3, 4)
    results = []
    for backend in ("numpy", "cpu"):
        with mt.use_backend(backend):
            results.append(FUNCTIONS[name](mt.tensor(x.numpy()), mt.tensor(y.numpy())).numpy())
    assert results[1] == pytest.approx(results[0], rel=1e-12)
