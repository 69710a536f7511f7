import copy
import pickle

import numpy as np
import pytest
import torch

import minitorch_backends as mt
from tests.peers.harness import assert_same, both_refuse, floats, integers
from tests.peers.test_optim_peers import OPTIMIZERS, sorted_state

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Inputs:
    """Seeded arguments, whose dense leaves are kept for their gradients."""

    def __init__(self, T, grad):
        self.T, self.grad, self.leaves = T, grad, []

    def dense(self, *shape):
        self.leaves.append(self.T.tensor(floats(*shape, seed=len(self.leaves)), requires_grad=self.grad))
        return self.leaves[-1]

    def coo(self, *shape, dense=0, count=9):
        sizes, seed = shape[: len(shape) - dense], len(self.leaves)
        places = np.stack([integers(count, seed=10 * seed + n, high=size) for n, size in enumerate(sizes)])
        return self.T.sparse_coo_tensor(self.T.tensor(places), self.dense(count, *shape[len(sizes) :]), shape)

    def csr(self, *shape):
        return self.coo(*shape).coalesce().to_sparse_csr()

    def holed(self, *shape):
        return self.dense(*shape) * self.T.tensor(integers(*shape[-2:], high=2))


def described(x):
    if not isinstance(x, mt.Tensor | torch.Tensor):
        return [described(item) for item in x] if isinstance(x, tuple | list) else x
    return str(x.layout).split(".")[-1], x.sparse_dim(), x.detach().to_dense()


def compare(expression, grad):
    results = []
    for T in (mt, torch):
        make = Inputs(T, grad)
        names = {name: getattr(make, name) for name in ("dense", "coo", "csr", "holed")}
        result = eval(expression, {"T": T, "S": T.sparse, "np": np, "copy": copy, "pickle": pickle, **names})
        if grad:
            (result.to_dense() * T.tensor(floats(*result.shape, seed=99)).to(result.dtype)).sum().backward()
        results.append(
            (described(result), [leaf.grad if leaf.grad is None else leaf.grad.to_dense() for leaf in make.leaves])
        )
    assert_same(*results)


