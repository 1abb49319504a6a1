"""Guesses a graph's outputs. A training graph has hundreds of loose ends, and nearly all belong to training."""

import re
from typing import Any

from doctor.formats.graphdef.graph import VARIABLES, GraphIndex, NodeDef, attr, data_inputs, node_of, tensor
from doctor.formats.graphdef.losses import Facts, mark_losses
from doctor.formats.graphdef.training import PLACEHOLDERS

PIPELINE = re.compile(
    r"IteratorGetNext(Sync)?$|QueueDequeue|Decode(Jpeg|Png|Gif|Bmp|Image|Raw|Wav)$|Unstage$|ParseExample"
)
_TRAINING_OP = re.compile(
    r"Assign|Apply|Save|Restore|Summary|Assert$|NoOp$|Grad(V\d)?$|BackpropFilter|GradientArgs|CrossEntropy|Enqueue|"
    r"QueueClose|QueueSize|Dataset|^Iterator(V2|ToString|FromString|$)|MakeIterator|IsInitialized|L2Loss|InTopK|Print"
)
_TRAINING_SCOPE = re.compile(
    r"(^|/)(gradients|save|train|optimizer|adam|report_uninitialized\w*|\w*loss\w*|cost|accuracy|metrics|psnr|ssim|"
    r"\w*cross_entropy\w*|AssignMovingAvg|assert_\w+|switch_[tf]|pred_id)(_\d+)?(/|$)",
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
_RESULT_COUNTS = {"CombinedNonMaxSuppression": 4, "TopKV2": 2}
_MOST_HEADS = 3
_SIZES = ("Shape", "ShapeN", "Rank", "Size")
_NO_RESULT = (*VARIABLES, *PLACEHOLDERS, "Const", "Switch", "Merge", "Exit", "TensorArrayV3", "TensorArraySizeV3")


def rank_outputs(graph: GraphIndex, cuts: set[str]) -> tuple[list[str], list[str]]:
    """All the candidates, likeliest first, and those to take when the user names none."""
    order = graph.upstream(graph.nodes, control=False)
    facts = _gather_facts(graph, order, cuts)
    has_optimiser = any("Apply" in node.op for node in order)
    mark_losses(graph, order, facts, has_optimiser)
    useful = {name for name, fact in facts.items() if fact.sources and not fact.is_training}

    def is_end(node: NodeDef) -> bool:
        return not any(reader.name in useful for reader in graph.readers.get(node.name, ()))

    for node in reversed(order):
        if (node.op in _NO_RESULT or facts[node.name].loops > 0) and is_end(node):
            useful.discard(node.name)
    ends = [node for node in order if node.name in useful and is_end(node)]
    deepest = max((facts[node.name].depth for node in ends), default=0)

    def score(node: NodeDef) -> float:
        looks_final = bool(_OUTPUT_NAME.search(node.name)) + (node.op in ("Softmax", "Sigmoid")) / 2
        return facts[node.name].depth / max(deepest, 1) + looks_final / 2 + (node.name not in graph.readers) / 4

    ends.sort(key=score, reverse=True)
    deep = [node for node in order if node.name in useful and 2 * facts[node.name].depth >= deepest]
    chosen = [node for node in ends if 2 * facts[node.name].depth >= deepest]
    if has_optimiser:
        # The other ends of a training graph feed its metrics. Its author's names say more.
        named = [node for node in deep if _OUTPUT_NAME.search(node.name.rpartition("/")[2])]
        last = max((facts[node.name].depth for node in named), default=0)
        heads = [node for node in chosen if node.op != "ArgMax"] or chosen
        heads = [node for node in heads if facts[node.name].sources == facts[heads[0].name].sources][:_MOST_HEADS]
        chosen = [node for node in named if facts[node.name].depth == last]
        chosen += [node for node in heads if node not in chosen and facts[node.name].depth >= last]
    else:
        chosen = [node for node in chosen if node.name not in graph.readers] or chosen
        if any(node.name == "detection_boxes" for node in chosen) and any(node.op in VARIABLES for node in order):
            # The Object Detection API names its outputs at the top, and leaves other ends in a checkpoint's graph.
            chosen = [node for node in chosen if "/" not in node.name]
    # The scores are a result as much as the class is. So are the logits, where a loss was taken from them.
    lossy = ("ArgMax", "Softmax", "Sigmoid") if has_optimiser else ("ArgMax",)
    for node in chosen:
        before = _before(graph, node, lossy)
        if before is not None and before not in chosen and facts[before.name].depth:
            chosen.append(before)
    return [tensor(node.name) for node in ends], [name for node in chosen for name in _results(node)]


def _before(graph: GraphIndex, node: Any, operators: tuple[str, ...]) -> NodeDef | None:
    """What the node was computed from, if by one of these operators."""
    while node is not None and node.op in ("Cast", "Identity") and node.input:
        # A result that its author named is the one that they meant, unless it is only a class.
        node, operators = graph.producer(node.input[0]), ("ArgMax",)
    return graph.producer(node.input[0]) if node is not None and node.op in operators and node.input else None


def _results(node: NodeDef) -> list[str]:
    count = len(attr(node, "_output_types").list.type) or _RESULT_COUNTS.get(node.op, 1)
    return [f"{node.name}:{port}" for port in range(count)]


def _gather_facts(graph: GraphIndex, order: list[NodeDef], cuts: set[str]) -> dict[str, Facts]:
    facts: dict[str, Facts] = {}
    # Each further pass carries the facts along one more loop's back edges.
    for node in order * min(1 + sum(node.op == "LoopCond" for node in order), 6):
        inputs = data_inputs(node)
        entering = [name for name in inputs if name in cuts or _is_pipeline(graph.producer(name))]
        before = [facts[node_of(name)] for name in inputs if name not in entering and node_of(name) in facts]
        if node.op in PLACEHOLDERS and graph.shape(node.name) != () and graph.dtype(node.name) != "bool":
            sources = frozenset([tensor(node.name)])
        else:
            sources = frozenset(entering).union(*(fact.sources for fact in before))
        sources = frozenset() if node.op in _SIZES else sources
        depth = max((fact.depth for fact in before if fact.sources), default=0) + (node.op in _LAYERS and bool(sources))
        loops = max((fact.loops for fact in before), default=0) + (node.op == "Enter") - (node.op == "Exit")
        is_marked = bool(_TRAINING_OP.search(node.op) or _TRAINING_SCOPE.search(node.name))
        follows_training = any(fact.is_training and fact.sources and fact.depth for fact in before)
        facts[node.name] = Facts(sources, depth, loops, is_marked or follows_training)
    return facts


def _is_pipeline(node: NodeDef | None) -> bool:
    return node is not None and bool(PIPELINE.match(node.op))
