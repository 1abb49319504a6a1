"""What each TFLite operator computes, in ONNX's operators and on real numbers."""
