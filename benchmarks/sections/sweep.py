"""Awkward sizes and less common layers, which show whether the speed depends on round numbers."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks import models
from benchmarks.contenders import TORCH
from benchmarks.data import Shape
from benchmarks.harness import Bench
from benchmarks.report import Table, comparison
from benchmarks.worker import Workload
from benchmarks.workloads import Training, layer


def _build(kind: str, arguments: tuple[Any, ...], options: dict[str, Any], torch: Any) -> Any:
    return getattr(torch.nn, kind)(*arguments, **options)


def _layer(shape: Shape, kind: str, *arguments: Any, **options: Any) -> Workload:
    return partial(layer, partial(_build, kind, arguments, options), shape)


def _gpt(batch: int, length: int, vocabulary: int, **sizes: int) -> Workload:
    return Training(
        partial(models.gpt, length=length, vocabulary=vocabulary, **sizes), (batch, length), vocabulary, True
    )


CASES = {
    "mlp 781-251-127-10, batch 113": Training(partial(models.mlp, widths=(781, 251, 127, 10)), (113, 781)),
    "mlp 37-1001-333-10, batch 7": Training(partial(models.mlp, widths=(37, 1001, 333, 10)), (7, 37)),
    "mlp 13-50-50-10, batch 2049": Training(partial(models.mlp, widths=(13, 50, 50, 10)), (2049, 13)),
    "cnn 3-19-37, 31x31, batch 33": Training(partial(models.cnn, channels=(3, 19, 37), side=31), (33, 3, 31, 31)),
    "cnn 1-6-16, 28x28, batch 50": Training(partial(models.cnn, channels=(1, 6, 16)), (50, 1, 28, 28)),
    "gpt width 105, 3 heads, length 97, batch 7": _gpt(7, 97, 251, width=105, heads=3),
    "gpt width 72, 3 heads, length 515, batch 1": _gpt(1, 515, 101, width=72, heads=3),
    "gpt vocabulary 50257, length 67, batch 3": _gpt(3, 67, 50257, blocks=2),
    "lstm 99, length 53, batch 19": Training(partial(models.lstm, width=99), (19, 53, 99)),
    "lstm 301, length 21, batch 3": Training(partial(models.lstm, width=301), (3, 21, 301)),
    "conv 5x5, 23 to 45": _layer((17, 23, 27, 27), "Conv2d", 23, 45, 5, padding=2),
    "conv 1x1, 131 to 67": _layer((17, 131, 19, 19), "Conv2d", 131, 67, 1),
    "conv 3x3 stride 2, 47 to 95": _layer((17, 47, 33, 33), "Conv2d", 47, 95, 3, stride=2, padding=1),
    "conv 7x7 stride 2, 3 to 64": _layer((5, 3, 113, 113), "Conv2d", 3, 64, 7, stride=2, padding=3),
    "conv 3x3 dilation 2, 33 to 33": _layer((9, 33, 35, 35), "Conv2d", 33, 33, 3, padding=2, dilation=2),
    "conv 3x3 depthwise, 97": _layer((17, 97, 29, 29), "Conv2d", 97, 97, 3, padding=1, groups=97),
    "conv 5x5 depthwise stride 2, 72": _layer((9, 72, 29, 29), "Conv2d", 72, 72, 5, stride=2, padding=2, groups=72),
    "conv 1-D, 5 taps, 41 to 83": _layer((13, 41, 501), "Conv1d", 41, 83, 5),
    "max pool 3x3 stride 2": _layer((9, 61, 57, 57), "MaxPool2d", 3, 2, 1),
    "average pool 3x3 stride 2": _layer((9, 61, 57, 57), "AvgPool2d", 3, 2, 1),
    "batch norm, row-major 45": _layer((17, 45, 31, 31), "BatchNorm2d", 45),
    "group norm 9 of 45": _layer((17, 45, 31, 31), "GroupNorm", 9, 45),
    "layer norm 1001": _layer((777, 1001), "LayerNorm", 1001),
    "log-softmax 50257": _layer((31, 50257), "LogSoftmax", 1),
    "softmax 7": _layer((30011, 7), "Softmax", 1),
    "gelu": _layer((777, 1001), "GELU"),
}


def run(bench: Bench) -> Iterator[Table]:
    """Time whole training steps, and single layers forward and backward."""
    yield comparison("Odd sizes (ms)", bench, CASES, TORCH, share=0.2)
