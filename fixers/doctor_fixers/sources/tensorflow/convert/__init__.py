"""The routes through tf2onnx and TFLiteConverter."""
