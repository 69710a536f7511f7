"""A tensor's graph in Graphviz's DOT language."""

from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.debug.compare import describe
from minitorch_backends.debug.gradients import HasParameters
from minitorch_backends.debug.text import printable
from minitorch_backends.functions.gradients import tape_tag
from minitorch_backends.tape.graph import Node

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def to_dot(tensor: Tensor, module: HasParameters | None = None) -> str:
    """The ops behind `tensor`, as text that Graphviz draws. The parameters of `module` are shown by name."""
    tag = tape_tag(require_tensor("to_dot", "tensor", tensor)._read())
    if tag is None:
        raise RuntimeError("to_dot: this tensor does not require grad, so it has no graph")
    parameters = () if module is None else module.named_parameters()
    names = {leaf.node: name for name, parameter in parameters if (leaf := tape_tag(parameter._read())) is not None}
    numbers, unvisited = {tag.node: 0}, [tag.node]
    lines = ["digraph {", '  node [shape=box, style=filled, fillcolor=white, fontname="monospace"];']
    while unvisited:
        node = unvisited.pop()
        lines.append(f"  n{numbers[node]} [{_attributes(node, names.get(node))}];")
        for parent in node.parents:
            if parent not in numbers:
                numbers[parent] = len(numbers)
                unvisited.append(parent)
            lines.append(f"  n{numbers[parent]} -> n{numbers[node]};")
    return "\n".join([*lines, "}", ""])


def _attributes(node: Node, name: str | None) -> str:
    title = printable(name or ("leaf" if node.step is None else node.name())).translate(_ESCAPES)
    return f'label="{title}\\n{describe(node)}"' + (", fillcolor=lightblue" if node.step is None else "")
