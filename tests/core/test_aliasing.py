import contextlib
import copy
import pickle
import tracemalloc
from collections import Counter

import numpy as np
import pytest

import minitorch_backends as mt
from minitorch_backends.backend import Decorator
from minitorch_backends.backend.memory import Loan
from minitorch_backends.core.storage import Storage, storage_of
from tests.core.programs import run_program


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


def test_data_and_detach_write_through(n):
    p = mt.ones(n, requires_grad=True)
    p.data.add_(mt.ones(n), alpha=2)
    assert all_equal(p, 3)
    p.detach().copy_(mt.zeros(n))
    assert all_equal(p, 0) and p.is_leaf and p.requires_grad


def test_assigning_data_rebinds_and_leaves_views_behind(n):
    p = mt.ones(n, requires_grad=True)
    backup, view = p.data, p[:2]
    p.data = mt.zeros(n)
    p.data.add_(5)
    assert all_equal(p, 5) and all_equal(view, 1) and all_equal(backup, 1)
    p.data = backup
    p.sum().backward()
    assert all_equal(p, 1) and all_equal(p.grad, 1)


def test_assigning_data_of_another_dtype_keeps_hooks():
    p, seen = mt.ones(2, requires_grad=True), []
    p.register_hook(lambda grad: seen.append(grad.dtype))
    p.data = mt.ones(3, dtype=mt.float64)
    p.sum().backward()
    assert seen == [mt.float64] and p.grad.shape == (3,)


def test_updates_under_no_grad_keep_a_leaf(n):
    p = same = mt.ones(2, n, requires_grad=True)
    p.sum().backward()
    with mt.no_grad():
        p -= 0.25 * p.grad
        p[0].zero_()
    assert p is same and p.is_leaf and p.requires_grad
    assert all_equal(p[0], 0) and all_equal(p[1], 0.75)


def test_gradients_never_alias(n):
    a, b, seed = mt.ones(n, requires_grad=True), mt.ones(n, requires_grad=True), mt.ones(n)
    (a + b).backward(seed)
    a.grad.data.mul_(2)
    seed.zero_()
    assert all_equal(a.grad, 2) and all_equal(b.grad, 1)
    a.grad.numpy()[:] = 7
    assert all_equal(a.grad, 7) and all_equal(b.grad, 1)


def test_accumulating_keeps_the_gradient_tensor():
    p = mt.ones(2, requires_grad=True)
    p.sum().backward()
    first, view = p.grad, p.grad[1:]
    p.sum().backward()
    assert p.grad is first and view.tolist() == [2]


def test_state_dicts_share_and_loading_copies():
    source, target = mt.nn.Linear(2, 2), mt.nn.Linear(2, 2)
    source.state_dict()["bias"].fill_(4)
    target.load_state_dict(source.state_dict())
    source.bias.data.zero_()
    assert target.bias.tolist() == [4, 4]


def test_chained_and_strided_writes():
    x = mt.zeros(2, 4)
    x[0][1] = 5
    x[1:, ::2] = mt.ones(1, 2)
    x.T[3] += 2
    assert x.tolist() == [[0, 5, 0, 2], [1, 0, 1, 2]]


def test_overlapping_sources_are_read_first(n):
    x = mt.arange(float(n))
    x[1:] = x[:-1]
    assert mt.equal(x, (mt.arange(float(n)) - 1).clamp(min=0))
    square = mt.arange(4.0).view(2, 2)
    assert square.copy_(square.T).tolist() == [[0, 2], [1, 3]]


def test_reshape_aliases_only_when_the_strides_allow():
    x = mt.zeros(2, 4)
    x[:, :3].reshape(-1).fill_(1)
    assert all_equal(x, 0)
    x[:, ::2].reshape(-1).fill_(1)
    assert x.tolist() == [[1, 0, 1, 0]] * 2
    assert mt.ones(2, 3, 8).split(4, dim=2)[1].view(2, 3, 2, 2).shape == (2, 3, 2, 2)


def test_in_place_ops_join_the_graph(n):
    p = mt.ones(2, n, requires_grad=True)
    total = mt.ones(2, n)
    row = total[0]
    total += p * 2
    total[:, 1] *= 5
    total.relu_()
    row.sum().backward()
    assert p.grad[0, :3].tolist() == [2, 10, 2] and all_equal(p.grad[1], 0)


