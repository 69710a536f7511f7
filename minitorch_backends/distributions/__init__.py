"""Probability distributions, with sampling and differentiable log-probabilities."""

# ruff: noqa: F401, F403
# mypy: implicit-reexport
import sys as _sys

from minitorch_backends.distributions import (
    bernoulli,
    bounded,
    categorical,
    combined,
    constraint_registry,
    constraints,
    derived,
    distribution,
    gamma,
    kl,
    multivariate,
    normal,
    transforms,
    utils,
)
from minitorch_backends.distributions.bernoulli import Bernoulli, Binomial, Geometric, NegativeBinomial, Poisson
from minitorch_backends.distributions.bounded import (
    ContinuousBernoulli,
    Exponential,
    GeneralizedPareto,
    Uniform,
    VonMises,
)
from minitorch_backends.distributions.categorical import (
    Categorical,
    Multinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
)
from minitorch_backends.distributions.combined import Independent, MixtureSameFamily, TransformedDistribution
from minitorch_backends.distributions.constraint_registry import biject_to, transform_to
from minitorch_backends.distributions.derived import (
    Gumbel,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    Kumaraswamy,
    LogisticNormal,
    LogNormal,
    Pareto,
    RelaxedBernoulli,
    RelaxedOneHotCategorical,
    Weibull,
)
from minitorch_backends.distributions.distribution import Distribution, ExponentialFamily
from minitorch_backends.distributions.gamma import Beta, Chi2, Dirichlet, FisherSnedecor, Gamma
from minitorch_backends.distributions.kl import kl_divergence, register_kl
from minitorch_backends.distributions.multivariate import (
    LKJCholesky,
    LowRankMultivariateNormal,
    MultivariateNormal,
    Wishart,
)
from minitorch_backends.distributions.normal import Cauchy, Laplace, Normal, StudentT
from minitorch_backends.distributions.transforms import *

__all__ = sorted(
    [name for name in dir() if name[0].isupper()]
    + ["biject_to", "constraints", "identity_transform", "kl_divergence", "register_kl", "transform_to", "transforms"]
)

# PyTorch has a module for each distribution, and programs import from those.
_PATHS = {
    bernoulli: "binomial geometric negative_binomial poisson",
    bounded: "continuous_bernoulli exponential generalized_pareto uniform von_mises",
    categorical: "multinomial one_hot_categorical",
    combined: "independent mixture_same_family transformed_distribution",
    derived: "gumbel half_cauchy half_normal inverse_gamma kumaraswamy log_normal logistic_normal pareto "
    "relaxed_bernoulli relaxed_categorical weibull",
    distribution: "exp_family",
    gamma: "beta chi2 dirichlet fishersnedecor",
    multivariate: "lkj_cholesky lowrank_multivariate_normal multivariate_normal wishart",
    normal: "cauchy laplace studentT",
}
for _module, _names in _PATHS.items():
    for _name in _names.split():
        globals()[_name] = _sys.modules[f"{__name__}.{_name}"] = _module
