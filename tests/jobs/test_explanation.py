import numpy as np
import pytest

import doctor
from doctor import registry
from doctor.report.terminal import explanation_report
from fixtures import graphs
from fixtures.onnx_models import classifier, normal

CV = "cv2.error: OpenCV(4.5.4) D:\\a\\opencv-python\\opencv\\modules\\dnn\\src\\dnn.cpp:621: error: (-2:Unspecified error)\n> {} in function\n> 'cv::dnn::dnn4_v20211004::Net::Impl::connect'"
ORT = "onnxruntime.capi.onnxruntime_pybind11_state.Fail: [ONNXRuntimeError] : 1 : FAIL : Load model from C:\\Users\\me\\m.onnx failed:{}"
MESSAGES = [
    ("FILE001", ORT.format("Protobuf parsing failed.")),
    ("FILE001", "google.protobuf.message.DecodeError: Error parsing message"),
    ("FILE001", CV.format("Failed to parse ONNX model: m.onnx")),
    (
        "FILE002",
        CV.format("FAILED: ReadProtoFromBinaryFile(param_file, param). Failed to parse GraphDef file: saved_model.pb"),
    ),
    ("FILE002", "DecodeError: Wrong wire type in tag."),
    ("FILE002", "String field 'tensorflow.FunctionDef.Node.ret' contains invalid UTF-8 data when parsing"),
    ("FILE003", "ValueError: Unrecognized keyword arguments passed to DepthwiseConv2D: {'groups': 1}"),
    ("FILE003", "TypeError: Could not locate class 'Sequential'. Make sure custom classes are decorated"),
    ("FILE004", "Data loss: not an sstable (bad magic number): perhaps your file is in a different file format"),
    ("FILE005", "ValueError: Unknown layer: 'Attention2'. Please ensure you are using a custom_object_scope"),
    ("FILE005", "ValueError: bad marshal data (unknown type code)"),
    ("FILE005", "ValueError: No model config found in the file at weights.h5"),
    ("FILE006", "ValueError: Model provided has model identifier 'ion ', should be 'TFL3'"),
    ("FILE006", "ValueError: The model is not a valid Flatbuffer buffer"),
    ("FILE006", CV.format("Cannot determine an origin framework of files: model.pt")),
    ("FILE007", "RuntimeError: MetaGraphDef associated with tags 'serve' could not be found in SavedModel."),
    ("FILE007", "KeyError: 'serving_default'"),
    ("FILE008", "ValueError: Message onnx.ModelProto exceeds maximum protobuf size of 2GB: 2235540927"),
    ("FILE009", ORT.format("!model_path.IsEmpty() was false. model_path must not be empty.")),
    ("FILE009", 'Failed to load external data file "m.onnx.data"'),
    ("FILE010", CV.format("Can't read ONNX file: models\\best.onnx")),
    ("FILE011", "AttributeError: module 'cv2.dnn' has no attribute 'readNetFromDarknet'"),
    ("FILE011", "main.cpp:9:24: error: 'readNetFromCaffe' is not a member of 'cv::dnn'"),
    ("FILE002", "AttributeError: module 'cv2.dnn' has no attribute 'readNetFromTensorflow'"),
    ("FILE012", CV.format("Unknown layer type: lstm")),
    ("FILE013", CV.format("!blobs.empty() || inputs.size() > 1")),
    ("FILE014", CV.format("Failed to parse NetParameter file: deploy.prototxt")),
    ("FILE011", CV.format("Caffe importer has been removed. Please use ONNX")),
    ("TF001", CV.format("Unknown layer type Shape in op flatten/Shape")),
    ("TF001", CV.format('Can\'t create layer "flatten/strided_slice" of type "StridedSlice"')),
    ("TF002", "You must feed a value for placeholder tensor 'bn/keras_learning_phase'\n with dtype bool"),
    ("TF002", CV.format("Input layer not found: bn1/cond/Switch")),
    ("TF003", CV.format("Unknown layer type Cast in op ToFloat")),
    ("TF003", CV.format("Input layer not found: Preprocessor/map/while/NextIteration")),
    ("TF003", CV.format("Input layer not found: StatefulPartitionedCall/BoxPredictor/Reshape")),
    ("TF003", "    assert(graph_def.node[0].op == 'Placeholder')\nAssertionError"),
    ("TF003", "ModuleNotFoundError: No module named 'tensorflow.tools.graph_transforms'"),
    ("TF004", "AssertionError: output_node is not in graph"),
    ("TF005", CV.format("Unknown layer type Shape in op dropout/Shape")),
    ("TF005", CV.format("Unknown layer type RandomUniform in op dropout/random_uniform")),
    ("TF005", "You must feed a value for placeholder tensor 'keep_prob' with dtype float"),
    ("TF006", CV.format('Can\'t create layer "StatefulPartitionedCall" of type "StatefulPartitionedCall"')),
    ("TF007", CV.format("Unknown layer type FIFOQueueV2 in op batch/fifo_queue")),
    ("TF007", CV.format("Input layer not found: image_batch")),
    ("TF008", "The Conv2D op currently only supports the NHWC tensor format on the CPU."),
    ("TF009", "Op type not registered 'Addons>DeformableConv2D' in binary running on LAPTOP."),
    (
        "TF010",
        "Input 0 of node bn/AssignMovingAvg was passed float from bn/mean:0 incompatible with expected float_ref.",
    ),
    ("TF011", CV.format("Unknown layer type RandomStandardNormal in op random_normal")),
    ("TF011", CV.format("Input layer not found: dense/MatMul/ReadVariableOp/resource")),
    ("TF013", CV.format("Input layer not found: lstm/zeros")),
    ("TF013", CV.format("Unknown layer type TensorArrayV3 in op rnn/TensorArray")),
    ("TF014", "NodeDef mentions attr 'Truncate' not in Op<name=Cast;"),
    ("TF015", CV.format("Input node with name conv2/Relu not found")),
    ("TF015", CV.format("Input layer not found: conv2/Relu")),
    ("TF016", CV.format("(-215:Assertion failed) nodesMapIt != nodesMap.end()")),
    ("CV001", CV.format("(-215:Assertion failed) const_layers.insert(std::make_pair(name, li)).second")),
    ("CV002", CV.format("ONNX/Shape: dynamic 'zero' shapes are not supported")),
    ("CV002", CV.format("(-215:Assertion failed) !isDynamicShape")),
    ("CV002", CV.format("Number of input channels should be multiple of 3 but got 0")),
    ("CV002", CV.format("(-215:Assertion failed) total(os[i]) > 0")),
    ("CV003", CV.format("(-215:Assertion failed) inputs.size() == requiredOutputs")),
    ("CV003", 'Error parsing text-format opencv_tensorflow.GraphDef: Message type has no field named "model".'),
    ("CV004", CV.format('Can\'t create layer "add" of type "AddV2"')),
    ("CV005", CV.format("Node [Add]:(430) parse error: (-215:Assertion failed) blob_0.size == blob_1.size")),
    ("CV005", CV.format("(-215:Assertion failed) splits > 0 && inpShape[axis_rw] % splits == 0")),
    ("CV005", CV.format("Blob 512 not found in const blobs")),
    ("CV005", CV.format("Node [DynamicQuantizeLinear]:(x_quantized) parse error")),
    ("CV006", CV.format("Const input blob for weights not found")),
    ("CV007", CV.format("More than one input is Const op")),
    ("CV007", CV.format("Const kernel input not found")),
    ("CV008", CV.format("Number of input channels should be multiple of 3 but got 224")),
    ("CV009", CV.format("Unsupported operator type PACK")),
    ("CV010", CV.format("Node [TopK@ai.onnx]:(onnx_node!/model.23/TopK) parse error: OpenCV(4.10.0)")),
    ("CV011", CV.format("kernel_size (or kernel_h and kernel_w) not specified")),
    ("CV012", CV.format("Unsupported data type: FLOAT16")),
    ("CV014", CV.format('Requested blob "mask" not found')),
    ("CV015", CV.format("Inconsistent shape for ConcatLayer")),
    ("CV015", ORT.format("Non concat axis dimensions must match: Axis 2 has mismatched dimensions of 15 and 16")),
    ("CV016", "[ WARN:0] setPreferableTarget Targets are not supported by the new graph engine for now"),
    ("RUN001", "[libprotobuf FATAL repeated_field.h:1522] CHECK failed: (index) < (current_size_)"),
    ("ORT001", ORT.format("Unsupported model IR version: 10, max supported IR version: 9")),
    ("ORT002", ORT.format("Opset 22 is under development and support for this is limited.")),
    ("ORT002", "ONNX Runtime only *guarantees* support for models stamped with opset version 7 or above"),
    ("ORT002", "RuntimeError: adapter_lookup: Assertion `false` failed: No Adapter From Version $19 for Resize"),
    ("ORT003", ORT.format("Fatal error: mmcv:MMCVDeformConv2d(-1) is not a registered function/op")),
    ("ORT003", "ERROR - Tensorflow op [rnn/CudnnRNN: CudnnRNN] is not supported"),
    ("ORT004", ORT.format("Could not find an implementation for ConvInteger(10) node with name 'Conv_0_quant'")),
    (
        "ORT005",
        ORT.format(
            "Type Error: Type 'tensor(bool)' of input parameter (m) of operator (CumSum) in node (c) is invalid."
        ),
    ),
    ("ORT006", ORT.format("Error Unrecognized attribute: axes for operator Unsqueeze")),
    ("ORT006", ORT.format("Op registered for Upsample is deprecated in domain_version of 11")),
    (
        "ORT007",
        ORT.format("[ShapeInferenceError] Can't merge shape info. Both source and target dimension have values"),
    ),
    ("ORT008", ORT.format("Unexpected input data type. Actual: (tensor(double)) , expected: (tensor(float))")),
    (
        "ORT008",
        ORT.format(
            "Got invalid dimensions for input: images for the following indices\n index: 1 Got: 640 Expected: 3"
        ),
    ),
    ("ORT009", ORT.format("Attempting to get index by a name which does not exist:InsertedPrecisionFreeCast_")),
    (
        "ORT010",
        ORT.format("Type 'tensor(float16)' of input parameter (scales) of operator (Resize) in node (r) is invalid."),
    ),
    ("ONNX001", "Nodes in a graph must be topologically sorted, however input 'x' of node"),
    ("ONNX001", ORT.format("Node input '12' is not a graph input, initializer, or output of a previous node.")),
    ("ONNX002", ORT.format("Type Error: Type parameter (T) of Optype (Mul) bound to different types")),
    ("ONNX004", ORT.format("The input tensor cannot be reshaped to the requested shape. Input shape:{4,512}")),
    (
        "LITE001",
        "RuntimeError: Select TensorFlow op(s), included in the given model, is(are) not supported. Node number 4 (FlexTensorListReserve) failed to prepare.",
    ),
    ("LITE002", "RuntimeError: Encountered unresolved custom op: edgetpu-custom-op.\nNode number 0"),
    ("LITE003", "ValueError: Didn't find op for builtin opcode 'FULLY_CONNECTED' version '12'."),
    ("LITE004", "reshape.cc:92 num_input_elements != num_output_elements (2048 != 1024)"),
    ("LITE005", "ValueError: Cannot set tensor: Got value of type FLOAT32 but expected type UINT8 for input 0"),
    ("LITE005", "java.lang.IllegalArgumentException: Cannot copy to a TensorFlowLite tensor (input) with 150528 bytes"),
    ("LITE005", "ValueError: None is only supported in the 1st dimension."),
    ("LITE006", "transpose.cc:55 Transpose op only supports 1D-4D input arrays."),
    ("LITE007", "error: 'tf.Erf' op is neither a custom op nor a flex op"),
    (
        "LITE008",
        "Attempting to use a delegate that only supports static-sized tensors with a graph that has dynamic-sized tensors",
    ),
    (
        "LITE008",
        "RuntimeError: failed to create XNNPACK runtimeNode number 66 (TfLiteXNNPackDelegate) failed to prepare.",
    ),
    ("LITE009", "Input tensor has type kTfLiteFloat32: it requires specifying NormalizationOptions metadata"),
    ("LITE010", "Input tensor 12 lacks data"),
    ("CONV001", "AttributeError: 'Sequential' object has no attribute 'output_names'"),
    ("CONV002", "ValueError: Dimensions must be equal, but are 64 and 56 for '{{node tf.math.add_1/Add}}"),
    ("QUANT001", "ValueError: representative_dataset is required when specifying TFLITE_BUILTINS_INT8"),
    ("QUANT002", "RuntimeError: Quantization not yet supported for op: 'EXP'."),
    ("KERAS001", "ValueError: Layer count mismatch when loading weights from file. Model expected 4 layers, found 3"),
    ("KERAS002", 'Layer "head" expects 1 input(s), but it received 2 input tensors. Inputs received: [<KerasTensor'),
    ("KERAS003", "ValueError: File format not supported: filepath=export. Keras 3 only supports V3 `.keras` files"),
    ("KERAS004", "ValueError: Unknown loss function: dice"),
    ("KERAS005", "AttributeError: \u2018str\u2019 object has no attribute \u2018decode\u2019"),
    ("TF020", "ValueError: Cannot feed value of shape (28, 28) for Tensor 'x:0', which has shape '(?, 784)'"),
    ("TF021", "NotFoundError: Key conv1/bias not found in checkpoint"),
    ("TF022", "AttributeError: module 'tensorflow' has no attribute 'GraphDef'"),
    ("ONNX010", ORT.format("[ShapeInferenceError] Attribute strides has incorrect size")),
    ("ORT020", "Failed to create CUDAExecutionProvider. Require cuDNN 9.* and CUDA 12.*"),
    ("CV021", CV.format("(-215:Assertion failed) !ssize.empty()")),
    ("LITE020", "ValueError: cannot reshape array of size 64 into shape (8,1,1,32)"),
    ("LITE021", "Given shapes, [1,7,7,8] and [1,8,8,8], are not broadcastable.Node number 9 (ADD) failed to prepare."),
    ("CONV003", "NotImplementedError: Unsupported TFLite OP: 83 PACK!"),
    ("CONV006", "Exporting the operator 'aten::fft_rfft2' to ONNX opset version 17 is not supported"),
    ("ENV001", "AttributeError: module 'numpy' has no attribute 'object'."),
    ("RUN005", ORT.format("std::bad_alloc")),
    ("QUANT003", "Exception: Incomplete symbolic shape inference"),
]


