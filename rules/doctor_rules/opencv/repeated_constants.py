from collections.abc import Iterator

from doctor.formats.graphdef.view import GraphView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "CV001",
    family="tensorflow",
    runtimes=["opencv"],
    fixers=["rewrite-text-graph"],
    messages=[r"const_layers\.insert", "addConstNodes"],
)
def repeated_constants(view: GraphView, target: Target) -> Iterator[Problem]:
    """The text graph repeats the binary graph's constants.

    `tf.train.write_graph` dumps the whole graph, but OpenCV wants a text graph without Const nodes: it reads the
    constants of both files, and asserts in `addConstNodes` when a name comes twice.

    `fix` writes a text graph that OpenCV takes.
    """
    for node in view.config.nodes.values() if view.config and "graphdef" in target.formats else ():
        if node.op == "Const" and (twin := view.graph.nodes.get(node.name)) is not None and twin.op == "Const":
            yield Problem("this constant is in both files, which fails the assertion in `addConstNodes`", node.name)
