"""Each scenario runs on both libraries, and must report the same."""

import copy
import operator
import pickle
from collections import OrderedDict, defaultdict, deque, namedtuple

import numpy as np
import pytest

from tests.peers.scenarios import compare, outcome

torch = pytest.importorskip("torch")
pytest.importorskip("torch.utils._pytree")

SCENARIOS = []
scenario = lambda function: SCENARIOS.append(function) or function
Point = namedtuple("Point", "x y")


def copyable_class(lib):
    class Sub(lib.Tensor):
        def new_empty(self, *args, **kwargs):  # PyTorch's deepcopy needs it.
            return super().new_empty(*args, **kwargs).as_subclass(type(self))

    return Sub


def logging_class(lib, log):
    class Logged(lib.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            log.append(
                (func.__name__, [t.__name__ for t in types if t is not lib.Tensor], len(args), sorted(kwargs or {}))
            )
            return super().__torch_function__(func, types, args, kwargs)

    return Logged


@scenario
def results_keep_the_class(lib):
    Sub = copyable_class(lib)
    x, plain = lib.tensor([[1.0, 2.0], [3.0, 4.0]]).as_subclass(Sub), lib.ones(2, 2)
    return [
        x + 1, 1 - x, plain * x, x @ plain, -x, x > 2, x[0], plain[x > 2], x.T, x.data, x.sum(), x.max(0), x.split(1),
        x.long(), x.detach(), lib.cat([plain, x]), lib.where(x > 2, plain, 0), lib.add(plain, other=x), list(x),
        lib.nn.functional.linear(plain, x), lib.zeros_like(x), x.new_ones(1), lib.tensor(x.tolist()), x.size(), len(x),
        lib.as_tensor(x) is x, lib.as_tensor(x, dtype=lib.float64), x.max(0).indices, x.as_subclass(lib.Tensor),
        x.to(lib.float32) is x, x.add_(1) is x, plain.clone().add_(x), lib.add(x, 1, out=lib.empty(2, 2)),
        lib.add(plain, 1, out=x) is x, Sub([1, 2]), Sub(plain), copy.copy(x), copy.deepcopy(x), repr(x[0]),
        lib.nn.Parameter(plain) + 1, lib.nn.Parameter(plain) + x, (x * 1j).imag, lib.linalg.norm(x[0, :1]),
    ]  # fmt: skip


@scenario
def what_an_override_sees(lib):
    log = []
    x, plain = lib.ones(2, 2).as_subclass(logging_class(lib, log)), lib.ones(2, 2)
    binary = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "eq", "ne", "lt", "ge"]
    for name in binary:
        getattr(operator, name)(x, 2), getattr(operator, name)(plain, x)
    _ = 2 + x, 2 - x, 2 * x, 2**x, x @ x, x[0], x.T, x.shape, x.dtype, x.size(0), x.dim(), len(x), x.grad
    x += 1
    x[0], x.requires_grad = 1, False
    lib.stack([plain, x], dim=1), lib.add(plain, plain, out=x), x.mean(), x.var(dim=0), x.float(), x.tolist()
    lib.nn.functional.linear(plain, x), lib.einsum("ij,jk", plain, x), bool(x.any())
    return log


@scenario
def precedence(lib):
    asked = []

    def declining(name, *bases):
        def decline(cls, func, types, args=(), kwargs=None):
            asked.append((cls.__name__, [t.__name__ for t in types]))
            return NotImplemented

        return type(name, bases, {"__torch_function__": classmethod(decline), "__radd__": lambda *_: "reflected"})

    A = declining("A")
    B, C = declining("B", A), declining("C")
    Left, Right = (type(name, (lib.Tensor,), {}) for name in ("Left", "Right"))
    Child = type("Child", (Left,), {})
    left, right, child = (lib.ones(1).as_subclass(cls) for cls in (Left, Right, Child))
    results = [outcome(lib.cat, [C(), A(), left, B(), A()]), lib.ones(1) + A(), left + child]
    return [*results, outcome(operator.add, left, right), outcome(lib.add, left, right), asked]


@scenario
def duck_types(lib):
    class Duck:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return func.__name__, len(args), sorted(kwargs or {})

    x, F = lib.ones(2), lib.nn.functional
    return [lib.mean(Duck()), x * Duck(), x.add(Duck(), alpha=2), lib.cat([x, Duck()]), F.linear(x, Duck()), x[Duck()]]