def test_recorded_writes_fill_an_output():
    w, out, h = mt.tensor(2.0, requires_grad=True), mt.zeros(3), mt.tensor(1.0)
    for t in range(3):
        out[t] = h = h * w
    out.sum().backward()
    assert out.tolist() == [2, 4, 8] and w.grad.item() == 1 + 4 + 12


@pytest.mark.parametrize("alias", [lambda t: t, lambda t: t[:], lambda t: t.detach(), lambda t: t.data])
@pytest.mark.parametrize("write", [lambda t: t.add_(1), lambda t: t.fill_(9), lambda t: t.__setitem__([0], 9)])
def test_a_later_write_cannot_spoil_a_gradient(alias, write, n):
    x = mt.zeros(n, requires_grad=True)
    y = x.exp()
    loss = y.sum()
    write(alias(y))
    loss.backward()
    assert all_equal(x.grad, 1) and y[0].item() != 1


def test_a_write_does_not_reach_earlier_results(n):
    x = mt.ones(n)
    doubled = x * 2 + 1
    x[:2] = 5
    assert all_equal(doubled, 3)


def test_views_as_inputs_and_leaves():
    column = mt.full((3, 2), 2.0, requires_grad=True)[:, :1]
    (first,) = mt.autograd.grad((column**3).sum(), column, create_graph=True)
    assert all_equal(first, 12) and all_equal(mt.autograd.grad(first.sum(), column)[0], 12)
    leaf = mt.ones(3, 2)[:, 1].requires_grad_()
    (leaf * 3).sum().backward()
    assert leaf.is_leaf and leaf.grad.tolist() == [3, 3, 3]


def test_a_view_made_without_grad_is_a_constant_and_refuses_a_gradient():
    x, buffer = mt.tensor([2.0, 3.0], requires_grad=True), mt.zeros(2)
    with mt.no_grad():
        first, slot = x[0], buffer[0]
    (first * x[1]).backward()
    assert x.grad.tolist() == [0, 2]
    with pytest.raises(RuntimeError, match="made under no_grad"):
        slot.copy_(x[1])
    assert all_equal(buffer, 0)


def test_long_chains_of_views_stay_flat():
    whole = x = mt.arange(3000.0)
    for step in range(2998):
        x = x[1:].detach() if step % 2 else x[1:]
    x.zero_()
    assert whole[-3:].tolist() == [2997, 0, 0]


def test_numpy_shares_both_ways(n):
    array = np.zeros(n, np.float32)
    x = mt.from_numpy(array)
    x[0] = 1
    x.add_(1)
    x[[1]] = 4
    x.numpy()[2] = 9
    assert array[:4].tolist() == x[:4].tolist() == [2, 4, 9, 1]
    computed = mt.ones(2, n) * 2
    column = computed[:, 1].numpy()
    computed.mul_(2)
    column[0] = -1
    assert column.tolist() == computed[:, 1].tolist() == [-1, 4]


def test_strided_arrays_are_shared_too():
    array = np.zeros((3, 4), np.float32)
    mt.from_numpy(array[1:, ::2].T)[1].fill_(1)
    assert array.tolist() == [[0, 0, 0, 0], [0, 0, 1, 0], [0, 0, 1, 0]]


def test_an_optimizer_step_reaches_shared_memory(n):
    array = np.ones(n, np.float32)
    p = mt.from_numpy(array).requires_grad_()
    p.sum().backward()
    mt.optim.SGD([p], lr=0.5).step()
    assert (array == 0.5).all()


def test_an_index_changed_through_numpy_never_reaches_a_kernel():
    rows, x = np.array([0, 1]), mt.ones(2, 1, requires_grad=True)
    loss = x.index_select(0, mt.from_numpy(rows)).sum()
    rows[:] = 1 << 40
    with contextlib.suppress(IndexError):
        loss.backward()
    assert x.grad is None or x.grad.tolist() == [[1], [1]]


def test_a_read_only_array_is_never_written():
    array = np.frombuffer(bytes(8), np.float32)
    assert mt.from_numpy(array).add_(1).tolist() == [1, 1] and not array.any()


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.clone(),
        lambda x: mt.zeros_like(x).copy_(x),
        lambda x: x.T.contiguous(),
        lambda x: x.T.reshape(-1),
        lambda x: x * 1,
        lambda x: x.repeat(1, 1),
        lambda x: x.roll(0, 0),
        lambda x: mt.cat([x]),
        lambda x: mt.tensor(x),
        lambda x: copy.deepcopy(x),
        lambda x: x[0, 0].sum(),
        lambda x: x[[0, 1]],
    ],
)
def test_copies_do_not_follow_their_source(make, n):
    array = np.ones((2, n), np.float32)
    result = make(mt.from_numpy(array))
    array[:] = 7
    assert all_equal(result, 1)


