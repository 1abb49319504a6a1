from collections import Counter
from collections.abc import Iterator

from doctor.formats.onnx import label
from doctor.formats.onnx_view import OnnxView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "ONNX001",
    family="onnx",
    runtimes=["opencv", "ort"],
    fixers=["sort-nodes", "write-onnx"],
    messages=[
        "must be topologically sorted",
        "is not a graph input, initializer, or output",
        "two nodes with same node name",
        "Duplicate definition of name",
    ],
)
def wiring(view: OnnxView, target: Target) -> Iterator[Problem]:
    """Nodes are out of order, share a name, or read a tensor that nothing produces.

    This comes from editing a graph by hand. ONNX Runtime sorts nodes itself but refuses repeated names; OpenCV takes
    nodes in the order of the file.

    `fix` sorts and renames. A lost producer cannot be repaired: export the model again.
    """
    graph = view.model.graph
    known = {
        "",
        *view.tensors,
        *(value.name for value in graph.input),
        *(s.values.name for s in graph.sparse_initializer),
    }
    produced = {name for node in graph.node for name in node.output}
    for node in graph.node:
        for name in [name for name in node.input if name not in known]:
            if name not in produced:
                yield Problem(f"it reads `{name}`, which nothing produces", label(node), repairable=False)
            elif target.runtime == "opencv":
                yield Problem("it stands before the node that produces its input", label(node))
        known.update(node.output)
    for name, count in Counter(node.name for node in graph.node if node.name).items():
        if count > 1:
            yield Problem("several nodes have this name", name, severity=None if target.version[0] < 5 else "warning")
