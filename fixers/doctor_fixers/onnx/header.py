"""What an ONNX file says about itself and its edges, which a file that is written from it says too."""

import onnx


def header_of(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model without its nodes and weights."""
    graph = model.graph
    return onnx.ModelProto(
        doc_string=model.doc_string or None,
        domain=model.domain or None,
        model_version=model.model_version or None,
        metadata_props=model.metadata_props,
        graph=onnx.GraphProto(
            name=graph.name,
            doc_string=graph.doc_string or None,
            metadata_props=graph.metadata_props,
            input=graph.input,
            output=graph.output,
        ),
    )


def restore_header(header: onnx.ModelProto, model: onnx.ModelProto, graph: onnx.GraphProto) -> None:
    """`graph` is the one that `model` is about to get."""
    model.MergeFrom(header)
    model.ClearField("graph")
    graph.name = header.graph.name or graph.name
    if header.graph.doc_string:
        graph.doc_string = header.graph.doc_string
    graph.metadata_props.extend(header.graph.metadata_props)
    originals = {edge.name: edge for edge in (*header.graph.input, *header.graph.output)}
    for edge in (*graph.input, *graph.output):
        if original := originals.get(edge.name):
            _restore_edge(original, edge)


def _restore_edge(original: onnx.ValueInfoProto, edge: onnx.ValueInfoProto) -> None:
    if original.doc_string:
        edge.doc_string = original.doc_string
    edge.metadata_props.extend(original.metadata_props)
    before, after = original.type.tensor_type.shape.dim, edge.type.tensor_type.shape.dim
    pairs = list(zip(before, after, strict=False))
    is_turned = any(old.dim_value and old.dim_value != new.dim_value and new.dim_value for old, new in pairs)
    if len(before) != len(after) or is_turned:
        return
    for old, new in pairs:
        if old.dim_param and not new.HasField("dim_value"):
            new.dim_param = old.dim_param
        if old.denotation:
            new.denotation = old.denotation
