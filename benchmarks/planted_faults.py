"""Does `compare` name a planted fault? python -m benchmarks.planted_faults MODEL ...

Each model is converted to ONNX, every tensor is renamed, and one node is spoilt.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

import doctor


def renamed(model: onnx.ModelProto) -> onnx.ModelProto:
    ends = {value.name for value in model.graph.output}
    names = {
        name: f"t{n}_{k}"
        for n, node in enumerate(model.graph.node)
        for k, name in enumerate(node.output)
        if name not in ends
    }
    for number, node in enumerate(model.graph.node):
        node.name = f"n{number}"
        node.input[:], node.output[:] = ([names.get(name, name) for name in side] for side in (node.input, node.output))
    return model


def faults(model: onnx.ModelProto) -> Iterator[tuple[str, onnx.NodeProto]]:
    """Edits the model, yields, and puts it back."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    layers = [node for node in model.graph.node if node.op_type == "Conv"]
    for what, node, change in (
        (
            "flipped kernel",
            next(n for n in layers[len(layers) // 3 :] + layers if weights[n.input[1]].dims[-1] > 1),
            lambda w: w[..., ::-1],
        ),
        ("scaled weights", layers[-1], lambda w: w * np.float32(1.2)),
    ):
        tensor = weights[node.input[1]]
        original = onnx.numpy_helper.to_array(tensor)
        tensor.CopyFrom(onnx.numpy_helper.from_array(change(original), tensor.name))
        yield what, node
        tensor.CopyFrom(onnx.numpy_helper.from_array(original, tensor.name))
    activations = [node for node in model.graph.node if node.op_type in ("Relu", "Sigmoid")]
    (node := activations[len(activations) // 2]).op_type = "Elu"
    yield "other activation", node


def main(models: list[str]) -> None:
    named = total = 0
    for source in models:
        with tempfile.TemporaryDirectory() as folder:
            doctor.convert(source, "onnx", path := Path(folder, "planted.onnx"), opset=17)
            for what, node in faults(model := renamed(onnx.load(path))):
                onnx.save(model, path)
                place = doctor.compare(source, path).divergence
                named, total = named + bool(place and place.node == node.name), total + 1
                print(
                    f"{Path(source).name}: {what} in {node.name}; named {place and (place.op, place.node)}", flush=True
                )
    print(f"{named} of {total}")


if __name__ == "__main__":
    main(sys.argv[1:])
