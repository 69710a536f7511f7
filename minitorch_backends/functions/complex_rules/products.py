"""Functions that are linear in each of two tensors: four real calls make the complex one."""

from typing import Any

from minitorch_backends.core import dtypes
from minitorch_backends.core.checks import check_expands
from minitorch_backends.core.promotion import as_scalar, check_same_dtype
from minitorch_backends.core.routing import Call
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.functions.complex_rules.parts import dense, joined, split
from minitorch_backends.functions.complex_rules.router import rule

_LAYERS = ("linear", *(f"{kind}{rank}d" for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)))


@rule("matmul mm bmm mv dot tensordot")
def _bilinear(call: Call, input: Tensor, other: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    check_same_dtype(call.name, *(require_tensor(call.name, "each input", x) for x in (input, other)))
    (a, b), (c, d) = dense(input), dense(other)
    ac, bd, ad, bc = (call.body(x, y, *args, **kwargs) for x, y in ((a, c), (b, d), (a, d), (b, c)))
    return joined(ac - bd, ad + bc)


@rule(" ".join(["convolution", *(f"nn.functional.{name}" for name in _LAYERS)]))
def _layer(call: Call, input: Tensor, weight: Tensor, bias: Tensor | None = None, *args: Any, **kwargs: Any) -> Tensor:
    op = call.name.rpartition(".")[2]
    check_same_dtype(op, input, require_tensor(op, "weight", weight), bias)
    (a, b), (c, d) = dense(input), dense(weight)
    real, imag = (None, None) if bias is None else split(bias)
    ac, bd, ad, bc = (
        call.body(*terms, *args, **kwargs) for terms in ((a, c, real), (b, d, None), (a, d, imag), (b, c, None))
    )
    return joined(ac - bd, ad + bc)


@rule("index_add index_add_")
def _index_add(call: Call, input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Tensor:
    check_same_dtype(call.name, input, require_tensor(call.name, "source", source))
    if not input.is_complex():
        raise RuntimeError(f"{call.name}: only the values may be complex")
    target = input if call.name.endswith("_") else input.clone()
    terms = source * as_scalar(call.name, "alpha", alpha)
    view = target.conj() if target.is_conj() else target
    for part, term in zip(split(view), split(terms.conj() if target.is_conj() else terms), strict=True):
        part.index_add_(dim, index, term)
    return target


_PRODUCTS = {"addmm": "mm", "baddbmm": "bmm"}


@rule(" ".join(_PRODUCTS))
def _add_product(call: Call, input: Tensor, first: Tensor, second: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    op = call.name
    check_same_dtype(op, input, *(require_tensor(op, "each input", x) for x in (first, second)))
    if not input.is_complex():
        raise RuntimeError(f"{op}: beta and alpha must not be complex for real tensors")
    product = getattr(first, _PRODUCTS[op])(second)
    check_expands(op, input.shape, product.shape)
    weight = as_scalar(op, "beta", beta)
    # With beta = 0, even NaN in `input` does not count.
    term = input * weight if weight else input.masked_fill(input.new_ones((), dtype=dtypes.bool), 0)
    return term.add(product, alpha=alpha)
