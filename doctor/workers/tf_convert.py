"""Grappler, tf2onnx and TFLiteConverter. None of them is trusted: the caller verifies what they write."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry
from tensorflow.python.grappler import tf_optimizer

from .tf_graphs import import_graph, parse


def _grappler(graph: Any, keep: list[str], optimizers: list[str]) -> Any:
    config = tf.compat.v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.optimizers.extend(optimizers)
    options.min_graph_nodes = -1
    options.experimental_disable_folding_quantization_emulation = True
    options.experimental_disable_compressed_tensor_optimization = True
    meta = tf.compat.v1.MetaGraphDef(graph_def=graph)
    meta.collection_def["train_op"].node_list.value.extend(keep)
    return tf_optimizer.OptimizeGraph(config, meta)


def inline_functions(graph: bytes, keep: list[str]) -> bytes:
    """Loops and branches stay functions, which is the form that the converters read best."""
    parsed = parse(graph)
    for holder in (parsed, *parsed.library.function):
        for node in holder.node if holder is parsed else holder.node_def:
            node.attr.pop("_XlaMustCompile", None)
            if node.op in ("While", "StatelessWhile", "If", "StatelessIf"):
                node.attr["_lower_using_switch_merge"].b = False
        for key in (
            () if holder is parsed else ("api_implements", "api_preferred_device", "_noinline", "_XlaMustCompile")
        ):
            holder.attr.pop(key, None)
    return bytes(_grappler(parsed, keep, ["function"]).SerializeToString())


def optimise(graph: bytes, keep: list[str]) -> bytes:
    """Fold constants, and the size computations that the input shapes decide."""
    return bytes(_grappler(parse(graph), keep, ["constfold", "shape", "constfold"]).SerializeToString())


def declare_operator(node: bytes, inputs: list[str], outputs: list[str]) -> None:
    """Register an operator with no kernel, of the form that this node has."""
    from tensorflow.core.framework.op_def_pb2 import OpDef
    from tensorflow.lite.python.convert import register_custom_opdefs

    parsed = tf.compat.v1.NodeDef.FromString(node)
    definition = OpDef(name=parsed.op)
    for side, dtypes, stem in ((definition.input_arg, inputs, "input"), (definition.output_arg, outputs, "output")):
        for index, dtype in enumerate(dtypes):
            side.add(name=f"{stem}_at_{index}", type=tf.as_dtype(dtype).as_datatype_enum)
    for key, value in parsed.attr.items():
        fields = [field.name for field, _ in (value.list if value.HasField("list") else value).ListFields()] or ["i"]
        kind = {"s": "string", "i": "int", "f": "float", "b": "bool"}.get(fields[0], fields[0])
        if not key.startswith("_"):
            definition.attr.add(name=key, type=f"list({kind})" if value.HasField("list") else kind)
    if op_def_registry.get(parsed.op) is None:
        register_custom_opdefs([str(definition)])


def _mend_resizes(graph: Any) -> None:
    for node in list(graph.get_nodes()):
        for body in (node.get_body_graphs() or {}).values():
            _mend_resizes(body)
        if node.type != "Resize":
            continue
        mode, centres = map(node.get_attr_value, ("mode", "coordinate_transformation_mode"))
        if mode == b"cubic" and centres != b"half_pixel":
            # TensorFlow's older bicubic has another curve, and repeats the pixels at the edge.
            node.set_attr("cubic_coeff_a", -0.75)
            node.set_attr("exclude_outside", 0)
        # tf2onnx gives the ratio of two sizes. Times the old size, that can fall a digit short of the new one.
        if len(node.input) == 3 and node.inputs[2].is_const() and graph.get_shape(node.input[0]):
            sizes = np.multiply(node.inputs[2].get_tensor_value(), graph.get_shape(node.input[0]))[2:]
            if (sizes < sizes.round()).any():
                leading = graph.make_node("Shape", node.input[:1], {"end": 2}).output
                last = graph.make_const(f"{node.name}/sizes", sizes.round().astype(np.int64)).output
                whole = graph.make_node("Concat", leading + last, {"axis": 0}).output
                graph.replace_inputs(node, [node.input[0], "", "", *whole])
                graph.topological_sort(graph.get_nodes())


def _save_onnx(path: str, kept: dict[str, str], **options: Any) -> None:
    """An operator that tf2onnx lacks or is told to keep stays in the file, with its shapes, for the caller to lower."""
    import onnx
    from tf2onnx import tfonnx

    def keep(context: Any, node: Any, name: str, arguments: Any) -> None:
        node.domain = kept.get(node.type, "tensorflow")
        for note in [key for key in node.attr if key.startswith("_")]:
            del node.attr[note]

    def keep_odd_slices(graph: Any, nodes: Any) -> Any:
        """tf2onnx miscounts the axes of a slice that goes on after a new axis and an ellipsis."""
        for node in nodes:
            if node.type == "StridedSlice" and all(operand.is_const() for operand in node.inputs[1:]):
                added, ellipsis = (node.get_attr_value(mask, 0) for mask in ("new_axis_mask", "ellipsis_mask"))
                if added & (ellipsis - 1) and 0 < ellipsis < 2 ** (len(node.inputs[1].get_tensor_value()) - 1):
                    keep(graph, node, node.name, None)
                    node.skip_conversion = True
        return nodes

    domains = [onnx.helper.make_opsetid(domain, 1) for domain in set(kept.values())]
    handlers: dict[str, Any] = {name: (keep, []) for name in kept}
    graph = tfonnx.process_tf_graph(
        continue_on_error=True,
        custom_op_handlers=handlers,
        custom_rewriter=[keep_odd_slices],
        extra_opset=domains,
        **options,
    )
    _mend_resizes(graph)
    model = graph.make_model("")
    for node in graph.get_nodes():
        for name in node.output if node.domain or not onnx.defs.has(node.type) else ():
            if graph.get_dtype(name):
                shape = graph.get_shape(name)
                dims = None if shape is None else [size if size >= 0 else None for size in shape]
                model.graph.value_info.append(onnx.helper.make_tensor_value_info(name, graph.get_dtype(name), dims))
    Path(path).write_bytes(model.SerializeToString())


def to_onnx(
    graph: bytes, inputs: list[str], outputs: list[str], path: str, opset: int, kept: dict[str, str], fold: bool
) -> None:
    parsed = _grappler(parse(graph), inputs + outputs, ["constfold", "dependency"]) if fold else parse(graph)
    imported = import_graph(parsed)
    defaults = [node.name for node in parsed.node if node.op == "PlaceholderWithDefault"]
    with imported.as_default():
        _save_onnx(
            path, kept, tf_graph=imported, input_names=inputs, output_names=outputs, opset=opset, use_default=defaults
        )


def to_tflite(
    graph: bytes, inputs: list[str], outputs: list[str], path: str, select_tf_ops: bool, allow_custom_ops: bool
) -> None:
    parsed = parse(graph)
    wrapped = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(parsed, name=""), [])
    function = wrapped.prune(
        *([wrapped.graph.get_tensor_by_name(name) for name in names] for names in (inputs, outputs))
    )
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    converter.target_spec.supported_ops = {tf.lite.OpsSet.TFLITE_BUILTINS} | (
        {tf.lite.OpsSet.SELECT_TF_OPS} if select_tf_ops else set()
    )
    converter.allow_custom_ops = allow_custom_ops
    converter.exclude_conversion_metadata = True
    Path(path).write_bytes(converter.convert())


def aware_to_tflite(
    graph: bytes, stats: dict[str, list[float]], outputs: list[str], path: str, dtype: str, default_range: list[float]
) -> None:
    imported = import_graph(parse(graph))
    inputs, results = ([imported.get_tensor_by_name(name) for name in names] for names in (stats, outputs))
    converter = tf.compat.v1.lite.TFLiteConverter(imported.as_graph_def(), inputs, results)
    converter.inference_type = tf.as_dtype(dtype)
    converter.quantized_input_stats = dict(zip(converter.get_input_arrays(), map(tuple, stats.values())))
    converter.default_ranges_stats = tuple(default_range) or None
    Path(path).write_bytes(converter.convert())


def sparsify(path: str) -> None:
    from tensorflow.lite.python import convert

    Path(path).write_bytes(convert.mlir_sparsify(Path(path).read_bytes()))
