"""ONNX operators and the TFLite builtins that compute the same. The writer goes one way, and the reader the other."""

UNARY = {
    name: name.upper()
    for name in ("Abs", "Ceil", "Cos", "Exp", "Floor", "Log", "Neg", "Relu", "Round", "Sign", "Sin", "Sqrt", "Tanh")
}
UNARY |= {"Sigmoid": "LOGISTIC", "HardSwish": "HARD_SWISH", "Not": "LOGICAL_NOT"}
BINARY = {name: name.upper() for name in ("Add", "Sub", "Mul", "Div", "Pow", "Equal", "Less", "Greater")}
BINARY |= {
    "Max": "MAXIMUM",
    "Min": "MINIMUM",
    "And": "LOGICAL_AND",
    "Or": "LOGICAL_OR",
    "Xor": "NOT_EQUAL",
    "PRelu": "PRELU",
    "LessOrEqual": "LESS_EQUAL",
    "GreaterOrEqual": "GREATER_EQUAL",
    "Mod": "FLOOR_MOD",
}
REDUCTIONS = {
    "ReduceSum": "SUM",
    "ReduceMean": "MEAN",
    "ReduceMax": "REDUCE_MAX",
    "ReduceMin": "REDUCE_MIN",
    "ReduceProd": "REDUCE_PROD",
}
# Clip, by its bounds.
CLIPS = {(0, 6): "RELU6", (-1, 1): "RELU_N1_TO_1", (0, None): "RELU"}
