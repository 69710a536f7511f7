import copy
import gc
import io
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest

import minitorch_backends as mt
from minitorch_backends import func, nn
from minitorch_backends.nn import functional as F
from minitorch_backends.utils.checkpoint import checkpoint

PLACES = [[0, 2, 2, 1, 2, 0], [1, 0, 3, 1, 0, 3]]


@pytest.fixture(autouse=True)
def seeded():
    mt.manual_seed(0)


def matrix(values):
    return mt.sparse_coo_tensor(PLACES, values, (3, 4))


def numbers(*shape):
    return mt.randn(shape, dtype=mt.float64, requires_grad=True)


def assert_close(got, want):
    np.testing.assert_allclose(got.detach().to_dense().numpy(), want.detach().to_dense().numpy(), 1e-5, 1e-6)


FUNCTIONS = {
    "coo": lambda v, x: matrix(v) @ x,
    "csr": lambda v, x: matrix(v).to_sparse_csr() @ x,
    "csc on the right": lambda v, x: x.t() @ matrix(v).to_sparse_csr().t(),
    "batch": lambda v, x: matrix(v) @ mt.stack([x, x * x]),
    "both sparse": lambda v, x: (matrix(v).t() @ matrix(v)).to_dense() @ x,
    "sampled": lambda v, x: mt.sparse.sampled_addmm(matrix(v).to_sparse_csr(), x[:3], x.t()).values(),
    "softmax": lambda v, x: mt.sparse.softmax(matrix(v) * x[:, 0], 1) @ x,
    "sums": lambda v, x: mt.sparse.sum(matrix(v).sin() + matrix(v), 0).to_dense() @ x,
}
every_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


@every_function
def test_first_and_second_derivatives(function, host_backend):
    arguments = numbers(6), numbers(4, 2)
    assert mt.autograd.gradcheck(function, arguments) and mt.autograd.gradgradcheck(function, arguments)


