import numpy as np
import pytest
import scipy.special

import minitorch_backends as mt
from tests.release.first.numpy_backend import NumpyBackend as FirstBackend


@pytest.fixture(params=["numpy", "cuda-emulated", FirstBackend()], ids=["numpy", "cuda-emulated", "first release"])
def device(request):
    with mt.use_backend(request.param) as backend:
        yield backend


@pytest.mark.usefixtures("device")
def test_transforms_with_gradients():
    values = np.random.default_rng(0).standard_normal((6, 7), np.float32)
    x = mt.tensor(values, requires_grad=True)
    half = mt.fft.rfft2(x)
    np.testing.assert_allclose(half.detach().cpu().numpy(), np.fft.rfft2(values), atol=1e-5)
    again = mt.fft.irfft2(half, x.shape)
    # An orthonormal transform keeps the sum of squares.
    mt.view_as_real(mt.fft.ifft(mt.fft.fft(again, dim=0, norm="ortho"), norm="ortho")).square().sum().backward()
    np.testing.assert_allclose(x.grad.cpu().numpy(), 2 * values, atol=1e-5)


@pytest.mark.usefixtures("device")
def test_a_special_function_with_its_gradient():
    x = mt.tensor([0.5, 3.0], requires_grad=True)
    x.lgamma().sum().backward()
    assert x.grad.tolist() == pytest.approx(scipy.special.psi([0.5, 3.0]))


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("unit", [1, 1 + 0.5j], ids=["real", "complex"])
def test_a_solve_with_gradients(unit):
    rng = np.random.default_rng(0)
    matrix, rhs = rng.standard_normal((3, 3)) * unit + 4 * np.eye(3), rng.standard_normal((3, 2)) * unit
    A, B = (mt.tensor(values, requires_grad=True) for values in (matrix, rhs))
    X = mt.linalg.solve(A, B)
    X.real.sum().backward()
    solution, pulled = np.linalg.solve(matrix, rhs), np.linalg.solve(matrix.conj().T, np.ones((3, 2)))
    for got, want in ((X, solution), (B.grad, pulled), (A.grad, -pulled @ solution.conj().T)):
        np.testing.assert_allclose(got.detach().cpu().numpy(), want, atol=1e-12)
