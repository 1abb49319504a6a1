"""The built-in repairs. Only their names are registered here, so that `check --static` loads none of them."""

from doctor.registry import add_hook

add_hook("subject:onnx", "doctor_fixers.sources.onnx.subject:OnnxSubject")
add_hook("subject:tensorflow", "doctor_fixers.sources.tensorflow.subject:TensorFlowSubject")
add_hook("subject:keras", "doctor_fixers.sources.tensorflow.keras_subject:KerasSubject")
add_hook("subject:tflite", "doctor_fixers.sources.tflite.subject:TFLiteSubject")
add_hook("quantize", "doctor_fixers.quantize.job:quantize")