@scenario
def gradients(lib):
    Sub = copyable_class(lib)
    leaf = lib.tensor([1.0, 2.0], requires_grad=True)
    view, made = leaf.as_subclass(Sub), lib.Tensor._make_subclass(Sub, leaf, True)
    (view * view * made).sum().backward()
    with lib.no_grad():
        made.mul_(2)
    return [view.is_leaf, made.is_leaf, leaf.grad, made.grad, leaf, view._base is leaf, copy.deepcopy(made).grad]


@scenario
def constructors_and_copies(lib):
    class Tagged(copyable_class(lib)):
        def __new__(cls, data, tag):
            return super().__new__(cls, data)

        def __init__(self, data, tag):
            self.tag = tag

        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            result = super().__torch_function__(func, types, args, kwargs)
            if isinstance(result, cls) and not hasattr(result, "tag"):
                result.tag = next(x.tag for x in args if isinstance(x, cls))
            return result

    Tagged.__qualname__, globals()["Tagged"] = "Tagged", Tagged
    x = Tagged([1.0, 2.0], ["metres"])
    copies = x * 2, copy.deepcopy(x), pickle.loads(pickle.dumps(x))
    return [(each, each.tag, each.tag is x.tag) for each in copies]


@scenario
def modes(lib):
    log, overrides = [], lib.overrides

    class Mode(overrides.TorchFunctionMode):
        def __init__(self, label):
            self.label = label

        def __torch_function__(self, func, types, args=(), kwargs=None):
            log.append((self.label, func.__name__, [t.__name__ for t in types]))
            return func(*args, **(kwargs or {}))

    x = lib.ones(2).as_subclass(logging_class(lib, log))
    with Mode("outer"):
        y = lib.tensor([1.0, 2.0]) + lib.zeros(2)
        with Mode("inner"):
            lib.var(y), lib.exp(x), log.append(overrides.has_torch_function((y,)))
    y.sum()
    return [log, overrides.has_torch_function((y,)), overrides.has_torch_function_variadic(y, x)]


@scenario
def overridable_functions(lib):
    log, overrides = [], lib.overrides
    x = lib.ones(2).as_subclass(logging_class(lib, log))

    @overrides.wrap_torch_function(lambda a, scale=1: (a,))
    def scaled(a, scale=1):
        return a.exp().log() * scale

    values = x, lib.ones(1), lib.nn.Parameter(lib.ones(1)), 1, [x]
    questions = [(overrides.is_tensor_like(v), overrides.has_torch_function_unary(v)) for v in values]
    names = [overrides.resolve_name(f) for f in (lib.add, lib.Tensor.view, lib.Tensor.T.__get__, lib.linalg.inv, len)]
    return [scaled(x, scale=2).shape, scaled(lib.zeros(1)), list(log), questions, names]


@scenario
def storages(lib):
    x = lib.arange(6, dtype=lib.int32)
    part, whole = x[2:4], x.untyped_storage()
    answers = [
        part.untyped_storage() is whole,
        whole.nbytes(),
        len(whole),
        whole.tolist(),
        whole[4],
        whole[4:8].tolist(),
    ]
    answers += [part.data_ptr() - whole.data_ptr(), lib.is_storage(whole), lib.is_storage(x), str(whole.device)]
    alias = lib.empty(0, dtype=lib.int32).set_(whole, 1, (2, 2), (2, 1))
    alias[0, 0], whole[0] = 7, 9
    answers += [x, alias, alias.untyped_storage() is whole, lib.empty(0, dtype=lib.int16).set_(whole)]
    answers += [lib.asarray(whole[4:12], dtype=lib.uint8).view(lib.int32), whole.clone().fill_(1).tolist(), x]
    answers += [lib.UntypedStorage(3).nbytes(), lib.UntypedStorage([1, 2]).tolist(), copy.deepcopy(whole).tolist()]
    meta = lib.empty(3, device="meta").untyped_storage()
    return [*answers, meta.nbytes(), meta.data_ptr(), lib.zeros(2, dtype=lib.cfloat).untyped_storage().nbytes()]


@scenario
def typed_storages(lib):
    x = lib.tensor([[1.0, 2.0], [3.0, 4.0]])
    storage = x.t()[1].storage()
    storage[0] = 5
    return [storage.size(), storage.tolist(), storage.element_size(), x, lib.empty(0).set_(storage)]