@every_function
def test_vmap_and_jvp(function):
    values, dense = numbers(3, 6).detach(), numbers(3, 4, 2).detach()
    assert_close(mt.vmap(function)(values, dense), mt.stack(list(map(function, values, dense))))
    assert_close(mt.vmap(function, (None, 0))(values[0], dense), mt.stack([function(values[0], x) for x in dense]))
    forward, reverse = (jacobian(function, (0, 1))(values[0], dense[0]) for jacobian in (func.jacfwd, func.jacrev))
    for got, want in zip(forward, reverse, strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("backend", ["cpu", "numpy", "fusion(cpu)", "cuda-emulated"])
def test_a_product_and_its_gradients_on_each_backend(backend):
    with mt.use_backend(backend):
        sparse, x = matrix(mt.arange(6.0)).requires_grad_(), mt.arange(8.0).view(4, 2).requires_grad_()
        (result := sparse @ x).sum().backward()
        assert result.tolist() == [[30, 35], [6, 9], [12, 19]]
        assert x.grad[:, 0].tolist() == [5, 3, 0, 7] and sparse.grad.values().tolist() == [5, 13, 5, 1, 13]


def test_a_huge_matrix_costs_its_entries():
    size = 3 * 10**9
    sparse = mt.sparse_coo_tensor([[size - 1, 0, size - 1], [5, size - 1, 5]], [1.0, 2.0, 3.0], (size, size))
    result = (sparse.t() + sparse).coalesce().index_select(0, mt.tensor([size - 1])).coalesce()
    assert (result.indices().tolist(), result.values().tolist()) == ([[0, 0], [0, 5]], [2, 4])


def test_writes_to_values_reach_the_product():
    values, ones = mt.ones(6), mt.ones(4)
    sparse = matrix(values)
    assert (sparse @ ones).tolist() == [2, 1, 3]
    values[0] = 5
    sparse._values()[3] = 7
    assert (sparse @ ones).tolist() == [6, 7, 3]


@pytest.mark.parametrize("through", [lambda x: x, lambda x: x.numpy()])
def test_writes_to_indices_are_seen_and_checked(through):
    sparse, x = matrix(mt.ones(6)), mt.ones(4, 1, requires_grad=True)
    earlier, indices = sparse @ x, through(sparse._indices())
    indices[0, 0] = 1
    assert (sparse @ x).flatten().tolist() == [1, 2, 3]
    indices[1, 0] = 10**9
    with pytest.raises(RuntimeError, match="dimension 1 has size 4, but found index 1000000000"):
        sparse @ x
    assert mt.autograd.grad(earlier.sum(), x)[0].flatten().tolist() == [2, 2, 0, 2]


def test_the_indices_that_a_tensor_was_made_from_may_change():
    columns = np.array([1, 0])
    sparse = mt.sparse_csr_tensor([0, 2], mt.from_numpy(columns), [1.0, 2.0], (1, 2))
    columns[:] = 10**9
    assert (sparse @ mt.tensor([1.0, 10.0])).tolist() == [12]


def test_a_leaf_through_hooks_writes_and_copies():
    leaf, seen = matrix(mt.ones(6)).requires_grad_(), []
    with pytest.raises(RuntimeError, match="leaf"):
        leaf.zero_()
    leaf.data.add_(mt.eye(3, 4).to_sparse())
    assert leaf.to_dense()[0].tolist() == [1, 1, 0, 1]
    leaf.register_hook(lambda grad: seen.append(grad.layout) or grad * 2)
    leaf.sum().backward()
    assert seen == [mt.sparse_coo] and leaf.grad.to_dense()[0].tolist() == [2, 2, 0, 2]
    for other in (copy.deepcopy(leaf), pickle.loads(pickle.dumps(leaf)), copy.copy(leaf)):
        other.sum().backward()
        assert other.is_leaf and other.grad is not leaf.grad and other.to_dense().equal(leaf.to_dense())


def test_a_computed_tensor_keeps_and_takes_a_gradient():
    values = mt.ones(6, requires_grad=True)
    (doubled := matrix(values) * 2).retain_grad()
    doubled.backward(mt.arange(12.0).view(3, 4))
    assert values.grad.tolist() == [2, 16, 22, 10, 16, 6] and doubled.grad.values().tolist() == [1, 3, 5, 8, 11]


def test_a_complex_leaf():
    leaf = matrix(mt.ones(6) * 1j).requires_grad_()
    (leaf @ mt.full((4,), 2 + 3j)).real.sum().backward()
    assert leaf.grad.values().tolist() == [2 - 3j] * 5


def test_nothing_waits_for_the_cycle_collector():
    gc.disable()
    try:
        leaf = matrix(mt.ones(6)).to_sparse_csr().requires_grad_()
        (leaf.t() @ mt.ones(3)).sum().backward()
        references = [weakref.ref(x) for x in (leaf, leaf._value.values, leaf._value.pattern)]
        del leaf
        assert [reference() is None for reference in references] == [True] * 3
    finally:
        gc.enable()


def test_buffers_and_parameters_of_a_module():
    def make(value):
        module = nn.Module()
        module.register_buffer("links", (mt.eye(2, 3) * value).to_sparse_csr())
        module.weight = nn.Parameter((mt.eye(2) * value).to_sparse())
        return module

    module = make(0)
    module.load_state_dict(pickle.loads(pickle.dumps(make(3).state_dict())))
    module = copy.deepcopy(module.double())
    (module.weight @ (module.links @ mt.ones(3).double())).sum().backward()
    assert module.weight.grad.values().tolist() == [3, 3] and module.links.layout is mt.sparse_csr
    module.zero_grad(set_to_none=False)
    assert module.weight.grad._nnz() == 0


def test_autocast_and_checkpoint():
    sparse, layer = matrix(mt.ones(6)), nn.Linear(2, 2)
    x = mt.ones(4, 2, requires_grad=True)
    with mt.autocast("cpu"):
        assert (sparse @ layer(x)).dtype is mt.bfloat16
    block = lambda x: (matrix(x.flatten()[:6].sin()) @ layer(x)).tanh().sum()
    assert_close(*(mt.autograd.grad(loss, x)[0] for loss in (checkpoint(block, x), block(x))))


@pytest.mark.parametrize("name", ["exp", "mean", "flatten", "argmax", "tolist"])
def test_a_function_without_a_rule_is_named(name):
    with pytest.raises(NotImplementedError, match=f"{name}: not supported for sparse"):
        getattr(matrix(mt.ones(6)), name)()


def lookups(table, sparse):
    return F.embedding(mt.tensor([[3, 1], [3, 0]]), table, padding_idx=0, sparse=sparse).sin().sum()


@pytest.mark.parametrize(
    ("passes", "is_sparse"),
    [
        ([lookups, lookups], True),
        ([lambda t, s: lookups(t, s) * lookups(t, s)], True),
        ([lambda t, s: checkpoint(lookups, t, s)], True),
        ([lambda t, s: lookups(t, s) + t.square().sum()], False),
        ([lambda t, s: t[1].sum() + lookups(t, s) + t[3:].sum()], False),
        ([lambda t, s: lookups(t * 2, s)], False),
        ([lookups, lambda t, s: t.sum()], False),
        ([lambda t, s: t.sum(), lookups], False),
        ([lambda t, s: mt.autograd.grad(lookups(t, s), t, create_graph=True)[0].square().sum()], True),
    ],
)
def test_sparse_gradients_of_a_table_add_up_as_dense_ones_do(passes, is_sparse, host_backend):
    start, grads = mt.randn(5, 2), []
    for sparse in (True, False):
        table = start.clone().requires_grad_()
        for loss in passes:
            loss(table, sparse).backward()
        grads.append(table.grad)
    assert grads[0].is_sparse == is_sparse
    assert_close(*grads)


def test_a_sparse_table_under_hooks_clipping_and_transforms():
    table = mt.randn(5, 2, requires_grad=True)
    want = func.grad(lookups)(table.detach(), True)
    table.register_hook(lambda grad: grad * grad.is_sparse * 2)
    lookups(table, True).backward()
    assert_close(table.grad, want * 2)
    assert_close(nn.utils.clip_grad_norm_([table], 0.01), (want * 2).norm())
    assert_close(table.grad.norm(), mt.tensor(0.01))


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "SparseAdam"])
def test_a_step_on_a_sparse_table_costs_what_it_touches(name):
    table = nn.Embedding(100_000, 16, sparse=True)
    optimizer = getattr(mt.optim, name)(table.parameters(), lr=0.1)

    def step():
        optimizer.zero_grad()
        table(mt.tensor([5, 99_999, 5])).square().sum().backward()
        optimizer.step()

    step()
    address = table.weight._read().inner.ctypes.data
    tracemalloc.start()
    try:
        step()
        assert tracemalloc.get_traced_memory()[1] < table.weight.nbytes / 20
    finally:
        tracemalloc.stop()
    assert table.weight._read().inner.ctypes.data == address and table.weight.grad._nnz() == 3


