"""Recording, printing, pruning and running graphs."""

import contextlib
import functools
import weakref

import numpy as np
import pytest

import minitorch_backends as mt
from minitorch_backends.backend import Decorator
from minitorch_backends.backend.levels import without_derivatives
from minitorch_backends.config.selection import as_backend
from minitorch_backends.dispatch.stack import watching
from minitorch_backends.graph import Recorder, Recording, as_program, run, without_dead_code

NUMPY = as_backend("numpy")


@contextlib.contextmanager
def recording():
    recorded = Recording()
    with mt.use_backend(NUMPY), watching(functools.partial(Recorder, recording=recorded)):
        yield recorded


def graph_of(recorded, *tensors):
    return recorded.graph([recorded.value_of(without_derivatives(tensor._read())) for tensor in tensors])


def small_graph(x):
    recorded = Recording()
    b = Recorder(NUMPY, recorded)
    doubled = b.mul(x, 2.0)
    b.add(np.ones(3, np.float32), x)
    out = b.sum(b.concat([doubled, b.getitem(x, (slice(0, 2, 2),))], 0), (0,), False)
    return recorded.graph([recorded.value_of(out)])


def test_a_graph_prints_a_line_for_each_call():
    assert str(small_graph(np.ones((2, 3), np.float32))).splitlines() == [
        "graph(%0: float32[2, 3], %2: float32[3]):",
        "    %1: float32[2, 3] = mul(%0, 2.0)",
        "    %3: float32[2, 3] = add(%2, %0)",
        "    %4: float32[1, 3] = getitem(%0, [0:2:2])",
        "    %5: float32[3, 3] = concat([%1, %4], 0)",
        "    %6: float32[3] = sum(%5, [0], False)",
        "    return %6",
    ]


def test_dead_calls_and_inputs_go_and_the_original_stays():
    graph = small_graph(np.ones((2, 3), np.float32))
    pruned = without_dead_code(graph)
    assert [call.op.name for call in pruned.calls] == ["mul", "getitem", "concat", "sum"]
    assert without_dead_code(pruned) == pruned != graph == small_graph(np.zeros((2, 3), np.float32))
    assert run(pruned, [np.full((2, 3), 2, np.float32)], NUMPY)[0].tolist() == [10] * 3


@pytest.mark.parametrize("device", ["numpy", "cpu", "fusion(cpu)"])
def test_a_whole_step_runs_again_on_any_backend(device):
    with mt.use_backend(NUMPY):
        model = mt.nn.Sequential(mt.nn.Linear(4, 8), mt.nn.LayerNorm(8), mt.nn.Dropout(0.5), mt.nn.Linear(8, 3))
        optimizer, x, target = mt.optim.Adam(model.parameters(), 0.1), mt.randn(6, 4), mt.randint(3, (6,))

    def step():
        optimizer.zero_grad()
        (loss := mt.nn.functional.cross_entropy(model(x), target)).backward()
        optimizer.step()
        return loss

    step()
    with recording() as recorded:
        results = [step(), *model.parameters()]
    graph, backend = without_dead_code(graph_of(recorded, *results)), as_backend(device)
    assert any(call.op.writes for call in graph.calls)
    for _ in range(2):
        outputs = run(graph, [recorded.arrays[value] for value in graph.inputs], backend)
        for got, want in zip(outputs, results, strict=True):
            np.testing.assert_allclose(backend.to_numpy(got), want.tolist(), 1e-4, 1e-5)


def test_an_input_that_is_overwritten_keeps_its_old_values():
    recorded, x = Recording(), np.zeros(3, np.float32)
    b = Recorder(NUMPY, recorded)
    assert b.setitem(x, (0,), b.add(b.sum(x, (0,), False), 1.0), True) is x
    graph = recorded.graph([recorded.value_of(x)])
    assert [run(graph, recorded.arrays.values(), NUMPY)[0].tolist() for _ in range(2)] == [[1, 0, 0]] * 2


def test_each_call_can_go_back_to_its_device():
    with recording() as recorded:
        y = (mt.tensor([1.0, 2.0]) * 2).to(as_backend("cuda-emulated")) + 1
    graph = graph_of(recorded, y)
    assert "add(%2, 1.0) on cuda-emulated" in str(graph)
    (out,) = run(graph, recorded.arrays.values(), {call.device: call.device for call in graph.calls})
    assert y._backend.to_numpy(out).tolist() == [3, 5]


def test_shapes_that_differ_from_the_recording_raise():
    recorded = Recording()
    graph = recorded.graph([recorded.value_of(Recorder(NUMPY, recorded).nonzero(np.array([True, False])))])
    assert run(graph, [np.array([False, True])], NUMPY)[0].tolist() == [1]
    with pytest.raises(RuntimeError, match=r"the result of nonzero, was recorded as int64\[1\] but is int64\[2\]"):
        run(graph, [np.array([True, True])], NUMPY)
    with pytest.raises(RuntimeError, match=r"an input, was recorded as bool\[2\] but is bool\[1\]"):
        run(graph, [np.array([True])], NUMPY)


def test_neither_recording_nor_running_keeps_what_is_spent():
    made, alive = [], []

    class Noting(Decorator):
        def intercept(self, op, args):
            alive.append(sum(reference() is not None for reference in made))
            made.append(weakref.ref(result := super().intercept(op, args)))
            return result

    recorded = Recording()
    b = Recorder(Noting(NUMPY), recorded)
    graph = recorded.graph([recorded.value_of(functools.reduce(b.add, [1.0] * 5, np.zeros(2)))])
    assert run(graph, [np.ones(2)], Noting(NUMPY))[0].tolist() == [6, 6]
    assert alive == [0, 1, 1, 1, 1] * 2


def test_a_program_depends_on_no_size_and_no_number():
    def lowered(size, scale, shift):
        recorded = Recording()
        b = Recorder(NUMPY, recorded)
        out = b.gelu(b.add(b.mul(np.ones(size, np.float32), scale), shift), True)
        return as_program(recorded.graph([recorded.value_of(out)]), recorded.arrays)

    program, inputs = lowered(3, 2.0, 2.0)
    assert program == lowered(5, 1.0, 4.0)[0] and inputs[1:] == [2.0, 2.0]
    assert [step[:3] for step in program.steps] == [
        ("mul", (~0, ~1), ()),
        ("add", (0, ~2), ()),
        ("gelu", (1,), (True,)),
    ]
