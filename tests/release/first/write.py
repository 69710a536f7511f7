"""How the first release made the files beside this. They stand for files in the wild, so never make them again."""

import pickle
import sys
from pathlib import Path

import minitorch_backends as mt
from minitorch_backends import nn, training
from tests.training import runs

STOPPED_AT = 10


class Gated(nn.Module):
    """Holds functions, which a pickle names by their module."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoderLayer(4, 2, 8, 0.0, "gelu")
        self.steps = [mt.tanh, mt.flatten, nn.functional.silu, mt.Tensor.sum]

    def forward(self, x):
        x = self.encoder(x)
        for step in self.steps:
            x = step(x)
        return x


def objects():
    mt.manual_seed(0)
    model, x = Gated(), mt.randn(3, 4)
    optimizer = mt.optim.AdamW(model.parameters(), lr=0.1)
    scheduler = mt.optim.lr_scheduler.StepLR(optimizer, 1)
    step(model, optimizer, scheduler, x)
    noted = nn.Parameter(mt.ones(2, dtype=mt.bfloat16))
    noted.note = "kept"
    return {
        "training": (model, optimizer, scheduler, x),
        "generator": mt.Generator().manual_seed(7),
        "distribution": mt.distributions.Normal(mt.zeros(2), 2.0),
        "others": [noted, mt.float16, mt.device("cuda:1"), mt.Size([2]), mt.channels_last, x.max(0)],
    }


def step(model, optimizer, scheduler, x):
    optimizer.zero_grad()
    (loss := model(x)).backward()
    optimizer.step()
    scheduler.step()
    return loss.item()


def observed(stored):
    """What using the objects gives."""
    noted, *others, largest = stored["others"]
    return {
        "losses": [step(*stored["training"]) for _ in range(3)],
        "draws": mt.rand(3, generator=stored["generator"]).tolist(),
        "densities": stored["distribution"].log_prob(mt.ones(2)).tolist(),
        "largest": largest.values.tolist(),
        "text": [type(noted).__name__, noted.note, *map(str, (noted.dtype, *others))],
    }


def resumed(folder, **options):
    return runs.fit(checkpoints=training.Checkpoints(folder, every_steps=STOPPED_AT), **options)


if __name__ == "__main__":
    from tests.release.first import write

    here, stored = Path(sys.argv[1]), write.objects()
    (here / "objects.pickle").write_bytes(pickle.dumps(stored))
    try:
        resumed(here / "checkpoint", callbacks=[runs.AtStep(STOPPED_AT + 2, runs.crash)])
    except runs.CrashError:
        mt.save({"objects": observed(stored), "weights": runs.fit().model.state_dict()}, here / "expected.safetensors")
