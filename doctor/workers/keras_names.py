"""What a stranger's Keras file may name. Imports no framework, so that readers and rules can use it too."""

from __future__ import annotations

import ast
import re
from typing import Any, Iterator

from .screen import reaches_out

ROOTS = ("K", "keras", "math", "np", "ops", "tf")
# The attributes of a tensor or a shape that a formula may read.
MEMBERS = ("_keras_shape", "as_list", "dtype", "get_shape", "ndim", "ndims", "rank", "shape", "value")
_ALIASES = (
    (r"(tensorflow|ktf)\b", "tf"),
    (r"tf\.(compat\.v[12]\.)?keras\b|tf_keras\b", "keras"),
    (r"(keras\.backend|backend|k|kb|KB|Kb|bk)(?=\.)", "K"),
    (r"K\.tf\b", "tf"),
    (r"keras\.ops\b", "ops"),
    (r"numpy\b", "np"),
    (r"imagenet_utils\b", "keras.applications.imagenet_utils"),
)
_DTYPES = "bool float16 float32 float64 int8 int16 int32 int64 uint8 complex64"
# Only what computes a tensor from tensors. Every function of these modules does; elsewhere each is named.
_PURE_MODULES = re.compile(
    r"(tf\.(compat\.v[12]\.)?(__operators__|bitwise|image|linalg|math|nn|quantization|random|signal|strings)"
    r"|ops(\.(image|linalg|nn|numpy))?|keras\.activations|math)\.[a-z]\w*"
    r"|tf\.image\.ResizeMethod\.[A-Z_0-9]+|keras\.applications\.\w+\.preprocess_input"
)
_OFFERED = {
    "": "abs float int len list max min range round sum tuple",
    "np": f"{_DTYPES} arange array asarray e exp eye float inf log newaxis ones pi prod sqrt zeros",
    "K": """abs all any arange argmax argmin batch_dot batch_flatten bias_add cast cast_to_floatx clip concatenate
        constant conv1d conv2d cos cumprod cumsum dot dtype elu epsilon equal exp expand_dims eye flatten floatx gather
        greater greater_equal identity image_data_format int_shape l2_normalize less less_equal log logsumexp max
        maximum mean min minimum ndim not_equal one_hot ones ones_like permute_dimensions pool2d pow prod random_normal
        random_uniform relu repeat repeat_elements reshape resize_images reverse round shape sigmoid sign sin slice
        softmax softplus softsign spatial_2d_padding sqrt square squeeze stack std stop_gradient sum switch tanh
        temporal_padding tile transpose var zeros zeros_like""",
    "tf": f"""{_DTYPES} abs acos add add_n argmax argmin argsort as_string asin atan atan2 batch_to_space bitcast
        boolean_mask broadcast_to cast ceil clip_by_norm clip_by_value complex concat constant convert_to_tensor cos
        cosh cumsum depth_to_space div divide dtypes.cast einsum ensure_shape equal erf exp expand_dims eye fill floor
        floor_div floordiv floormod gather gather_nd greater greater_equal identity less less_equal linspace log
        logical_and logical_not logical_or matmul maximum meshgrid minimum multiply negative newaxis norm not_equal
        one_hot ones ones_like pad pow random_normal random_uniform range rank realdiv reduce_all reduce_any
        reduce_logsumexp reduce_max reduce_mean reduce_min reduce_prod reduce_sum repeat reshape reverse
        reverse_sequence roll round rsqrt scalar_mul scatter_nd searchsorted sequence_mask shape sigmoid sign sin sinh
        size slice sort space_to_batch space_to_batch_nd space_to_depth split sqrt square squared_difference squeeze
        stack stop_gradient strided_slice subtract tan tanh tensor_scatter_nd_add tensor_scatter_nd_update tensordot
        tile to_float transpose truediv unique unstack where zeros zeros_like""",
}
_LOADS_CODE = ("TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer", "KerasLayer")


def path_of(node: ast.AST) -> str | None:
    """`a.b.c`, if that is all that the expression is."""
    if isinstance(node, ast.Attribute):
        owner = path_of(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def canonical(path: str) -> str:
    """A function does not store its imports, so the libraries are known by their customary names."""
    for pattern, root in _ALIASES:
        path = re.sub(f"^(?:{pattern})", root, path)
    return path


def is_offered(path: str) -> bool:
    root, _, name = path.partition(".") if "." in path else ("", "", path)
    name = re.sub(r"^compat\.v[12]\.", "", name) if root == "tf" else name
    # One of the candidate samplers reads a file.
    is_pure = bool(_PURE_MODULES.fullmatch(path)) and "sampler" not in path
    return is_pure or name in _OFFERED.get(root, "").split()


def entries(config: Any) -> Iterator[dict[str, Any]]:
    """Every serialised object. The caller may change one, and what is then inside it is visited."""
    pending = [config]
    while pending:
        entry = pending.pop()
        if isinstance(entry, dict):
            if "class_name" in entry:
                yield entry
            pending += reversed(list(entry.values()))
        elif isinstance(entry, list):
            pending += reversed(entry)


def refusal(entry: dict[str, Any]) -> str | None:
    """Why Keras must not be given this layer. Keras 2 would call any function of TensorFlow's that a file names."""
    kind, settings = entry["class_name"], entry.get("config")
    if not isinstance(settings, dict):
        return None
    if kind in _LOADS_CODE:
        return f"this {kind} loads another model, which is not in the file"
    called = None
    if kind in ("TFOpLambda", "SlicingOpLambda"):
        called, is_safe = f"tf.{settings.get('function')}", is_offered(f"tf.{settings.get('function')}")
    elif kind == "TensorFlowOpLayer":
        called = str(settings.get("node_def", {}).get("op"))
        is_safe = not reaches_out(called)
    elif kind in ("ClassMethod", "InstanceMethod", "InstanceProperty"):
        called = str(settings.get("method_name") or settings.get("attr_name"))
        is_safe = not called.startswith("_") and settings.get("cls_symbol", "RaggedTensor") == "RaggedTensor"
    if called and not is_safe:
        return f"this layer calls `{called}`, which may do more than compute, so it is not run"
    if isinstance(settings.get("vocabulary"), str) and "vocabulary_size" not in settings:
        return "this layer reads its vocabulary from a file on its author's machine"
    return None
