import copy
import io
import math
import pickle

import numpy as np
import pytest

import minitorch_backends as mt
from minitorch_backends.optim import lr_scheduler

MAKERS = {
    "sgd": lambda params: mt.optim.SGD(params, 0.05, momentum=0.8),
    "adam": lambda params: mt.optim.Adam(params, 0.1),
    "amsgrad": lambda params: mt.optim.AdamW(params, 0.1, amsgrad=True),
    "rmsprop": lambda params: mt.optim.RMSprop(params, 0.02, momentum=0.5, centered=True),
    "adagrad": lambda params: mt.optim.Adagrad(params, 0.5),
    "adadelta": lambda params: mt.optim.Adadelta(params, eps=0.01),
    "adamax": lambda params: mt.optim.Adamax(params, 0.2),
    "nadam": lambda params: mt.optim.NAdam(params, 0.2),
    "radam": lambda params: mt.optim.RAdam(params, 0.2, (0.8, 0.9)),
    "asgd": lambda params: mt.optim.ASGD(params, 0.1, t0=1),
    "rprop": lambda params: mt.optim.Rprop(params),
    "lbfgs": lambda params: mt.optim.LBFGS(params, max_iter=2, max_eval=9, line_search_fn="strong_wolfe"),
}
every_optimizer = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


def descend(optimizer, steps):
    [param] = optimizer.param_groups[0]["params"]

    def closure():
        optimizer.zero_grad()
        loss = (param - 1).cosh().sum()
        loss.backward()
        return loss

    for _ in range(steps):
        optimizer.step(closure)
    return param.tolist()


def start():
    return mt.linspace(-1, 2, 5).requires_grad_()


@every_optimizer
def test_finds_the_minimum(make, host_backend):
    assert descend(make([start()]), 100) == pytest.approx([1.0] * 5, abs=0.05)


@every_optimizer
def test_resuming_from_a_file_a_pickle_or_a_copy_is_exact(make):
    optimizer, file = make([param := start()]), io.BytesIO()
    descend(optimizer, 2)
    mt.save(optimizer.state_dict(), file)
    resumed = [pickle.loads(pickle.dumps(optimizer)), copy.deepcopy(optimizer)]
    for state in (mt.load(io.BytesIO(file.getvalue())), optimizer.state_dict()):
        resumed.append(make([param.detach().clone().requires_grad_()]))
        resumed[-1].load_state_dict(state)
    want = descend(optimizer, 2)
    assert [descend(other, 2) for other in resumed] == [want] * 4


@every_optimizer
def test_views_and_numpy_see_the_update(make):
    memory = np.zeros((2, 3), np.float32)
    whole = mt.from_numpy(memory).requires_grad_()
    column = mt.zeros(3, 2)[:, 1].requires_grad_()
    for param, seen in ((whole, memory), (column, column.detach())):
        assert descend(make([param]), 2) == seen.tolist() != mt.zeros_like(param).tolist()


@every_optimizer
def test_a_step_does_not_spoil_a_graph_that_is_still_alive(make):
    param = start()
    loss, want = (param * param).sum(), (2 * param).tolist()
    descend(make([param]), 1)
    assert mt.autograd.grad(loss, param)[0].tolist() == want


def test_the_fused_update_is_in_place():
    param = mt.zeros(1000, requires_grad=True)
    optimizer = mt.optim.Adam([param])
    addresses = {descend(optimizer, 1) and param._read().inner.ctypes.data for _ in range(4)}
    assert len(addresses) == 1


def test_sgd_by_hand():
    param = mt.tensor([1.0], requires_grad=True)
    optimizer = mt.optim.SGD([("weight", param)], lr=mt.tensor(0.5), momentum=0.5, dampening=0.5)
    for want in (0.0, -1.0):
        param.grad = mt.tensor([2.0])
        optimizer.step()
        assert (param.item(), param.grad.item()) == (want, 2.0)
    assert optimizer.state_dict()["param_groups"][0]["param_names"] == ["weight"]
    grad = param.grad
    optimizer.zero_grad(set_to_none=False)
    assert param.grad is grad and grad.item() == 0


@pytest.mark.parametrize("name", ["sgd", "adam"])
@pytest.mark.parametrize("new", [lambda: mt.zeros(100_000), lambda: mt.zeros(5, dtype=mt.float64)])
def test_stale_state_never_reaches_a_kernel(name, new):
    optimizer = MAKERS[name]([param := start()])
    descend(optimizer, 1)
    param.data = new()
    with pytest.raises(RuntimeError, match=r"must match.*\[5\]"):
        descend(optimizer, 1)
    assert not param.any()


