import copy
import importlib
import io
import math

import numpy as np
import pytest
import torch

import minitorch_backends as mt
from tests.peers.harness import assert_same, both_refuse, floats

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

OPTIMIZERS = [
    *((name, {}) for name in ("SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta")),
    ("SGD", {"lr": 0.1, "weight_decay": 0.1, "maximize": True}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.7), "eps": 0.01, "weight_decay": 0.2, "maximize": True}),
    ("Adam", {"lr": 0.1, "betas": (0.0, 0.0), "weight_decay": 0.2, "decoupled_weight_decay": True}),
    ("Adam", {"lr": 0.1, "betas": (0.9, 0.5), "amsgrad": True, "weight_decay": 0.2, "maximize": True}),
    ("AdamW", {"lr": 0.1, "betas": (0.9, 0.5), "amsgrad": True, "weight_decay": 0.2}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.3, "maximize": True, "foreach": True}),
    ("RMSprop", {"alpha": 0.8, "eps": 0.01, "momentum": 0.7, "centered": True, "weight_decay": 0.1, "maximize": True}),
    ("RMSprop", {"centered": True}),
    ("Adagrad", {"lr": 0.2, "lr_decay": 0.3, "initial_accumulator_value": 0.5, "weight_decay": 0.1, "maximize": True}),
    ("Adadelta", {"lr": 2.0, "rho": 0.5, "eps": 0.01, "weight_decay": 0.1, "maximize": True}),
    *((name, {}) for name in ("Adamax", "NAdam", "RAdam", "ASGD", "Rprop")),
    ("Adamax", {"lr": 0.1, "betas": (0.5, 0.7), "eps": 0.01, "weight_decay": 0.2, "maximize": True}),
    ("NAdam", {"lr": 0.1, "betas": (0.8, 0.7), "weight_decay": 0.2, "momentum_decay": 2.0, "maximize": True}),
    ("NAdam", {"lr": 0.1, "eps": 0.01, "weight_decay": 0.2, "decoupled_weight_decay": True}),
    ("RAdam", {"lr": 0.1, "betas": (0.5, 0.9), "eps": 0.01, "weight_decay": 0.2, "maximize": True}),
    ("RAdam", {"lr": 0.1, "weight_decay": 0.2, "decoupled_weight_decay": True}),
    ("ASGD", {"lr": 0.1, "lambd": 0.3, "alpha": 0.5, "t0": 1, "weight_decay": 0.2, "maximize": True}),
    ("Rprop", {"lr": 0.1, "etas": (0.3, 1.5), "step_sizes": (0.02, 0.2), "maximize": True}),
]
SHAPES = [(5, 7), (), (0, 3), (33,), (4, 3)]


def build(T, name, options, dtype="float32"):
    params = [T.tensor(floats(*shape)).to(getattr(T, dtype)) for shape in SHAPES]
    params[-1] = params[-1].t()
    params = [param.requires_grad_() for param in params]
    return params, getattr(T.optim, name)([{"params": params[:2], "lr": 0.05}, {"params": params[2:]}], **options)


def train(T, params, optimizer, steps):
    for step in steps:
        optimizer.zero_grad()
        # The second parameter misses every third step.
        used = [param for n, param in enumerate(params) if n != 1 or step % 3]
        sum((p.sin() * T.tensor(floats(*p.shape, seed=step)).to(p.dtype)).sum() for p in used).backward()
        optimizer.step()


def sorted_state(optimizer):
    state = optimizer.state_dict()
    return {n: dict(sorted(state["state"][n].items())) for n in sorted(state["state"])}, state["param_groups"]


def converted(value, T):
    if isinstance(value, dict):
        return {key: converted(item, T) for key, item in value.items()}
    if isinstance(value, list):
        return [converted(item, T) for item in value]
    return T.tensor(value.detach().numpy()) if isinstance(value, mt.Tensor | torch.Tensor) else value


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_parameters_and_state(name, options, dtype, host_backend):
    results = []
    for T in (mt, torch):
        params, optimizer = build(T, name, options, dtype)
        train(T, params, optimizer, range(7))
        results.append((params, sorted_state(optimizer)))
    assert_same(*results)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ["SGD", "Adam", "RMSprop", "Adagrad", "Adadelta"])
