import torch
from common import normal, seed_weights, tolerance


def network():
    return seed_weights(torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2)))


def descend(model, optimizer, steps=12, after=lambda: None):
    inputs, targets, losses = normal(16, 6), normal(16, 2, seed=1), []
    for _ in range(steps):
        optimizer.zero_grad()
        losses.append(torch.nn.functional.mse_loss(model(inputs), targets))
        losses[-1].backward()
        optimizer.step()
        after()
    return [torch.stack(losses), model.state_dict()]


@tolerance(1e-3)  # Shampoo takes inverse roots of matrices that are nearly singular.
def job_torch_optimizer(folder):
    import torch_optimizer

    results = {}
    for name in (
        "A2GradExp", "A2GradInc", "A2GradUni", "AccSGD", "AdaBelief", "AdaBound", "AdaMod", "Adafactor", "AdamP",
        "AggMo", "Apollo", "DiffGrad", "LARS", "Lamb", "MADGRAD", "NovoGrad", "PID", "QHAdam", "QHM", "Ranger",
        "RangerQH", "RangerVA", "SGDP", "SGDW", "SWATS", "Shampoo", "Yogi",
    ):  # fmt: skip
        model = network()
        results[name] = descend(model, getattr(torch_optimizer, name)(model.parameters(), lr=0.01))
    model = network()
    results["Lookahead"] = descend(model, torch_optimizer.Lookahead(torch_optimizer.Yogi(model.parameters())))
    return results


def job_schedulefree(folder):
    import schedulefree

    results = {}
    for name in ("AdamWScheduleFree", "RAdamScheduleFree", "SGDScheduleFree"):
        for foreach in (True, False):
            model = network()
            optimizer = getattr(schedulefree, name)(model.parameters(), lr=0.02, weight_decay=0.01, foreach=foreach)
            optimizer.train()
            results[name, foreach] = descend(model, optimizer)
            optimizer.eval()
    return results


def job_lion_pytorch(folder):
    from lion_pytorch import Lion, foreach

    results = []
    for kind in (Lion, foreach.Lion):
        model = network()
        results.append(descend(model, kind(model.parameters(), lr=0.01, weight_decay=0.1)))
    return results


def job_prodigyopt(folder):
    from prodigyopt import Prodigy

    model = network().double()
    model.register_forward_pre_hook(lambda module, args: args[0].double())
    model.register_forward_hook(lambda module, args, output: output.float())
    return descend(model, Prodigy(model.parameters(), weight_decay=0.01), steps=30)


def job_ema_pytorch(folder):
    from ema_pytorch import EMA

    results = []
    for use_foreach in (False, True):
        model = network()
        average = EMA(model, beta=0.9, update_after_step=2, update_every=1, use_foreach=use_foreach)
        descend(model, torch.optim.SGD(model.parameters(), lr=0.1), after=average.update)
        results.append([average(normal(3, 6)), average.state_dict()])
    return results
