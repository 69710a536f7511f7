"""Parametrizations, pruning, fusing and the other tools of `nn.utils`, against PyTorch."""

import copy
import importlib
import pickle

import numpy as np
import pytest
import torch

import minitorch_backends as mt
from tests.peers.test_module_hooks import failure

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def numbers(T, *shape, seed=0):
    return T.tensor(np.random.default_rng(seed).normal(size=shape))


def filled(T, module):
    """In float64, with the same values in both libraries."""
    for seed, tensor in enumerate(module.double().state_dict().values()):
        if tensor.is_floating_point():
            tensor.copy_(numbers(T, *tensor.shape, seed=seed + 1))
    return module


def pruning(T):
    return importlib.import_module(f"{T.__name__}.nn.utils.prune")


def assert_same(ours, theirs):
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()))
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, torch.Tensor):
        assert ours.requires_grad == theirs.requires_grad
        np.testing.assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), 1e-7, 1e-9, strict=True)
    else:
        assert ours == theirs


def agree(run):
    assert_same(run(mt), run(torch))


def trained(T, module, shape):
    optimizer, outputs = T.optim.SGD(module.parameters(), lr=0.05), []
    for step in range(2):
        optimizer.zero_grad()
        outputs.append(module(numbers(T, *shape, seed=step)))
        outputs[-1].sin().sum().backward()
        optimizer.step()
    return outputs, module.eval()(numbers(T, *shape)), copy.deepcopy(module.state_dict())


LAYERS = {
    "tall": (lambda nn: nn.Linear(3, 5), (2, 3)),
    "wide": (lambda nn: nn.Linear(5, 3), (2, 5)),
    "square": (lambda nn: nn.Linear(3, 3), (2, 3)),
    "transposed": (lambda nn: nn.ConvTranspose1d(2, 4, 3), (2, 2, 4)),
}
WRAPPERS = [
    *[(f"{old}weight_norm", {"dim": dim}) for old in ("", "parametrizations.") for dim in (0, 1, -1, None)],
    *[(f"{old}weight_norm", {"name": "bias"}) for old in ("", "parametrizations.")],
    *[(f"{old}spectral_norm", {"n_power_iterations": n}) for old in ("", "parametrizations.") for n in (1, 3)],
    ("parametrizations.spectral_norm", {"name": "bias", "dim": 0}),
    *[
        ("parametrizations.orthogonal", {"orthogonal_map": kind, "use_trivialization": base})
        for kind in (None, "cayley", "matrix_exp", "householder")
        for base in (True, False)
    ],
]


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(("path", "options"), WRAPPERS, ids=str)
def test_normalised_weights_start_train_and_unwrap_alike(layer, path, options):
    (make, shape), (home, _, function), name = LAYERS[layer], path.rpartition("."), options.get("name", "weight")
    ours, theirs = (
        getattr(T.nn.utils.parametrizations if home else T.nn.utils, function)(filled(T, make(T.nn)), **options)
        for T in (mt, torch)
    )
    if function != "spectral_norm":  # whose vectors start at random
        assert_same(getattr(ours, name), getattr(theirs, name))
    ours.load_state_dict({key: mt.tensor(value.numpy()) for key, value in theirs.state_dict().items()})
    assert repr(ours) == repr(theirs) and ours.state_dict()._metadata == theirs.state_dict()._metadata

    def run(T):
        module = ours if T is mt else theirs
        seen = trained(T, module, shape)
        remove = T.nn.utils.parametrize.remove_parametrizations if home else getattr(T.nn.utils, f"remove_{function}")
        remove(module, name)
        return seen, dict(module.named_parameters()), type(module).__name__, len(module._forward_pre_hooks)

    agree(run)


def test_spectral_norm_finds_the_norm_by_itself():
    mt.manual_seed(0)
    layer = mt.nn.utils.parametrizations.spectral_norm(filled(mt, mt.nn.Linear(4, 3)))
    assert mt.linalg.matrix_norm(layer.weight, 2).item() == pytest.approx(1, 1e-3)