def test_half_precision(name, dtype):
    results = []
    for T in (mt, torch):
        params, optimizer = build(T, name, {"momentum": 0.5} if name == "SGD" else {"eps": 0.01}, dtype)
        train(T, params, optimizer, range(2))
        results.append(params)
    assert_same(*results)


@pytest.mark.parametrize(("first", "second"), [(mt, torch), (torch, mt)])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS[6:])
def test_training_continues_in_the_other_framework(name, options, first, second):
    params, optimizer = build(first, name, options)
    train(first, params, optimizer, range(3))
    others, other = build(second, name, {})
    for param, source in zip(others, params, strict=True):
        param.data.copy_(converted(source, second))
    other.load_state_dict(converted(optimizer.state_dict(), second))
    train(first, params, optimizer, range(3, 6))
    train(second, others, other, range(3, 6))
    assert_same(*((params, others) if first is mt else (others, params)))


@pytest.mark.parametrize(
    ("name", "options", "shapes"),
    [
        ("Adafactor", {}, [(5, 7), (), (2, 3, 4), (9,)]),
        ("Adafactor", {"lr": 0.6, "eps": (0.3, 2.0), "d": 1.1, "weight_decay": 0.1, "maximize": True}, [(5, 7), (9,)]),
        ("Muon", {"lr": 0.1}, [(5, 7), (7, 3)]),
        ("Muon", {"lr": 0.1, "nesterov": False, "ns_steps": 2, "adjust_lr_fn": "match_rms_adamw"}, [(5, 7), (7, 3)]),
    ],
)
def test_optimizers_of_whole_matrices(name, options, shapes):
    params = {T: [T.tensor(floats(*shape), requires_grad=True) for shape in shapes] for T in (mt, torch)}
    optimizers = {T: getattr(T.optim, name)(params[T], **options) for T in params}
    # Muon works in bfloat16, where one other rounding shows in the third digit.
    limits = {"tolerance": (1e-2, 5e-3)} if name == "Muon" else {}
    for steps in (range(1, 3), range(3, 5)):
        for T, optimizer in optimizers.items():
            train(T, params[T], optimizer, steps)
        assert_same(*((params[T], sorted_state(optimizers[T])) for T in params), **limits)
        states = {T: converted(optimizers[other].state_dict(), T) for T, other in ((mt, torch), (torch, mt))}
        for T, optimizer in optimizers.items():
            optimizer.load_state_dict(states[T])


def test_hooks_run_in_the_same_order_with_the_same_arguments():
    def run(T):
        optimizer, seen = two_groups(T), []
        everywhere = importlib.import_module(f"{T.__name__}.optim.optimizer")
        note = lambda name, result=None: lambda _, *rest: seen.append((name, [len(x) for x in rest])) or result
        handles = [
            optimizer.register_step_pre_hook(note("pre", ((optimizer,), {"closure": lambda: 7}))),
            optimizer.register_step_post_hook(note("post")),
            everywhere.register_optimizer_step_pre_hook(note("all pre")),
            everywhere.register_optimizer_step_post_hook(note("all post")),
        ]
        for moment in ("state_dict_pre", "state_dict_post", "load_state_dict_pre", "load_state_dict_post"):
            register = getattr(optimizer, f"register_{moment}_hook")
            handles += [register(note(f"{moment} {n}"), prepend=n == 1) for n in range(3)]
        handles.append(optimizer.register_state_dict_post_hook(lambda _, state: state | {"extra": 1}))
        for _ in range(2):
            try:
                seen.append(optimizer.step())
                optimizer.load_state_dict(optimizer.state_dict())
            finally:
                for handle in handles:
                    handle.remove()
        return seen

    assert run(mt) == run(torch)


