import torch
from common import normal, seed_weights


def fitted(model, loss, steps=5):
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=0.01), []
    for _ in range(steps):
        optimizer.zero_grad()
        losses.append(loss())
        losses[-1].backward()
        optimizer.step()
    return torch.stack(losses)


def job_zuko(folder):
    import zuko

    results, points, context = {}, normal(16, 3), normal(16, 2, seed=1)
    for name in ("MAF", "NSF", "NICE", "NAF", "GF"):
        flow = seed_weights(getattr(zuko.flows, name)(3, 2, transforms=2, hidden_features=[16]))
        losses = fitted(flow, lambda flow=flow: -flow(context).log_prob(points).mean(), steps=3)
        results[name] = [losses, flow(context).transform.inv(points / 4), list(flow(context[0]).sample((5,)).shape)]
    return results


def job_normflows(folder):
    import normflows as nf

    layers = [
        nf.flows.AffineCouplingBlock(nf.nets.MLP([1, 8, 2])), nf.flows.Permute(2, "swap"),
        nf.flows.AutoregressiveRationalQuadraticSpline(2, 1, 8), nf.flows.ActNorm(2),
    ]  # fmt: skip
    flow, points = seed_weights(nf.NormalizingFlow(nf.distributions.DiagGaussian(2), layers)), normal(32, 2)
    losses = fitted(flow, lambda: flow.forward_kld(points))
    samples, densities = flow.sample(8)
    return [losses, flow(points), torch.allclose(flow.log_prob(samples), densities, atol=1e-3)]


def job_gpytorch(folder):
    import gpytorch as gp

    inputs, elsewhere = torch.linspace(0, 1, 20).double(), torch.linspace(0.1, 0.9, 7).double()
    targets = (6 * inputs).sin() + 0.1 * normal(20)

    class Prior:
        def forward(self, x):
            return gp.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    class Exact(Prior, gp.models.ExactGP):
        def __init__(self):
            super().__init__(inputs, targets, gp.likelihoods.GaussianLikelihood())
            self.mean = gp.means.ConstantMean()
            self.kernel = gp.kernels.ScaleKernel(gp.kernels.RBFKernel()) + gp.kernels.MaternKernel()

    class Sparse(Prior, gp.models.ApproximateGP):
        def __init__(self):
            belief = gp.variational.CholeskyVariationalDistribution(5, mean_init_std=0)
            super().__init__(gp.variational.VariationalStrategy(self, inputs[::4].clone(), belief))
            self.mean, self.kernel = gp.means.ZeroMean(), gp.kernels.RBFKernel()
            self.likelihood = gp.likelihoods.BernoulliLikelihood()

    results, exact, sparse = [], Exact().double(), Sparse().double()
    for model, score, y in (
        (exact, gp.mlls.ExactMarginalLogLikelihood(exact.likelihood, exact), targets),
        (sparse, gp.mlls.VariationalELBO(sparse.likelihood, sparse, 20), (targets > 0).double()),
    ):
        losses = fitted(model, lambda model=model, score=score, y=y: -score(model(inputs), y))
        predicted = model.eval().likelihood(model(elsewhere))
        results.append([losses, predicted.mean, predicted.variance])
    return results


def job_pyro_ppl(folder):
    import pyro
    import pyro.distributions as dist
    from pyro import infer

    data = 2 + normal(30)

    def model():
        mean = pyro.sample("mean", dist.Normal(0.0, 10.0))
        with pyro.plate("data", len(data)):
            pyro.sample("seen", dist.Normal(mean, 1.0), obs=data)

    @infer.config_enumerate
    def mixture():
        weights = pyro.param("weights", torch.tensor([0.4, 0.6]), constraint=dist.constraints.simplex)
        means = pyro.param("means", torch.tensor([0.0, 3.0]))
        with pyro.plate("data", len(data)):
            pyro.sample("seen", dist.Normal(means[pyro.sample("which", dist.Categorical(weights))], 1.0), obs=data)

    def losses(model, guide, elbo, steps):
        svi = infer.SVI(model, guide, pyro.optim.Adam({"lr": 0.1}), elbo)
        return [svi.step() for _ in range(steps)]

    results = {
        "likeliest": losses(
            model, infer.autoguide.AutoDelta(model, infer.autoguide.init_to_feasible), infer.Trace_ELBO(), 10
        ),
        "enumerated": losses(mixture, lambda: None, infer.TraceEnum_ELBO(max_plate_nesting=1), 10),
    }
    # What follows is random, so it is held to the posterior, which is known.
    guide = infer.autoguide.AutoNormal(model)
    losses(model, guide, infer.Trace_ELBO(), 100)
    chain = infer.MCMC(infer.NUTS(model), 60, 40, disable_progbar=True)
    chain.run()
    draws = chain.get_samples()["mean"]
    for estimate in (guide.median()["mean"], draws.mean()):
        assert abs(estimate - data.mean()) < 0.3
    assert 0.09 < draws.std() < 0.36
    return results


def job_pyro_distributions(folder):
    """Pyro subclasses PyTorch's distributions and transforms, and so relies on more than their public names."""
    import pyro.distributions as dist
    from pyro.distributions import transforms

    x = normal(3).double()
    unit, size, counts, eye = x.sigmoid(), x.exp(), x.new_tensor([0, 2, 5]), torch.eye(3).double()
    cases = {
        "LogNormal": ((x, size), size), "HalfCauchy": ((size,), size), "Beta": ((size, size), unit),
        "Gamma": ((size, unit), size), "InverseGamma": ((size, unit), size), "Uniform": ((x - 1, x + 2), x),
        "Dirichlet": ((size,), x.softmax(0)), "Binomial": ((7, unit), counts), "Geometric": ((unit,), counts),
        "Poisson": ((size,), counts), "BetaBinomial": ((size, unit, 7), counts), "GammaPoisson": ((size, unit), counts),
        "Categorical": ((unit,), torch.tensor(1)), "OneHotCategorical": ((unit,), eye[0]), "Delta": ((x,), x),
        "MultivariateNormal": ((x, eye + 1), unit), "MultivariateStudentT": ((size[0], x, eye), unit),
        "LKJCholesky": ((3, size[0]), eye), "VonMises": ((x, size), unit), "SoftLaplace": ((x, size), unit),
        "OrderedLogistic": ((x, counts), torch.tensor([0, 1, 3])), "AffineBeta": ((size, size, x, size), x + size / 3),
        "FoldedDistribution": ((dist.Normal(x, size),), size), "ProjectedNormal": ((x,), x / x.norm()),
        "RelaxedBernoulliStraightThrough": ((size[0], unit), unit),
        "RelaxedOneHotCategoricalStraightThrough": ((size[0], unit), x.softmax(0)),
    }  # fmt: skip
    results = {"DiscreteHMM": dist.DiscreteHMM(x, eye, dist.Normal(x, size)).log_prob(unit)}
    for name, (parameters, value) in cases.items():
        family = getattr(dist, name)(*parameters)
        wider = family.expand_by([2]).to_event(1)
        results[name] = [family.log_prob(value), wider.log_prob(value.expand(wider.shape())), list(wider().shape)]
    for name in ("spline", "planar", "affine_coupling"):
        flow = seed_weights(getattr(transforms, name)(3)).double()
        results[name] = [y := flow(x), dist.TransformedDistribution(dist.Normal(x, 1.0), [flow]).log_prob(y)]
    return results
