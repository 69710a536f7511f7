"""Learn where Burgers' equation takes any wave, with a Fourier neural operator that works on grids it never saw.

python examples/fourier_operator.py --out burgers.png
"""

import argparse
import math
from pathlib import Path

from matplotlib.figure import Figure

import minitorch_backends as mt
from minitorch_backends import nn
from minitorch_backends.nn import functional as F

# u_t + u u_x = VISCOSITY u_xx on a ring of length 2 pi, for t from 0 to DURATION.
VISCOSITY, DURATION = 0.1, 1.0
FINE_POINTS, COARSENING = 256, 4


def random_waves(count: int) -> mt.Tensor:
    """Smooth waves with a mean of 0, on the fine grid."""
    wavenumbers = mt.arange(FINE_POINTS // 2 + 1, dtype=mt.float64)
    amplitudes = 0.5 * (wavenumbers > 0) * (-((wavenumbers / 4) ** 2)).exp()
    spectra = amplitudes * mt.randn(count, len(wavenumbers), dtype=mt.complex128)
    return mt.fft.irfft(spectra, norm="forward")


def solve(waves: mt.Tensor) -> mt.Tensor:
    """The Cole-Hopf substitution turns the equation into that of heat, in which each frequency just decays."""
    k = mt.arange(waves.shape[-1] // 2 + 1, dtype=mt.float64)
    integral = mt.fft.irfft(mt.fft.rfft(waves) / (1j * k.clamp(min=1)))
    heat = mt.fft.rfft((-integral / (2 * VISCOSITY)).exp()) * (-VISCOSITY * DURATION * k**2).exp()
    return -2 * VISCOSITY * mt.fft.irfft(1j * k * heat) / mt.fft.irfft(heat)


class FourierLayer(nn.Module):
    """Mixes the channels of each low frequency with complex weights, and those of each point with real ones."""

    def __init__(self, width: int, modes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(mt.randn(width, width, modes, dtype=mt.complex64) / width)
        self.pointwise = nn.Linear(width, width)

    def forward(self, x: mt.Tensor) -> mt.Tensor:
        low = mt.fft.rfft(x, dim=1)[:, : self.weight.shape[-1]]
        mixed = mt.einsum("bki,iok->bko", low, self.weight)
        return F.gelu(mt.fft.irfft(mixed, n=x.shape[1], dim=1) + self.pointwise(x))


class FourierOperator(nn.Module):
    def __init__(self, width: int, modes: int, depth: int) -> None:
        super().__init__()
        layers = [FourierLayer(width, modes) for _ in range(depth)]
        self.net = nn.Sequential(nn.Linear(1, width), *layers, nn.Linear(width, 1))

    def forward(self, waves: mt.Tensor) -> mt.Tensor:
        return self.net(waves[..., None])[..., 0]


def relative_error(found: mt.Tensor, wanted: mt.Tensor) -> mt.Tensor:
    return ((found - wanted).norm(dim=-1) / wanted.norm(dim=-1)).mean()


def examples(count: int) -> tuple[mt.Tensor, mt.Tensor]:
    waves = random_waves(count)
    return waves.float(), solve(waves).float()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default="burgers.png")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--waves", type=int, default=512, help="how many to train on")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--width", type=int, default=24)
    parser.add_argument("--modes", type=int, default=16, help="how many frequencies each layer mixes")
    parser.add_argument("--depth", type=int, default=3)
    args = parser.parse_args(argv)
    if not 1 <= args.modes <= (most := FINE_POINTS // COARSENING // 2 + 1):
        parser.error(f"--modes must be from 1 to {most}")

    mt.manual_seed(0)
    before, after = (waves[:, ::COARSENING] for waves in examples(args.waves))
    model = FourierOperator(args.width, args.modes, args.depth)
    optimizer = mt.optim.Adam(model.parameters(), lr=1e-2)
    schedule = mt.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs)

    for epoch in range(1, args.epochs + 1):
        total = 0.0
        for batch in mt.randperm(args.waves).split(args.batch_size):
            loss = relative_error(model(before[batch]), after[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item() * len(batch)
        schedule.step()
        print(f"epoch {epoch}: loss {total / args.waves:.4f}", flush=True)

    start, wanted = examples(64)
    with mt.no_grad():
        found = model(start)
    ring = (mt.arange(FINE_POINTS) * 2 * math.pi / FINE_POINTS).tolist()
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(ring, start[0].tolist(), color="0.5", linestyle=":", label="start")
    axes.plot(ring, wanted[0].tolist(), color="0.8", linewidth=5, label="exact")
    axes.plot(ring, found[0].tolist(), label="network")
    axes.set(xlabel="position", ylabel="velocity")
    axes.legend()
    figure.savefig(args.out)
    error = relative_error(found, wanted).item()
    print(f"saved {args.out}; relative error on new waves and a grid {COARSENING} times as fine: {error:.4f}")


if __name__ == "__main__":
    main()