@pytest.mark.parametrize("use_buffers", [False, True])
@pytest.mark.parametrize("kind", [None, "swa_avg", "ema_avg", "ema_multi_avg"])
def test_averaged_models(kind, use_buffers):
    def run(T):
        swa, model = T.optim.swa_utils, T.nn.Sequential(T.nn.Linear(3, 4), T.nn.BatchNorm1d(4))
        options = {f"{kind[4:]}_fn": getattr(swa, f"get_{kind}_fn")(*[0.7] * ("ema" in kind))} if kind else {}
        mean = swa.AveragedModel(model, use_buffers=use_buffers, **options)
        batches = [T.tensor(floats(6, 3, seed=seed)) for seed in range(4)]
        for seed, batch in enumerate(batches):
            for param in model.parameters():
                param.data.copy_(T.tensor(floats(*param.shape, seed=seed)))
            model(batch)
            mean.update_parameters(model)
        before = copy.deepcopy(dict(mean.state_dict()))
        swa.update_bn([(batch, None) for batch in batches], mean.eval())
        return before, dict(mean.state_dict()), mean(batches[0]).detach(), mean.module[1].momentum

    assert_same(run(mt), run(torch))


def test_swapping_in_other_parameters():
    def run(T):
        params, optimizer = build(T, "Adam", {})
        train(T, params, optimizer, range(1, 3))
        others, state = build(T, "Adam", {})[0], copy.deepcopy(optimizer.state_dict())
        with T.optim.swap_in_optimizer_params_and_state(optimizer, dict(enumerate(others)), state):
            train(T, others, optimizer, range(3, 5))
        return params, others, sorted_state(optimizer), [dict(sorted(state["state"][n].items())) for n in range(5)]

    assert_same(run(mt), run(torch))


def rosenbrock(x, y):
    return ((1 - x) ** 2 + 100 * (y - x**2) ** 2).sum()


OBJECTIVES = [
    rosenbrock,
    lambda x, y: (1e-3 * ((x - 50) ** 2 + (y + x / 3) ** 2)).sum(),
    lambda x, y: ((5 * x).sin() + x**4 + (y**2 + 0.01).sqrt()).sum(),
    lambda x, y: (x * 0).sum(),
]


def lbfgs_run(T, objective, options, state=None, start=None):
    start = start or [floats(3, dtype=np.float64), floats(1, 3, dtype=np.float64), np.zeros(())]
    params = [T.tensor(values, requires_grad=True) for values in start]
    optimizer, losses = T.optim.LBFGS(params, **options), []
    if state:
        optimizer.load_state_dict(state)

    def closure():
        optimizer.zero_grad()
        losses.append(objective(*params[:2]))
        losses[-1].backward()
        return losses[-1]

    returned = [optimizer.step(closure) for _ in range(3)]
    return optimizer, (params, returned, losses)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.1, "max_iter": 3},
        {"lr": 0.1, "max_iter": 6, "max_eval": 3, "history_size": 2},
        {"max_iter": 8, "line_search_fn": "strong_wolfe"},
        {"max_iter": 1, "line_search_fn": "strong_wolfe"},
        {"lr": 30, "max_iter": 8, "history_size": 3, "line_search_fn": "strong_wolfe"},
        {"lr": 1e-3, "max_iter": 6, "line_search_fn": "strong_wolfe", "tolerance_grad": 0.01, "tolerance_change": 1e-4},
    ],
)
def test_lbfgs_evaluates_the_same_points(objective, options):
    assert_same(*(lbfgs_run(T, objective, options)[1] for T in (mt, torch)), tolerance=(1e-5, 1e-7))


@pytest.mark.parametrize(("first", "second"), [(mt, torch), (torch, mt)])
def test_lbfgs_continues_in_the_other_framework(first, second):
    options = {"max_iter": 3, "line_search_fn": "strong_wolfe"}
    optimizer, (params, _, _) = lbfgs_run(first, rosenbrock, options)
    start = [param.detach().numpy().copy() for param in params]
    runs = {T: lbfgs_run(T, rosenbrock, {}, converted(optimizer.state_dict(), T), start)[1] for T in (first, second)}
    assert_same(runs[mt], runs[torch], tolerance=(1e-6, 1e-8))


