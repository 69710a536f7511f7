"""What `func` promises beyond agreeing with PyTorch."""

import gc
import weakref
from collections import Counter, OrderedDict

import pytest

import minitorch_backends as mt
from minitorch_backends import nn
from minitorch_backends.backend import Decorator
from minitorch_backends.dispatch.stack import watching
from minitorch_backends.func import functional_call, grad, jacfwd, jacrev, jvp, stack_module_state, vjp, vmap

F = nn.functional
pytestmark = pytest.mark.usefixtures("host_backend")


def ops_of(function, *args):
    counts = Counter()

    class Counting(Decorator):
        def intercept(self, op, args):
            counts[op.name] += 1
            return super().intercept(op, args)

    with watching(Counting):
        function(*args)
    return counts


def test_the_number_of_ops_does_not_grow_with_the_batch():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3))
    params = {name: p.detach() for name, p in model.named_parameters()}
    gradients = vmap(grad(lambda p, x, y: F.cross_entropy(functional_call(model, p, x), y)), (None, 0, 0))
    few, many = (ops_of(gradients, params, mt.randn(n, 1, 1, 6, 6), mt.randint(3, (n, 1))) for n in (2, 17))
    assert few == many
    assert few["convolution"] == few["convolution_weight_grad"] == few["linear"] == few["max_pool"] == 1


DRAWS = {
    "rand": lambda x: mt.rand(64),
    "randn_like": mt.randn_like,
    "randint": lambda x: mt.randint(1000, (64,)),
    "randperm": lambda x: mt.randperm(64),
    "bernoulli": lambda x: mt.bernoulli(x / 2),
    "multinomial": lambda x: mt.multinomial(x, 32, replacement=True),
    "uniform_": lambda x: x.clone().uniform_(),
    "dropout": F.dropout,
    "dropout of a shared tensor": lambda x: F.dropout(mt.ones(64)),
    "attention": lambda x: F.scaled_dot_product_attention(*[x.view(1, 1, 16, 4)] * 3, dropout_p=0.5).flatten(),
}


def distinct(rows):
    return len({tuple(row) for row in rows.reshape(-1, rows.shape[-1]).tolist()})


@pytest.mark.parametrize("name", DRAWS)
def test_randomness(name):
    draw, x = DRAWS[name], mt.ones(2, 3, 64)
    with pytest.raises(RuntimeError, match="randomness='error'"):
        vmap(draw)(x[0])
    mt.manual_seed(1)
    alone, following = draw(x[0, 0]), mt.rand(4)
    for chunk_size in (None, 2):
        mt.manual_seed(1)
        assert mt.allclose(vmap(draw, randomness="same", chunk_size=chunk_size)(x[0]).float(), alone.float())
        assert mt.equal(mt.rand(4), following)
        apart = vmap(lambda x: mt.stack([draw(x), draw(x)]), randomness="different", chunk_size=chunk_size)(x[0])
        assert distinct(mt.cat([apart.flatten(0, 1), draw(x[0, 0])[None]])) == 7
    for outer, inner, count in (("different", "different", 6), ("different", "same", 2), ("same", "different", 3)):
        assert distinct(vmap(vmap(draw, randomness=inner), randomness=outer)(x)) == count


def attend(values):
    scores = mt.ones(1, 1, 6, 2)
    return F.scaled_dot_product_attention(scores, scores, values.view(1, 1, 6, 2), dropout_p=0.5).flatten()


@pytest.mark.parametrize("linear", [F.dropout, attend])
@pytest.mark.parametrize("randomness", ["same", "different"])
def test_derivatives_use_the_mask_of_their_forward_pass(linear, randomness):
    """For a linear function, the Jacobian times the argument is the result."""
    xs = mt.rand(3, 12) + 1

    def twice(x):
        out = linear(x)
        return out, out

    jacobian, out = jacrev(twice, has_aux=True)(xs[0])
    assert mt.allclose(jacobian @ xs[0], out)
    jacobian, out = jacfwd(twice, has_aux=True, randomness="same")(xs[0])
    assert mt.allclose(jacobian @ xs[0], out)
    jacobians, outs = vmap(jacrev(twice, has_aux=True), randomness=randomness)(xs)
    assert mt.allclose((jacobians * xs[:, None]).sum(2), outs)
    outs, tangents = vmap(lambda x: jvp(linear, (x,), (x,)), randomness=randomness)(xs)
    assert mt.allclose(tangents, outs)
    out, pull_back = vjp(linear, xs[0])
    assert mt.allclose(vmap(pull_back, randomness=randomness)(mt.eye(12))[0] @ xs[0], out)
    outs, pull_back = vjp(vmap(linear, randomness=randomness), xs)
    assert mt.allclose((pull_back(mt.ones(3, 12))[0] * xs).sum(1), outs.sum(1))


def test_a_vmap_inside_a_backward_pass_draws_its_own_numbers():
    x, rows = mt.ones((), requires_grad=True), []
    x.register_hook(lambda _: rows.append(vmap(F.dropout, randomness="different")(mt.ones(3, 64))))
    (x * 2).backward()
    assert distinct(rows[0]) == 3


def test_vmap_over_the_gradients_of_an_existing_graph():
    x = mt.rand(3, requires_grad=True)
    out = x.sin()[1:]
    (rows,) = vmap(lambda weights: mt.autograd.grad(out, x, weights, retain_graph=True))(mt.eye(2))
    assert mt.allclose(rows, x.cos().diag()[1:])


