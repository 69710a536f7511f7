import re

from PIL import Image

import minitorch_backends as mt
from examples import fourier_operator as example


def test_the_data_solves_the_equation(monkeypatch):
    waves, step = example.random_waves(4), 1e-4

    def at(time):
        monkeypatch.setattr(example, "DURATION", time)
        return example.solve(waves)

    def slope(u):
        return mt.fft.irfft(1j * mt.arange(u.shape[-1] // 2 + 1) * mt.fft.rfft(u))

    u, change = at(0.5), (at(0.5 + step) - at(0.5 - step)) / (2 * step)
    assert (at(0.0) - waves).abs().max() < 1e-4
    assert (change + u * slope(u) - example.VISCOSITY * slope(slope(u))).abs().max() < 1e-3


def test_it_learns_and_carries_over_to_a_finer_grid(tmp_path, capsys):
    sizes = ["--epochs=12", "--waves=128", "--batch-size=16", "--width=12"]
    example.main(["--out", str(tmp_path / "plot.png"), *sizes])
    output = capsys.readouterr().out
    first, *_, last = map(float, re.findall(r"loss (\S+)", output))
    with Image.open(tmp_path / "plot.png") as picture:
        assert last < first / 4 and float(output.split()[-1]) < 0.2 and picture.size == (700, 350)