def nested(S, o, **_):
    inner = S.SequentialLR(o, [S.ConstantLR(o, 0.5, 2), S.StepLR(o, 2, 0.5)], [3])
    return S.SequentialLR(o, [inner, S.ExponentialLR(o, 0.9)], [9])


def averaging(S):
    return (mt if S is mt.optim.lr_scheduler else torch).optim.swa_utils


SCHEDULES = [
    lambda S, o, **k: S.StepLR(o, 3, 0.5, **k),
    lambda S, o, **k: S.MultiStepLR(o, [0, 7, 2, 7, 6], 0.5, **k),
    lambda S, o, **k: S.ExponentialLR(o, 0.8, **k),
    lambda S, o, **k: S.ConstantLR(o, 0.25, 4, **k),
    lambda S, o, **k: S.ConstantLR(o, 0.25, 6, **k),
    lambda S, o, **k: S.LinearLR(o, **k),
    lambda S, o, **k: S.LinearLR(o, 1.0, 0.0, 8, **k),
    lambda S, o, **k: S.CosineAnnealingLR(o, 4, 0.01, **k),
    lambda S, o, **k: S.CosineAnnealingLR(o, 1, **k),
    lambda S, o, **k: S.LambdaLR(o, lambda epoch: 1 / (1 + epoch), **k),
    lambda S, o, **k: S.LambdaLR(o, [lambda epoch: math.cos(epoch), lambda epoch: 0.9**epoch], **k),
    lambda S, o, **k: S.OneCycleLR(o, 0.5, total_steps=14, **k),
    lambda S, o, **k: S.OneCycleLR(o, 0.5, 14, cycle_momentum=False, div_factor=3, final_div_factor=7, **k),
    lambda S, o, **k: S.OneCycleLR(
        o, [0.5, 0.2], None, 2, 7, 0.4, "linear", True, [0.5, 0.6], 0.8, three_phase=True, **k
    ),
    lambda S, o, **_: S.SequentialLR(o, [S.LinearLR(o, 0.1, total_iters=3), S.CosineAnnealingLR(o, 8)], [3]),
    lambda S, o, **_: S.SequentialLR(
        o, [S.ConstantLR(o, 0.5, 9), S.LambdaLR(o, lambda epoch: 2 + epoch), S.MultiStepLR(o, [2])], [2, 6]
    ),
    lambda S, o, **_: S.SequentialLR(o, [S.LinearLR(o), S.ExponentialLR(o, 0.5)], [0]),
    nested,
    lambda S, o, **k: S.MultiplicativeLR(o, [lambda epoch: 0.9, lambda epoch: 1 + 1 / (1 + epoch)], **k),
    lambda S, o, **k: S.PolynomialLR(o, 9, 2.0, **k),
    lambda S, o, **k: S.CyclicLR(o, 0.01, [0.5, 0.2], 3, **k),
    lambda S, o, **k: S.CyclicLR(o, [0.1, 0.2], 0.5, 2, 3, "triangular2", base_momentum=[0.1, 0.2], **k),
    lambda S, o, **k: S.CyclicLR(o, 0.01, 0.5, 2, 0, "exp_range", 0.9, cycle_momentum=False, **k),
    lambda S, o, **k: S.CyclicLR(o, 0.01, 0.5, 2, scale_fn=lambda step: 1 / (1 + step), scale_mode="iterations", **k),
    lambda S, o, **k: S.CosineAnnealingWarmRestarts(o, 4, eta_min=0.01, **k),
    lambda S, o, **k: S.CosineAnnealingWarmRestarts(o, 4, 2, **k),
    lambda S, o, **_: S.ChainedScheduler([S.ConstantLR(o, 0.5, 3), S.ExponentialLR(o, 0.9), S.PolynomialLR(o, 20)]),
    lambda S, o, **_: S.SequentialLR(o, [S.LinearLR(o), S.CosineAnnealingWarmRestarts(o, 2, 2)], [3]),
    lambda S, o, **k: averaging(S).SWALR(o, [0.05, 0.2], 7, **k),
    lambda S, o, **k: averaging(S).SWALR(o, 0.3, 4, "linear", **k),
    lambda S, o, **k: averaging(S).SWALR(o, 0.3, 0, **k),
]