def test_state_of_another_model_is_refused_and_changes_nothing():
    ours, other = mt.optim.Adam([start()], lr=0.5), mt.optim.Adam([mt.zeros(7, requires_grad=True)])
    descend(other, 1)
    with pytest.raises(ValueError, match=r"'exp_avg' of parameter 0 has shape \[7\].*\[5\]"):
        ours.load_state_dict(other.state_dict())
    assert not ours.state and ours.param_groups[0]["lr"] == 0.5


def test_unsupported_and_bad_options():
    with pytest.raises(NotImplementedError, match="Adam: differentiable"):
        mt.optim.Adam([start()], differentiable=True)
    with pytest.raises(ValueError, match="SGD: lr must be at least 0, got nan"):
        mt.optim.SGD([{"params": [start()], "lr": math.nan}])
    with pytest.raises(TypeError, match="LBFGS: step needs a closure"):
        mt.optim.LBFGS([start()]).step()


def test_the_line_search_backs_away_from_nan():
    x = mt.tensor([3.0], dtype=mt.float64, requires_grad=True)
    optimizer = mt.optim.LBFGS([x], lr=50, max_iter=50, max_eval=200, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        (loss := (x - x.log()).sum()).backward()
        return loss

    optimizer.step(closure)
    assert x.item() == pytest.approx(1, abs=1e-3)


def test_an_optimizer_and_a_schedule_of_ones_own():
    class Sign(mt.optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {"lr": 1.0})

        @mt.no_grad()
        def step(self):
            for group in self.param_groups:
                for param in group["params"]:
                    param.sub_(param.grad.sign(), alpha=group["lr"])

    class Harmonic(lr_scheduler.LRScheduler):
        def get_lr(self):
            return [base / (1 + self.last_epoch) for base in self.base_lrs]

    param = mt.zeros((), requires_grad=True)
    schedule = Harmonic(optimizer := Sign([param]))
    param.backward()
    for _ in range(3):
        optimizer.step()
        schedule.step()
    assert param.item() == pytest.approx(-(1 + 1 / 2 + 1 / 3))


def test_a_warm_up_and_decay_survives_a_file():
    def make():
        optimizer = mt.optim.SGD([start()], lr=1.0)
        parts = [lr_scheduler.LinearLR(optimizer, 0.25, total_iters=3), lr_scheduler.MultiStepLR(optimizer, [2], 0.5)]
        return optimizer, lr_scheduler.SequentialLR(optimizer, parts, [3])

    rates, (optimizer, schedule) = [], make()
    for _ in range(7):
        rates.append(optimizer.param_groups[0]["lr"])
        schedule.step()
        mt.save([optimizer.state_dict(), schedule.state_dict()], file := io.BytesIO())
        optimizer, schedule = make()
        for target, state in zip((optimizer, schedule), mt.load(io.BytesIO(file.getvalue())), strict=True):
            target.load_state_dict(state)
    assert rates == pytest.approx([0.25, 0.5, 0.75, 1, 1, 0.5, 0.5])


@pytest.mark.parametrize("last_epoch", range(8))
def test_a_sequence_resumed_by_last_epoch_goes_on_as_it_would_have(last_epoch):
    def rates(last_epoch):
        optimizer, S = mt.optim.SGD([start()], lr=0.5), lr_scheduler
        chain = S.ChainedScheduler([S.ConstantLR(optimizer, 0.5, 1), S.ExponentialLR(optimizer, 0.5)])
        parts = [S.ConstantLR(optimizer, 0.1, 2), chain, S.CosineAnnealingWarmRestarts(optimizer, 2)]
        schedule = S.SequentialLR(optimizer, parts, [2, 5], last_epoch)
        return [(optimizer.param_groups[0]["lr"], schedule.step())[0] for _ in range(last_epoch + 1, 9)]

    assert rates(-1) == pytest.approx([0.05, 0.05, 0.25, 0.25, 0.125, 0.5, 0.25, 0.5, 0.25])
    assert rates(last_epoch) == rates(-1)[last_epoch + 1 :]


def test_hooks_run_once_for_a_step_that_calls_its_parents_and_stay_out_of_copies():
    class Wrapped(mt.optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    optimizer, calls = Wrapped([start()]), []
    optimizer.register_step_post_hook(lambda *_: calls.append(1))
    descend(optimizer, 2)
    descend(copy.deepcopy(optimizer), 2)
    assert len(calls) == 2


def test_growing_restarts_resume_in_the_right_cycle():
    optimizer = mt.optim.SGD([{"params": [start()], "initial_lr": 1.0}])
    # The cycles start at epochs 0, 3 and 9, so epoch 15 is half way through the third.
    assert lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 3, 2, last_epoch=14).get_last_lr() == pytest.approx(
        [0.5]
    )
