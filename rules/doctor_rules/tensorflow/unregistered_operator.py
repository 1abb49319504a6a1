from collections.abc import Iterator

from doctor.formats.graphdef.view import GraphView
from doctor.formats.tensorflow_protos import registered_operators
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule("TF009", family="tensorflow", fixers=["prune"], messages=["Op type not registered"])
def unregistered_operator(view: GraphView, target: Target) -> Iterator[Problem]:
    """TensorFlow itself does not have this operator.

    It is from tf.contrib, an add-on, the user's own library or a later release.

    `fix` prunes it if the outputs do not need it. Otherwise cut around it with `--input` or `--output`, or keep
    it with `convert --custom-ops` or `--allow-custom-ops`.
    """
    live = {id(node) for node in view.live_with_functions}
    for node in (*view.live_with_functions, *view.graph.nodes.values()):
        if node.op not in registered_operators() and node.op not in view.graph.functions:
            message, is_needed = f"TensorFlow has no operator `{node.op}`", id(node) in live
            yield Problem(message, node.name, severity=None if is_needed else "warning", repairable=not is_needed)
