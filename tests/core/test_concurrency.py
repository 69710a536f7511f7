"""Threads that write, view and differentiate the same tensors lose nothing."""

import functools
import os
import random
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minitorch_backends as mt
from minitorch_backends.core import storage
from minitorch_backends.utils.checkpoint import checkpoint

THREADS, STEPS, WIDTH = 4, 60, 5000


@pytest.fixture(autouse=True)
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def losses(seed, backend, lent=False):
    """What threads that each add 1 at random, in several ways, failed to leave behind."""
    with mt.use_backend(backend):
        array = np.zeros((THREADS, WIDTH), np.float32)
        rows, shared = mt.from_numpy(array) if lent else mt.zeros(THREADS, WIDTH), mt.zeros(WIDTH)
        w, p = mt.zeros(WIDTH, requires_grad=True), mt.zeros(WIDTH)
        p.grad, every = -mt.ones(WIDTH), mt.arange(WIDTH)
    views = [[] for _ in range(THREADS)]
    actions = {
        "rows": [
            lambda i: rows.__setitem__(i, rows[i] + 1),
            lambda i: rows[i].add_(1),
            lambda i: rows.__setitem__([i], rows[[i]] + 1),
            lambda i: (views[i].append(rows[i, 1:]), rows.T[:, i].add_(1)),
        ],
        "shared": [
            lambda i: shared.add_(1),
            lambda i: shared.detach()[:].sub_(-1),
            lambda i: shared.index_add_(0, every, mt.ones_like(shared)),
            lambda i: mt.add(shared, 1, out=shared),
        ],
        "grad": [lambda i: w.sum().backward(), lambda i: (w * (rows[i] * 0 + 1)).sum().backward()],
        "stepped": [lambda i: mt.optim.SGD([p], lr=1).step()],
    }

    def work(i):
        rng, done = random.Random(f"{seed} {i}"), dict.fromkeys(actions, 0)
        for _ in range(STEPS):
            kind = rng.choice(["rows", "rows", "shared", "grad", "stepped"])
            rng.choice(actions[kind])(i)
            done[kind] += 1
        return done

    with ThreadPoolExecutor(THREADS) as pool:
        done = list(pool.map(work, range(THREADS)))
    total = lambda kind: sum(counts[kind] for counts in done)
    outcomes = [("shared", shared, total("shared")), ("grad", w.grad, total("grad")), ("stepped", p, total("stepped"))]
    for i, counts in enumerate(done):
        outcomes += [(f"row {i}", x, counts["rows"]) for x in (rows[i], *views[i], *([array[i]] if lent else []))]
    return sorted({name for name, x, count in outcomes if not (x == count).all()})


@pytest.mark.parametrize("lent", [False, True])
@pytest.mark.parametrize("backend", ["numpy", "cpu", "fusion(cpu)"])
def test_nothing_is_lost(backend, lent):
    assert [losses(seed, backend, lent) for seed in range(3)] == [[]] * 3


def test_without_the_lock_something_is_lost(monkeypatch):
    class Open:
        __enter__ = __exit__ = lambda *args: None

    lock = storage.lock
    for name, module in list(sys.modules.items()):
        if name.startswith(mt.__name__) and vars(module).get("lock") is lock:
            monkeypatch.setattr(module, "lock", Open())

    def fails(seed):
        try:
            return bool(losses(seed, "cpu"))
        except (AttributeError, KeyError, RuntimeError):
            return True

    assert any(map(fails, range(10)))


def test_a_storage_never_compares_its_tensors(monkeypatch):
    x = mt.zeros(3)
    view = x[1:]
    monkeypatch.setattr(mt.Tensor, "__eq__", None)
    for _ in range(2):
        x._storage.add_reader(view)
        x.data = x.data
    assert x.fill_(1).tolist() == [1] * 3 and view.tolist() == [1] * 2


def test_threads_pass_through_one_checkpointed_graph():
    w = mt.zeros(3, requires_grad=True)
    h = checkpoint(lambda x: functools.reduce(lambda y, _: y.sin(), range(20), x), w, use_reentrant=False).sum()
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(lambda _: h.backward(retain_graph=True), range(200)))
    assert w.grad.tolist() == [200] * 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_waits_for_a_write_that_needs_a_kernel():
    source = """
        import os, threading, time
        import minitorch_backends as mt
        mt.set_backend("cpu")
        x, started, forking = mt.ones(1 << 17), threading.Event(), threading.Event()
        os.register_at_fork(before=forking.set)

        def slowly(value):
            started.set()
            forking.wait()
            time.sleep(0.05)
            return (x + x)[0].item()

        y = mt.zeros(1)
        threading.Thread(target=y.apply_, args=(slowly,)).start()
        started.wait()
        if not os.fork():
            os._exit(int(y.add_(1).item()))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(source)], capture_output=True, text=True, timeout=120)
    assert done.stdout.strip() == "3", done.stderr
