"""What the samples of `op_db` leave out: extreme values, ties, aliasing, and the other forms of a function."""

import math

import numpy as np
import pytest
import torch

from tests.peers.harness import both_refuse, compare, floats, integers

INF, NAN = math.inf, math.nan
FLOATS = ["float16", "bfloat16", "float32", "float64"]


def extremes(T, dtype):
    info = T.finfo(getattr(T, dtype))
    sizes = [0, info.tiny * info.eps, info.tiny, 1e-3, 0.5, 1, 3, 1e4, info.max, INF]
    return T.tensor([*sizes, *(-float(size) for size in sizes), NAN], dtype=T.float64).to(getattr(T, dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_functions_of_floats(dtype, host_backend):
    def function(T):
        x = extremes(T, dtype)
        pairs = [getattr(T, name)(x[:, None], x) for name in ("copysign", "nextafter", "heaviside")]
        signs = [result.nan_to_num().signbit() for result in pairs]
        return (
            *pairs,
            *signs,
            T.fmax(x[:, None], x),
            T.fmin(x[:, None], x),
            x.signbit(),
            T.ldexp(*x.frexp()),
            *x.frexp(),
        )

    compare(function, tolerance=(0, 0))


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_analysis_at_extremes(dtype, host_backend):
    def function(T):
        x = extremes(T, dtype)
        return x.asinh(), x.acosh(), x.hypot(x[:, None]), x.isposinf(), x.isneginf()

    compare(function, tolerance=(4 * torch.finfo(getattr(torch, dtype)).eps, torch.finfo(getattr(torch, dtype)).tiny))
    compare(lambda T: extremes(T, dtype).logaddexp2(extremes(T, dtype)[:, None]))


TIED = np.array([[1, 1, 1, 2, 3], [-INF, -INF, -INF, 0, 1], [1, NAN, 2, NAN, 2], [4, -1, 0, 0, 9]], np.float32)


def resized(T, x):
    x = x.detach().clone()
    first = x[1:].resize_(2, 2)
    first.zero_()
    other = x.new().set_(x.view(-1), 1, (2,), (3,))
    other += 1
    same = x.new().set_(x)
    return x.clone(), first, other, same.is_set_to(x), other.is_set_to(x), x.clone().resize_(5, 5).view(-1)[:20]


def over_lists(T, x):
    xs, ys = list(x.detach().clone()), list(x.detach().clone() + 1)
    T._foreach_mul_(xs, [1, 2, 3, 4])
    T._foreach_add_(xs, ys, alpha=2)
    T._foreach_addcdiv_(xs, ys, T._foreach_exp(ys), [1, 2, 3, 4])
    T._foreach_addcmul_(xs, ys, ys, value=0.5)
    T._foreach_lerp_(xs, ys, 0.3)
    T._foreach_maximum_(xs, ys)
    T._foreach_zero_(ys[:1])
    T._foreach_copy_(ys[1:2], xs[:1])
    return xs, ys, T._foreach_norm(list(x), 1), T._foreach_pow(2.0, list(x)), T._foreach_div(list(x), 3)


def segments(T, x):
    lengths, offsets = T.tensor([0, 1, 3]), T.tensor([[0, 2, 2, 5]] * 4)
    kinds = ("sum", "prod", "max", "min")
    return (
        [T.segment_reduce(x, kind, lengths=lengths) for kind in kinds],
        T.segment_reduce(x, "mean", offsets=offsets, axis=1, initial=2),
    )


def gradient_of_a_filled_value(T, x):
    return x.index_fill(0, T.tensor([0, 2, 0]), x[1, 1]), x.index_fill(1, T.tensor([3, 3]), x[0, 0])


ON_TIES = {
    "median": lambda T, x: [row.median() for row in x],
    "nanmedian": lambda T, x: [row.nanmedian() for row in x],
    "amax": lambda T, x: x.amax(1),
    "amin": lambda T, x: x.amin(0),
    "max": lambda T, x: (x.max(), x[2].min()),
    "records": lambda T, x: (*x.cummax(1), *x.cummin(0)),
    "mode": lambda T, x: tuple(x[[0, 1, 3]].mode(1)),
    "quantile": lambda T, x: (x[[0, 2, 3]].quantile(0.3, 1), x[2:].nanquantile(T.tensor([0.2, 1]), 1)),
    "scatter_reduce": lambda T, x: x[3, :2].scatter_reduce(0, T.tensor([0, 0, 0, 1, 1]), x[0], "amin"),
    "unique": lambda T, x: x.detach()[[3, 0, 3, 1]].unique(True, True, True, 0),
}
ON_ANY = {
    "arange": lambda T, x: [
        T.arange(*bounds, dtype=dtype)
        for bounds in ((0, 5, 1.5), (0.5, 5.6, 1.5), (-2.5, 5.6, 2.5), (0.2, 0.5, 1), (5, 0, -1.5))
        for dtype in (T.int64, T.int32)
    ],
    "logspace": lambda T, x: [T.logspace(0.5, 3.5, steps, dtype=T.int64) for steps in (1, 4, 5)],
    "index_fill": gradient_of_a_filled_value,
    "resize_ and set_": resized,
    "foreach": over_lists,
    "segment_reduce": segments,
    "windows": lambda T, x: (x.as_strided((4, 3), (1, 2), 3), x[1:].expand(2, 3, 5).as_strided((2,), (1,))),
    "as_strided_": lambda T, x: (x * 2).as_strided_((2, 3), (1, 4)),
    "bytes": lambda T, x: [x.view(dtype) for dtype in (T.int32, T.uint8, T.float32)],
    "multiply": lambda T, x: x.detach().clone().scatter_(1, T.tensor([[0, 0], [2, 1]]), 3.0, reduce="multiply"),
    "new": lambda T, x: (x.long().new([1, 2]), x.new(2, 3).shape, x.new(), x.new(x)),
    "writes": lambda T, x: T.clamp_(T.sqrt_(T.abs_(x.detach() * 1)), 0.5).absolute_().arctan_().swapdims_(0, 1),
    "diagonals": lambda T, x: [z.fill_diagonal_(1, True) for z in (T.zeros(7, 2), T.zeros(2, 2, 2), T.zeros(2, 4))],
    "apply_": lambda T, x: x.detach().clone().apply_(abs).map_(x.detach()[0], max),
    "sublists": lambda T, x: (T.einsum(x, [30, 1], x, [2, 1]), T.einsum(x, [..., 0], [0, ...])),
    "chain_matmul": lambda T, x: (T.chain_matmul(x, x.T, x, x.T[:, :1]), T.chain_matmul(x)),
    "einsum": lambda T, x: (
        T.einsum("ab,,cb,c->a", x[:0], x[0, 0], x, x[:, 0]),
        T.einsum("...b,...b,...b,b", x[:, None], x[:, :1], x[:1], x[0]),
        T.einsum("aa,ab,cb,cd,ed,e->", x[:, :4], x, x, x[:, :0], x[:, :0], x[:, 0]),
    ),
    "range": lambda T, x: (T.range(0, 1, 0.3), T.range(4, 1, -1, dtype=T.int64)),
    "ldexp": lambda T, x: (x * 1e-30).ldexp(T.tensor(200)).detach(),
    "queries": lambda T, x: (
        (x.itemsize, x.get_device(), x.is_signed(), x.is_same_size(x.T), x[0, 0].is_nonzero(), x.T.dim_order()),
        (T.can_cast(T.float32, T.int8), T.can_cast(T.int64, T.int8), x[T.newaxis].shape),
        (x.is_mps, x.is_nested, x.is_quantized),
    ),
    "layouts": lambda T, x: [
        z.stride()
        for z in (
            T.empty_permuted((2, 3, 4), (2, 0, 1)),
            x.new_empty_strided((2, 3), (1, 5)),
            T.empty(2, 3, 4, 5, memory_format=T.channels_last),
            T.rand_like(T.ones(2, 3, 4, 5), memory_format=T.channels_last),
        )
    ],
}


@pytest.mark.parametrize("name", ON_TIES | ON_ANY)
def test_values_and_gradients(name):
    compare((ON_TIES | ON_ANY)[name], TIED if name in ON_TIES else floats(4, 5))


def test_divisors_of_any_sign():
    compare(lambda T, x, y: (x.gcd(y), x.lcm(y)), integers(40, 1, low=-20, high=20), integers(9, low=-9, high=9))


@pytest.mark.parametrize(
    "function",
    [
        lambda T, x: T.arange(0, 5, 0.5, dtype=T.int64),
        lambda T, x: x.as_strided((5, 5), (5, 1)),
        lambda T, x: x.as_strided((2,), (-1,), 3),
        lambda T, x: x.view(T.float64),
        lambda T, x: x.requires_grad_().resize_(3),
        lambda T, x: x.set_(x.long()),
        lambda T, x: x.masked_scatter(x == x, x[0]),
        lambda T, x: x.put(T.tensor([20]), x[0, :1]),
        lambda T, x: x.scatter_reduce(0, T.tensor([[4]]), x, "amax"),
        lambda T, x: x.index_reduce(0, T.tensor([4]), x[:1], "prod"),
        lambda T, x: x.quantile(1.5),
        lambda T, x: x.log().histc(),
        lambda T, x: x.gcd(x),
        lambda T, x: T.linspace(x[0], 1, 3),
        lambda T, x: x.narrow(0, T.tensor([1, 2]), 1),
        lambda T, x: T.empty_permuted((1,), (3,)),
        lambda T, x: x.hsplit(2),
        lambda T, x: T.einsum(x, [0, 52]),
        lambda T, x: T._foreach_add([x], [x, x]),
        lambda T, x: T.frombuffer(bytearray(3), dtype=T.int16),
    ],
)
def test_refusals(function):
    both_refuse(function, floats(4, 5))
