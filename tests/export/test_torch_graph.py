"""Every kind of student exports, and its graph in PyTorch computes what ONNX Runtime computes."""

import onnxruntime
import pytest
import torch
from onnx import numpy_helper
from torch.nn.functional import cosine_similarity

import robustc
from helpers import CPU, network, sample_pixels, swept
from robustc.attacks.threat import input_gradient, threat_for
from robustc.data.sources.public import read_public
from robustc.losses import kl
from robustc.models.model import from_classifier
from robustc.networks.onnx_graph import TorchGraph
from robustc.speed.fixed_conv import FixedConv2d
from robustc_export import recovery
from robustc_export.int8 import quantise
from robustc_export.targets.base import Int8Rules
from robustc_export.to_onnx import to_onnx

pytestmark = pytest.mark.slow


def run(graph, x):
    session = onnxruntime.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"])
    return torch.from_numpy(session.run(None, {"pixels": x.numpy()})[0])


def error(logits, expected):
    return ((logits - expected).norm() / (expected - expected.mean()).norm()).item()


def sums_fit_16_bits(graph):
    """Two products of a uint8 and a weight, as x86 CPUs without VNNI add them."""
    weights = [numpy_helper.to_array(tensor) for tensor in graph.graph.initializer if tensor.data_type == tensor.INT8]
    return 2 * 255 * max(abs(weight.astype(int)).max() for weight in weights) < 2**15


@pytest.mark.parametrize(
    ("arch", "shape"),
    [
        ("resnet18", {"stem_stride": 4}),
        ("mobilenetv2", {}),
        swept("wrn-10-2", {"width": 1}),
        ("timm/test_vit", {"input_size": 48}),
        swept("timm/test_efficientnet", {}),
        swept("timm/test_convnext", {}),
    ],
)
def test_each_precision_and_its_graph_in_pytorch(arch, shape):
    model = network(arch, size=32, **shape).requires_grad_(False)
    x = torch.rand(5, 3, 32, 32)
    graph = to_onnx(model)
    torch.testing.assert_close(run(graph, x), model(x), atol=1e-4, rtol=0)
    rebuilt = TorchGraph(graph, CPU, FixedConv2d)
    torch.testing.assert_close(rebuilt(x), model(x), atol=1e-4, rtol=0)
    ours, theirs = (input_gradient(lambda x, net=net: net(x)[:, 0], x) for net in (rebuilt, model))
    assert cosine_similarity(ours.flatten(1), theirs.flatten(1)).min() > 0.99

    half = to_onnx(model, half=True)
    assert error(run(half, x), model(x)) < 0.05 and error(TorchGraph(half, CPU)(x), run(half, x)) < 0.05
    int8 = quantise(graph, torch.cat([x, torch.rand(11, 3, 32, 32)]).numpy())
    assert sums_fit_16_bits(int8)
    if arch == "resnet18":  # the others are too small for their weights to outweigh their graphs
        assert half.ByteSize() < 0.55 * graph.ByteSize() and int8.ByteSize() < 0.35 * graph.ByteSize()
    rebuilt = TorchGraph(int8, CPU)
    assert rebuilt.grids and error(rebuilt(x), run(int8, x)) < 0.75 * error(model(x), run(int8, x))
    assert input_gradient(lambda x: rebuilt(x)[:, 0], x).ne(0).float().mean() > 0.9


@pytest.fixture(scope="module")
def student(train_once):
    model = robustc.load(train_once("starship")).requires_grad_(False)
    return model, to_onnx(model), sample_pixels(200)[0]


def test_the_rebuilt_int8_graph_keeps_the_gradient_at_black_and_white_pixels(student):
    model, graph, x = student
    rebuilt = TorchGraph(quantise(graph, x.numpy()), CPU)
    ours, theirs = (input_gradient(lambda x, net=net: net(x)[:, 0], x) for net in (rebuilt, model))
    for pixels in (x == 0, x == 1):
        assert cosine_similarity(ours[pixels], theirs[pixels], dim=0) > 0.85


def test_each_stage_of_recovery_brings_the_file_nearer_to_the_student(student, monkeypatch):
    model, graph, x = student
    monkeypatch.setattr(recovery, "_TUNING_STEPS", 60)
    coarse = x[:32].numpy() / 2  # ranges that clip leave plenty to win back
    student, train = from_classifier(model, "", CPU), read_public("sample").train
    stages = list(recovery.candidates(graph, coarse, student, train, threat_for("linf", 0.1), Int8Rules(False)))
    gaps = [kl(target=model(x), pred=run(stage.model, x)).mean().item() for stage in stages]
    assert len(gaps) >= 3 and gaps[1] < 0.8 * gaps[0] and gaps[-1] < 0.9 * gaps[-2], gaps
    assert all(sums_fit_16_bits(stage.model) for stage in stages)
    assert stages[-1].fine_tuned and error(run(stages[-1].source, x), run(graph, x)) > 0


def test_tensorrts_int8_file_is_symmetric_with_biases_in_float(student):
    model, graph, x = student
    symmetric = quantise(graph, x.numpy(), for_tensorrt=True)
    integers = {tensor.name: tensor for tensor in symmetric.graph.initializer}
    zero_points = [integers[node.input[2]] for node in symmetric.graph.node if node.op_type == "DequantizeLinear"]
    assert len(zero_points) > 15
    assert all(
        point.data_type == point.INT8 and not any(point.int32_data) and not any(point.raw_data) for point in zero_points
    )
    assert error(run(symmetric, x), model(x)) < 0.1