def two_groups(T, name="SGD"):
    groups = [{"params": [T.ones(1, requires_grad=True)], "lr": lr} for lr in (0.1, 0.7)]
    return getattr(T.optim, name)(groups)


def options_of(optimizer):
    return [dict(sorted(copy.deepcopy(group).items())) for group in optimizer.state_dict()["param_groups"]]


def history(optimizer, *schedulers, steps=14):
    seen = []
    for _ in range(steps):
        seen.append((options_of(optimizer), [scheduler.get_last_lr() for scheduler in schedulers]))
        for scheduler in schedulers:
            scheduler.step()
    return seen


@pytest.mark.parametrize("make", SCHEDULES)
class TestSchedule:
    @pytest.mark.parametrize("name", ["SGD", "Adam"])
    def test_alone(self, make, name):
        def run(T):
            optimizer = two_groups(T, name)
            return history(optimizer, make(T.optim.lr_scheduler, optimizer))

        assert_same(run(mt), run(torch))

    def test_beside_another(self, make):
        def run(T):
            optimizer, S = two_groups(T), T.optim.lr_scheduler
            return history(optimizer, make(S, optimizer), S.StepLR(optimizer, 5, 0.3))

        assert_same(run(mt), run(torch))

    def test_resumed_by_last_epoch(self, make):
        def run(T):
            optimizer, S = two_groups(T), T.optim.lr_scheduler
            history(optimizer, make(S, optimizer), steps=6)
            return history(optimizer, make(S, optimizer, last_epoch=5), steps=6)

        assert_same(run(mt), run(torch))

    def test_resumed_from_a_pytorch_checkpoint(self, make):
        theirs, ours, file = two_groups(torch), two_groups(mt), io.BytesIO()
        saved, loaded = make(torch.optim.lr_scheduler, theirs), make(mt.optim.lr_scheduler, ours)
        history(theirs, saved, steps=5)
        torch.save([theirs.state_dict(), saved.state_dict()], file)
        for target, state in zip((ours, loaded), mt.load(io.BytesIO(file.getvalue())), strict=True):
            target.load_state_dict(state)
        assert_same(history(ours, loaded, steps=8), history(theirs, saved, steps=8))


@pytest.mark.parametrize("growth", [1, 2])
def test_warm_restarts_between_epochs(growth):
    def run(T):
        scheduler = T.optim.lr_scheduler.CosineAnnealingWarmRestarts(two_groups(T), 3, growth)
        return [scheduler.step(epoch) or scheduler.get_last_lr() for epoch in (0.5, 3, 8.75, None, 26.2, 1, None)]

    assert_same(run(mt), run(torch))


@pytest.mark.parametrize("make", [*SCHEDULES[:14], *SCHEDULES[18:24]])
def test_stepping_to_a_given_epoch(make):
    def run(T):
        scheduler = make(T.optim.lr_scheduler, two_groups(T))
        return [scheduler.step(epoch) or scheduler.get_last_lr() for epoch in (3, 11, 0, 7, None)]

    assert_same(run(mt), run(torch))


