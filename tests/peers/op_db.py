"""Runs the samples of PyTorch's installed `op_db` here and there, and compares values and gradients.

`python -m tests.peers.op_db [--dtype D] [PREFIX ...]` prints what is not right.
"""

import argparse
import collections
import functools
import types
import warnings
from typing import NamedTuple

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo

import minitorch_backends as mt

RTOL, ATOL = 1e-4, 1e-5
ROUNDINGS = 4
"""Failing those, a result may be this many times as far from the float64 one as PyTorch's own is."""
LEFT_OUT = ("masked.", "jiterator", "torch.", "bmm.triton")
UNWRITTEN = ("empty", "new_empty", "resize_")
WRONG_FIRST_GRADIENT = ("as_strided_scatter",)
"""PyTorch passes a gradient to the elements that this overwrites. tests/core checks ours."""
WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}


class Verdict(NamedTuple):
    status: str
    """"right", "raises" or "wrong"; "random" if only shapes could be compared and agree; "untested" with no sample."""
    detail: str = ""


def full_name(op):
    return f"{op.name}.{op.variant_test_name}" if op.variant_test_name else op.name


def public_ops():
    private = lambda name: name == "slice" or (name.startswith("_") and not name.endswith("__"))
    return [op for op in op_db if not (full_name(op).startswith(LEFT_OUT) or private(op.name))]


def ours(op):
    """Our function for an entry. One that is a wrapper around PyTorch's runs with our package under that name."""
    if isinstance(op.op, types.FunctionType) and "testing" in op.op.__module__:
        names = {**op.op.__globals__, "torch": mt, "wrapper_set_seed": lambda f, *args, **kwargs: f(*args, **kwargs)}
        return types.FunctionType(op.op.__code__, names, None, op.op.__defaults__, op.op.__closure__)
    root = (
        mt
        if hasattr(torch, op.name.partition(".")[0]) and op.op is not getattr(torch.Tensor, op.name, None)
        else mt.Tensor
    )
    return functools.reduce(getattr, op.name.split("."), root)


def theirs(op):
    if isinstance(op.op, types.FunctionType) and "wrapper_set_seed" in op.op.__code__.co_names:
        names = {**op.op.__globals__, "wrapper_set_seed": lambda f, *args, **kwargs: f(*args, **kwargs)}
        return types.FunctionType(op.op.__code__, names, None, op.op.__defaults__, op.op.__closure__)
    return op.op


def name_of(value):
    return str(value).rpartition(".")[2]


def values_of(x):
    x = x.detach()
    if getattr(x, "layout", None) is not None and name_of(x.layout) != "strided":
        x = x.to_dense()
    if isinstance(x, torch.Tensor):
        x = x.resolve_conj().resolve_neg().clone()
    if name_of(x.dtype) in ("bfloat16", "complex32"):
        x = x.to(torch.complex64) if x.is_complex() else x.float()
    return np.array(x.numpy())


