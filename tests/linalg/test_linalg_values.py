"""Values that are known exactly, errors, and the places where `linalg` meets the rest of the package."""

import math
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg

import minitorch_backends as mt
from minitorch_backends import linalg

RNG = np.random.default_rng(0)
EYE, SINGULAR = mt.eye(2), mt.tensor([[1.0, 2.0], [2.0, 4.0]])


def assert_close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual.detach().cpu().numpy(), np.asarray(expected), tolerance, tolerance, False)


@pytest.mark.parametrize("backend", ["numpy", "cpu", "fusion(cpu)", "cuda-emulated"])
def test_a_solve_has_gradients_on_every_backend(backend):
    if "cuda" in backend:
        pytest.importorskip("numba_cuda")
    with mt.use_backend(backend):
        A, b = mt.tensor([[0.0, 2.0], [4.0, 1.0]], requires_grad=True), mt.tensor([2.0, 9.0], requires_grad=True)
        x = linalg.solve(A, b)
        x.sum().backward()
        assert_close(x, [2, 1])
        assert_close(b.grad, [0.375, 0.25])
        assert_close(A.grad, [[-0.75, -0.375], [-0.5, -0.25]])
        with pytest.raises(linalg.LinAlgError, match="singular"):
            linalg.solve(A * 0, b)


@pytest.mark.parametrize(
    ("first", "second"), [((), (2, 3)), ((2, 1), (3,)), ((1, 3), (2, 1)), ((2, 3), ()), ((1,), (0,))]
)
def test_batches_broadcast(first, second):
    A, B = RNG.standard_normal((*first, 4, 4)), RNG.standard_normal((*second, 4, 5))
    result, info = linalg.solve_ex(mt.tensor(A), mt.tensor(B))
    assert_close(result, np.linalg.solve(A, B), 1e-9)
    assert info.shape == first and result.is_contiguous()


@pytest.mark.parametrize("size", [5, 25])
def test_matrices_at_odd_addresses_are_factorised_too(size):
    A = RNG.standard_normal((3, size, size)).astype(np.float32)
    with mt.use_backend("numpy"):
        assert_close(mt.geqrf(mt.tensor(A)).a.triu(), np.linalg.qr(A, "r"), 1e-4)
        P, L, U = linalg.lu(mt.tensor(A))
        assert_close(P @ L @ U, A, 1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-12), (np.complex128, 1e-12)])
def test_each_matrix_of_a_batch_gets_its_own_scaling_in_the_exponential(dtype, tolerance):
    A = RNG.standard_normal((5, 4, 4)) * (1 + 1j if dtype is np.complex128 else 1)
    A = ((A - A.conj().mT) * np.array([0, 1e-3, 0.3, 1, 10])[:, None, None]).astype(dtype)
    assert_close(linalg.matrix_exp(mt.tensor(A)), scipy.linalg.expm(A.astype(np.complex128)), tolerance)
    x = mt.stack([EYE * 30, EYE * -1e4, EYE * math.inf]).requires_grad_()
    result = x.matrix_exp()
    assert result[2].isnan().all() and mt.autograd.grad(result[:2].sum(), x)[0][:2].isfinite().all()


def test_least_squares_leave_a_small_residual_when_ill_conditioned():
    A = linalg.vander(mt.linspace(0, 1, 30), N=7)
    b = A.sum(-1)
    assert (A @ linalg.lstsq(A, b).solution - b).abs().max() < 2e-5
    shortest = linalg.lstsq(SINGULAR, mt.tensor([5.0, 10.0]), driver="gelsd")
    assert_close(shortest.solution, [1, 2])
    assert shortest.rank == linalg.matrix_rank(SINGULAR) == 1


def test_a_chain_is_multiplied_in_the_cheapest_order():
    column = mt.ones(200_000, 1)
    assert linalg.multi_dot([column, column.T, column[:, 0]])[-1] == 200_000


@pytest.mark.parametrize(
    ("shape", "form"), [((20, 9), "clone"), ((2, 9, 20), "clone"), ((9, 20), "to_sparse"), ((20, 9), "to_sparse_csr")]
)
def test_low_rank_approximations_recover_a_matrix_of_that_rank(shape, form):
    mt.manual_seed(0)
    A = mt.randn(*shape[:-1], 3) @ mt.randn(3, shape[-1])
    plain, centered = mt.svd_lowrank(getattr(A, form)(), 4), mt.pca_lowrank(getattr(A + 5, form)(), 3)
    for (U, S, V), expected in (plain, A), (centered, A - A.mean(-2, True)):
        assert_close(U * S.unsqueeze(-2) @ V.mT, expected, 1e-4)


def test_autocast_leaves_the_precision_alone():
    A = mt.tensor(RNG.standard_normal((4, 3)), dtype=mt.float32)
    functions = linalg.pinv, lambda x: x[:3].matrix_exp(), lambda x: linalg.lstsq(x, x * x).solution
    with mt.autocast("cpu"):
        results = [function(A) for function in functions]
        assert linalg.inv(EYE @ EYE).dtype is mt.float32
    assert all(result.equal(function(A)) for result, function in zip(results, functions, strict=True))