def test_copies_made_together_share_as_the_originals_did():
    x = mt.zeros(2, 2)
    whole, row = copy.deepcopy([x, x[1]])
    row.fill_(1)
    assert whole.tolist() == [[0, 0], [1, 1]] and all_equal(x, 0)


def test_pickle_keeps_the_class_and_attributes():
    p = mt.nn.Parameter(mt.ones(2, dtype=mt.bfloat16))
    p.note = "kept"
    loaded = pickle.loads(pickle.dumps(p))
    assert (type(loaded), loaded.dtype, loaded.requires_grad, loaded.note) == (type(p), mt.bfloat16, True, "kept")


@pytest.mark.parametrize("recorded", [False, True])
def test_a_write_costs_what_it_touches(recorded, backend):
    buffer, row = mt.zeros(1000, 1000), mt.ones(1000, requires_grad=recorded)
    buffer[0] = row
    address = lambda: backend.to_numpy(storage_of(buffer).box[0]).ctypes.data
    before, view = address(), buffer[:5]
    buffer[1] = buffer[0]
    buffer[2] += row
    buffer[[3, 4]] = row
    buffer.index_add_(0, mt.tensor([4]), buffer[:1])
    assert address() == before and view[:, 0].tolist() == [1, 1, 1, 1, 2]


def test_backward_through_slices_allocates_one_buffer(backend):
    class Counting(Decorator):
        elements = 0

        def intercept(self, op, args):
            result = super().intercept(op, args)
            if op.name in ("full", "add", "copy", "concat") or (op.parameters[-1] == "overwrite" and not args[-1]):
                Counting.elements += np.prod(result.shape)
            return result

    with mt.use_backend(Counting(backend)):
        x, out = mt.ones(200, 10, requires_grad=True), mt.zeros(200, 10)
        for t in range(200):
            out[t] = x[t] * 2
        out.sum().backward()
    assert all_equal(x.grad, 2) and Counting.elements < 10 * x.numel()


def test_a_refused_write_changes_nothing():
    x = mt.arange(4.0)
    for write in (lambda: x.__setitem__([0, 9], 1), lambda: x.add_(mt.ones(3)), lambda: x.long().mul_(0.5)):
        with pytest.raises((IndexError, RuntimeError)):
            write()
    assert x.tolist() == [0, 1, 2, 3]


def test_views_leave_nothing_behind():
    x = mt.zeros(4)
    tracemalloc.start()
    for _ in range(5000):
        x[1:]
    assert tracemalloc.get_traced_memory()[0] < 20_000
    tracemalloc.stop()


def test_random_programs_agree_with_writes_that_always_copy(backend):
    class AlwaysPinned(Decorator):
        protocol = 2

        def is_exclusive(self, box):
            return False

    for seed in range(60):
        in_place = run_program(mt, seed)
        with mt.use_backend(AlwaysPinned(backend)):
            for got, want in zip(in_place, run_program(mt, seed), strict=True):
                np.testing.assert_array_equal(got, want, f"seed {seed}")


@pytest.mark.parametrize(("side", "seeds"), [(4, 100), (72, 30), (192, 10)])
def test_random_programs_give_the_same_whether_or_not_their_writes_meet_pins(side, seeds, monkeypatch):
    claim, met = Storage.claim, Counter()

    def counting(storage, device):
        claimed = claim(storage, device)
        met["moved"] += not claimed
        return claimed

    for seed in range(seeds):
        guarded = run_program(mt, seed, 20, side, guarded=True)
        with monkeypatch.context() as patch:
            patch.setattr(Storage, "claim", counting)
            patch.setattr(Loan, "keep", lambda loan, device, keep=Loan.keep: (met.update(["kept"]), keep(loan, device)))
            pinning = run_program(mt, seed, 20, side)
        for got, want in zip(pinning, guarded, strict=True):
            np.testing.assert_allclose(got, want, 1e-12, err_msg=f"seed {seed}")
    assert met["moved"] > seeds and met["kept"] > seeds / 2