def test_transforms_follow_a_tensor_to_another_device():
    function, x = lambda x: x.sin().to("numpy").exp().to("cpu").to("numpy"), mt.rand(2, 3, device="cpu")
    want = (x.sin().exp() * x.cos()).diag_embed()
    assert mt.allclose(vmap(jacrev(function))(x), want)
    assert mt.allclose(vmap(jacfwd(function))(x), want.to("numpy"))


def test_tensors_that_outlive_their_transform():
    kept, x = [], mt.tensor([1.0, 2.0])

    def keep(x):
        kept.append(x * 2)
        return x.sum()

    grad(keep)(x), jvp(keep, (x,), (x,)), vmap(keep)(x)
    for tensor in kept[:2]:
        assert not tensor.requires_grad
        assert (tensor + 1).tolist() == vmap(lambda value: value + 1)(tensor).tolist() == [3, 5]
    for use in (lambda t: t + 1, lambda t: t.tolist(), lambda t: vmap(lambda value: value + t)(x)):
        with pytest.raises(RuntimeError, match="after its vmap ended"):
            use(kept[2])


def test_an_error_inside_leaves_nothing_switched_on():
    with pytest.raises(ZeroDivisionError):
        vmap(grad(lambda x: jvp(lambda x: 1 / 0, (x,), (x,))))(mt.ones(2))
    x = mt.rand(2, requires_grad=True)
    x.sum().backward()
    assert x.grad.tolist() == [1, 1]


def test_transforms_leave_no_cycle_that_holds_a_tensor():
    gc.disable()
    try:
        x = mt.rand(3, 4)
        alive = weakref.ref(x._read())
        vmap(grad(lambda x: x.sin().sum()))(x), jacrev(mt.sin)(x), jacfwd(mt.sin)(x)
        del x
        assert alive() is None
    finally:
        gc.enable()


def test_containers_keep_their_types_and_match_by_key():
    x = OrderedDict(b=mt.tensor(2.0), a=mt.tensor(3.0))
    found = grad(lambda d: d["a"] * d["b"] ** 2)(x)
    assert type(found) is OrderedDict and list(found.items()) == [("b", 12), ("a", 4)]
    assert jvp(lambda d: d["a"] * d["b"], (x,), ({"a": mt.tensor(1.0), "b": mt.tensor(0.0)},))[1] == 2
    assert vmap(lambda row: row.max(0))(mt.eye(2)).indices.tolist() == [0, 1]


def test_a_container_that_contains_itself_is_refused():
    loop = [mt.ones(1)]
    loop.append(loop)
    for transform in (vmap, grad):
        with pytest.raises(ValueError, match="nested more than 100 deep"):
            transform(lambda x: x[0])(loop)


def test_an_index_out_of_range_in_one_example_raises():
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        vmap(lambda row, i: row[i])(mt.ones(2, 3), mt.tensor([3, 0]))


def tied_model():
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    model[1].weight = nn.init.constant_(model[0].weight, 2.0)
    return model


def test_functional_call_keeps_ties_and_restores_the_module():
    model, x, three = tied_model(), mt.ones(1), mt.full((1, 1), 3.0)
    weight = model[0].weight
    assert functional_call(model, {"0.weight": three}, x, strict=True) == 9
    assert functional_call(model, {"0.weight": three}, (x,), tie_weights=False) == 6
    assert grad(lambda w: functional_call(model, {"1.weight": w}, x).sum())(three) == 6
    with pytest.raises(RuntimeError, match=r"cannot be multiplied|shape"):
        functional_call(model, {"0.weight": three}, mt.ones(2))
    assert model[0].weight is weight and model[1].weight is weight


def test_functional_call_refuses_wrong_names_and_values():
    model, x = tied_model(), mt.ones(1, 1)
    with pytest.raises(RuntimeError, match=r"unexpected keys: \['0.wieght'\]"):
        functional_call(model, {"0.wieght": x}, x)
    with pytest.raises(RuntimeError, match=r"missing keys: \['0.weight', '1.weight'\]"):
        functional_call(model, {}, x, strict=True)
    with pytest.raises(ValueError, match="tied"):
        functional_call(model, {"0.weight": x, "1.weight": x * 2}, x)
    with pytest.raises(ValueError, match="more than one dict"):
        functional_call(model, [{"0.weight": x}, {"0.weight": x}], x)
    with pytest.raises(TypeError, match="must be a Tensor"):
        functional_call(model, {"0.weight": 1.0}, x)
    with pytest.raises(RuntimeError, match="one class"):
        stack_module_state([model, model[0]])


def test_functional_call_with_plain_attributes_and_assigned_buffers():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", mt.zeros(()))
            self.step = mt.ones(())

        def forward(self):
            self.count = self.count + self.step
            return self.count

    model, state = Counting(), {"count": mt.tensor(10.0), "step": mt.tensor(5.0)}
    assert functional_call(model, state) == 15
    assert (state["count"], model.count, model.step) == (15, 0, 1)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_per_example_gradients_of_recurrent_layers(layer):
    model, xs = layer(3, 4, bidirectional=True), mt.randn(2, 5, 1, 3)
    params = dict(model.named_parameters())
    found = vmap(grad(lambda p, x: functional_call(model, p, x)[0].square().sum()), (None, 0))(params, xs)
    for number, x in enumerate(xs):
        for name, want in zip(params, mt.autograd.grad(model(x)[0].square().sum(), params.values()), strict=True):
            assert mt.allclose(found[name][number], want, atol=1e-5)
