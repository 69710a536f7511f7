"""The table covers the protocol, and the suite catches each kind of fault that it is there for."""

import numpy as np
import pytest

from minitorch_backends.backend import OPS, Decorator, dtypes
from minitorch_backends.cpu.numpy_backend import NumpyBackend
from minitorch_backends.tape.plans import RULES, JointRule
from minitorch_backends.testing import cases, check_gradients, check_op, check_values


def test_every_op_has_a_small_case():
    assert {case.op for case in cases(large=False)} == set(OPS)


def test_every_formula_of_every_rule_has_a_gradient_case():
    checked = {(case.op, OPS[case.op].parameters[position]) for case in cases() for position in case.differentiable}
    refusing = {("special_binary", "x")}
    assert {(name, parameter) for name, rule in RULES.items() for parameter in rule.formulas} - checked == refusing


def test_cases_have_distinct_names_and_fixed_values():
    assert len({str(case) for case in cases()}) == len(cases())
    case = cases("exp")[0]
    assert np.array_equal(case.values()[0], case.values()[0])


def test_filters():
    chosen = cases("add", "exp", large=False, dtypes=[dtypes.INT8])
    assert {(case.op, case.dtype, case.large) for case in chosen} == {("add", dtypes.INT8, False)}
    with pytest.raises(ValueError, match="no op named 'plus'"):
        cases("plus")


def test_layouts_keep_the_values_and_change_the_strides():
    strides = set()
    for case in cases("copy", dtypes=[dtypes.FLOAT32]):
        if case.label == "odd":
            (x,) = case.arguments(NumpyBackend())
            assert np.array_equal(x, case.values()[0])
            strides.add(x.strides)
    assert len(strides) == 6


def with_op(name, body):
    return type("Faulty", (NumpyBackend,), {name: body})()


def exp_in_place(self, x):
    result = NumpyBackend.exp(self, x)
    if x.flags.writeable:
        x[...] = result
    return result


def ignoring_strides(self, x):
    return NumpyBackend.neg(self, x.ravel("K").reshape(x.shape))


def plain_sum(self, x, axes, keepdim):
    if len(axes) > 1 or x.size < 1000 or x.dtype != np.float32:
        return NumpyBackend.sum(self, x, axes, keepdim)
    with np.errstate(all="ignore"):
        return x.cumsum(axes[0]).take([-1] if keepdim else -1, axes[0])


def one_pass_variance(self, x, weight, bias, eps):
    out, mean, _ = NumpyBackend.layer_norm(self, x, weight, bias, eps)
    wide = self.astype(x, mean.dtype)
    return out, mean, self.sub(self.mean(self.mul(wide, wide), (x.ndim - 1,), False), self.mul(mean, mean))


@pytest.mark.parametrize(
    ("op", "body", "message"),
    [
        ("exp", lambda self, x: self.mul(NumpyBackend.exp(self, x), 1.0001), "float32, dense.*elements differ"),
        ("expm1", lambda self, x: self.sub(self.exp(x), 1.0), "elements differ"),
        ("exp", lambda self, x: self.astype(NumpyBackend.exp(self, x), dtypes.FLOAT64), "got float64"),
        ("exp", exp_in_place, "changed an argument"),
        ("log", lambda self, x: np.asarray(np.log(x)), "RuntimeWarning"),
        ("neg", ignoring_strides, "transposed"),
        ("relu", lambda self, x: self.where(self.lt(0, x), x, 0), "expected nan"),
        ("copy", lambda self, x: x, "shares memory"),
        ("copy", lambda self, x: x.copy("K"), "not dense and row-major"),
        ("sum", plain_sum, "long row"),
        ("layer_norm", one_pass_variance, "far from zero"),
        ("check_index", lambda self, index, size, wrap, *_: np.asarray(index % size) if wrap else index, "not raise"),
    ],
)
def test_a_fault_is_found(op, body, message):
    with pytest.raises(AssertionError, match=message):
        check_values(with_op(op, body), op, large=op == "sum", dtypes=[dtypes.FLOAT32, dtypes.INT64])


def test_a_wrong_backward_op_fails_the_gradient_check_of_its_forward_op():
    backend = with_op("tanh_backward", lambda self, g, out: self.mul(NumpyBackend.tanh_backward(self, g, out), 1.0001))
    with pytest.raises(AssertionError, match="first derivative for x"):
        check_gradients(backend, "tanh")
    assert check_op(backend, "tanh", large=False).status == "wrong"


def test_a_rule_that_is_right_to_first_order_only_is_found(monkeypatch):
    def detached(b, g, x, weight, wanted):
        return b.linear_backward(g, x, b.from_numpy(b.to_numpy(weight)), wanted)

    monkeypatch.setitem(RULES, "linear", JointRule(OPS["linear"], detached, ("x", "weight", "bias"), ("out",), 1, {}))
    with pytest.raises(AssertionError, match="second derivative for weight"):
        check_gradients(NumpyBackend(), "linear")


def test_verdicts_look_through_decorators():
    for backend in (NumpyBackend(), Decorator(NumpyBackend())):
        assert check_op(backend, "exp", large=False).status == "native"
        assert check_op(backend, "rsqrt", large=False).status == "default"
