"""What stopped the libraries of docs/libraries.md, without those libraries."""

import io

import pytest

import minitorch_backends as mt
from minitorch_backends.compat import lookup


def named(path):
    """What `torch.<path>` is under the alias."""
    module, _, name = path.rpartition(".")
    return lookup.find_member(lookup.find_module(module), module, name)[0]


def test_other_names_of_what_we_have():
    assert named("torch") is mt and named("Future") is mt.futures.Future
    assert issubclass(named("_C._LinAlgError"), mt.linalg.LinAlgError)
    assert named("dsmm")(mt.eye(2).to_sparse(), mt.full((2, 1), 3.0)).tolist() == [[3], [3]]


def test_standard_gamma_draws_have_a_gradient():
    mt.manual_seed(0)
    shape = mt.tensor(3.0, requires_grad=True)
    mean = named("_standard_gamma")(shape.expand(2000)).mean()
    assert abs(mean - 3) < 0.2 and abs(mt.autograd.grad(mean, shape)[0] - 1) < 0.05


def test_row_numbers_are_compressed_and_expanded():
    starts = named("_convert_indices_from_coo_to_csr")(mt.tensor([0, 0, 2]), 4, out_int32=True)
    assert starts.tolist() == [0, 2, 2, 3, 3] and starts.dtype == mt.int32
    pairs = named("_convert_indices_from_csr_to_coo")(starts, mt.tensor([1, 3, 0]), transpose=True)
    assert pairs.tolist() == [[1, 3, 0], [0, 0, 2]] and pairs.dtype == mt.int64


def test_the_parts_of_printing():
    options = named("_tensor_str.PRINT_OPTS")
    assert named("_tensor_str._tensor_str")(mt.tensor([[1, 2], [3, 4]]), indent=0) == "[[1, 2],\n [3, 4]]"
    try:
        options.precision = 2
        assert options.precision == 2 and repr(mt.tensor([0.125])) == "tensor([0.12])"
    finally:
        options.precision = 4


def test_a_tensor_from_inference_mode_is_ordinary():
    with mt.inference_mode():
        x = mt.ones(2)
    assert not x.is_inference() and not x.is_distributed()
    assert x._version < x.add_(1)._version


def test_the_dispatchers_ops_are_keys_that_cannot_be_called():
    add, sort = named("ops.aten.add"), named("ops.aten.sort")
    assert len({add.Tensor, sort.default, sort.stable}) == 3
    with pytest.raises(NotImplementedError, match=r"aten\.add\.Tensor"):
        add.Tensor(mt.ones(1), mt.ones(1))


def test_a_function_learns_which_transforms_it_runs_under():
    ask, active = lookup.find_module("_C._functorch"), named("_C._are_functorch_transforms_active")
    batch, seen = mt.ones(3, 2, requires_grad=True), []

    def look(x):
        kinds = [level.key().name for level in ask.get_interpreter_stack() or []]
        seen.append((active(), kinds, ask.is_functorch_wrapped_tensor(x), ask.is_batchedtensor(x)))
        if ask.is_batchedtensor(x):
            assert ask.get_unwrapped(x).shape == (3, 2) and ask.get_unwrapped(x).requires_grad
        return x.sum()

    look(batch)
    mt.vmap(look)(batch)
    mt.vmap(mt.func.grad(look))(batch)
    mt.func.jvp(look, (batch,), (batch,))
    assert seen == [
        (False, [], False, False),
        (True, ["Vmap"], True, True),
        (True, ["Vmap", "Grad"], True, False),
        (True, ["Jvp"], True, False),
    ]


@pytest.mark.parametrize(
    ("name", "factors", "shapes"),
    [
        ("add", {"alpha": 0.5}, [(2, 2)]), ("sub", {"alpha": mt.tensor(3.0)}, [(2,)]),
        ("addcmul", {"value": 0.5}, [(2, 2)] * 2), ("addcdiv", {"value": -2}, [(2, 2)] * 2),
        ("addmm", {"beta": 0.5, "alpha": 3}, [(2, 3), (3, 2)]), ("addmm", {"beta": 0.5}, [(2, 3), (3, 2)]),
        ("addr", {"beta": 0.5, "alpha": 3}, [(2,), (2,)]),
    ],
)  # fmt: skip
def test_factors_may_come_before_the_operands(name, factors, shapes):
    mt.manual_seed(0)
    x, operands = mt.randn(2, 2), [mt.randn(shape) for shape in shapes]
    expected, numbers = getattr(x, name)(*operands, **factors), list(factors.values())
    assert getattr(x, name)(*numbers, *operands).equal(expected)
    if "beta" in factors:
        assert getattr(mt, name)(numbers[0], x, *numbers[1:], *operands).equal(expected)
    for wrong in ([*operands, 2], [x, *operands], [1, 2, 3, *operands]):
        with pytest.raises(TypeError):
            getattr(x, name)(*wrong)
    assert getattr(x, f"{name}_")(*numbers, *operands) is x and x.allclose(expected)


def test_a_required_option_must_be_in_every_group():
    weights, defaults = [mt.ones(1, requires_grad=True)], {"lr": mt.optim.optimizer.required}
    assert mt.optim.Optimizer([{"params": weights, "lr": 2}], defaults).param_groups[0]["lr"] == 2
    with pytest.raises(ValueError, match="required option lr"):
        mt.optim.Optimizer(weights, defaults)


def test_a_divergence_may_be_registered_for_a_mixin(monkeypatch):
    class Mixin:
        pass

    class Mixed(mt.distributions.Exponential, Mixin):
        pass

    monkeypatch.setattr(mt.distributions.kl, "_KL_REGISTRY", {})
    mt.distributions.register_kl(Mixed, Mixin)(lambda p, q: p.rate - q.rate)
    assert mt.distributions.kl_divergence(Mixed(3.0), Mixed(1.0)) == 2


def test_a_constraint_with_a_docstring_of_its_own_loads():
    constraint = mt.distributions.constraints.greater_than(2.0)
    constraint.__doc__ = "Above two."
    mt.save(constraint, file := io.BytesIO(), format="pytorch")
    assert vars(mt.load(io.BytesIO(file.getvalue()), weights_only=False)) == vars(constraint)


def test_a_module_holds_other_weights_for_a_block():
    layer = mt.nn.Linear(2, 1, bias=False)
    own = layer.weight
    with named("nn.utils.stateless._reparametrize_module")(layer, {"weight": mt.ones(1, 2)}):
        assert layer(mt.ones(2)) == 2
    assert layer.weight is own


def test_a_transform_may_be_a_module():
    class Learned(mt.distributions.Transform, mt.nn.Module):
        def __init__(self):
            super().__init__(cache_size=1)
            self.shift = mt.nn.Parameter(mt.ones(1))

    assert list(Learned().state_dict()) == ["shift"]


def test_a_subclass_with_arguments_of_its_own_expands_those_of_its_base():
    class Ordered(mt.distributions.Categorical):
        arg_constraints = {}  # noqa: RUF012

    assert Ordered(mt.tensor([0.25, 0.75])).expand([2]).probs.tolist() == [[0.25, 0.75]] * 2
