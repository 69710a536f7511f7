"""Every differentiable function of `linalg`: reverse mode to second order, forward mode and `vmap`."""

import numpy as np
import pytest

import minitorch_backends as mt
from minitorch_backends import linalg
from minitorch_backends.backend.levels import Level
from minitorch_backends.cpu.numpy_backend import NumpyBackend
from minitorch_backends.transforms.dual import DualArray, DualBackend


def positive(x):
    return x @ x.mH + mt.eye(x.shape[-2])


def from_svd(x, full):
    U, S, Vh = linalg.svd(x, full)
    rank = S.shape[-1]
    spare = [U[:, rank:] @ U[:, rank:].mH, Vh[rank:].mH @ Vh[rank:]] if full else []
    return S, U[:, :rank] @ Vh[:rank], U[:, :1].abs(), Vh[:1].abs(), *spare


def from_eigh(x):
    values, vectors = linalg.eigh(x + x.mH)
    return values, vectors.abs()


def from_eig(x):
    values, vectors = linalg.eig(x)
    return vectors * values.exp() @ linalg.inv(vectors), vectors.abs().sum()


def of_rank_two(x):
    return x[:, :2] @ x[:2, :].mH.mT


SQUARE, TALL, WIDE = (3, 3), (5, 3), (2, 4)
FUNCTIONS = {
    "solve": (SQUARE, lambda x: (linalg.solve(x, x[0].sin()), linalg.solve(x, mt.stack([x.mT, x * x]), left=False))),
    "inv": (SQUARE, linalg.inv),
    "solve_triangular": (SQUARE, lambda x: linalg.solve_triangular(x, x.mT, upper=True, left=False)),
    "det": (SQUARE, lambda x: (linalg.det(x), *linalg.slogdet(x))),
    "cholesky": (SQUARE, lambda x: linalg.cholesky(positive(x), upper=True)),
    "cholesky_solve": (SQUARE, lambda x: (x.cholesky_solve(linalg.cholesky(positive(x))), x.tril().cholesky_inverse())),
    "lu": (WIDE, lambda x: (*linalg.lu(x)[1:], *linalg.lu(x.mT)[1:])),
    "lu_solve": (SQUARE, lambda x: linalg.lu_solve(*linalg.lu_factor(x), x * x, adjoint=True)),
    "qr": (WIDE, lambda x: (*linalg.qr(x), *linalg.qr(x.mT), linalg.qr(x, "r").R)),
    "householder_product": (TALL, lambda x: linalg.householder_product(x, x[0, :2])),
    "svd": (TALL, lambda x: from_svd(x, False)),
    "full svd": (WIDE, lambda x: from_svd(x, True)),
    "eigh": (SQUARE, from_eigh),
    "eig": (SQUARE, from_eig),
    "values": (SQUARE, lambda x: (linalg.eigvals(x).exp().sum(), linalg.eigvalsh(positive(x)), linalg.cond(x))),
    "pinv": (TALL, lambda x: (linalg.pinv(of_rank_two(x), rtol=1e-4), linalg.pinv(x.mT))),
    "lstsq": (TALL, lambda x: (linalg.lstsq(x, x[:, 0].sin())[0], *linalg.lstsq(x, x * x, driver="gels")[:2])),
    "matrix_exp": (SQUARE, lambda x: (linalg.matrix_exp(x), linalg.matrix_power(x, -3))),
    "norms": (WIDE, lambda x: [linalg.matrix_norm(x, order) for order in ("nuc", "fro", -2, 1)]),
}


def as_real(name, is_complex):
    """A function from one real tensor to one real vector, a point, and a direction."""
    shape, function = FUNCTIONS[name]

    def flat(x):
        results = function(mt.complex(x[0], x[1]) if is_complex else x[0])
        results = [results] if mt.is_tensor(results) else results
        return mt.cat([(mt.view_as_real(y) if y.is_complex() else y).flatten() for y in results])

    rng = np.random.default_rng(1)
    return flat, *(mt.tensor(rng.standard_normal((2, *shape))) for _ in range(2))


def difference(function, x, direction):
    return (function(x + 1e-6 * direction) - function(x - 1e-6 * direction)) / 2e-6


def assert_close(actual, expected, tolerance=1e-6):
    scale = 1 + expected.abs().max().item()
    np.testing.assert_allclose(actual.detach().numpy(), expected.detach().numpy(), 0, tolerance * scale, False)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_agree_with_differences(name, is_complex):
    function, x, direction = as_real(name, is_complex)
    slope = difference(function, x, direction)
    assert_close(mt.func.jvp(function, (x,), (direction,))[1], slope)
    weights = mt.linspace(-1, 2, len(slope), dtype=mt.float64).sin()
    gradient = mt.func.grad(lambda x: function(x) @ weights)
    assert_close((gradient(x) * direction).sum(), slope @ weights)
    curvature = difference(gradient, x, direction)
    assert_close(mt.func.jvp(gradient, (x,), (direction,))[1], curvature)
    leaf = x.clone().requires_grad_()
    (first,) = mt.autograd.grad(function(leaf) @ weights, leaf, create_graph=True)
    assert_close(mt.autograd.grad(first, leaf, direction)[0], curvature)
    assert_close(mt.vmap(gradient)(mt.stack([x, direction])), mt.stack([gradient(x), gradient(direction)]), 1e-9)