@pytest.mark.parametrize(("rule", "message"), MESSAGES, ids=[rule for rule, _ in MESSAGES])
def test_the_cause_is_among_the_first_three(rule, message):
    assert rule in [cause.rule for cause in doctor.explain(message).causes[:3]]


def test_every_wording_is_of_a_rule():
    assert {wording.rule for wording in registry.wordings()} <= set(registry.rules())


def test_routine_lines_of_a_log_are_no_causes():
    log = "W dso_loader.cc:59] Could not load dynamic library 'libcudart.so.10'; cannot open shared object file\n"
    causes = doctor.explain(f"{log}Unsupported model IR version: 10").causes
    assert [cause.rule for cause in causes if not cause.is_guess] == ["ORT001"]


def test_an_unknown_message_gets_guesses():
    result = doctor.explain("tensorflow/lite/kernels/pad.cc:12 something new. Node number 3 (PAD) failed to prepare")
    assert {"LITE006", "LITE021"} <= {cause.rule for cause in result.causes}
    assert all(cause.is_guess for cause in result.causes) and not result.has_answer
    assert "LITE006 (a guess)" in explanation_report(result).plain


def test_the_check_answers_where_the_message_does_not(saved):
    result = doctor.explain("[ONNXRuntimeError] it broke", saved(classifier("b = acme.Mystery(a)")))
    assert (result.causes[0].rule, result.causes[0].confirmed) == ("ORT003", True)
    assert [(target.target, target.verdict) for target in result.check.targets] == [("ort", "broken")]


