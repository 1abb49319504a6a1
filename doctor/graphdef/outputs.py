"""Guesses a graph's outputs. A training graph has hundreds of loose ends, and nearly all belong to training."""

import re

from doctor.graphdef.graph import VARIABLES, Graph, NodeDef, data_inputs, node_of, tensor
from doctor.graphdef.training import PLACEHOLDERS

PIPELINE = re.compile(r"IteratorGetNext(Sync)?$|QueueDequeue|Decode(Jpeg|Png|Gif|Bmp|Image|Raw|Wav)$|Unstage$")
_TRAINING_OP = re.compile(
    r"Assign|Apply|Save|Restore|Summary|Assert$|NoOp$|Grad(V\d)?$|BackpropFilter|GradientArgs|CrossEntropy|Enqueue|"
    r"QueueClose|QueueSize|Dataset|^Iterator(V2|ToString|FromString|$)|MakeIterator|IsInitialized|L2Loss|InTopK|Print"
)
_TRAINING_SCOPE = re.compile(
    r"(^|/)(gradients|save|train|optimizer|adam|report_uninitialized\w*|\w*loss\w*|cost|accuracy|metrics|psnr|ssim|"
    r"AssignMovingAvg|assert_\w+|switch_[tf]|pred_id)(_\d+)?(/|$)",
    re.IGNORECASE,
)
_OUTPUT_NAME = re.compile(r"output|predict|prob|score|logit|detection|result|final|embedding", re.IGNORECASE)
_LAYERS = (
    "Conv2D",
    "MatMul",
    "DepthwiseConv2dNative",
    "Conv3D",
    "Conv2DBackpropInput",
    "BatchMatMulV2",
    "PartitionedCall",
    "StatefulPartitionedCall",
)
_NO_RESULT = (
    *VARIABLES,
    *PLACEHOLDERS,
    "Const",
    "Shape",
    "Rank",
    "Size",
    "Switch",
    "Merge",
    "Exit",
    "TensorArrayV3",
    "TensorArraySizeV3",
)


def rank_outputs(graph: Graph, cuts: set[str]) -> tuple[list[str], list[str]]:
    """All the candidates, likeliest first, and those to take when the user names none."""
    order = graph.upstream(graph.nodes, control=False)
    depth: dict[str, int] = {}
    roots: dict[str, frozenset[str]] = {}
    training: set[str] = set()
    for node in order:
        inputs = data_inputs(node)
        before = [node_of(name) for name in inputs]
        own = [name for name in inputs if name in cuts or _is_pipeline(graph.producer(name))]
        is_input = node.op in PLACEHOLDERS and graph.shape(node.name) != () and graph.dtype(node.name) != "bool"
        found = [roots.get(node_of(name), frozenset()) for name in inputs if name not in own]
        roots[node.name] = frozenset([tensor(node.name)] if is_input else own).union(*([] if is_input else found))
        depth[node.name] = max((depth.get(name, 0) for name in before), default=0) + (
            node.op in _LAYERS and bool(roots[node.name])
        )
        is_computed = any(name in training and roots.get(name) and depth.get(name) for name in before)
        if _TRAINING_OP.search(node.op) or _TRAINING_SCOPE.search(node.name) or is_computed:
            training.add(node.name)
    if any("Apply" in graph.nodes[name].op for name in training):
        # Labels are the inputs that reach no layer.
        features = frozenset().union(
            *(
                roots[node.name]
                for node in order
                if node.op in _LAYERS and node.name not in training and depth[node.name] == 1
            )
        )
        training |= {node.name for node in order if features and roots[node.name] - features and depth[node.name]}
    useful = {node.name for node in order if node.name not in training and roots[node.name]}
    for node in reversed(order):
        if node.op in _NO_RESULT and not any(reader.name in useful for reader in graph.readers.get(node.name, ())):
            useful.discard(node.name)
    ends = [
        node
        for node in order
        if node.name in useful and not any(r.name in useful for r in graph.readers.get(node.name, ()))
    ]
    deepest = max((depth[node.name] for node in ends), default=0)

    def score(node: NodeDef) -> float:
        named = bool(_OUTPUT_NAME.search(node.name)) + (node.op in ("Softmax", "Sigmoid")) / 2
        return depth[node.name] / max(deepest, 1) + named / 2 + (node.name not in graph.readers) / 4

    ends.sort(key=score, reverse=True)
    chosen = [node for node in ends if 2 * depth[node.name] >= deepest]
    if any("Apply" in graph.nodes[name].op for name in training):
        chosen += [node for end in chosen for node in _scores_behind(graph, end) if node not in chosen]
    return [tensor(node.name) for node in ends], [tensor(node.name) for node in chosen]


def _scores_behind(graph: Graph, node: NodeDef) -> list[NodeDef]:
    """In a training graph a label is only there for the accuracy, so the scores that it came from are wanted too."""
    source = graph.producer(node.input[0]) if node.op in ("ArgMax", "Round", "Cast") and node.input else None
    return [] if source is None else [source]


def _is_pipeline(node: NodeDef | None) -> bool:
    return node is not None and bool(PIPELINE.match(node.op))