def test_older_state_dicts_load():
    def run(T):
        utils, x = T.nn.utils, numbers(T, 2, 3)
        new = utils.parametrizations.weight_norm(T.nn.Linear(3, 2).double())
        new.load_state_dict(filled(T, utils.weight_norm(T.nn.Linear(3, 2))).state_dict())
        spectral, weight = utils.spectral_norm(T.nn.Linear(3, 4, False).double()).eval(), numbers(T, 4, 3)
        spectral.load_state_dict({"weight_orig": weight, "weight_u": numbers(T, 4), "weight": weight / 2})
        return new(x), spectral(x)

    agree(run)


def maps(T):
    class Doubled(T.nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return 2 * x

        def right_inverse(self, x):
            return x / 2

    class Halves(T.nn.Module):
        def forward(self, first, second):
            return T.cat([first, second.exp()])

        def right_inverse(self, x):
            return x[:1].clone(), x[1:].abs().log()

    return Doubled(), Halves()


def test_chains_assignment_caching_and_removal():
    def run(T):
        P, (doubled, halves), layer = T.nn.utils.parametrize, maps(T), filled(T, T.nn.BatchNorm1d(3))
        weight = layer.weight
        for name, step in [("weight", doubled), ("weight", doubled), ("bias", halves), ("running_mean", doubled)]:
            P.register_parametrization(layer, name, step)
        layer.weight, layer.bias = numbers(T, 3, seed=7), numbers(T, 3, seed=8)
        doubled.calls = 0
        with P.cached():
            seen = [layer.weight is layer.weight, doubled.calls, copy.deepcopy(layer.state_dict())]
        other = P.transfer_parametrizations_and_params(layer, T.nn.BatchNorm1d(3).double())
        seen += [other.bias, copy.deepcopy(layer).weight, P.type_before_parametrizations(layer).__name__]
        P.register_parametrization(other, "weight", T.nn.Tanh())
        seen += [
            failure(action)
            for action in (
                lambda: pickle.dumps(layer),
                lambda: setattr(other, "weight", numbers(T, 3)),
                lambda: setattr(layer, "weight", T.ones(3)),
                lambda: P.remove_parametrizations(layer, "bias", False),
                lambda: P.remove_parametrizations(layer, "running_var"),
                lambda: P.register_parametrization(layer, "absent", doubled),
                lambda: P.register_parametrization(layer, "running_var", T.nn.Unflatten(0, (1, 3))),
                lambda: P.register_parametrization(layer, "weight", T.nn.Unflatten(0, (1, 3))),
            )
        ]
        for name in ("weight", "bias", "running_mean"):
            P.remove_parametrizations(layer, name, name != "weight")
        return seen, layer.state_dict(), layer.weight is weight, P.is_parametrized(layer), type(layer).__name__

    agree(run)


def test_a_copy_keeps_its_parametrization_when_the_original_loses_it():
    layer = mt.nn.utils.parametrizations.weight_norm(mt.nn.Linear(2, 2))
    twin = copy.deepcopy(layer)
    mt.nn.utils.parametrize.remove_parametrizations(layer, "weight")
    assert twin.weight.tolist() == layer.weight.tolist()


def test_recurrent_layers_read_their_parametrized_weights():
    agree(
        lambda T: T.nn.utils.parametrizations.weight_norm(filled(T, T.nn.GRU(2, 3)), "weight_hh_l0")(numbers(T, 4, 2))
    )


def test_pruning_step_by_step():
    def run(T):
        prune, model = pruning(T), filled(T, T.nn.Sequential(T.nn.Conv1d(4, 6, 3), T.nn.Conv1d(6, 5, 2)))
        first, second, seen = *model, [prune.is_pruned(model)]
        weight = first.weight
        for step in (
            lambda: prune.identity(first, "bias"),
            lambda: prune.l1_unstructured(first, "weight", 0.25),
            lambda: prune.ln_structured(first, "weight", 2, 2, 0),
            lambda: prune.ln_structured(first, "weight", 0.3, float("inf"), -2),
            lambda: prune.l1_unstructured(first, "weight", 3, numbers(T, 6, 4, 3)),
            lambda: prune.custom_from_mask(second, "bias", numbers(T, 5) > 0),
            lambda: prune.global_unstructured(
                [(first, "weight"), (second, "weight")], prune.L1Unstructured, amount=0.4
            ),
        ):
            step()
            seen.append(copy.deepcopy(model.state_dict()))
        seen += [
            failure(action)
            for action in (
                lambda: prune.l1_unstructured(second, "weight", 1.5),
                lambda: prune.l1_unstructured(second, "weight", "1"),
                lambda: prune.remove(T.nn.Linear(1, 1), "weight"),
                lambda: prune.l1_unstructured(T.nn.Linear(1, 1), "weight", 2),
                lambda: prune.ln_structured(T.nn.Linear(1, 1), "bias", 1, 1, 0),
                lambda: prune.ln_structured(T.nn.Linear(1, 1), "weight", 1, 1, 2),
                lambda: prune.global_unstructured([(first, "bias")], prune.LnStructured, amount=1, n=1),
            )
        ][2:]
        seen += [len(list(first._forward_pre_hooks.values())[-1]), prune.is_pruned(model)]
        seen += [trained(T, first, (2, 4, 5)), prune.L1Unstructured(2).prune(numbers(T, 5))]
        return seen, prune.remove(first, "weight").state_dict(), first.weight is weight

    agree(run)


def test_random_pruning_removes_as_much():
    def run(T):
        prune, layer = pruning(T), T.nn.Linear(10, 8)
        prune.random_structured(prune.random_structured(layer, "weight", 0.25, 0), "weight", 0.5, 0)
        rows = int(layer.weight_mask.all(1).sum())
        return rows, int(prune.random_unstructured(layer, "weight", 7).weight.count_nonzero())

    agree(run)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("kind", ["Linear", "Conv1d", "ConvTranspose1d"])
def test_fusing(kind, bias):
    def run(T):
        layer = filled(T, getattr(T.nn, kind)(2, 3, *[2] * (kind != "Linear"), bias=bias)).eval()
        norm, utils = filled(T, T.nn.BatchNorm1d(3)), T.nn.utils
        norm.running_var.abs_()
        fuse = utils.fuse_linear_bn_eval if kind == "Linear" else utils.fuse_conv_bn_eval
        options = [True] * (kind == "ConvTranspose1d")
        return failure(lambda: fuse(layer, norm)), dict(fuse(layer, norm.eval(), *options).named_parameters())

    agree(run)


@pytest.mark.parametrize("order", [1, 2.0, "inf"])
def test_clipping_in_two_steps(order):
    def run(T):
        layer = filled(T, T.nn.Linear(3, 2))
        layer(numbers(T, 4, 3)).square().sum().backward()
        total = T.nn.utils.get_total_norm([p.grad for p in layer.parameters()], order)
        T.nn.utils.clip_grads_with_norm_(layer.parameters(), 0.5, total)
        return total, layer.weight.grad, T.nn.utils.get_total_norm([])

    agree(run)


def test_skip_init_and_stateless():
    def run(T):
        before = T.get_rng_state().tolist()
        layer = T.nn.utils.skip_init(T.nn.Linear, 3, 2, bias=False, dtype=T.float64)
        out = T.nn.utils.stateless.functional_call(layer, {"weight": numbers(T, 2, 3)}, numbers(T, 3))
        return (
            out,
            before == T.get_rng_state().tolist(),
            layer.weight.is_meta,
            failure(lambda: T.nn.utils.skip_init(T.nn.ReLU)),
        )

    agree(run)


def test_parallel_layers_in_one_process_without_a_gpu():
    def run(T):
        model = filled(T, T.nn.Sequential(T.nn.Linear(3, 2), T.nn.BatchNorm1d(2, momentum=None)))
        weight = model[1].weight
        model = T.nn.DataParallel(T.nn.SyncBatchNorm.convert_sync_batchnorm(model), [0, 1])
        return repr(model), model.device_ids, model.module[1].weight is weight, trained(T, model, (4, 3))

    agree(run)


def test_counting_operations():
    def run(T):
        model = T.nn.Sequential(T.nn.Conv1d(4, 6, 3), T.nn.ReLU(), T.nn.Linear(5, 2))
        counting = importlib.import_module(f"{T.__name__}.utils.flop_counter").FlopCounterMode(display=False)
        with counting, T.no_grad():
            model(T.ones(2, 4, 7))
        forward = {name: sum(counts.values()) for name, counts in sorted(counting.get_flop_counts().items())}
        with counting:
            model(T.ones(2, 4, 7)).sum().backward()
        return forward, counting.get_total_flops()

    agree(run)
