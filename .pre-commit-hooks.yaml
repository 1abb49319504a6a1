- id: model-doctor
  name: model-doctor
  description: Check that models load in the targets of [tool.model-doctor].
  entry: model-doctor check --static
  language: python
  files: (?i)\.(onnx|tflite|pb|keras|h5|caffemodel|weights)$
  require_serial: true
