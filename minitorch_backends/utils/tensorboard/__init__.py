"""Writing the files that TensorBoard shows. This needs the `tensorboard` package."""

from minitorch_backends.utils.tensorboard.protos import RecordWriter
from minitorch_backends.utils.tensorboard.writer import FileWriter, SummaryWriter

__all__ = ["FileWriter", "RecordWriter", "SummaryWriter"]
