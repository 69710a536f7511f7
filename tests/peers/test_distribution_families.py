import importlib
import itertools
import pickle
import pkgutil

import pytest
import torch

import minitorch_backends as mt
from tests.distributions.families import FAMILIES, made
from tests.peers.harness import assert_same, floats

CLOSE = (1e-7, 1e-9)
# PyTorch has these from polynomials that are good to seven digits.
APPROXIMATED = {"VonMises": (1e-5, 1e-6)}
# PyTorch's mode is not where the density peaks, nor its divergence what draws give. tests/distributions checks ours.
WRONG_IN_PYTORCH = {("Kumaraswamy", "mode"), ("Wishart", "Wishart")}


@pytest.fixture(autouse=True)
def in_float64():
    for T in (mt, torch):
        T.set_default_dtype(T.float64)
    yield
    for T in (mt, torch):
        T.set_default_dtype(T.float32)


def answer(function):
    try:
        return function()
    except NotImplementedError:
        return None


def with_gradients(T, result, leaves):
    if not isinstance(result, T.Tensor) or not result.requires_grad or not result.isfinite().all():
        return [result]
    weight = T.tensor(floats(*result.shape)).to(result.dtype)
    return [result, *T.autograd.grad(result, leaves, weight, retain_graph=True, materialize_grads=True)]


QUESTIONS = {
    **{name: lambda T, d, x, name=name: getattr(d, name) for name in ("mean", "mode", "variance", "stddev")},
    "entropy": lambda T, d, x: d.entropy(),
    "log_prob": lambda T, d, x: d.log_prob(x),
    "cdf": lambda T, d, x: d.cdf(x),
    "icdf": lambda T, d, x: d.icdf(T.tensor([0.15, 0.6], dtype=T.float64)),
    "support": lambda T, d, x: (d.support.check(x), d.support.is_discrete, d.support.event_dim),
    "enumerate": lambda T, d, x: (d.enumerate_support(), d.enumerate_support(False)),
    "expand": lambda T, d, x: d.expand((4, 2)).log_prob(x[0]),
    "draws": lambda T, d, x: T.zeros_like(d.expand((3, 2)).sample((5,))),
    "facts": lambda T, d, x: (tuple(d.batch_shape), tuple(d.event_shape), d.has_rsample, sorted(d.arg_constraints)),
    "matrices": lambda T, d, x: [getattr(d, n, 0) for n in ("scale_tril", "covariance_matrix", "precision_matrix")],
}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_answers_as_pytorch_does(name):
    draws = made(mt, name).sample((3,)).numpy()
    for question, ask in QUESTIONS.items():

        def run(T, ask=ask):
            family = made(T, name, leaves := [])
            result = ask(T, family, T.tensor(draws))
            return answer(lambda: with_gradients(T, result, leaves)) or [result]

        if (want := answer(lambda: run(torch))) is not None and (name, question) not in WRONG_IN_PYTORCH:
            assert_same(run(mt)[: len(want)], want, question, APPROXIMATED.get(name, CLOSE))
    copy = pickle.loads(pickle.dumps(made(mt, name)))
    assert mt.equal(copy.log_prob(mt.tensor(draws)), made(mt, name).log_prob(mt.tensor(draws))) and repr(copy)


@pytest.mark.parametrize("first", FAMILIES)
def test_divergences(first):
    for second in FAMILIES:

        def run(T, second=second):
            leaves = []
            return with_gradients(
                T, T.distributions.kl_divergence(made(T, first, leaves), made(T, second, leaves, 0.9)), leaves
            )

        if (first, second) not in WRONG_IN_PYTORCH and (want := answer(lambda: run(torch))) is not None:
            assert_same(run(mt), want, second, CLOSE)


