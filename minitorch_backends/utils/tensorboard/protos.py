"""What is used of the `tensorboard` package, which has no type annotations."""

import importlib
from typing import Any


def _module(name: str) -> Any:
    try:
        return importlib.import_module(f"tensorboard.{name}")
    except ModuleNotFoundError as error:
        message = f"utils.tensorboard needs the tensorboard package ({error}). Run: pip install tensorboard"
        raise ModuleNotFoundError(message, name=error.name) from None


events = _module("compat.proto.event_pb2")
graphs = _module("compat.proto.graph_pb2")
summaries = _module("compat.proto.summary_pb2")
tensors = _module("compat.proto.tensor_pb2")
charts = _module("plugins.custom_scalar.layout_pb2")
experiments = _module("plugins.hparams.api_pb2")
sessions = _module("plugins.hparams.plugin_data_pb2")
meshes = _module("plugins.mesh.metadata")
curves = _module("plugins.pr_curve.plugin_data_pb2")
projector = _module("plugins.projector.projector_config_pb2")
EventFileWriter = _module("summary.writer.event_file_writer").EventFileWriter
RecordWriter = _module("summary.writer.record_writer").RecordWriter
Summary = summaries.Summary