def fresh_tensor(T, x, keep_strides, widen):
    dtype = getattr(T, name_of(WIDER.get(x.dtype, x.dtype) if widen else x.dtype))
    if x.layout == torch.sparse_csr:
        parts = (
            fresh_tensor(T, part.detach(), False, widen) for part in (x.crow_indices(), x.col_indices(), x.values())
        )
        made = T.sparse_csr_tensor(*parts, tuple(x.shape))
    elif keep_strides:
        whole = x.detach().as_strided((x.untyped_storage().nbytes() // x.element_size(),), (1,), 0)
        made = T.tensor(values_of(whole)).to(dtype).as_strided(tuple(x.shape), x.stride(), x.storage_offset())
    else:
        made = T.tensor(values_of(x)).to(dtype)
        made = made.to_sparse() if x.layout == torch.sparse_coo else made
    return made.requires_grad_() if x.requires_grad else made


def converted(T, value, tensor, widen):
    again = lambda item: converted(T, item, tensor, widen)
    if isinstance(value, torch.Tensor):
        return tensor(value)
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return getattr(T, name_of(WIDER.get(value, value) if widen else value))
    if isinstance(value, torch.device):
        return T.device(str(value))
    if isinstance(value, torch.Size):
        return T.Size(value)
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(again, value))
    if isinstance(value, dict):
        return {key: again(item) for key, item in value.items()}
    if isinstance(value, torch.nn.Module):
        return getattr(T.nn, type(value).__name__)()
    return value


def flat(value):
    return [leaf for item in value for leaf in flat(item)] if isinstance(value, tuple | list) else [value]


# What is unique in a result that is not: factors up to sign, phase or order, and positions among equal values.


def of_svd(T, result, args, kwargs, transposed):
    U, S, V = result
    Vh, rank = V if transposed else V.mH, S.shape[-1]
    if not U.numel() or not V.numel():
        return [U.detach().abs(), S, V.detach().abs()]
    return [S, (U[..., :rank] * S.unsqueeze(-2)) @ Vh[..., :rank, :], (U.mH @ U).detach(), (Vh @ Vh.mH).detach()]


def of_low_rank(T, result, args, kwargs):
    U, S, V = result
    return [S, (U * S.unsqueeze(-2)) @ V.mH]


def of_eigh(T, result, args, kwargs):
    values, vectors = result
    return [values, (vectors * values.tanh().unsqueeze(-2)) @ vectors.mH, (vectors.mH @ vectors).detach()]


def of_eigenvalues(T, values, args, kwargs):
    return [values.sum(-1), (values * values).sum(-1), values.abs().sort(-1).values.detach()]


def of_eig(T, result, args, kwargs):
    values, vectors = result
    rebuilt = T.linalg.solve(vectors, vectors * values.unsqueeze(-2), left=False)
    return [*of_eigenvalues(T, values, args, kwargs), rebuilt, vectors.abs().square().sum(-2).detach()]


def of_positions(place):
    """For values and their indices along the `dim` that is argument number `place`."""

    def invariants(T, result, args, kwargs):
        x = args[0]
        if isinstance(result, T.Tensor) or not x.ndim:
            return result
        dim = args[place] if len(args) > place else kwargs.get("dim", -1)
        values, indices = (part if part.ndim == x.ndim else part.unsqueeze(dim) for part in result)
        found = x.detach().gather(dim, indices)
        if not (args[4] if len(args) > 4 else kwargs.get("sorted", True)):
            values, found = values.sort(dim).values, found.sort(dim).values
        distinct = (indices.sort(dim).values.diff(dim=dim) > 0).all()
        return [values, found, distinct, tuple(result[0].shape), tuple(result[1].shape)]

    return invariants


INVARIANTS = {
    "svd": functools.partial(of_svd, transposed=False),
    "linalg.svd": functools.partial(of_svd, transposed=True),
    "svd_lowrank": of_low_rank,
    "pca_lowrank": of_low_rank,
    "linalg.eigh": of_eigh,
    "linalg.eig": of_eig,
    "linalg.eigvals": of_eigenvalues,
    "topk": of_positions(2),
    "kthvalue": of_positions(2),
    "median": of_positions(1),
    "nanmedian": of_positions(1),
    "mode": of_positions(1),
}


class Run:
    """One call, on fresh copies of a sample. Its results include the arguments, which it may have written."""

    def __init__(self, T, function, op, sample, widen=False):
        self.T, self.inputs = T, []

        def tensor(x):
            self.inputs.append(fresh_tensor(T, x, op.name.startswith("as_strided"), widen))
            return self.inputs[-1]

        args, kwargs = converted(T, ((sample.input, *sample.args), sample.kwargs), tensor, widen)
        result = function(*args, **kwargs)
        self.outputs = flat(INVARIANTS[op.name](T, result, args, kwargs) if op.name in INVARIANTS else result)
        self.results = [*self.outputs, *self.inputs]

    def differentiable(self):
        return [n for n, x in enumerate(self.outputs) if isinstance(x, self.T.Tensor) and x.requires_grad]

    def gradients(self, positions):
        T, rng, weights = self.T, np.random.default_rng(0), []
        outputs = [self.outputs[position] for position in positions]
        outputs = [x if name_of(getattr(x, "layout", "strided")) == "strided" else x.to_dense() for x in outputs]
        for x in outputs:
            weight = rng.uniform(-1, 1, tuple(x.shape)) + 1j * rng.uniform(-1, 1, tuple(x.shape))
            weights.append(T.tensor(np.asarray(weight if x.is_complex() else weight.real)).to(x.dtype))
        leaves = [x for x in self.inputs if x.requires_grad]
        found = T.autograd.grad(outputs, leaves, weights, allow_unused=True)
        return [
            T.zeros(x.shape, dtype=x.dtype) if grad is None else grad for x, grad in zip(leaves, found, strict=True)
        ]


def difference(op, got, want, exact, values=True):
    """Why two lists of results differ, or None. `exact()` gives PyTorch's in float64."""
    if len(got) != len(want):
        return f"{len(got)} results for {len(want)}"
    for number, (x, y) in enumerate(zip(got, want, strict=True)):
        if not isinstance(y, torch.Tensor):
            if isinstance(x, mt.Tensor) or not (x == y or (isinstance(y, float | complex) and np.isclose(x, y))):
                return f"result {number} is {x!r}, not {y!r}"
            continue
        if not isinstance(x, mt.Tensor) or (tuple(x.shape), name_of(x.dtype)) != (tuple(y.shape), name_of(y.dtype)):
            found = f"{x.dtype} {tuple(x.shape)}" if isinstance(x, mt.Tensor) else repr(x)
            return f"result {number} is {found}, not {y.dtype} {tuple(y.shape)}"
        if not values or y.is_meta:
            continue
        a, b = values_of(x), values_of(y)
        wrong = a != b
        if b.dtype.kind in "fc":
            finite = np.abs(b[np.isfinite(b)])
            scale = 1 if isinstance(op, UnaryUfuncInfo | BinaryUfuncInfo) or not finite.size else max(1, finite.mean())
            wrong = ~np.isclose(a, b, RTOL, ATOL * scale, equal_nan=True)
            if wrong.any() and (truth := exact()) is not None:
                c = values_of(truth[number])
                theirs_off = np.abs(b - c)
                allowed = ROUNDINGS * theirs_off[np.isfinite(theirs_off)].max(initial=0) if scale > 1 else 0
                wrong &= ~np.isclose(
                    a, c, RTOL, ATOL * scale + np.maximum(allowed, np.nan_to_num(theirs_off, posinf=0))
                )
        if wrong.any():
            return f"result {number} has {a[wrong].flat[0]} for {b[wrong].flat[0]}, and {wrong.sum() - 1} more"
    return None


def attempt(function):
    """What a function of PyTorch's returns, or None if it has no answer."""
    try:
        return function()
    except (RuntimeError, TypeError, ValueError, IndexError):
        return None


def judge_sample(op, sample):
    reference, before = theirs(op), torch.get_rng_state()
    if (want := attempt(lambda: Run(torch, reference, op, sample))) is None:
        return Verdict("untested")
    repeatable = not op.name.startswith(UNWRITTEN)
    # The low-rank samples' factors do not depend on the draw, unless `M` raises the rank.
    if not torch.equal(before, torch.get_rng_state()):
        repeatable &= op.name.endswith("lowrank") and sample.kwargs.get("M") is None
    wide = functools.cache(lambda: attempt(lambda: Run(torch, reference, op, sample, widen=True)))
    try:
        got = Run(mt, ours(op), op, sample)
        if fault := difference(op, got.results, want.results, lambda: wide() and wide().results, repeatable):
            return Verdict("wrong", fault)
        positions = want.differentiable() if repeatable and op.supports_autograd else []
        if positions and (expected := attempt(lambda: want.gradients(positions))) is not None:
            if dropped := sorted(set(positions) - set(got.differentiable())):
                return Verdict("wrong", f"result {dropped[0]} has no gradient")
            exact = functools.cache(lambda: wide() and attempt(lambda: wide().gradients(positions)))
            first = op.name in WRONG_FIRST_GRADIENT
            if fault := difference(
                op, got.gradients(positions)[first:], expected[first:], lambda: exact()[first:] if exact() else None
            ):
                return Verdict("wrong", f"gradient: {fault}")
    except Exception as error:
        return Verdict("raises", f"{type(error).__name__}: {error}")
    return Verdict("right" if repeatable else "random")


def worst(verdicts):
    order = ("wrong", "raises", "right", "random", "untested")
    return min(verdicts, key=lambda verdict: order.index(verdict.status), default=Verdict("untested"))


def judge(op, dtype):
    """The worst verdict over all of an op's samples in one dtype."""
    if dtype not in op.supported_dtypes("cpu"):
        return Verdict("untested")
    torch.manual_seed(0)
    mt.manual_seed(0)
    verdicts = []
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        with_grad = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
        for number, sample in enumerate(op.sample_inputs("cpu", dtype, requires_grad=with_grad)):
            status, detail = judge_sample(op, sample)
            where = detail and f"{name_of(dtype)} sample {number}: {detail}\n      {sample.summary()}"
            verdicts.append(Verdict(status, where))
    return worst(verdicts)


def judge_all(dtypes, prefixes=("",)):
    chosen = [op for op in public_ops() if full_name(op).startswith(tuple(prefixes))]
    return {full_name(op): worst([judge(op, dtype) for dtype in dtypes]) for op in chosen}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", default=[""])
    parser.add_argument("--dtype", action="append", help="default: float32 and int64")
    options = parser.parse_args()
    found = judge_all([getattr(torch, name) for name in options.dtype or ("float32", "int64")], options.prefixes)
    for name, (status, detail) in found.items():
        if detail:
            print(f"{status:6} {name}: {detail[:420]}")
    print(dict(collections.Counter(verdict.status for verdict in found.values())))