DIFFERENTIABLE = """
S.mm(T.ones(3, 5).to_sparse_csr(), dense(5, 3).clamp(max=0) + dense(5, 3).frac() * 0, "amax")
S.mm(csr(6, 5), dense(5, 3), "amin")
coo(4, 5); coo(4, 5, 2, dense=1).coalesce(); coo(3, 4).coalesce().values(); csr(4, 5).values(); holed(4, 5).to_sparse()
coo(4, 5).t(); coo(2, 3, 4).transpose(0, 2); -coo(4, 5); coo(4, 5) * 3; coo(4, 5) / 3; coo(4, 5).double()
coo(4, 5) + coo(4, 5); T.sub(coo(4, 5), coo(4, 5), alpha=2); dense(4, 5) + coo(4, 5); coo(4, 5).clone()
dense(4, 5).add(coo(4, 5, dense=1), alpha=3); coo(4, 5).coalesce() * coo(4, 5).coalesce(); S.mm(coo(4, 5), dense(5, 3))
S.mm(csr(4, 5), dense(5, 70)); S.mm(coo(4, 5).t(), dense(4, 1)); S.mm(coo(4, 5), coo(5, 3))
S.addmm(dense(3), coo(4, 5), dense(5, 3), beta=0.5, alpha=2); S.sum(coo(4, 5)); S.sum(coo(4, 5), 1)
S.sum(coo(3, 4, 2, dense=1), (0, 2)); S.sum(coo(3, 4, 2, dense=1), (0, 1)); S.sum(coo(3, 4, 2, dense=1), -1)
S.softmax(coo(4, 5).coalesce(), 1); S.log_softmax(coo(4, 5, 2, dense=1).coalesce(), 0)
S.softmax(coo(4, 3, dense=1).coalesce(), 1); S.sampled_addmm(csr(4, 5), dense(4, 3), dense(3, 5), beta=0.5, alpha=2)
dense(4, 5).sparse_mask(coo(4, 5).coalesce().detach()); S.mm(csr(4, 5), dense(5, 3), "mean")
S.mm(csr(6, 5), dense(5, 3), "amax")
"""
VALUES = """
coo(4, 5).sum(np.int64(0)); list(coo(2, 3)); T.addmv(dense(4), csr(4, 5), dense(5)); T.as_tensor(coo(2, 3))
coo(4, 5)._indices(); coo(4, 5)._values(); coo(4, 5).coalesce().indices(); coo(4, 5).coalesce()._nnz()
[x.is_coalesced() for x in (coo(4, 5), coo(4, 5).coalesce(), holed(3, 3).to_sparse(), coo(3, count=1))]
coo(4, 5).coalesce().t().is_coalesced()
[(x.is_sparse, x.is_sparse_csr, x.dense_dim()) for x in (dense(2), coo(2, 3, dense=1), csr(3, 4), csr(3, 4).t())]
csr(4, 5).crow_indices(); csr(4, 5).col_indices(); csr(4, 5).t().ccol_indices(); csr(4, 5).to_sparse_csc().row_indices()
csr(4, 5).t().to_sparse_csr().values(); csr(4, 5).to_sparse_coo(); holed(4, 5).to_sparse(layout=T.sparse_csc).values()
holed(2, 4, 5).to_sparse_csr().crow_indices(); holed(2, 4, 5).to_sparse_csc().values()
holed(2, 4, 5).to_sparse_csr().mT; holed(2, 4, 5).to_sparse_csr()[1]; holed(3, 4, 5).to_sparse(2).indices()
holed(3, 4, 5).to_sparse_csr(dense_dim=1); T.tensor(2.0).to_sparse(); T.zeros(0, 3).to_sparse()
T.zeros(3, 3).to_sparse_csr() @ dense(3, 2); T.sparse_coo_tensor(size=(2, 3))
T.sparse_coo_tensor([[0, 3], [1, 1]], [1, 2]); T.sparse_coo_tensor([[0, 0]], [True, True]).coalesce()
T.zeros_like(coo(3, 4)); T.sparse_coo_tensor(T.empty(2, 0), [], (2, 3))
S.FloatTensor(T.tensor([[1]]), dense(1, 2), T.Size([3, 2])); S.LongTensor(2, 3)
T.sparse_csr_tensor([0, 2, 2], [0, 3], [1.0, 2.0])
T.sparse_csc_tensor([0, 1, 2], [2, 0], [1, 2], (3, 2), dtype=T.float64)
T.sparse_csr_tensor(T.tensor([0, 1]).int(), T.tensor([2]).int(), [1.0]).crow_indices(); csr(4, 5)._nnz()
T.sparse_csr_tensor([[0, 1, 2], [0, 0, 2]], [[1, 0], [0, 2]], dense(2, 2)); coo(4, 5).type()[-19:]
coo(4, 5).coalesce().long(); coo(4, 5).abs(); coo(4, 5).sin(); csr(4, 5).tanh(); csr(4, 5).t().relu(); coo(4, 5).pow(2)
coo(4, 5).isnan(); coo(4, 5).coalesce().sign_(); coo(4, 5).div(0.3, rounding_mode="floor"); coo(4, 5).mul_(2)
coo(4, 5).add_(coo(4, 5), alpha=2); coo(4, 5).zero_(); coo(4, 5).t_(); coo(4, 5).copy_(coo(4, 5))
dense(4, 5).sub_(coo(4, 5)); dense(4, 5).add_(coo(4, 5, dense=1), alpha=2); dense(4, 5) - coo(4, 5).double()
csr(4, 5) + csr(4, 5); csr(4, 5) + dense(4, 5); csr(4, 5) * csr(4, 5); csr(4, 5) * dense(4, 5); coo(4, 5) * coo(4, 5)
2 * csr(4, 5); dense(5) * coo(4, 5); coo(4, 5, 2, dense=1) * dense(4, 1, 2); coo(4, 5) * dense(); coo(4, 5).sum()
coo(4, 5).sum(0); coo(4, 5).sum(1, keepdim=True); csr(4, 5).sum(1, keepdim=True); coo(4, 5).coalesce().int().sum(0)
coo(4, 5).norm(); coo(4, 5).any(); coo(4, 5) @ dense(5, 3); dense(3, 4) @ coo(4, 5); dense(3, 4) @ csr(4, 5)
csr(4, 5) @ dense(5); T.mv(coo(4, 5), dense(5)); T.spmm(coo(4, 5), dense(5, 2)); csr(4, 5).t() @ dense(4, 2)
csr(4, 5) @ csr(5, 3); T.bmm(coo(2, 4, 5), dense(2, 5, 3))
T.addmm(dense(4, 3), csr(4, 5), dense(5, 3), beta=2)
T.addmm(dense(4, 3) / 0, coo(4, 5), dense(5, 3), beta=0); T.hspmm(coo(9, 5), dense(5, 2)); T.smm(coo(9, 5), dense(5, 2))
T.nn.functional.linear(coo(4, 5), dense(3, 5), dense(3)); coo(4, 5).coalesce().long() @ dense(5, 3).long()
((coo(4, 5) * 1j) @ (dense(5, 3) + 2j)).real; S.sampled_addmm(csr(4, 5), dense(2, 4, 3), dense(2, 3, 5))
coo(4, 5).index_select(1, T.tensor([4, 0, 0, 2])); coo(4, 5, dense=1).index_select(1, T.tensor([1]))
coo(4, 5)[2]; coo(2, 2)[1, -1]; coo(4, 5)[:, 1]; coo(4, 5, dense=1)[1]
coo(2, 5).unbind(); coo(2, 3, 4, 2, dense=2).permute(1, 0, 3, 2); T.cat([coo(4, 5), coo(2, 5)])
T.cat([coo(4, 5), coo(4, 1)], 1); T.cat([coo(4, 2, dense=1), coo(4, 3, dense=1)], -1)
T.stack([coo(4, 5), coo(4, 5)], 1); coo(4, 5, dense=1).unsqueeze(2); coo(4, 5).sparse_mask(coo(4, 5).coalesce())
pickle.loads(pickle.dumps(coo(4, 5)))._indices(); pickle.loads(pickle.dumps(csr(4, 5))); copy.deepcopy(coo(4, 5))
"""
REFUSED = """
coo(4, 5).values(); coo(4, 5).indices(); coo(4, 5).crow_indices(); csr(4, 5).indices(); csr(4, 5).coalesce()
dense(2).coalesce(); dense(2).values(); dense(2)._nnz(); coo(4, 5) + dense(4, 5); coo(4, 5) + 1; coo(4, 5) + coo(5, 4)
coo(4, 5) / dense(4, 5); coo(4, 5) + coo(4, 5, dense=1); coo(4, 5).pow(0); coo(4, 5).exp(); coo(4, 5).numpy()
coo(4, 5)[:2]; coo(4, 5).view(20); coo(4, 5)[4]; coo(4, 5) @ dense(4, 5); coo(4, 5) @ dense(5, 2).double()
coo(4, 5, dense=1).t(); T.mm(coo(4, 5, dense=1), dense(5, 2)); csr(4, 5).sum(0); dense(3).to_sparse_csr()
dense(2, 2).to_sparse(3); T.cat([coo(4, 5), dense(4, 5)]); T.cat([coo(4, 5), coo(4, 4)])
coo(4, 5).index_select(0, T.tensor([4])); dense(4, 4).sparse_mask(coo(4, 5)); dense(4, 5).copy_(coo(4, 5))
T.sparse_coo_tensor([[2]], [1.0], (2,), check_invariants=True); T.sparse_coo_tensor([[-1]], [1.0])
T.sparse_coo_tensor([0], [1.0]); T.sparse_coo_tensor([[0, 1]], [1.0]); T.sparse_coo_tensor([[0]], [1.0], (2, 2))
T.sparse_coo_tensor([[0]], [1], requires_grad=True)
T.sparse_coo_tensor([[1, 0]], [1, 2], (2,), is_coalesced=True, check_invariants=True)
T.tensor([[[1, 1]], [[1, 0]]]).to_sparse_csr(); T.sparse_csr_tensor([0, 2], [0], [1.0], (1, 2), check_invariants=True)
T.sparse_csr_tensor([0, 1], [2], [1.0], (1, 2), check_invariants=True)
T.sparse_csr_tensor([0, 2, 1], [0], [1.0], (2, 2), check_invariants=True)
T.sparse_csr_tensor([0, 1], [0], [1.0], (2, 2), check_invariants=True)
"""