@pytest.mark.parametrize("dtype", [mt.float32, mt.complex64])
def test_meta_tensors_get_the_shapes(dtype):
    square = linalg.inv, linalg.det, linalg.cholesky_ex, linalg.eig, linalg.eigh, linalg.matrix_exp, linalg.ldl_factor
    for shape, functions in ((3, 3), square), ((4, 3), (linalg.svd, linalg.qr, linalg.lu, linalg.pinv, mt.geqrf)):
        for function in functions:
            real, meta = (function(mt.eye(*shape, dtype=dtype, device=d).repeat(2, 1, 1)) for d in ("cpu", "meta"))
            real, meta = ([x] if mt.is_tensor(x) else x for x in (real, meta))
            assert [(x.shape, x.dtype) for x in real] == [(x.shape, x.dtype) for x in meta]


def test_results_can_be_written_to_and_given_as_out():
    A = mt.tensor([[4.0, 2.0], [2.0, 10.0]])
    for result in linalg.cholesky(A), linalg.inv(A), linalg.qr(A).Q, linalg.svd(A).Vh, linalg.matrix_power(A, 1):
        before, shared = result.tolist(), result.numpy()
        result.view(-1)[1] += 1
        assert shared[0, 1] == pytest.approx(before[0][1] + 1) and shared[1].tolist() == before[1]
    out = mt.empty(2, 2), mt.empty((), dtype=mt.int32)
    assert linalg.cholesky_ex(A, out=out).L is out[0] and out[0].tolist() == [[2, 0], [1, 3]]


def test_the_ex_forms_report_and_do_not_raise():
    batch = mt.stack([EYE, SINGULAR, EYE * math.nan])
    assert linalg.cholesky_ex(batch).info.tolist() == [0, 2, 1]
    assert linalg.inv_ex(batch[:2]).info.tolist() == linalg.lu_factor_ex(batch[:2]).info.tolist() == [0, 2]
    assert linalg.ldl_factor_ex(batch[:2]).info.tolist() == [0, 2]
    assert linalg.cond(SINGULAR, 1) == math.inf and linalg.slogdet(SINGULAR) == (0, -math.inf)


PIVOTS = mt.tensor([1, 2], dtype=mt.int32)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (linalg.LinAlgError, r"inv: \(Batch element 1\).*singular", lambda: mt.stack([EYE, SINGULAR]).inverse()),
        (linalg.LinAlgError, "order 2", lambda: mt.vmap(linalg.cholesky)(mt.stack([EYE, SINGULAR]))),
        (linalg.LinAlgError, "singular", lambda: linalg.solve_ex(SINGULAR, EYE, check_errors=True)),
        (linalg.LinAlgError, "element 2", lambda: mt.diag(mt.tensor([1.0, 0.0, 0.0])).cholesky_inverse()),
        (linalg.LinAlgError, "lstsq.*singular", lambda: linalg.lstsq(EYE * 0, EYE, driver="gels")),
        *((linalg.LinAlgError, "non-finite", lambda f=f: f(EYE / 0)) for f in (mt.svd, linalg.eigvals, linalg.pinv)),
        (RuntimeError, "at least 2 dimensions", lambda: linalg.qr(mt.ones(2))),
        (RuntimeError, "square", lambda: linalg.det(mt.ones(2, 3))),
        (RuntimeError, "floating point or complex", lambda: linalg.inv(EYE.long())),
        (RuntimeError, "low precision", lambda: linalg.svd(EYE.half())),
        (RuntimeError, "same dtype", lambda: linalg.solve(EYE, EYE.double())),
        (RuntimeError, "AX = B", lambda: linalg.solve(EYE, mt.ones(3, 2))),
        (RuntimeError, "broadcast", lambda: linalg.solve(mt.ones(2, 2, 2), mt.ones(3, 2, 2))),
        (RuntimeError, "between 1 and 2", lambda: linalg.lu_solve(EYE, PIVOTS + 1, EYE)),
        (RuntimeError, "int32", lambda: mt.lu_unpack(EYE, PIVOTS.long())),
        *(
            (RuntimeError, "these pivots", lambda p=p: linalg.ldl_solve(EYE, mt.tensor(p), EYE))
            for p in ([0, 1], [1, 3], [1, -2], [-2, 2], [-(2**63), -2])
        ),
        (NotImplementedError, "without pivoting", lambda: linalg.lu(EYE, pivot=False)),
        (RuntimeError, "UPLO", lambda: linalg.eigh(EYE, "X")),
        (RuntimeError, "mode", lambda: linalg.qr(EYE, "raw")),
        (RuntimeError, "driver", lambda: linalg.svd(EYE, driver="gesvdj")),
        (RuntimeError, "ord must be", lambda: linalg.matrix_norm(EYE, 3)),
        (RuntimeError, "length 3", lambda: linalg.cross(EYE, EYE)),
        (TypeError, "must be a Tensor", lambda: linalg.solve(EYE, [1.0, 2.0])),
        (TypeError, "must be a Tensor", lambda: linalg.det(np.eye(2))),
    ],
)
def test_bad_input_is_refused(error, message, call):
    with pytest.raises(error, match=message):
        call()


def test_nothing_of_it_loads_until_it_is_used():
    code = """
import sys, minitorch_backends as mt
assert not {"scipy", "minitorch_backends.functions.linalg.operands"} & set(sys.modules)
assert mt.eye(2).norm("nuc") == 2 and mt.linalg.det(mt.eye(2)) == 1
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_least_squares_under_vmap_has_residuals():
    A, B = mt.randn(2, 5, 3), mt.randn(2, 5, 2)
    solve = lambda a, b: tuple(linalg.lstsq(a, b, driver="gelsd"))
    for got, want in zip(mt.vmap(solve)(A, B), solve(A, B), strict=True):
        assert got.numel() and mt.allclose(got, want, atol=1e-5)
