"""Memory that is lent never moves, and a write needs little memory."""

import tracemalloc

import numpy as np
import pytest

import minitorch_backends as mt
from minitorch_backends.backend.memory import outdated
from minitorch_backends.core import destinations


@pytest.fixture(autouse=True, params=["numpy", "cpu", "fusion(cpu)"])
def backend(request):
    with mt.use_backend(request.param) as selected:
        yield selected


@pytest.fixture(params=[4, 1 << 17], ids=["small", "large"])
def n(request):
    """Large arrays come from the buffer pool, and are the ones that fusion defers."""
    return request.param


def all_equal(x, value):
    return bool((x == value).all())


def kept_exception(x):
    with pytest.raises(RuntimeError) as caught:
        x @ mt.ones(3, 3)
    return caught


@pytest.mark.parametrize("pin", [kept_exception, lambda x: x * mt.ones(1, requires_grad=True), lambda x: x._read()])
@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.add_(1),
        lambda x: x[:].fill_(2),
        lambda x: x.index_fill_(0, mt.arange(len(x)), 2),
        lambda x: mt.mul(x, 2, out=x),
        lambda x: (setattr(x, "grad", -x.clone()), mt.optim.SGD([x], lr=1).step()),
        lambda x: mt.func.grad(lambda w: (x.add_(1), w * 1)[1])(mt.tensor(1.0)),
    ],
)
def test_lent_memory_never_moves(pin, write, n):
    array = np.ones(n, np.float32)
    x = mt.from_numpy(array)
    held = pin(x)
    write(x)
    assert (array == 2).all() and held is not None
    array[0] = 5
    assert x[0].item() == 5


@pytest.mark.parametrize("use", [lambda x, w: x * w, lambda x, w: x.flip(0)[1::2] * w, lambda x, w: Scale.apply(w, x)])
def test_what_still_needs_lent_memory_gets_a_copy(use, n):
    array, w = np.ones(n, np.float32), mt.tensor(1.0, requires_grad=True)
    x, losses, before = mt.from_numpy(array), [], set(outdated)
    for _ in range(3):
        losses.append(use(x[1:], w).mean())
        x *= 2
    gradients = [mt.autograd.grad(loss, w)[0].item() for loss in losses]
    assert gradients == pytest.approx([1, 2, 4]) and (array == 8).all()
    del losses
    assert outdated <= before


class Scale(mt.autograd.Function):
    @staticmethod
    def forward(ctx, w, x):
        ctx.save_for_backward(x)
        return w * x

    @staticmethod
    def backward(ctx, grad):
        return (grad * ctx.saved_tensors[0]).sum(), None


@pytest.mark.parametrize("at", [lambda t: (t,), lambda t: (slice(None), t), lambda t: (slice(t, t + 1),)])
def test_a_recurrence_through_a_buffer_keeps_each_step_and_not_each_buffer(at, backend):
    def run(buffer):
        w = mt.full((), 0.5, requires_grad=True)
        for t in range(1, 80):
            buffer[at(t)] = (buffer[at(t - 1)] * w).sin() + 1
        return buffer, w

    run(mt.ones(80, 80))
    tracemalloc.start()
    buffer, w = run(mt.ones(80, 80))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 20 * buffer.nbytes
    buffer[at(79)].mean().backward()
    h = mt.ones(())
    for _ in range(79):
        h = (h * w).sin() + 1
    assert w.grad.item() == pytest.approx(mt.autograd.grad(h, w)[0].item(), rel=1e-4)


@pytest.mark.parametrize(
    "write",
    [
        lambda x, y: x.clamp_(0.2, 0.7),
        lambda x, y: x.addcmul_(y, y[0, 0], value=2),
        lambda x, y: x.lerp_(y, y[:, :1]),
        lambda x, y: x.masked_fill_(y[0, 0] > 0.5, 2),
        lambda x, y: x.div_(x[0, 0, 0]),
        lambda x, y: x[:, 1:].add_(x[:, :-1]),
        lambda x, y: x.mT.mul_(x.mT),
        lambda x, y: mt.maximum(y, x, out=x),
    ],
)
def test_a_write_in_slabs_gives_what_a_whole_one_does(write, monkeypatch):
    x, y = mt.rand(3, 50, 200), mt.rand(3, 50, 200)
    whole = x.clone()
    write(whole, y)
    monkeypatch.setattr(destinations, "_SLAB_ELEMENTS", 4200)
    monkeypatch.setattr(destinations, "_SLABS_FROM", 5000)
    write(x, y)
    assert mt.equal(x, whole)


@pytest.mark.parametrize("view", [lambda a: mt.from_numpy(a[:, 1:]), lambda a: mt.from_numpy(a).diagonal(1)])
def test_every_view_of_lent_memory_sees_the_other_librarys_writes(view):
    array = np.zeros((3, 3), np.float32)
    x = view(array)
    for value in (1, 2):
        assert (x == value - 1).all()
        array[:] = value
        assert (x == value).all()
        x.add_(0)
