import copy

import numpy as np
import pytest

import minitorch_backends as mt
from minitorch_backends import func, nn
from minitorch_backends.autograd import Function, GradcheckError, gradcheck, gradgradcheck
from minitorch_backends.utils.checkpoint import checkpoint
from tests.release.first.numpy_backend import NumpyBackend as FirstBackend

ANALYSIS = [
    "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "sigmoid", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin",
    "acos", "atan", "asinh", "acosh", "atanh", "sinc",
]  # fmt: skip


@pytest.fixture(autouse=True)
def on_numpy():
    with mt.use_backend("numpy"):
        yield


def leaf(*shape):
    return mt.randn(shape, dtype=mt.cdouble, requires_grad=True)


def written(z):
    w = z.clone()
    w.mH[0] *= z[1]
    w.imag[1] = z[0].abs()
    return w


FUNCTIONS = {
    "parts": lambda z: mt.polar(z.real, z.angle()) + z.abs() * z.sgn().conj(),
    "quotient": lambda z: (1j - z) / z.T ** (z / 3),
    "products": lambda z: z.mH @ z + z.prod(0) + z.cumprod(1),
    "spread": lambda z: z.std(0) + z.logsumexp(1),
    "written": written,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_kind_of_derivative_agrees(name):
    f, z, v = FUNCTIONS[name], leaf(2, 2), leaf(2, 2).detach()
    assert gradcheck(f, z, fast_mode=True) and gradgradcheck(f, z, fast_mode=True)
    x = z.detach()
    np.testing.assert_allclose(func.jvp(f, (x,), (v,))[1], (f(x + 1e-6 * v) - f(x - 1e-6 * v)) / 2e-6, atol=1e-6)
    loss = lambda z: f(z).abs().sum()
    batch = mt.stack([x, v]).conj()
    singly = [mt.autograd.grad(loss(member), member)[0] for member in batch.clone().requires_grad_()]
    np.testing.assert_allclose(func.vmap(func.grad(loss))(batch), mt.stack(singly))
    np.testing.assert_allclose(func.vmap(f, out_dims=-1)(batch), mt.stack([f(member) for member in batch], -1))


@pytest.mark.parametrize("name", ANALYSIS)
def test_formulas_are_smooth_across_the_axes(name):
    on_axes = [0.5j, -0.5j] if name == "acosh" else [0.5, 0.5j, -0.5j]
    origin = [] if name in ("log", "sqrt", "rsqrt", "acosh") else [0]
    z = mt.tensor([*on_axes, *origin, 1 + 1j, -2 + 0.1j], dtype=mt.cdouble, requires_grad=True)
    assert gradcheck(getattr(mt, name), z, fast_mode=True) and gradgradcheck(getattr(mt, name), z, fast_mode=True)


def test_gradients_at_zero():
    z = mt.zeros(1, dtype=mt.cfloat, requires_grad=True)
    for f in (mt.abs, mt.angle, lambda z: z.sgn().real, lambda z: (z**2).real):
        assert mt.autograd.grad(f(z), z)[0].tolist() == [0]


def test_a_leaf_collects_the_direction_of_steepest_ascent():
    z, seen = nn.Parameter(mt.tensor([3 + 4j])), []
    z.register_hook(lambda grad: grad * 1j)
    z.register_post_accumulate_grad_hook(lambda tensor: seen.append(tensor.grad.item()))
    for _ in range(2):
        (z * z.conj()).real.backward()
    assert seen == [-8 + 6j, -16 + 12j] and z.grad is z.grad and z.is_leaf
    mt.optim.SGD([z], lr=1).zero_grad()
    assert z.grad is None
    z.grad = kept = mt.ones_like(z)
    z.imag.backward()
    assert z.grad is kept and kept.tolist() == [0]
    with pytest.raises(RuntimeError, match="leaf"):
        z.mul_(2)
    with pytest.raises(RuntimeError, match="real scalar outputs"):
        z.sum().backward()
    with pytest.raises(RuntimeError, match=r"grad: expected a .*complex64"):
        z.grad = mt.ones(1)


def test_a_conjugate_view_has_a_gradient_of_its_own():
    z = mt.tensor([1 + 2j], requires_grad=True)
    w, seen = z.conj(), []
    w.retain_grad()
    w.register_hook(lambda grad: seen.append(grad.item()))
    (w * 1).backward(mt.tensor([1j]))
    assert (seen, w.grad.item(), z.grad.item()) == ([1j], 1j, -1j)
    assert mt.autograd.grad(z.conj(), z, mt.tensor([1j]))[0].item() == -1j


def test_a_copy_and_a_converted_parameter_keep_collecting():
    z = mt.tensor([1j], requires_grad=True)
    z.imag.backward()
    twin = copy.deepcopy(z)
    twin.imag.backward()
    assert (z.grad.item(), twin._grad.item()) == (1j, 2j)
    weight = nn.Parameter(mt.ones(1))
    for dtype in (mt.cfloat, mt.cdouble, mt.float64):
        weight.data, weight.grad = mt.full((1,), 3, dtype=dtype), None
        weight.abs().square().backward()
        assert (weight.grad.dtype, weight.grad.item()) == (dtype, 6)


class Turn(Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(z, angle):
        return z * (1j * angle).exp(), z.abs()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs, output[0])
        ctx.save_for_forward(*inputs, output[0])

    @staticmethod
    def backward(ctx, turned, size):
        z, angle, result = ctx.saved_tensors
        return turned * (-1j * angle).exp() + size * z.sgn(), (turned * result.conj()).imag

    @staticmethod
    def jvp(ctx, dz, dangle):
        z, angle, result = ctx.saved_tensors
        return dz * (1j * angle).exp() + 1j * dangle * result, (z.sgn().conj() * dz).real


def test_custom_functions():
    inputs = leaf(2), mt.tensor(0.3, dtype=mt.float64, requires_grad=True)
    f = lambda z, angle: Turn.apply(z.conj(), angle)
    plain = lambda z, angle: Turn.forward(z.conj(), angle)
    assert gradcheck(f, inputs) and gradgradcheck(f, inputs, fast_mode=True)
    z, angle = (x.detach() for x in inputs)
    for transformed in (
        lambda f: func.jvp(f, (z, angle), (z * 2j, angle))[1],
        lambda f: func.vmap(func.grad(lambda z: f(z, angle)[0].imag))(z),
    ):
        for got, want in zip(transformed(f), transformed(plain), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-12)


def test_gradcheck_finds_a_missing_conjugate():
    class Square(Function):
        @staticmethod
        def forward(ctx, z):
            ctx.save_for_backward(z)
            return z * z

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad * ctx.saved_tensors[0]

    with pytest.raises(GradcheckError, match="imaginary part"):
        gradcheck(Square.apply, leaf(2))


def test_writes_inside_transforms_reach_the_caller():
    z = mt.tensor([[1j], [2j]])
    func.vmap(lambda row: row.mul_(1j))(z)
    assert z.tolist() == [[-1], [-2]]


@pytest.mark.parametrize("transform", [func.grad, func.jacrev, func.jacfwd])
def test_a_complex_result_has_no_single_gradient(transform):
    with pytest.raises(RuntimeError, match="must be real"):
        transform(lambda x: x * 1j)(mt.tensor(1.0))


def test_checkpointing():
    z, loss = leaf(2, 2), lambda z: (z @ z).sqrt().imag.sum()
    np.testing.assert_allclose(mt.autograd.grad(checkpoint(loss, z), z)[0], mt.autograd.grad(loss(z), z)[0])


@pytest.mark.parametrize("device", ["cuda-emulated", FirstBackend()], ids=["emulated", "first release"])
def test_other_devices_run_a_product_with_gradients(device):
    z = mt.randn(3, 3, dtype=mt.cfloat, requires_grad=True)
    there = z.to(device)
    losses = [(x @ x * mt.tensor(1j)).imag.sum() for x in (z, there)]
    assert losses[1]._backend is there._backend is not z._backend
    np.testing.assert_allclose(*(mt.autograd.grad(loss, z)[0] for loss in losses), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_the_gradient_of_a_logarithm_where_the_squared_modulus_is_out_of_range(size):
    z = mt.tensor([3 + 4j], requires_grad=True)
    (z * size).log().imag.sum().backward()
    assert z.grad.item() == pytest.approx((-4 + 3j) / 25)


@pytest.mark.parametrize("name", ["Adam", "RMSprop", "LBFGS"])
def test_an_optimizer_reads_a_conjugate_gradient_and_refuses_a_conjugate_parameter(name):
    def stepped(param, grad):
        param.grad = grad
        getattr(mt.optim, name)([param]).step(lambda: 1.0)
        return param.detach()

    z, grad = mt.tensor([1 + 2j]), mt.tensor([3 - 1j]).conj()
    assert mt.equal(*(stepped(mt.nn.Parameter(z.clone()), x) for x in (grad, grad.resolve_conj())))
    with pytest.raises(RuntimeError, match="conjugate view"):
        stepped(mt.nn.Parameter(z.conj()), grad)
