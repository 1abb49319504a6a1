"""Our graph of ONNX operators: how it is built, loaded, saved and lowered."""
