"""Parameters at the ends of their ranges or of another dtype, and subclasses that store what the base class lacks."""

import math

import pytest
import scipy.stats

import minitorch_backends as mt
from minitorch_backends import distributions as D

PARAMETERS = {
    "Normal": (1, 2), "StudentT": (3, 1, 2), "Gamma": (2, 3), "InverseGamma": (3, 2), "Beta": (2, 3),
    "FisherSnedecor": (3, 5), "HalfNormal": (2,), "HalfCauchy": (2,), "Exponential": (2,), "Gumbel": (1, 2),
    "GeneralizedPareto": (0, 2, -1), "Kumaraswamy": (2, 3), "Weibull": (2, 3), "VonMises": (1, 2),
    "ContinuousBernoulli": (None, 2),
}  # fmt: skip


@pytest.mark.parametrize("name", PARAMETERS)
def test_integer_parameters_count_as_floats(name):
    def answers(kind):
        mt.manual_seed(0)
        family = getattr(D, name)(*(x if x is None else mt.tensor(kind(x)) for x in PARAMETERS[name]))
        return mt.stack([family.log_prob(mt.tensor(0.4)), family.mean, family.sample()]).tolist()

    assert answers(int) == pytest.approx(answers(float), nan_ok=True)


def test_a_half_distribution_keeps_the_precision_of_its_value():
    assert D.HalfNormal(1.0).log_prob(mt.ones(2, dtype=mt.float64)).dtype is mt.float64


@pytest.mark.parametrize(
    ("family", "judge", "value"),
    [
        (lambda: D.Binomial(1e6, 0.0), scipy.stats.binom(10**6, 0), 0),
        (lambda: D.Binomial(1e6, 1.0), scipy.stats.binom(10**6, 1), 1e6),
        (lambda: D.Binomial(2**30, 2**-30), scipy.stats.binom(2**30, 2**-30), 2),
        (lambda: D.Binomial(1e7, 0.25), scipy.stats.binom(10**7, 0.25), 2501000),
        (lambda: D.NegativeBinomial(20, 1 - 2**-20), scipy.stats.nbinom(20, 2**-20), 2.3e7),
        (lambda: D.FisherSnedecor(1e-6, 1e3), scipy.stats.f(1e-6, 1e3), 1e-37),
        (lambda: D.FisherSnedecor(1e6, 1e-2), scipy.stats.f(1e6, 1e-2), 1e32),
        (lambda: D.StudentT(1e7), scipy.stats.t(1e7), 0.5),
    ],
)
def test_float32_densities_whose_terms_cancel_or_overflow(family, judge, value):
    got = family().log_prob(mt.tensor(float(value)))
    want = judge.logpmf(value) if hasattr(judge, "logpmf") else judge.logpdf(value)
    assert got.dtype is mt.float32 and got.item() == pytest.approx(want, rel=1e-5, abs=1e-5)


def test_the_entropy_of_a_long_wait():
    assert D.Geometric(1e-10).entropy().item() == pytest.approx(1 - math.log(1e-10))


def test_the_variance_of_a_narrow_distribution():
    assert D.Weibull(1.0, 1e4).variance.item() == pytest.approx(scipy.stats.weibull_min(1e4).var(), rel=1e-5)
    assert D.Kumaraswamy(1.0, 1e-6).variance.item() == pytest.approx(scipy.stats.beta(1, 1e-6).var(), rel=1e-5)


def test_infinite_logits_make_an_outcome_impossible():
    logits = mt.tensor([-math.inf, math.inf])
    for family in (D.Bernoulli(logits=logits), D.Binomial(1, logits=logits)):
        assert family.log_prob(mt.tensor([[0.0], [1.0]])).tolist() == [[0, -math.inf], [-math.inf, 0]]
        assert family.entropy().tolist() == [0, 0]


def test_finite_logits_give_a_finite_divergence():
    got = D.kl_divergence(D.Bernoulli(0.5), D.Bernoulli(logits=mt.tensor([40.0, -200.0, math.inf])))
    assert got.tolist() == pytest.approx([20 - math.log(2), 100 - math.log(2), math.inf])


@pytest.mark.parametrize("concentration", [1e4, 1e14, 1e30])
def test_sharp_von_mises_draws_are_normal(concentration):
    draws = D.VonMises(0.0, concentration).sample((2000,)).double() * math.sqrt(concentration)
    assert scipy.stats.kstest(draws.numpy(), "norm").pvalue > 0.01


def test_the_last_quantile_of_an_exponential_tail():
    assert D.GeneralizedPareto(0.0, 1.0, 0.0).icdf(mt.tensor(1.0)).item() == math.inf


def test_a_subclass_may_store_its_mean_mode_and_support():
    class Point(D.Distribution):
        def __init__(self, place):
            super().__init__(place.shape)
            self.mean = self.mode = self.support = place

    point = Point(mt.ones(2))
    assert point.mean is point.mode is point.support
    with pytest.raises(NotImplementedError, match="Point has no variance"):
        _ = point.stddev
