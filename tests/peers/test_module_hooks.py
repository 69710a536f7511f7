"""What `Module` lets a subclass or a hook do, against PyTorch. Each scenario returns what it saw."""

import copy
import pickle

import pytest
import torch

import minitorch_backends as mt

SCENARIOS = []
scenario = SCENARIOS.append


def plain(value):
    if isinstance(value, dict):
        return [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def failure(action):
    try:
        action()
    except Exception as error:
        return type(error).__name__
    return None


def network(T):
    model = T.nn.Sequential(T.nn.Linear(2, 2), T.nn.Sequential(T.nn.BatchNorm1d(2), T.nn.Linear(2, 1)))
    for number, parameter in enumerate(model.parameters()):
        T.nn.init.constant_(parameter, number + 1)
    return model


@scenario
def overrides_rename_keys(T):
    seen = []

    class Renamed(T.nn.Linear):
        _version = 3

        def _save_to_state_dict(self, destination, prefix, keep_vars):
            super()._save_to_state_dict(destination, prefix, keep_vars)
            destination[prefix + "kernel"] = destination.pop(prefix + "weight") * 2

        def _load_from_state_dict(self, state, prefix, metadata, strict, missing, unexpected, errors):
            seen.append((list(state), prefix, dict(metadata), strict, T.is_grad_enabled()))
            state[prefix + "weight"] = state.pop(prefix + "kernel") + 1
            super()._load_from_state_dict(state, prefix, metadata, strict, missing, unexpected, errors)

    model = network(T)
    model[1][1].__class__ = Renamed
    state = model.state_dict()
    keys = [model.load_state_dict(state, strict=False), model.load_state_dict(state, assign=True)]
    return seen, keys, list(state), model.state_dict(), model.state_dict()._metadata


@scenario
def state_dict_hooks(T):
    model, seen = network(T), []
    for module in model.modules():
        module.register_state_dict_pre_hook(lambda module, *rest: seen.append(rest))
        module.register_state_dict_post_hook(lambda module, state, *rest: seen.append((list(state), *rest)))
    with model._register_state_dict_hook(lambda module, state, *_: {"count": len(state)}):
        replaced = model.state_dict(prefix="p.")
    model.register_state_dict_post_hook(lambda *_: {})
    return seen, replaced, failure(model.state_dict)


@scenario
def load_hooks(T):
    model, seen = network(T), []
    for name, module in model.named_modules():
        module.register_load_state_dict_pre_hook(lambda m, state, prefix, *_: seen.append((m._get_name(), list(state))))
        module._register_load_state_dict_pre_hook(lambda state, prefix, *_: seen.append(prefix))
        module.register_load_state_dict_post_hook(lambda m, keys, name=name: seen.append((name, plain(keys))))
    state = {**model.state_dict(), "1.extra": 0, "1.0.weight.more": 0, "2.weight": 0}
    del state["0.bias"]
    outcomes = [failure(lambda: model.load_state_dict(state))]
    model.register_load_state_dict_post_hook(lambda m, keys: keys.missing_keys.clear() or keys.unexpected_keys.clear())
    outcomes.append(model.load_state_dict(state))
    with model.register_load_state_dict_post_hook(lambda m, keys: keys):
        outcomes.append(failure(lambda: model.load_state_dict(state)))
    model[0].register_load_state_dict_pre_hook(lambda *args: args[-1].append("refused"))
    return seen, outcomes, failure(lambda: model.load_state_dict(state, strict=False))


def note_loading(module, *_):
    module.loaded = True


@scenario
def a_copy_gives_itself_to_its_hooks(T):
    model = network(T)
    model.register_load_state_dict_pre_hook(note_loading)
    twins = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    for twin in twins:
        twin.load_state_dict(model.state_dict())
    return [hasattr(module, "loaded") for module in (model, *twins)]


@scenario
def a_prefix_leaves_the_metadata(T):
    state = T.nn.ModuleDict({"module": network(T)}).state_dict()
    T.nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")
    return list(state), state._metadata


@scenario
def global_hooks_run_first(T):
    layer, seen, every = network(T)[0], [], T.nn.modules.module
    layer.register_forward_pre_hook(lambda m, args: args[0] + 1)
    layer.register_forward_hook(lambda m, args, out: out + 1)
    layer.register_full_backward_pre_hook(lambda m, grads: (grads[0] + 1,))
    layer.register_full_backward_hook(lambda m, inputs, outputs: seen.append((inputs, outputs)))
    x = T.ones(1, 2, requires_grad=True)
    with (
        every.register_module_forward_pre_hook(lambda m, args: args[0] * 2),
        every.register_module_forward_hook(lambda m, args, kwargs, out: out * 3, with_kwargs=True),
        every.register_module_full_backward_pre_hook(lambda m, grads: (grads[0] * 5,)),
        every.register_module_full_backward_hook(lambda m, inputs, outputs: (inputs[0] * 7,)),
    ):
        out, bare = layer(x), T.nn.Identity()(x)
        out.sum().backward()
    return out, bare, seen, x.grad, layer(x), T.nn.Identity()(x), len(every._global_forward_hooks)


@scenario
def the_older_backward_hook_guides_a_relu(T):
    layer, x = T.nn.ReLU(), T.tensor([-1.0, 2.0, 3.0], requires_grad=True)
    layer.register_backward_hook(lambda m, inputs, outputs: (inputs[0].clamp(min=0),))
    (layer(x) * T.tensor([1.0, -1.0, 2.0])).sum().backward()
    return x.grad


@scenario
def registration_hooks(T):
    seen, every = [], T.nn.modules.module
    with (
        every.register_module_parameter_registration_hook(lambda m, name, p: T.nn.Parameter(T.ones(len(name)))),
        every.register_module_buffer_registration_hook(lambda m, name, b: seen.append(name)),
        every.register_module_module_registration_hook(lambda m, name, child: T.nn.Identity()),
    ):
        module = T.nn.Module()
        module.one, module.child, module.count = T.nn.Parameter(), T.nn.ReLU(), T.nn.Buffer(T.zeros(1))
        module.register_parameter("none", None)
        module.add_module("other", T.nn.ReLU())
        module.count = T.ones(1)
    return seen, module.state_dict(), repr(module)


@scenario
def buffers_by_assignment(T):
    module = T.nn.Module()
    module.kept, module.fleeting = T.nn.Buffer(T.ones(1)), T.nn.Buffer(T.ones(2), persistent=False)
    kinds = isinstance(module.kept, T.nn.Buffer), type(module.kept) is T.Tensor, isinstance(T.ones(1), T.nn.Buffer)
    module.fleeting = T.zeros(2)
    first = module.state_dict()
    module.fleeting = T.nn.Buffer(T.zeros(3))
    return kinds, first, module.state_dict(), dict(module.named_buffers())


@scenario
def assignment_goes_through_the_register_methods(T):
    class Watching(T.nn.Module):
        def register_parameter(self, name, param):
            super().register_parameter(name, T.nn.Parameter(param + 1))

        def register_buffer(self, name, tensor, persistent=True):
            super().register_buffer(name, tensor + 2, persistent)

    module = Watching()
    module.a, module.b = T.nn.Parameter(T.zeros(1)), T.nn.Buffer(T.zeros(1))
    return module.state_dict()


@scenario
def set_submodule(T):
    model, new = network(T), T.nn.ReLU()
    attempts = [("1.0", new), ("1.new", new), ("1.no", new, True), ("", new), ("0.weight", new), ("0", 1), ("a.b", new)]
    return [failure(lambda args=args: model.set_submodule(*args)) for args in attempts], repr(model)


@scenario
def tables_hold_the_functions_themselves(T):
    module = T.nn.Identity()
    handle = module.register_forward_hook(print, with_kwargs=True, always_call=True)
    tables = module._forward_hooks, module._forward_hooks_with_kwargs, module._forward_hooks_always_called
    before = [table[handle.id] for table in tables]
    handle.remove()
    return before, tables


@scenario
def conversions_and_complex_tensors(T):
    module = T.nn.Module()
    module.real, module.pair = T.nn.Parameter(T.ones(1)), T.nn.Parameter(T.ones(1, dtype=T.complex64))
    kinds = [str(p.dtype).split(".")[1] for p in module.double().parameters()]
    return kinds, [str(p.dtype).split(".")[1] for p in module.to(T.complex128).parameters()]


@scenario
def shrinking_methods(T):
    x = T.tensor([-2.0, 0.25, 1.0])
    return x.hardshrink(), x.prelu(T.tensor([0.5])), T.nn.modules.linear.LazyLinear is T.nn.LazyLinear


@pytest.mark.filterwarnings("ignore:Complex modules", "ignore:Using a non-full backward hook")
@pytest.mark.parametrize("run", SCENARIOS, ids=lambda run: run.__name__)
def test_scenario(run, monkeypatch):
    monkeypatch.setattr(torch.nn.modules.module, "_global_is_full_backward_hook", None)
    assert plain(run(mt)) == plain(run(torch))