@pytest.mark.parametrize(
    "options",
    [
        {"patience": 1},
        {"patience": 0, "factor": 0.5, "cooldown": 2, "min_lr": [0.03, 0.0]},
        {"mode": "max", "patience": 1, "threshold": 0.3, "eps": 0.02},
        {"mode": "max", "patience": 2, "threshold": 0.3, "threshold_mode": "abs", "min_lr": 0.01},
        {"patience": 2, "threshold": 0.3, "threshold_mode": "abs"},
    ],
)
def test_plateau(options):
    def run(T):
        scheduler = T.optim.lr_scheduler.ReduceLROnPlateau(two_groups(T), **options)
        metrics = [*floats(20).cumsum().tolist(), math.nan, T.tensor(1.0)]
        rates = [scheduler.step(metric) or scheduler.get_last_lr() for metric in metrics]
        return rates, dict(sorted(scheduler.state_dict().items()))

    assert_same(run(mt), run(torch))


@pytest.mark.parametrize(
    "make",
    [
        lambda T, p: T.optim.SGD([]),
        lambda T, p: T.optim.SGD(p),
        lambda T, p: T.optim.SGD([1.0]),
        lambda T, p: T.optim.SGD([p * 2]),
        lambda T, p: T.optim.SGD([{"params": [p]}, {"params": [p]}]),
        lambda T, p: T.optim.SGD([p], lr=-1),
        lambda T, p: T.optim.SGD([p], nesterov=True),
        lambda T, p: T.optim.Adam([p], betas=(0.9, 1.0)),
        lambda T, p: T.optim.AdamW([p], eps=-1),
        lambda T, p: T.optim.RMSprop([p], alpha=-1),
        lambda T, p: T.optim.Adagrad([p], lr_decay=-1),
        lambda T, p: T.optim.Adadelta([p], rho=2),
        lambda T, p: T.optim.LBFGS([{"params": [p]}, {"params": [T.ones(1)]}]),
        lambda T, p: T.optim.SGD([p]).load_state_dict(two_groups(T).state_dict()),
        lambda T, p: T.optim.lr_scheduler.StepLR(p, 1),
        lambda T, p: T.optim.lr_scheduler.LinearLR(two_groups(T), 0.0),
        lambda T, p: T.optim.lr_scheduler.LambdaLR(two_groups(T), [abs]),
        lambda T, p: T.optim.lr_scheduler.OneCycleLR(two_groups(T), 0.1),
        lambda T, p: T.optim.lr_scheduler.OneCycleLR(two_groups(T, "Adagrad"), 0.1, 10),
        lambda T, p: history(o := two_groups(T), T.optim.lr_scheduler.OneCycleLR(o, 0.1, 10), steps=11),
        lambda T, p: T.optim.lr_scheduler.ReduceLROnPlateau(two_groups(T), factor=1.0),
        lambda T, p: T.optim.Adamax([p], betas=(1.0, 0.5)),
        lambda T, p: T.optim.NAdam([p], momentum_decay=-1),
        lambda T, p: T.optim.Rprop([p], etas=(1.2, 0.5)),
        lambda T, p: T.optim.SparseAdam([p], eps=0),
        lambda T, p: T.optim.Adafactor([p], d=0.5),
        lambda T, p: T.optim.Muon([p]),
        lambda T, p: T.optim.Muon([T.ones(2, 2)], adjust_lr_fn="other"),
        lambda T, p: T.optim.lr_scheduler.MultiplicativeLR(two_groups(T), 0.5),
        lambda T, p: T.optim.lr_scheduler.CyclicLR(two_groups(T), 0.1, 0.2, mode="square"),
        lambda T, p: T.optim.lr_scheduler.CyclicLR(two_groups(T, "Adagrad"), 0.1, 0.2),
        lambda T, p: T.optim.lr_scheduler.CosineAnnealingWarmRestarts(two_groups(T), 2.5),
        lambda T, p: T.optim.lr_scheduler.CosineAnnealingWarmRestarts(two_groups(T), 2).step(-1),
        lambda T, p: T.optim.lr_scheduler.ChainedScheduler([]),
        lambda T, p: T.optim.swa_utils.SWALR(two_groups(T), 0.1, -1),
        lambda T, p: T.optim.swa_utils.get_ema_multi_avg_fn(1.5),
    ],
)
def test_refusals(make):
    both_refuse(lambda T: make(T, T.ones(2, requires_grad=True)))
