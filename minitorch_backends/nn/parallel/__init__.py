"""Training one model on several devices or in several processes."""

from minitorch_backends.nn.parallel.data_parallel import DataParallel, data_parallel
from minitorch_backends.nn.parallel.distributed import DistributedDataParallel
from minitorch_backends.nn.parallel.parallel_apply import parallel_apply
from minitorch_backends.nn.parallel.replicate import replicate
from minitorch_backends.nn.parallel.scatter_gather import gather, scatter

__all__ = [
    "DataParallel",
    "DistributedDataParallel",
    "data_parallel",
    "gather",
    "parallel_apply",
    "replicate",
    "scatter",
]
