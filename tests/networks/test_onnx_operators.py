"""Every operator, on the cases that come with onnx. It may refuse a case, but never give another answer."""

import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from helpers import CPU
from robustc.networks.onnx_graph import TorchGraph
from robustc.networks.onnx_network import NOT_REBUILT
from robustc.networks.onnx_operators import OPERATORS

TYPES = (np.float32, np.float64, np.int32, np.int64, np.bool_)
# Cases that no classifier needs
REFUSED = ("tf_crop", "with_argmax", "mask", "empty_set", "negative_pad", "scatternd_m")
# This counts what hangs beyond the padding. ONNX Runtime, whose answers we must match, does not.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@pytest.fixture(scope="module")
def cases():
    found = defaultdict(list)
    with warnings.catch_warnings(action="ignore"):
        every = collect_testcases()
    for case in every:
        (node, *others), (inputs, outputs) = case.model.graph.node, case.data_sets[0]
        inputs, outputs = ([as_array(each) for each in part] for part in (inputs, outputs))
        types = (*TYPES, np.uint8) if "Integer" in node.op_type or "Dynamic" in node.op_type else TYPES
        if (
            not others
            and inputs
            and "training" not in case.name
            and all(getattr(each, "dtype", None) in types for each in (*inputs, *outputs))
        ):
            found[node.op_type].append((case, inputs, outputs))
    return found


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def answers(case, inputs):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for stated, value in zip(model.graph.input[1:], inputs[1:], strict=True):
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), stated.name))
    if model.graph.node[0].op_type == "LayerNormalization":  # its other outputs are for training
        del model.graph.output[1:]
    x = torch.tensor(inputs[0])
    return TorchGraph(model, CPU).outputs(x.float() if x.dtype in (torch.uint8, torch.float64) else x)


@pytest.mark.slow
def test_every_operator_gives_what_the_specification_does(cases):
    wrong, untested = [], set(OPERATORS)
    for name in OPERATORS:
        for case, inputs, expected in cases[name]:
            try:
                for ours, theirs in zip(answers(case, inputs), expected, strict=name != "LayerNormalization"):
                    assert ours.shape == theirs.shape
                    np.testing.assert_allclose(ours.double(), np.float64(theirs), rtol=1e-3, atol=1e-4)
                untested.discard(name)
            except AssertionError:
                wrong.append(case.name)
            except NOT_REBUILT as error:
                wrong += [] if any(words in case.name for words in REFUSED) else [f"{case.name}: {error!r}"[:150]]
    assert set(wrong) <= {DISPUTED}, "\n".join(wrong)
    assert not untested


@pytest.mark.gpu
def test_a_shape_that_joins_the_pixels_goes_to_their_device():
    nodes = [
        helper.make_node("Shape", ["x"], ["shape"]),
        helper.make_node("Cast", ["shape"], ["sides"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Equal", ["shape", "shape"], ["always"]),
        helper.make_node("Div", ["x", "sides"], ["scaled"]),
        helper.make_node("Where", ["always", "scaled", "x"], ["y"]),
    ]
    ends = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [4, 2])] for name in "xy")
    graph = TorchGraph(helper.make_model(helper.make_graph(nodes, "-", *ends)), torch.device("cuda"))
    assert graph(torch.ones(4, 2, device="cuda"))[0].tolist() == [0.25, 0.5]
