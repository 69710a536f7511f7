"""Fourier transforms, factorisations and sparse products, one call at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.contenders import TUNED, Contender
from benchmarks.data import Shape, noise
from benchmarks.harness import Bench
from benchmarks.report import Table, comparison
from benchmarks.worker import Step


def _step(function: Callable[[], Any]) -> Step:
    def step() -> float:
        result = function()
        return abs(result[(0,) * result.ndim].item())

    return step


def _transform(name: str, shape: Shape, contender: Contender) -> Step:
    values = noise("real", shape) + 1
    if not name.startswith("r"):
        values = values + 1j * noise("imaginary", shape)
    return _step(partial(getattr(contender.torch.fft, name), contender.torch.tensor(values)))


def _cholesky(shape: Shape, contender: Contender) -> Step:
    root = noise("matrix", shape)
    matrix = contender.torch.tensor(root @ root.mT + np.eye(shape[-1], dtype=np.float32))
    return _step(partial(contender.torch.linalg.cholesky, matrix))


def _svd(shape: Shape, contender: Contender) -> Step:
    matrix = contender.torch.tensor(noise("matrix", shape))
    return _step(lambda: contender.torch.linalg.svd(matrix, full_matrices=False).S)


def _sparse_product(side: int, per_row: int, width: int, backward: bool, contender: Contender) -> Step:
    torch, count = contender.torch, side * per_row
    places = np.random.default_rng(0).integers(side, size=(2, count))
    parts = torch.tensor(places), torch.tensor(noise("entries", (count,)) + 2)
    matrix = torch.sparse_coo_tensor(*parts, (side, side), check_invariants=True).coalesce().to_sparse_csr()
    dense = torch.tensor(noise("dense", (side, width)) + 2, requires_grad=backward)
    if backward:
        return _step(lambda: torch.autograd.grad(matrix @ dense, dense, dense.detach())[0])
    return _step(lambda: matrix @ dense)


CASES = {
    "fft, 256 of 1024": partial(_transform, "fft", (256, 1024)),
    "fft, 64 of 4099 (prime)": partial(_transform, "fft", (64, 4099)),
    "fft, one of 2**20": partial(_transform, "fft", (1 << 20,)),
    "rfft, 512 of 400": partial(_transform, "rfft", (512, 400)),
    "irfft, 256 of 1024": partial(_transform, "irfft", (256, 513)),
    "rfft2, 32 of 128x128": partial(_transform, "rfft2", (32, 128, 128)),
    "cholesky, 1000x1000": partial(_cholesky, (1000, 1000)),
    "cholesky, 1000 of 16x16": partial(_cholesky, (1000, 16, 16)),
    "svd, 500x300": partial(_svd, (500, 300)),
    "svd, 200 of 16x16": partial(_svd, (200, 16, 16)),
    "sparse 20000x20000, 15 a row, width 1": partial(_sparse_product, 20000, 15, 1, False),
    "sparse, width 64": partial(_sparse_product, 20000, 15, 64, False),
    "sparse, width 64, with backward": partial(_sparse_product, 20000, 15, 64, True),
}


def run(bench: Bench) -> Iterator[Table]:
    """Time each case in single precision."""
    yield comparison("Numerics (ms)", bench, CASES, TUNED, share=0.3)
