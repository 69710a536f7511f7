"""Seeded statistical tests of the samplers."""

import numpy as np
import pytest
from scipy import special, stats

import minitorch_backends as mt
from minitorch_backends import distributions as D
from tests.distributions.families import CHANCE, COVARIANCE, FAMILIES, OTHER, POSITIVE, REAL, VECTORS, WEIGHTS, made

DRAWS, LEVEL = 4000, 1e-4
real, positive, other, chance, weights, vectors = map(np.array, (REAL, POSITIVE, OTHER, CHANCE, WEIGHTS, VECTORS))
shares, covariance = weights / weights.sum(1, keepdims=True), np.array(COVARIANCE)
MIX = np.array([1.0, -2.0, 0.5])
first = lambda x: x[..., 0]
mixed = lambda x: x @ MIX


def rising(slope):
    return lambda x: np.expm1(slope * x) / np.expm1(slope)


# The distribution function of a draw, or of a number made from one.
CONTINUOUS = {
    "Normal": stats.norm(real, positive).cdf,
    "Cauchy": stats.cauchy(real, positive).cdf,
    "Laplace": stats.laplace(real, positive).cdf,
    "Gumbel": stats.gumbel_r(real, positive).cdf,
    "VonMises": lambda x: stats.vonmises(positive).cdf((x - real + np.pi) % (2 * np.pi) - np.pi),
    "Exponential": stats.expon(0, 1 / positive).cdf,
    "Chi2": stats.chi2(positive).cdf,
    "HalfNormal": stats.halfnorm(0, positive).cdf,
    "HalfCauchy": stats.halfcauchy(0, positive).cdf,
    "Gamma": stats.gamma(positive, 0, 1 / other).cdf,
    "Beta": stats.beta(positive, other).cdf,
    "InverseGamma": stats.invgamma(positive, 0, other).cdf,
    "Kumaraswamy": lambda x: stats.beta(1, other).cdf(x**positive),
    "Pareto": stats.pareto(other, 0, positive).cdf,
    "Weibull": stats.weibull_min(other, 0, positive).cdf,
    "FisherSnedecor": stats.f(positive, other).cdf,
    "ContinuousBernoulli": rising(special.logit(chance)),
    "ContinuousBernoulli logits": rising(real),
    "Dirichlet": lambda x: stats.beta(first(weights), weights[:, 1:].sum(1)).cdf(first(x)),
    "LogNormal": stats.lognorm(chance, 0, np.exp(real)).cdf,
    "LogisticNormal": lambda x: stats.norm(first(vectors), first(weights)).cdf(special.logit(first(x)) + np.log(3)),
    "Uniform": stats.uniform([0.1, 0.3], [0.4, 0.6]).cdf,
    "StudentT": stats.t(positive, real, other).cdf,
    "GeneralizedPareto": stats.genpareto([-0.3, 0.2], real, other).cdf,
    "RelaxedBernoulli": lambda x: stats.logistic(special.logit(chance)).cdf(0.8 * special.logit(x)),
    "RelaxedOneHotCategorical": lambda x: stats.logistic(first(vectors) - vectors[:, 1]).cdf(
        0.8 * np.log(first(x) / x[..., 1])
    ),
    "MultivariateNormal": lambda x: stats.norm(mixed(vectors), np.sqrt(mixed(mixed(covariance)))).cdf(mixed(x)),
    "MultivariateNormal precision": lambda x: stats.chi2(3).cdf(((x - vectors) @ covariance * (x - vectors)).sum(-1)),
    "MultivariateNormal factor": lambda x: stats.norm(mixed(vectors[0]), np.sqrt(mixed(mixed(covariance)))).cdf(
        mixed(x)
    ),
    "LowRankMultivariateNormal": lambda x: stats.norm(
        mixed(vectors), np.sqrt(np.square(mixed(weights)).sum() + weights @ MIX**2)
    ).cdf(mixed(x)),
    "Wishart": lambda x: stats.chi2([3.5, 7.0]).cdf(mixed(mixed(x)) / mixed(mixed(covariance))),
    "LKJCholesky": lambda x: stats.beta(positive + 1, positive + 1, -1, 2).cdf((x[..., 3, :] * x[..., 2, :]).sum(-1)),
    "Independent": lambda x: stats.norm(first(vectors), first(weights)).cdf(first(x)),
    "MixtureSameFamily": lambda x: (shares * stats.norm(vectors, weights).cdf(x[..., None])).sum(-1),
    "TransformedDistribution": lambda x: stats.norm(0.2, 0.7).cdf(np.arctanh((real - x) / positive)),
}
DISCRETE = {
    "Poisson": stats.poisson(positive),
    "Bernoulli": stats.bernoulli(chance),
    "Bernoulli logits": stats.bernoulli(special.expit(real)),
    "Geometric": stats.geom(chance, -1),
    "Geometric logits": stats.geom(special.expit(real), -1),
    "Binomial": stats.binom(12, chance),
    "Binomial logits": stats.binom(300, special.expit(real)),
    "NegativeBinomial": stats.nbinom(positive, 1 - chance),
    "Multinomial": stats.binom(5, first(shares)),
    "OneHotCategorical": stats.bernoulli(first(shares)),
    "OneHotCategoricalStraightThrough": stats.bernoulli(first(special.softmax(vectors, 1))),
}


