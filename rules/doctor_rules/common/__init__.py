"""Rules about files, and about ONNX whatever runs it."""
