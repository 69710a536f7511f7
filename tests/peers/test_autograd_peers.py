"""Hooks, edges, dual tensors and products with Hessians. The numbers are small integers, so results are exact."""

import contextlib

import pytest

from tests.peers.scenarios import compare, outcome

torch = pytest.importorskip("torch")
pytest.importorskip("torch.utils.checkpoint")

SCENARIOS = []
scenario = lambda function: SCENARIOS.append(function) or function


def leaves(lib):
    return lib.tensor([1.0, 2.0, 3.0], requires_grad=True), lib.tensor([2.0, -1.0, 4.0], requires_grad=True)


def squaring(lib):
    class Square(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x, None)
            ctx.save_for_forward(x)
            return x * x, x * 3

        @staticmethod
        def backward(ctx, first, second):
            return 2 * ctx.saved_tensors[0] * first + 3 * second

        @staticmethod
        def jvp(ctx, tangent):
            return 2 * ctx.saved_tensors[0] * tangent, 3 * tangent

    return Square.apply


@scenario
def batched_gradients(lib):
    (x, y), grad, eye = leaves(lib), lib.autograd.grad, lib.eye(3)
    first = grad(x * x * x.flip(0), [x, y], eye, allow_unused=True, is_grads_batched=True, create_graph=True)
    both = grad([x[1:] * 2, x * y], y, [eye[:, 1:], eye], is_grads_batched=True)
    return [first, grad(first[0].sum(), x), both, outcome(grad, x * 2, x, lib.ones(2, 2), is_grads_batched=True)]


@scenario
def edges_and_dicts(lib):
    (x, y), autograd = leaves(lib), lib.autograd
    middle = x * y
    edge = autograd.graph.get_gradient_edge(middle)
    loss = middle.mul_(2).square().sum()
    results = [autograd.grad(loss, edge, retain_graph=True), autograd.grad(edge, [x], [y], retain_graph=True)]
    autograd.backward(loss, inputs=[autograd.graph.get_gradient_edge(y)])
    return [*results, x.grad, y.grad, list(autograd.grad((x * y).sum(), {"x": x}).items())]


@scenario
def saved_tensors(lib):
    (x, y), graph, log = leaves(lib), lib.autograd.graph, []
    with graph.saved_tensors_hooks(lambda t: log.append(t.tolist()) or t.tolist(), lambda data: lib.tensor(data) * 2):
        doubled = x * y + squaring(lib)(x)[0] + x
        with graph.save_on_cpu():
            plain = (x * x * y).max()
    first = lib.autograd.grad(plain, x, create_graph=True)[0]
    with graph.disable_saved_tensors_hooks("not here"):
        refused = outcome(graph.save_on_cpu().__enter__)
    return [sorted(log), lib.autograd.grad(doubled.sum(), [x, y]), first, lib.autograd.grad(first.sum(), y), refused]


@scenario
def several_gradients(lib):
    (x, y), log = leaves(lib), []
    register = lib.autograd.graph.register_multi_grad_hook
    with register([x, y], lambda grads: log.append(list(grads))), register([x, y], lambda _: log.append(1), mode="any"):
        (x * y).sum().backward()
        log.append("next")
        (x * x * y).sum().backward()
    with register([x, y], lambda grads: log.append(list(grads))):
        x.sum().backward()
    (x * y).sum().backward()
    return [log, outcome(register, [x], print, mode="some")]


@scenario
def node_hooks(lib):
    (x, y), log = leaves(lib), []
    part, pair = x[1:], squaring(lib)(y)
    product = part * y.sum()
    accumulator = part.grad_fn.next_functions[0][0]
    product.grad_fn.register_prehook(lambda grads: (grads[0] * 2,))
    product.grad_fn.register_hook(lambda inputs, outputs: log.append([inputs, outputs]) or (inputs[0] + 1, None))
    product.grad_fn.register_hook(lambda *_: log.append("removed")).remove()
    part.grad_fn.register_hook(lambda inputs, outputs: log.append([inputs, outputs]))
    accumulator.register_prehook(lambda grads: (grads[0] * 10,))
    accumulator.register_hook(lambda inputs, outputs: log.append([inputs, x.grad.clone()]))
    product.grad_fn.metadata["note"] = 1
    product.sum().backward()
    pair[1].grad_fn.register_prehook(lambda grads: log.append(grads) or (grads[0] * 5, grads[1]))
    pair[0].sum().backward()
    wrong = x * y
    wrong.grad_fn.register_hook(lambda inputs, _: inputs[:1])
    return [log, x.grad, y.grad, list(product.grad_fn.metadata), outcome(wrong.sum().backward)]


@scenario
def dual_tensors(lib):
    (x, y), ad = leaves(lib), lib.autograd.forward_ad
    results = [outcome(ad.make_dual, x, y)]
    with ad.dual_level():
        dual = ad.make_dual(x, y)
        buffer = lib.zeros(4)
        buffer[1:] = dual * dual.flip(0) + squaring(lib)(dual)[0]
        primal, tangent = ad.unpack_dual(buffer)
        results += [primal, tangent, ad.unpack_dual(x).tangent, outcome(ad.make_dual, x, y[1:])]
        results += [outcome(ad.dual_level().__enter__), outcome(ad.make_dual, x.long(), y)]
    return [*results, ad.unpack_dual(dual).tangent, lib.autograd.grad(tangent.sum() + buffer.sum(), [x, y])]


@scenario
def hessian_products(lib):
    (x, y), results = leaves(lib), []
    f = lambda a, b: (a * a * b).sum()
    for product in (lib.autograd.functional.hvp, lib.autograd.functional.vhp):
        kept = product(f, (x, y), (y, x), create_graph=True)
        results += [product(f, (x, y), (y, x)), kept, lib.autograd.grad(kept[1][0].sum(), x)]
        results += [
            product(lib.sum, x, y),
            outcome(product, lib.sum, x, y, strict=True),
            outcome(product, lib.exp, x, y),
        ]
    return results


@scenario
def further_transforms(lib):
    (x, y), runs = (leaf.detach() for leaf in leaves(lib)), []
    output, push = lib.func.linearize(lambda a, b: runs.append(1) or (a * a * b, b.sum()), x, y)
    before = len(runs)
    results = [output, push(y, x), push(x, x), len(runs) - before]
    results += [lib.func.functionalize(lambda a: a.view(-1).add_(1) * 2)(x), x]
    norm = lib.func.replace_all_batch_norm_modules_(lib.nn.Sequential(lib.nn.BatchNorm1d(2)))
    return [*results, list(norm.state_dict()), lib.vmap(norm)(lib.ones(3, 4, 2)).shape]


@scenario
def checkpoint_contexts(lib):
    (x, y), log, module = leaves(lib), [], lib.utils.checkpoint

    @contextlib.contextmanager
    def noting(word):
        log.append(word)
        yield

    with module.set_checkpoint_early_stop(False), module.set_checkpoint_debug_enabled(False):
        contexts = lambda: (noting("forward"), noting("again"))
        output = module.checkpoint(lambda a: a * a * y, x, use_reentrant=False, context_fn=contexts)
    log.append("between")
    output.sum().backward()
    return [log, x.grad, y.grad, [each.is_leaf for each in module.detach_variable((output, x))]]


@pytest.mark.filterwarnings("ignore::UserWarning:torch", "ignore::DeprecationWarning:torch")
@pytest.mark.parametrize("run", SCENARIOS, ids=lambda run: run.__name__)
def test_agrees_with_pytorch(run):
    compare(run, torch)
