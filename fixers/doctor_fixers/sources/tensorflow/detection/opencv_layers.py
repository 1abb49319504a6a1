"""An SSD or Faster R-CNN in OpenCV 4's own layers, as programs that call readNetFromTensorflow expect it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from doctor.formats.graphdef.graph import GraphIndex, attr, node_of, tensor
from doctor.formats.tensorflow_protos import GraphDef
from doctor.ports import Port
from doctor.runtimes.session import Session
from doctor_fixers.onnx.shaping import require
from doctor_fixers.sources.tensorflow.convert.suppression_site import SuppressionSite
from doctor_fixers.sources.tensorflow.detection.anatomy import (
    SCALINGS,
    Predictor,
    after_reshapes,
    factor_of,
    picture_edges,
    predictor_of,
    prepared_picture,
)
from doctor_fixers.sources.tensorflow.detection.nodes import PREFIX, Nodes
from doctor_fixers.sources.tensorflow.detection.priors import prior_box
from doctor_fixers.sources.tensorflow.detection.scopes import Tracer, scopes
from doctor_fixers.sources.tensorflow.frozen.edit import become_const, become_placeholder, rewire
from doctor_fixers.sources.tensorflow.frozen.interface import Network
from doctor_fixers.sources.tensorflow.opencv_route import simplified

OUTPUT = "detection_out"
# DetectionOutput compares all the boxes of a class, unless it is given a number of best ones.
CANDIDATES_PER_ROW = 4
_RESIZED = f"{PREFIX}resized"


def in_opencv_layers(
    network: Network, sites: Sequence[SuppressionSite], trace: Tracer, session: Session
) -> tuple[Any, tuple[int, ...]]:
    """The graph, and the height and width that it resizes a picture to. `piece` has fixed shapes."""
    require(len(network.inputs) == 1 and len(sites) <= 2, "it is neither an SSD nor a Faster R-CNN")
    predictors = [predictor_of(site, network, trace) for site in sites]
    network, size = _network(network, trace)
    graph = GraphIndex(network.proto)
    features = None
    if len(sites) > 1:
        before = graph.upstream(predictors[1].boxes)
        crop = next((node for node in before if node.op == "CropAndResize"), None)
        require(crop is not None, "its second stage does not crop with CropAndResize")
        assert crop is not None
        features, crops = crop.input[0], after_reshapes(graph, crop)
        shape = trace([crops])[crops].shape
        become_placeholder(GraphIndex(network.proto).nodes[node_of(crops)], Port("", "float32", shape))
    layers = [name for each in predictors for name in (*each.boxes, *each.logits)]
    ends = [*layers, tensor(_RESIZED), *([tensor(features)] if features else [])]
    sizes = {tensor(node.name): node for node in GraphIndex(network.proto).upstream(ends) if node.op == "Shape"}
    for name, value in trace(sizes).items():
        become_const(sizes[name], value)
    nodes = Nodes(simplified(replace(network, outputs={name: name for name in ends}), session).proto)
    last = _detections(nodes, sites[0], predictors[0], _anchors(nodes, predictors[0], size), graph)
    if features:
        proposals = nodes.add("ClipByValue", last, 0.0, 1.0)
        GraphIndex(nodes.proto).nodes[node_of(crops)].name = f"{PREFIX}unused"
        nodes.add("CropAndResize", features, proposals, shape[1:3], name=node_of(crops))
        corners = nodes.add("Reshape", nodes.add("Slice", proposals, [0, 0, 0, 3], [-1, -1, -1, 4]), [1, 1, -1])
        variances = np.tile(predictors[1].variances, (1, 1, sites[0].total))
        last = _detections(nodes, sites[1], predictors[1], nodes.joined([corners, variances], 1), graph)
    GraphIndex(nodes.proto).nodes[last].name = OUTPUT
    return GraphDef(node=GraphIndex(nodes.proto).upstream([OUTPUT])), size


def _network(network: Network, trace: Tracer) -> tuple[Network, tuple[int, ...]]:
    """A copy in which what the API does with loops and five axes is one layer each."""
    network = network.pruned()
    nodes, [picture] = Nodes(network.proto), network.inputs.values()
    graph = GraphIndex(network.proto)
    leaving, resizer = prepared_picture(graph)
    values = trace([picture, leaving])
    given, value = values[picture], values[leaving]
    become_placeholder(graph.nodes[node_of(picture)], Port("", "float32", given.shape))
    options = {key: True for key in ("align_corners", "half_pixel_centers") if attr(resizer, key).b}
    scaled = nodes.typed("ResizeBilinear", picture, value.shape[1:3], name=_RESIZED, **options)
    black, white = (trace([leaving], {picture: np.full_like(given, n)})[leaving][0, 0, 0] for n in (0, 255))
    for op, operand in (("Mul", (white - black) / 255), ("AddV2", black)):
        scaled = nodes.typed(op, scaled, operand if np.ptp(operand) else operand[0])
    replaced = {leaving: scaled}
    for scope in scopes(network, "nearest_neighbor_upsampling"):
        small, large, upsampled = picture_edges(scope, trace)
        replaced[large] = nodes.typed("ResizeNearestNeighbor", small, upsampled.shape[1:3])
    _trim_kernels(nodes, graph, trace)
    rewire(network.proto, replaced)
    return network, value.shape[1:3]


def _trim_kernels(nodes: Nodes, graph: GraphIndex, trace: Tracer) -> None:
    """OpenCV 4.14 gets a padded depthwise convolution of one pixel wrong. Only the kernel's centre meets that pixel."""
    padded = [n for n in graph.nodes.values() if n.op == "DepthwiseConv2dNative" and attr(n, "padding").s == b"SAME"]
    values = trace({tensor(name) for node in padded for name in node.input[:2]})
    for node in padded:
        picture, kernel = (values[tensor(name)] for name in node.input[:2])
        if picture.shape[1:3] == (1, 1):
            node.input[1] = nodes.constant(kernel[(len(kernel) - 1) // 2, (kernel.shape[1] - 1) // 2][None, None])


def _anchors(nodes: Nodes, predictor: Predictor, size: tuple[int, ...]) -> str:
    # An SSD's anchors are shares of the picture, and a Faster R-CNN's are pixels.
    is_in_pixels = np.abs(predictor.anchors).max() > 8
    anchors = predictor.anchors.astype(np.float64) * (1 if is_in_pixels else np.tile(size, 2))
    counts = [math.prod(shape) // 4 for shape in predictor.boxes.values()]
    require(sum(counts) == len(anchors), "its anchors do not match its layers")
    parts = np.split(anchors, np.cumsum(counts)[:-1])
    common: dict[str, Any] = {"variance": predictor.variances, "clip": predictor.are_anchors_clipped}
    return nodes.joined(
        [
            nodes.add("PriorBox", name, _RESIZED, **prior_box(part.reshape(*shape[1:3], -1, 4), size), **common)
            for (name, shape), part in zip(predictor.boxes.items(), parts, strict=True)
        ]
    )


def _detections(nodes: Nodes, site: SuppressionSite, predictor: Predictor, anchors: str, graph: GraphIndex) -> str:
    count, kinds, _ = (size or 0 for size in (site.inputs["boxes"].shape or ())[1:])
    classes = site.classes
    require(sum(map(math.prod, predictor.logits.values())) == count * (classes + 1), "it has no background class")

    def strung(layers: Sequence[str]) -> str:
        return nodes.joined([nodes.add("Flatten", name) for name in layers])

    offsets, scores = strung(list(predictor.boxes)), strung(list(predictor.logits))
    if kinds > 1:
        # The layer wants a box for the background too.
        offsets = nodes.joined([nodes.add("Slice", offsets, [0, 0], [-1, 4]), offsets], 1)
    scores = nodes.add("Reshape", scores, [-1, classes + 1])
    # Before a crop, OpenCV would take these rows for a picture too, and transpose them.
    layout: dict[str, Any] = {"data_format": "NCHW"} if len(next(iter(predictor.logits.values()))) == 4 else {}
    for node in predictor.scoring:
        op, factors = ("Mul", [factor_of(node, graph)]) if node.op in SCALINGS else (node.op, [])
        scores = nodes.add(op, scores, *factors, **layout)
    return nodes.add(
        "DetectionOutput",
        *(nodes.add("Reshape", name, [1, -1]) for name in (offsets, scores)),
        anchors,
        num_classes=classes + 1,
        background_label_id=0,
        share_location=kinds == 1,
        loc_pred_transposed=True,
        code_type="CENTER_SIZE",
        clip=site.clipping == "before",
        confidence_threshold=max(site.threshold, 0.0),
        nms_threshold=float(site.overlap),
        top_k=CANDIDATES_PER_ROW * site.total if classes > 1 else -1,
        keep_top_k=_rows_of(site),
        group_by_classes=classes == 1,
    )


def as_source_outputs(proto: Any, site: SuppressionSite, first_class: float) -> dict[str, str]:
    """Adds the layers that split DetectionOutput's rows into TensorFlow's outputs, and gives their names by role."""
    nodes = Nodes(proto)
    rows = nodes.add("Reshape", OUTPUT, [-1, 7])
    if missing := site.total - _rows_of(site):
        rows = nodes.joined([rows, np.zeros((missing, 7))], 0)
    label, score, left, top, right, bottom = (nodes.add("Slice", rows, [0, n], [-1, 1]) for n in range(1, 7))
    boxes = nodes.joined([top, left, bottom, right], 1)
    is_real = nodes.add("Reshape", nodes.add("ClipByValue", label, 0.0, 1.0), [1, -1])
    return {
        "boxes": boxes if site.clipping == "never" else nodes.add("ClipByValue", boxes, 0.0, 1.0),
        "scores": score,
        "classes": nodes.add("Add", nodes.add("ClipByValue", label, 1.0, float(site.classes)), first_class - 1),
        "count": nodes.add("MatMul", is_real, np.ones((site.total, 1))),
    }


def _rows_of(site: SuppressionSite) -> int:
    return min(site.total, site.per_class * site.classes)