def is_uniform(quantiles):
    return stats.kstest(quantiles, "uniform", axis=0).pvalue.min() > LEVEL


def test_every_family_is_checked():
    assert {*CONTINUOUS, *DISCRETE, "Categorical"} == set(FAMILIES)
    kinds = {name for name in D.__all__ if isinstance(x := getattr(D, name), type) and issubclass(x, D.Distribution)}
    assert kinds - set(FAMILIES) == {"Distribution", "ExponentialFamily"}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_draws(name):
    assert is_uniform(CONTINUOUS[name](made(mt, name).sample((DRAWS,)).numpy()))
    assert not is_uniform(np.nan_to_num(quietly(CONTINUOUS[name], made(mt, name, factor=0.6).sample((DRAWS,)).numpy())))


def quietly(function, x):
    with np.errstate(all="ignore"):
        return function(x)


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_draws(name):
    draws, law = made(mt, name).sample((DRAWS,)).numpy(), DISCRETE[name]
    draws = first(draws) if draws.ndim > 2 else draws
    assert is_uniform(law.cdf(draws) - np.random.default_rng(0).random(draws.shape) * law.pmf(draws))


@pytest.mark.parametrize("alpha", [1e-3, 0.3, 1.0, 7.0, 1e4])
def test_a_gamma_draw_moves_as_its_quantile_does(alpha):
    shape = mt.full((300,), alpha, dtype=mt.float64, requires_grad=True)
    draws = D.Gamma(shape, 1.0).rsample()
    (slope,) = mt.autograd.grad(draws.sum(), shape)
    x, step = draws.detach().numpy(), alpha * 1e-5
    quantiles, normal = stats.gamma(alpha).cdf(x), x > 1e-300
    expected = (stats.gamma(alpha + step).ppf(quantiles) - stats.gamma(alpha - step).ppf(quantiles)) / (2 * step)
    np.testing.assert_allclose(slope.numpy()[normal], expected[normal], 1e-4)


@pytest.mark.parametrize("name", ["Beta", "Dirichlet", "Chi2", "Wishart", "Kumaraswamy", "ContinuousBernoulli"])
def test_the_gradient_of_the_mean_draw_is_that_of_the_mean(name):
    family = made(mt, name, leaves := [])
    weight = mt.rand(family.mean.shape, dtype=mt.float64)
    weight = weight + weight.mT if name == "Wishart" else weight
    exact = mt.autograd.grad((family.mean * weight).sum(), leaves, retain_graph=True)
    drawn = mt.autograd.grad((family.rsample((DRAWS * 2,)).mean(0) * weight).sum(), leaves)
    for got, want in zip(drawn, exact, strict=True):
        assert (got - want).abs().max() < 0.05 * want.abs().max()


def test_tiny_concentrations_still_give_probabilities():
    draws = D.Dirichlet(mt.full((3,), 1e-4)).sample((DRAWS,))
    assert D.constraints.simplex.check(draws).all() and draws.mean(0).tolist() == pytest.approx([1 / 3] * 3, abs=0.03)


def test_gamma_draws_under_transforms():
    alpha, draw = mt.tensor([0.5, 3.0]), lambda a: (mt.manual_seed(1), D.Gamma(a, 1.0).rsample())[1]
    backward = mt.func.grad(lambda a: draw(a).sum())(alpha)
    assert mt.allclose(mt.func.jvp(draw, (alpha,), (mt.ones(2),))[1], backward)
    means = mt.vmap(draw, randomness="different")(alpha.expand(DRAWS, 2)).mean(0)
    assert means.tolist() == pytest.approx([0.5, 3], rel=0.06)
    with pytest.raises(NotImplementedError):
        mt.func.grad(lambda a: mt.func.grad(lambda b: draw(b).sum())(a).sum())(alpha)


def test_the_mode_of_a_kumaraswamy_is_where_its_density_peaks():
    family, grid = D.Kumaraswamy(2.0, 5.0), mt.linspace(0.001, 0.999, 999)
    assert family.mode.item() == pytest.approx(grid[family.log_prob(grid).argmax()].item(), abs=1e-3)


def test_a_masked_choice_has_no_gradient_in_the_entropy():
    logits = mt.tensor([0.2, 1.0, -np.inf], requires_grad=True)
    (3 * D.Categorical(logits=logits).entropy()).backward()
    assert logits.grad.isfinite().all() and logits.grad[2] == 0


def test_the_divergence_of_two_wisharts_is_what_draws_give():
    p, q = made(mt, "Wishart"), made(mt, "Wishart", factor=0.9)
    draws = p.sample((DRAWS,))
    assert D.kl_divergence(p, q).tolist() == pytest.approx(
        (p.log_prob(draws) - q.log_prob(draws)).mean(0).tolist(), abs=0.04
    )