def test_the_model_decides_between_causes(tmp_path, warm):
    message = CV.format("Input layer not found: conv/filter")
    causes = doctor.explain(
        message, graphs.save(graphs.graph_def(graphs.inverted_switch), tmp_path), ["opencv@4.6"]
    ).causes
    assert [(cause.rule, cause.confirmed) for cause in causes[:2]] == [("TF002", True), ("TF015", False)]


def test_a_wrong_call_gets_a_working_one(saved, run_ort):
    x = normal(8, 10, 3, dtype=np.float64)
    result = doctor.explain("Invalid rank for input", saved(classifier()), data={"": x})
    assert result.misfits == (
        "`x`: it has no batch axis; it is NHWC, and the model takes NCHW",
        "`x`: it is float64, and the model takes float32",
    )
    feeds = eval(result.call.removeprefix("session.run(None, ")[:-1])
    assert run_ort(classifier(), **feeds)[0].shape == (1, 5)


def test_on_the_command_line(cli):
    assert "no kernel" not in cli("explain", "ort001").stdout and "IR version" in cli("explain", "ort001").stdout
    assert cli("explain", stdin=MESSAGES[0][1]).stdout.startswith("FILE")
    assert (cli("explain", "all is well").returncode, cli("explain", "ORT999").returncode) == (1, 2)