@pytest.mark.parametrize(
    "matrix", [[[1, 2, 3], [2, 4, 6], [1, 0, 1]], [[0, 1, 2], [0, 3, 4], [0, 5, 7]], np.ones((3, 3)), np.zeros((3, 3))]
)
def test_a_singular_determinant_has_the_derivatives_of_its_polynomial(matrix):
    x = mt.stack([mt.tensor(matrix, dtype=mt.float64), mt.eye(3, dtype=mt.float64) * 2])
    polynomial = lambda x: (x[:, 0] * linalg.cross(x[:, 1], x[:, 2])).sum()
    for derivative in mt.func.grad, mt.func.hessian:
        assert_close(derivative(lambda x: linalg.det(x).sum())(x), derivative(polynomial)(x), 1e-12)
    assert linalg.det(x.requires_grad_()).tolist() == [0, 8]


def test_a_determinant_that_overflows_beside_a_singular_one_keeps_its_gradient():
    x = mt.stack([mt.zeros(2, 2), mt.eye(2) * 1e20]).requires_grad_()
    assert mt.autograd.grad(linalg.det(x).sum(), x)[0][1].ne(0).any()


def test_repeated_singular_values_do_not_spoil_what_is_smooth_there():
    x = mt.eye(3, 2, requires_grad=True)
    assert_close(mt.autograd.grad(linalg.pinv(x).trace(), x)[0], -mt.eye(3, 2))
    assert_close(mt.autograd.grad(linalg.svd(x).S.sum(), x)[0], mt.eye(3, 2))
    assert_close(
        mt.autograd.grad(linalg.lstsq(x, mt.ones(3)).solution[0], x)[0], mt.tensor([[-1, -1], [0, 0], [1, 0.0]])
    )


def test_results_that_have_died_still_count_in_a_second_derivative():
    x = mt.tensor([[2.0, 1.0], [0.0, 3.0]], dtype=mt.float64, requires_grad=True)
    (first,) = mt.autograd.grad(linalg.svd(x).S.square().sum(), x, create_graph=True)
    assert_close(mt.autograd.grad(first.sum(), x)[0], mt.full((2, 2), 2.0), 1e-12)


@pytest.mark.parametrize("function", [linalg.svd, linalg.eig, lambda x: linalg.eigh(x + x.mH)])
def test_a_loss_that_depends_on_a_phase_is_refused(function):
    x = mt.tensor([[1, 2j], [3 + 1j, -1]], requires_grad=True)
    with pytest.raises(RuntimeError, match="phase"):
        function(x)[-1].imag.sum().backward()


@pytest.mark.parametrize("function", [mt.geqrf, linalg.ldl_factor])
def test_a_missing_derivative_is_an_error_when_it_is_asked_for(function):
    x = mt.eye(2, requires_grad=True)
    loss = function(x)[0].sum()
    with pytest.raises(NotImplementedError, match="has no derivative for x"):
        loss.backward()
    with pytest.raises(NotImplementedError, match="has no derivative for x"):
        mt.func.jvp(lambda x: function(x)[0], (x,), (x,))


def test_the_decorators_alone_drop_no_derivative():
    tape, level = mt.TapeBackend(NumpyBackend()), Level()
    x = tape.variable(np.eye(2))
    with pytest.raises(NotImplementedError, match="geqrf"):
        tape.grad(tape.geqrf(x, False)[1], [x])
    with pytest.raises(NotImplementedError, match="geqrf"):
        DualBackend(NumpyBackend(), level).geqrf(DualArray(np.eye(2), np.eye(2), level), False)


def test_a_complete_qr_of_a_tall_matrix_has_no_gradient():
    with pytest.raises(RuntimeError, match="not differentiable"):
        linalg.qr(mt.eye(3, 2, requires_grad=True), "complete").Q.sum().backward()


@pytest.mark.parametrize("order", [-0.5, -1, -2])
def test_a_norm_of_negative_order_is_flat_where_an_element_is_zero(order):
    x = mt.tensor([[0.0, 2.0, 3.0], [1.0, -1.0, 1.0]], requires_grad=True)
    norms = x.norm(order, 1)
    assert_close(norms, mt.tensor([0, 3 ** (1 / order)]))
    assert_close(mt.autograd.grad(norms.sum(), x)[0], mt.tensor([[0, 0, 0], [1, -1, 1]]) * 3 ** (1 / order - 1))
