"""Pure functions from graph to graph."""

from minitorch_backends.graph.form import Graph


def without_dead_code(graph: Graph) -> Graph:
    """Only the calls and the inputs that lead to an output."""
    needed, calls = set(graph.outputs), []
    for call in reversed(graph.calls):
        if not needed.isdisjoint(call.results):
            calls.append(call)
            needed.update(call.reads())
    return Graph(tuple(value for value in graph.inputs if value in needed), tuple(reversed(calls)), graph.outputs)
