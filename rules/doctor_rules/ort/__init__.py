"""Rules for ONNX Runtime."""
