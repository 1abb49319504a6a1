- id: model-doctor
  name: model-doctor
  description: Check that models load in the runtimes that read them, or in the targets of [tool.model-doctor].
  entry: model-doctor check --static
  language: python
  files: (?i)\.(onnx|tflite|pb|keras|h5|caffemodel|weights)$
  # A SavedModel's other files, and ONNX's test tensors.
  exclude: (^|/)(fingerprint|keras_metadata|(input|output)_\d+)\.pb$
  require_serial: true