@scenario
def versions(lib):
    x, counts = lib.zeros(5000), []
    x.add_(1).mul_(2)
    view = x[1:]
    for write in (x.sum, view.zero_, lambda: x.copy_(x + 1), lambda: x.detach().exp_(), lambda: x.__setitem__(0, 1)):
        write()
        counts.append((x._version, view._version))
    small = lib.zeros(2).add_(1).add_(1)
    return [counts, small._version, small.clone()._version, view._base is x, x._base, x.is_set_to(x.detach())]


@scenario
def trees(lib):
    pytree = lib.utils._pytree
    tree = {
        "b": [1, (2, None)],
        "a": Point(3, OrderedDict(z=4)),
        "c": deque([5]),
        "d": defaultdict(list, k=6),
    }
    leaves, spec = pytree.tree_flatten(tree)
    paths = [pytree.keystr(path) for path, _ in pytree.tree_flatten_with_path(tree)[0]]
    return [
        leaves, spec.num_leaves, spec.num_nodes, spec == pytree.tree_structure(tree), spec.unflatten(leaves) == tree,
        repr(pytree.tree_map_only(int, str, [tree["a"], tree["c"]])), paths, outcome(pytree.tree_unflatten, [1], spec),
        pytree.tree_map(operator.add, {"x": 1, "y": [2]}, {"y": [3], "x": 4}), pytree.tree_any(bool, [0, [1]]),
        outcome(pytree.tree_map, operator.add, [1], (1,)), pytree.tree_leaves(tree["b"], lambda x: type(x) is tuple),
    ]  # fmt: skip


@scenario
def closeness(lib):
    x, nan, check = lib.tensor([1.0, 2.0]), lib.tensor(float("nan")), lib.testing.assert_close
    cases = [
        (x, x + 1e-6, {}), (x, x + 1e-4, {}), (x, x + 0.1, {"rtol": 0, "atol": 0.2}), (x, x, {"rtol": 0}),
        (x, x.double(), {}), (x, x.half() + 1e-3, {"check_dtype": False}), (x, x[:1], {}), (x, x.numpy(), {}),
        (nan, nan, {}), (nan, nan, {"equal_nan": True}), (x / 0, x / 0, {}), (x / 0, -x / 0, {}), (x, x / 0, {}),
        (1, 1.0, {}), (1, 2, {}), (1.0, 1 + 1e-8, {}), (None, None, {}), (None, x, {}), ("a", "a", {}),
        ([x, {"k": 1}], (x, {"k": 1}), {}), ([x], [x, x], {}), ({"a": x}, {"b": x}, {}), (np.ones(2), np.ones(2), {}),
        (lib.tensor(2**60), lib.tensor(2**60 + 1), {}), (x * 1j, x * 1.1j, {}), (x.to_sparse(), x, {}),
        (x.to_sparse(), x, {"check_layout": False}), (lib.nn.Parameter(x), x, {"allow_subclasses": False}),
        (lib.eye(2).t(), lib.eye(2), {"check_stride": True}), (x > 1, x > 0, {}), (x.bfloat16(), x.bfloat16() + 1, {}),
    ]  # fmt: skip
    with pytest.raises(AssertionError) as caught:
        check({"k": [x]}, {"k": [x * 2]})
    return [[outcome(check, actual, expected, **options) for actual, expected, options in cases], str(caught.value)]


@scenario
def made_tensors(lib):
    lib.manual_seed(0)
    make = lambda dtype, **options: lib.testing.make_tensor(40, 50, dtype=dtype, device="cpu", **options)
    made = [make(dtype) for dtype in (lib.bool, lib.uint8, lib.int8, lib.int64, lib.half, lib.double)]
    made += [make(lib.int32, low=0, high=3, exclude_zero=True), make(lib.float32, low=2, high=4, noncontiguous=True)]
    made += [make(lib.cfloat).imag, make(lib.float32, requires_grad=True).detach()]
    refused = [outcome(make, lib.int8, **options) for options in ({"low": 3, "high": 1}, {"requires_grad": True})]
    return [[(round(float(x.min())), round(float(x.max())), x.shape, x.is_contiguous()) for x in made], refused]


@pytest.mark.filterwarnings("ignore:TypedStorage")
@pytest.mark.parametrize("run", SCENARIOS, ids=lambda run: run.__name__)
def test_agrees_with_pytorch(run):
    compare(run, torch)
