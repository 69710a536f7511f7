import io

import numpy as np
import torch
from common import integers, normal
from google.protobuf.message import Message
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from torch.utils.tensorboard import SummaryWriter


def fields(value, name=""):
    """A message as dicts and lists, with its pictures decoded."""
    if isinstance(value, Message):
        if getattr(value, "plugin_name", "") == "hparams":
            return fields(HParamsPluginData.FromString(value.content))
        return {key.name: fields(item, key.name) for key, item in value.ListFields() if key.name != "wall_time"}
    if name == "encoded_image_string":
        return np.array(Image.open(io.BytesIO(value)))
    if hasattr(value, "items"):
        return {key: fields(item) for key, item in value.items()}
    return value if isinstance(value, str | bytes | int | float) else [fields(item) for item in value]


def events(folder):
    """What TensorBoard reads, by run."""
    runs = {}
    for path in sorted(folder.rglob("events.*")):
        found = [fields(event) for event in LegacyEventFileLoader(str(path)).Load()]
        runs.setdefault(str(path.parent.relative_to(folder)), []).extend(found)
    return runs


def job_scalars_and_text(folder):
    with SummaryWriter(folder, purge_step=1, filename_suffix=".x") as writer:
        for step in range(3):
            writer.add_scalar("loss/train", normal(1, seed=step).requires_grad_() * 2, step, walltime=step + 1)
            writer.add_scalars("pair/of", {"a": step, "b": np.float32(step / 2)}, torch.tensor(step))
        writer.add_scalar("exact", 0.1, 1, new_style=True, double_precision=True)
        writer.add_scalar("rough", torch.tensor(0.5, dtype=torch.bfloat16), 1, new_style=True)
        writer.add_text("note", "| a | é |", 2)
        writer.add_tensor("grid", integers(9, 2, 3), 2)
        writer.add_custom_scalars({"group": {"lines": ["Multiline", ["a", "b"]], "band": ["Margin", ["a", "b", "c"]]}})
    read = EventAccumulator(str(folder)).Reload().Scalars("loss/train")
    return events(folder), [(event.wall_time, event.step, event.value) for event in read]


def job_histograms_and_curves(folder):
    with SummaryWriter(str(folder)) as writer:
        writer.add_histogram("default", normal(20, 5), 1)
        writer.add_histogram("merged", normal(100).numpy(), 1, bins=23, max_bins=5)
        writer.add_histogram("auto", integers(9, 50), 1, bins="auto")
        writer.add_histogram_raw("raw", 0, 2, 3, 4, 5, [1, 2], [1, 2], 1)
        labels, chances = integers(2, 50), normal(50).sigmoid()
        writer.add_pr_curve("curve", labels, chances, 1)
        writer.add_pr_curve("weighted", labels, chances, 1, 5, np.arange(50.0))
    return events(folder)


def job_pictures_and_sound(folder):
    with SummaryWriter(folder) as writer:
        writer.add_image("colour", normal(3, 4, 5), 1)
        writer.add_image("grey", integers(256, 4, 5).byte(), 1, dataformats="HW")
        writer.add_images("grid", normal(10, 1, 4, 5).sigmoid(), 1)
        writer.add_image_with_boxes("boxes", normal(3, 12, 12), torch.tensor([[2.0, 3, 8, 9]]), 1)
        writer.add_audio("sound", normal(1, 40).tanh(), 1, 8000)
        writer.add_mesh("mesh", normal(1, 3, 3), faces=torch.tensor([[[0, 1, 2]]]), global_step=1)
    return events(folder)


def job_figure(folder):
    from matplotlib.figure import Figure

    (figure := Figure((2, 1))).subplots().plot([1, 3, 2])
    with SummaryWriter(folder) as writer:
        writer.add_figure("figure", figure, 1)
    return events(folder)


def job_hparams(folder):
    with SummaryWriter(folder) as writer:
        settings = {"lr": 0.1, "layers": 2, "name": "a", "fast": True, "scale": torch.tensor([2.0]), "none": None}
        writer.add_hparams(settings, {"accuracy": 0.5}, {"lr": [0.1, 0.2], "name": ["a", "b"]}, "first", 3)
    return events(folder)


def job_embeddings(folder):
    with SummaryWriter(folder) as writer:
        writer.add_embedding(normal(5, 3), list("abcde"), normal(5, 1, 4, 4).sigmoid(), 2, "a/b")
        writer.add_embedding(normal(2, 3), [(1, "x"), (2, "y")], metadata_header=["n", "name"])
    read = lambda path: np.array(Image.open(path)) if path.suffix == ".png" else path.read_text()
    files = [path for path in folder.rglob("*.*") if path.is_file() and not path.name.startswith("events")]
    return {str(path.relative_to(folder)): read(path) for path in files}


def job_graph(folder):
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.ReLU())
    with SummaryWriter(folder) as writer:
        writer.add_graph(model, normal(2, 3))
    nodes = {node.name: node for node in EventAccumulator(str(folder)).Reload().Graph().node}
    # The frameworks name nodes differently. In both, the output comes from the input by way of each layer.
    reached = [name for name in nodes if name.startswith("output")]
    for name in reached:
        reached += [source for source in nodes[name].input if source in nodes and source not in reached]
    ops = " ".join(nodes[name].op for name in reached)
    return (
        [op in ops for op in ("linear", "batch_norm", "relu")],
        any(x.startswith("input") for x in reached),
        model.training,
    )
