"""The transfer learning baseline: logistic regression on ResNet-18's pooled features.

Requires onnx, onnxruntime, safetensors and huggingface_hub, and downloads Ross Wightman's weights.
"""

import functools

import cv2
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

INPUT_SIDE = 224
BATCH_SIZE = 8
IMAGENET_MEAN = np.float32([0.485, 0.456, 0.406])[:, None, None] * 255
IMAGENET_STD = np.float32([0.229, 0.224, 0.225])[:, None, None] * 255


@functools.cache
def create_inference_session(n_threads, output_names=("pooled",)):
    """Return a session that maps "x" to ``output_names``, and computes no later layer.

    The outputs are "pooled", of shape (n, 512), and the feature maps "layer1" to "layer4".
    """
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    nodes = []
    node_counts = {}  # The number of nodes up to and including each named output.

    def add_node(op_type, *inputs, **attributes):
        """Append a node to the graph, and return the name of its output."""
        nodes.append(helper.make_node(op_type, inputs, [f"n{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def name_output(name):
        """Rename the output of the last node, and return the name."""
        nodes[-1].output[0] = name
        node_counts[name] = len(nodes)
        return name

    def add_conv_batch_norm(x, conv_name, norm_name, stride):
        pads = [weights[f"{conv_name}.weight"].shape[-1] // 2] * 4
        x = add_node("Conv", x, f"{conv_name}.weight", strides=[stride] * 2, pads=pads)
        suffixes = "weight", "bias", "running_mean", "running_var"
        return add_node("BatchNormalization", x, *(f"{norm_name}.{suffix}" for suffix in suffixes))

    x = add_node("Relu", add_conv_batch_norm("x", "conv1", "bn1", 2))
    x = add_node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer_index, block_index in np.ndindex(4, 2):
        prefix = f"layer{layer_index + 1}.{block_index}"
        stride = 2 if layer_index > 0 and block_index == 0 else 1
        residual = add_conv_batch_norm(x, f"{prefix}.conv1", f"{prefix}.bn1", stride)
        residual = add_node("Relu", residual)
        residual = add_conv_batch_norm(residual, f"{prefix}.conv2", f"{prefix}.bn2", 1)
        if stride == 2:
            x = add_conv_batch_norm(x, f"{prefix}.downsample.0", f"{prefix}.downsample.1", 2)
        x = add_node("Relu", add_node("Add", x, residual))
        if block_index == 1:
            x = name_output(f"layer{layer_index + 1}")
    add_node("Flatten", add_node("GlobalAveragePool", x))
    name_output("pooled")
    del nodes[max(node_counts[name] for name in output_names) :]

    input_shape = ["n", 3, INPUT_SIDE, INPUT_SIDE]
    input_info = helper.make_tensor_value_info("x", TensorProto.FLOAT, input_shape)
    output_infos = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in output_names
    ]
    used_weight_names = {name for node in nodes for name in node.input} & weights.keys()
    initializers = [numpy_helper.from_array(weights[name], name) for name in used_weight_names]
    graph = helper.make_graph(nodes, "resnet18", [input_info], output_infos, initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = n_threads
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def preprocess_image(path):
    image = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
    interpolation = cv2.INTER_AREA if min(image.shape[:2]) > INPUT_SIDE else cv2.INTER_CUBIC
    image = cv2.resize(image, (INPUT_SIDE, INPUT_SIDE), interpolation=interpolation)
    return (image.transpose(2, 0, 1) - IMAGENET_MEAN) / IMAGENET_STD


def extract_features(paths, n_threads):
    session = create_inference_session(n_threads)
    feature_batches = []
    for start in range(0, len(paths), BATCH_SIZE):
        images = np.stack([preprocess_image(path) for path in paths[start : start + BATCH_SIZE]])
        (features,) = session.run(None, {"x": images})
        feature_batches.append(features)
    return np.vstack(feature_batches)


def make_classifier(n_threads):
    search = GridSearchCV(LogisticRegression(max_iter=300), {"alpha": np.logspace(3, 0, 4)}, cv=3)
    extractor = FunctionTransformer(extract_features, kw_args={"n_threads": n_threads})
    return make_pipeline(extractor, StandardScaler(), search)
