import torch
from common import gradients, normal, seed_weights


class Field(torch.nn.Module):
    noise_type, sde_type = "diagonal", "stratonovich"

    def __init__(self):
        super().__init__()
        self.drift = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))
        self.spread = torch.nn.Linear(2, 2)

    def forward(self, t, y):
        return self.drift(y)

    f = forward

    def g(self, t, y):
        return 0.3 * self.spread(y).sigmoid()


def solved(solve, **options):
    field = seed_weights(Field()).double()
    path = solve(field, normal(4, 2).double(), torch.linspace(0, 1, 5, dtype=torch.float64), **options)
    path.square().mean().backward()
    return [path, gradients(field)]


def job_torchdiffeq(folder):
    from torchdiffeq import odeint, odeint_adjoint, odeint_event

    results = {name: solved(odeint, method=name) for name in ("dopri5", "rk4", "implicit_adams")}
    results["adjoint"] = solved(odeint_adjoint, rtol=1e-6, atol=1e-8)
    start = torch.tensor([10.0, 0.0], dtype=torch.float64)
    results["a ball lands"] = odeint_event(
        lambda t, y: torch.stack([y[1], y.new_tensor(-9.8)]), start, start[1], event_fn=lambda t, y: y[0]
    )
    return results


def job_torchsde(folder):
    import torchsde

    class Ramp(torchsde.BaseBrownian):
        """A fixed path in place of noise, which each framework would draw differently."""

        dtype, device, shape, levy_area_approximation = torch.float64, torch.device("cpu"), (4, 2), "none"

        def __call__(self, ta, tb=None, return_U=False, return_A=False):
            return normal(4, 2, seed=1).double() * (tb - ta)

        def __repr__(self):
            return "Ramp()"

    results = {name: solved(torchsde.sdeint, method=name, bm=Ramp(), dt=0.05) for name in ("heun", "milstein")}
    results["adjoint"] = solved(torchsde.sdeint_adjoint, method="reversible_heun", bm=Ramp(), dt=0.05)
    motion = torchsde.BrownianInterval(0.0, 1.0, size=(4000, 1), entropy=1)
    early, late = motion(0.0, 0.25), motion(0.25, 1.0)
    results["random"] = [
        torch.allclose(early + late, motion(0.0, 1.0), atol=1e-5),
        abs(early.var().item() - 0.25) < 0.03,
        solved(torchsde.sdeint, method="midpoint", dt=0.1)[0].isfinite().all(),
    ]
    return results