def test_autograd_grad_takes_sparse_inputs_outputs_and_weights():
    leaf, x = matrix(mt.ones(6)).requires_grad_(), mt.arange(4.0).requires_grad_()
    (first,) = mt.autograd.grad((leaf @ x).sum(), leaf, create_graph=True)
    assert first.values().tolist() == [1, 3, 1, 0, 3]
    assert mt.autograd.grad(first, x, mt.ones(3, 4))[0].tolist() == [1, 2, 0, 2]
    assert mt.autograd.grad(x * 2, x, mt.tensor([0.0, 3, 0, 0]).to_sparse())[0].tolist() == [0, 6, 0, 0]


def test_a_scaler_unscales_a_sparse_gradient():
    table, scaler = mt.ones(5, 2, requires_grad=True), mt.amp.GradScaler("cpu")
    scaler.scale(lookups(table, True)).backward()
    scaler.unscale_(mt.optim.SGD([table]))
    assert_close(table.grad, func.grad(lookups)(table.detach(), False))


def test_saving_and_loading():
    saved = [matrix(mt.ones(6)), nn.Parameter(mt.eye(2).to_sparse()), mt.ones(2, 2, 3).to_sparse_csc()]
    mt.save(saved, file := io.BytesIO())
    for got, want in zip(mt.load(io.BytesIO(file.getvalue())), saved, strict=True):
        assert (type(got), repr(got)) == (type(want), repr(want))


def test_a_derivative_that_cannot_reach_the_values_is_refused():
    class Product(mt.autograd.Function):
        @staticmethod
        def forward(ctx, sparse, dense):
            ctx.save_for_backward(sparse)
            return sparse @ dense

        @staticmethod
        def backward(ctx, grad):
            return None, ctx.saved_tensors[0].t() @ grad

    constant, learned = matrix(mt.ones(6)), matrix(mt.ones(6, requires_grad=True))
    x = mt.ones(4, 2, requires_grad=True)
    Product.apply(constant, x).sum().backward()
    assert mt.equal(x.grad, constant.to_dense().t() @ mt.ones(3, 2))
    with mt.no_grad():
        assert mt.equal(Product.apply(learned, x), constant @ x)
    for attempt in (
        lambda: Product.apply(learned, x),
        lambda: func.grad(mt.sum)(constant),
        lambda: func.jvp(matrix, (mt.ones(6),), (mt.ones(6),)),
        lambda: mt.autograd.functional.jvp(mt.square, constant, constant),
    ):
        with pytest.raises(NotImplementedError, match="cannot differentiate a sparse tensor"):
            attempt()