def each(table):
    return pytest.mark.parametrize("expression", table.strip().replace("\n", "; ").split("; "))


@each(DIFFERENTIABLE)
def test_values_and_gradients(expression, host_backend):
    compare(expression, True)


@each(VALUES)
def test_values(expression):
    compare(expression, False)


@each(REFUSED)
def test_refusals(expression):
    def run(T):
        make = Inputs(T, False)
        return eval(expression, {"T": T, "dense": make.dense, "coo": make.coo, "csr": make.csr})

    both_refuse(run)


def test_text():
    def run(T):
        return [
            repr(x).replace("minitorch", "torch") for x in (T.eye(2).double().to_sparse(), T.ones(2, 1, 2).to_sparse(1))
        ]

    assert run(mt) == run(torch)


@pytest.mark.parametrize("options", [{}, {"momentum": 0.5}])
def test_a_sparse_parameter(options):
    def run(T):
        make = Inputs(T, False)
        weight, x = T.nn.Parameter(make.coo(4, 5)), make.dense(5, 3)
        optimizer = T.optim.SGD([weight], 0.1, **options)
        for _ in range(3):
            optimizer.zero_grad()
            for _ in range(2):
                T.sparse.mm(weight, x).sin().sum().backward()
            optimizer.step()
        return described([weight, weight.grad]), weight.is_leaf, weight.requires_grad

    assert_same(run(mt), run(torch))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"lr": 0.1}),
        ("SGD", {"lr": 0.1, "momentum": 0.5, "dampening": 0.2, "maximize": True}),
        ("SGD", {"lr": 0.1, "momentum": 0.5, "nesterov": True}),
        ("Adagrad", {"lr": 0.1, "lr_decay": 0.2, "maximize": True}),
        ("SparseAdam", {}),
        ("SparseAdam", {"lr": 0.1, "betas": (0.5, 0.7), "eps": 0.01, "maximize": True}),
    ],
)
def test_sparse_embeddings(name, options, host_backend):
    def run(T):
        table = T.nn.Embedding.from_pretrained(T.tensor(floats(9, 3)), freeze=False, padding_idx=2, sparse=True)
        optimizer = getattr(T.optim, name)(table.parameters(), **options)
        for step in range(4):
            optimizer.zero_grad(set_to_none=step != 2)
            words = T.tensor(integers(2, 3, seed=step, high=9))
            for _ in range(2):
                (table(words).sin() * table(words[0])).sum().backward()
            optimizer.step()
            optimizer.load_state_dict(optimizer.state_dict())
        state = [
            {key: described(value) for key, value in entry.items()} for entry in sorted_state(optimizer)[0].values()
        ]
        return table.weight, described(table.weight.grad), table.weight.grad.coalesce().indices(), state, repr(table)

    assert_same(run(mt), run(torch))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("Adam", "AdamW", "RMSprop", "Adadelta", "NAdam", "Rprop", "Adafactor", "Muon")),
        ("Adagrad", {"weight_decay": 0.1}),
        ("SGD", {"weight_decay": 0.1}),
    ],
)
def test_optimizers_that_refuse_sparse_gradients(name, options):
    def run(T):
        table = T.nn.Embedding(3, 2, sparse=True)
        table(T.tensor([1])).sum().backward()
        getattr(T.optim, name)(table.parameters(), **options).step()

    both_refuse(run)


@pytest.mark.parametrize(("name", "options"), [*OPTIMIZERS, ("LBFGS", {"lr": 0.1, "max_iter": 2})])
def test_complex_parameters(name, options):
    def run(T):
        param = T.view_as_complex(T.tensor(floats(3, 4, 2, dtype=np.float64))).requires_grad_()
        optimizer = getattr(T.optim, name)([param], **options)

        def closure():
            optimizer.zero_grad()
            (loss := (param.conj() * param * param - 1j).abs().sum()).backward()
            return loss

        for _ in range(3):
            optimizer.step(closure)
        state = {} if name == "LBFGS" else sorted_state(optimizer)[0].get(0, {})
        parts = {key: (T.view_as_real(x) if x.is_complex() else x).clone() for key, x in state.items()}
        optimizer.load_state_dict(optimizer.state_dict())
        optimizer.step(closure)
        return T.view_as_real(param), parts

    assert_same(run(mt), run(torch), tolerance=(1e-6, 1e-8))
