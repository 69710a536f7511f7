"""Elementwise ops that write to a destination, on each device and through fusion."""

import contextlib
import tracemalloc

import numpy as np
import pytest

import minitorch_backends as mt
from minitorch_backends.backend import OPS, Backend, Layout
from minitorch_backends.backend.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from minitorch_backends.config.selection import as_backend
from minitorch_backends.cpu import buffers
from minitorch_backends.cuda.state import Device
from minitorch_backends.testing.layouts import place

SHAPE = (7, 71, 67)
SIZE = 7 * 71 * 67
LAYOUTS = {
    "whole": None,
    "offset": Layout(SHAPE, (71 * 67, 67, 1), 3),
    "padded": Layout(SHAPE, (80 * 70, 70, 1), 5),
    "strided": Layout(SHAPE, (2 * 71 * 67, 2 * 67, 2), 1),
    "transposed": Layout(SHAPE, (1, 7, 7 * 71), 0),
}


@contextlib.contextmanager
def allocations(monkeypatch):
    """Lists the bytes of each pooled or device array, and last the most that Python and NumPy held at once."""
    sizes = []

    def noting(empty):
        return lambda *args: sizes.append(np.prod((x := empty(*args)).shape) * x.dtype.itemsize) or x

    with monkeypatch.context() as patch:
        patch.setattr(buffers, "empty", noting(buffers.empty))
        patch.setattr(Device, "empty", noting(Device.empty))
        tracemalloc.start()
        try:
            yield sizes
            sizes.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        *((device, mt.float32) for device in ("numpy", "cpu", "fusion(cpu)", "fusion(numpy)", "cuda-emulated")),
        ("cpu", mt.float64),
        ("cpu", mt.bfloat16),
    ],
)
def test_writes_allocate_nothing(device, dtype, monkeypatch):
    x, y, out = (mt.full((1 << 18,), value, dtype=dtype, device=device) for value in (0.25, -0.5, 9.0))

    def write(x):
        x.mul_(2)
        x += y
        x[1:].exp_()
        mt.mul(x, y, out=out)

    write(x.clone())
    with allocations(monkeypatch) as sizes:
        write(x)
    assert max(sizes) < x.numel() * x.element_size() / 4
    assert (x[:2].tolist(), out[:2].tolist(), out[-1].item()) == ([0, 1], [0, -0.5], -0.5)


@pytest.mark.parametrize("device", ["cpu", "fusion(cpu)"])
def test_a_write_in_slabs_holds_no_second_copy(device, monkeypatch):
    x = mt.full((1 << 23,), 3.0, device=device)
    x.clone().clamp_(0, 2).add_(x, alpha=2)
    with allocations(monkeypatch) as sizes:
        x.clamp_(0, 2).add_(x, alpha=2)
    assert max(sizes) < x.numel()
    assert x.amin().item() == x.amax().item() == 6


def check_into(backend, op, dtype, layout, others):
    """Each of `others` is an operand, or None for the destination itself. The result must be the eager one."""
    layout = LAYOUTS[layout]
    host = (np.random.default_rng(0).random(SHAPE if layout is None else 2 * SIZE + 9) + 0.1).astype(dtype)
    out = backend.copy(backend.from_numpy(host))
    own = out if layout is None else backend.as_strided(out, layout)
    args = [own if x is None else x for x in others]
    want = getattr(backend, op)(*args)
    if layout is not None:
        want = backend.as_strided_scatter(out, layout, want, False)
    want = backend.to_numpy(want)
    if not backend.elementwise_into(op, args, out, layout):
        want = host
    np.testing.assert_array_equal(backend.to_numpy(out).astype(FLOAT64), want.astype(FLOAT64), op, strict=True)
    return want is not host


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("device", ["numpy", "cpu", "cuda-emulated"])
def test_any_destination_and_any_operand(device, layout):
    backend, rng = as_backend(device), np.random.default_rng(1)
    kinds = [(SHAPE, "transposed"), (SHAPE, "strided"), ((71, 1), "dense"), ((), "dense")]
    arrays = [place(backend, np.array(rng.random(shape), FLOAT32), kind) for shape, kind in kinds]
    for others in [(None, None), (0.3, None), *((None, x) for x in arrays), (arrays[2], arrays[0])]:
        if device != "cuda-emulated" or others[0] is not None:
            assert check_into(backend, "sub", FLOAT32, layout, others)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64, FLOAT16, BFLOAT16], ids=str)
@pytest.mark.parametrize("device", ["numpy", "cpu"])
def test_every_op_writes_its_eager_result_or_nothing(device, dtype):
    backend, done = as_backend(device), set()
    for name, op in OPS.items():
        plain = op.elementwise and len(op.parameters) == len(op.array_positions) <= 2 and op.since == 1
        if plain and not op.constant and not name.startswith("bitwise"):
            others = (None, None if name.endswith("backward") else 0.3)[: len(op.parameters)]
            if check_into(backend, name, dtype, "padded", others):
                done.add(name)
    assert done >= {"add", "sub", "mul", "div", "neg", "exp", "log", "sqrt", "sin", "floor", "maximum", "fmod"}


@pytest.mark.parametrize("layout", list(LAYOUTS.values())[1:])
def test_the_views_of_the_reference_are_those_of_the_default_body(layout):
    backend, x = as_backend("numpy"), np.arange(2 * SIZE + 10).reshape(2, -1).T
    np.testing.assert_array_equal(backend.as_strided(x, layout), Backend.as_strided(backend, x, layout), strict=True)
