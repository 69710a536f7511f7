"""Memory that is lent never moves, and a write needs little memory."""

import inspect
import itertools
import sys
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
        lambda x, y: mt.nn.functional.leaky_relu(x.sub_(y), 0.3, True),
        lambda x, y: mt.nn.functional.hardtanh(x, max_val=0.5, inplace=True),
        lambda x, y: mt.nn.ReLU(inplace=True)(x.sub_(y)),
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


@pytest.mark.parametrize("write", [lambda x: x.mul_(2), lambda x: x[1:].zero_()])
@pytest.mark.parametrize(("saved", "written"), [(0, 1), (0, 2), (2, 0), (2, 1), (3, 0)])
def test_a_write_in_another_dtype_spoils_no_gradient(n, saved, written, write):
    x, w = mt.ones(n), mt.ones(n, requires_grad=True)
    bits = x.view(mt.int32)
    kin = [x, bits, bits.view(mt.float32), x.view(mt.int16).view(mt.float32)]
    loss, later = (kin[saved] * w).sum(), kin[saved] + 1
    del kin[3]
    write(kin[written])
    loss.backward()
    assert all_equal(w.grad, 1) and all_equal(later, 2)
    assert x[1].item() == kin[2][1].item() != 1


@pytest.mark.parametrize(
    "put",
    [
        lambda b, t, row: b.index_copy_(0, mt.tensor([t]), row),
        lambda b, t, row: b.index_add_(0, mt.tensor([t]), row),
        lambda b, t, row: b.scatter_(0, mt.full(row.shape, t), row),
        lambda b, t, row: b.__setitem__([t], row),
    ],
)
def test_a_recurrence_through_indexed_writes_keeps_few_copies(put):
    b, w = mt.ones(30, 200), mt.ones(200, requires_grad=True)
    put(b.clone(), 1, b[:1] * w)  # Loading a kernel takes memory too.
    tracemalloc.start()
    try:
        for t in range(1, len(b)):
            put(b, t, b[t - 1 : t] * w)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 20 * b.nbytes


def interrupted_at(moment, action):
    """Whether `action` got as far as that call or return, which is where Python delivers Ctrl-C."""
    moments = itertools.count()

    def press(frame, event, argument):
        counts = event in ("call", "c_return") and not frame.f_code.co_flags & inspect.CO_GENERATOR
        if counts and next(moments) == moment:
            raise KeyboardInterrupt

    try:
        sys.setprofile(press)
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


@pytest.mark.parametrize("held", ["alone", "pinned", "lent"])
@pytest.mark.parametrize(
    "write",
    [lambda x: x.add_(1), lambda x: x[1].add_(1), lambda x: x.__setitem__([1], 5), lambda x: x.zero_()],
)
def test_an_interrupted_write_leaves_no_view_behind(write, held):
    for moment in itertools.count():
        x = mt.ones(2, 2)
        array = x.numpy() if held == "lent" else None
        row, columns = x[1], x.T
        pin = None if held == "alone" else x * mt.ones((), requires_grad=True)
        was_interrupted = interrupted_at(moment, lambda x=x: (write(x), x[0]))
        assert row.tolist() == x.tolist()[1] == columns.T.tolist()[1]
        row.fill_(7)
        assert row.tolist() == x.tolist()[1] == columns.T.tolist()[1] == [7, 7]
        assert array is None or array.tolist() == x.tolist()
        del pin
        if not was_interrupted:
            break
    assert moment > 10


def test_a_sparse_gradient_does_not_follow_a_lent_index():
    rows, table = np.array([0, 1]), mt.ones(3, 1, requires_grad=True)
    mt.nn.functional.embedding(mt.from_numpy(rows), table, sparse=True).sum().backward()
    rows[:] = 2
    assert table.grad.to_dense().flatten().tolist() == [1, 1, 0]