TRANSFORMS = [
    *(
        lambda T, D, name=name: getattr(D, f"{name}Transform")()
        for name in ("Exp", "Sigmoid", "Softplus", "Tanh", "Abs")
    ),
    *(
        lambda T, D, name=name: getattr(D, f"{name}Transform")()
        for name in ("Softmax", "StickBreaking", "CorrCholesky")
    ),
    *(lambda T, D, name=name: getattr(D, f"{name}Transform")() for name in ("LowerCholesky", "PositiveDefinite")),
    lambda T, D: D.ComposeTransform([D.ExpTransform(), D.PowerTransform(T.tensor([-1.5, 2, 3]))]),
    lambda T, D: D.ComposeTransform([D.AffineTransform(1.0, -2.0), D.StickBreakingTransform(), D.ExpTransform().inv]),
    lambda T, D: D.AffineTransform(T.ones(3), T.tensor([-1.0, 2, 3]).expand(3, 3), event_dim=2),
    lambda T, D: D.IndependentTransform(D.ExpTransform(), 2),
    lambda T, D: D.ReshapeTransform((3, 3), (9,)),
    lambda T, D: D.CumulativeDistributionTransform(D.Laplace(0.5, 2.0)),
    lambda T, D: D.StackTransform([D.ExpTransform(), D.TanhTransform()]),
    lambda T, D: D.CatTransform([D.ExpTransform(), D.SigmoidTransform()], -1, [1, 2]),
    lambda T, D: D.CatTransform([D.ExpTransform(), D.AffineTransform(0.0, 2.0, 1)], -1, [1, 2]),
    *(
        lambda T, D, make=make, registry=registry: getattr(D, registry)(make(D.constraints))
        for registry, make in itertools.product(
            ("biject_to", "transform_to"),
            (
                lambda c: c.real_vector,
                lambda c: c.simplex,
                lambda c: c.greater_than(2.0),
                lambda c: c.less_than(2.0),
                lambda c: c.interval(-1.0, 3.0),
                lambda c: c.cat([c.positive, c.unit_interval], 0),
            ),
        )
    ),
]


@pytest.mark.parametrize("make", TRANSFORMS)
def test_transforms(make):
    def run(T):
        transform, x = make(T, T.distributions), T.tensor(floats(2, 3, 3), dtype=T.float64, requires_grad=True)
        y = transform(x)
        stretch = answer(lambda: transform.log_abs_det_jacobian(x, y))
        return (
            [with_gradients(T, result, [x]) for result in (y, transform.inv(y))],
            stretch if stretch is None else stretch.double(),
            (tuple(transform.forward_shape(x.shape)), tuple(transform.inverse_shape(y.shape)), transform.bijective),
            (transform.domain.event_dim, transform.codomain.event_dim, transform.inv.inv is transform),
        )

    assert_same(run(mt), run(torch), tolerance=(1e-6, 1e-7))


@pytest.mark.parametrize("name", [n for n in mt.distributions.constraints.__all__ if n != "dependent"])
def test_constraints(name):
    if not isinstance(getattr(torch.distributions.constraints, name), torch.distributions.constraints.Constraint):
        return assert_same(callable(getattr(mt.distributions.constraints, name)), True)
    values = [[[1, 0], [0, 1]], [[1, 0], [0.6, 0.8]], [[2, 1], [1, 2]], [[1, 2], [2, 1]], [[0.3, 0.7], [-1, 0]]]
    # One by one, because PyTorch takes every symmetric matrix for positive definite if another in the batch is not.
    checks = [[getattr(T.distributions.constraints, name).check(x) for x in T.tensor(values)] for T in (mt, torch)]
    assert_same(*checks)


def test_a_family_of_ones_own():
    def run(T):
        D = T.distributions

        class Waiting(D.ExponentialFamily):
            arg_constraints, support, _mean_carrier_measure = (
                {"rate": D.constraints.positive},
                D.constraints.positive,
                0,
            )
            _natural_params = property(lambda self: (-self.rate,))

            def __init__(self, rate):
                self.rate = rate
                super().__init__(rate.shape)

            def _log_normalizer(self, x):
                return -(-x).log()

        p, q = Waiting(T.tensor([0.5, 2.0])), Waiting(T.tensor([1.5, 0.3]))
        D.register_kl(Waiting, D.Normal)(lambda p, q: p.rate)
        with pytest.raises(ValueError, match="rate"):
            Waiting(T.tensor(-1.0))
        return [x.detach() for x in (p.entropy(), D.kl_divergence(p, q), D.kl_divergence(p, D.Normal(0.0, 1.0)))]

    assert_same(run(mt), run(torch))


def test_every_name_is_where_pytorch_has_it():
    for module in pkgutil.iter_modules(torch.distributions.__path__):
        theirs, ours = (importlib.import_module(f"{T.__name__}.distributions.{module.name}") for T in (torch, mt))
        assert [name for name in theirs.__all__ if not hasattr(ours, name)] == []
