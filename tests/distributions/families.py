"""One instance of every family, for any framework with PyTorch's API. Each has a batch of 2."""

import numpy as np

REAL, POSITIVE, OTHER, CHANCE = [-0.7, 1.2], [0.6, 5.5], [4.5, 1.3], [0.2, 0.7]
WEIGHTS, VECTORS = [[1.0, 2.0, 0.5], [0.3, 0.4, 3.0]], [[0.1, -1.0, 2.0], [0.5, 0.0, -0.4]]
FACTOR = [[1.0, 0, 0], [0.5, 0.8, 0], [-0.3, 0.2, 1.5]]
COVARIANCE = (np.array(FACTOR) @ np.array(FACTOR).T).tolist()


def family(name, *values, **named):
    return lambda D, t: getattr(D, name)(*map(t, values), **{key: t(value) for key, value in named.items()})


FAMILIES = {
    **{name: family(name, REAL, POSITIVE) for name in ("Normal", "Cauchy", "Laplace", "Gumbel", "VonMises")},
    **{name: family(name, POSITIVE) for name in ("Exponential", "Chi2", "HalfNormal", "HalfCauchy", "Poisson")},
    **{
        name: family(name, POSITIVE, OTHER)
        for name in ("Gamma", "Beta", "InverseGamma", "Kumaraswamy", "Pareto", "Weibull", "FisherSnedecor")
    },
    **{name: family(name, CHANCE) for name in ("Bernoulli", "Geometric", "ContinuousBernoulli")},
    **{f"{name} logits": family(name, logits=REAL) for name in ("Bernoulli", "Geometric", "ContinuousBernoulli")},
    **{name: family(name, WEIGHTS) for name in ("Categorical", "OneHotCategorical", "Dirichlet")},
    "OneHotCategoricalStraightThrough": family("OneHotCategoricalStraightThrough", logits=VECTORS),
    "LogNormal": family("LogNormal", REAL, CHANCE),
    "LogisticNormal": family("LogisticNormal", VECTORS, WEIGHTS),
    "Uniform": family("Uniform", [0.1, 0.3], [0.5, 0.9]),
    "StudentT": family("StudentT", POSITIVE, REAL, OTHER),
    "GeneralizedPareto": family("GeneralizedPareto", REAL, OTHER, [-0.3, 0.2]),
    "Binomial": lambda D, t: D.Binomial(12, t(CHANCE)),
    "Binomial logits": lambda D, t: D.Binomial(300, logits=t(REAL)),
    "NegativeBinomial": family("NegativeBinomial", POSITIVE, CHANCE),
    "Multinomial": lambda D, t: D.Multinomial(5, t(WEIGHTS)),
    "RelaxedBernoulli": family("RelaxedBernoulli", 0.8, CHANCE),
    "RelaxedOneHotCategorical": family("RelaxedOneHotCategorical", 0.8, logits=VECTORS),
    "MultivariateNormal": family("MultivariateNormal", VECTORS, COVARIANCE),
    "MultivariateNormal precision": family("MultivariateNormal", VECTORS, precision_matrix=COVARIANCE),
    "MultivariateNormal factor": lambda D, t: D.MultivariateNormal(t(VECTORS[0]), scale_tril=t([FACTOR] * 2).tril()),
    "LowRankMultivariateNormal": family(
        "LowRankMultivariateNormal", VECTORS, [np.transpose(WEIGHTS).tolist()] * 2, WEIGHTS
    ),
    "Wishart": family("Wishart", [3.5, 7.0], COVARIANCE),
    "LKJCholesky": lambda D, t: D.LKJCholesky(4, t(POSITIVE)),
    "Independent": lambda D, t: D.Independent(D.Normal(t(VECTORS), t(WEIGHTS)), 1),
    "MixtureSameFamily": lambda D, t: D.MixtureSameFamily(D.Categorical(t(WEIGHTS)), D.Normal(t(VECTORS), t(WEIGHTS))),
    "TransformedDistribution": lambda D, t: D.TransformedDistribution(
        D.Normal(t(0.2), t(0.7)), [D.TanhTransform(), D.AffineTransform(t(REAL), -t(POSITIVE))]
    ),
}


def made(T, name, leaves=None, factor=1.0):
    """A family in float64. Its parameters are scaled by `factor`, and added to `leaves` if those are wanted."""

    def tensor(values):
        x = T.tensor(values, dtype=T.float64, requires_grad=leaves is not None)
        if leaves is not None:
            leaves.append(x)
        return x * factor

    return FAMILIES[name](T.distributions, tensor)
