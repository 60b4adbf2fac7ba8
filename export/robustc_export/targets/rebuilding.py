"""Putting together an ONNX graph from another format's operators, so that attacks can take its gradients."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from robustc_export.description import INPUT

Value = str | np.ndarray  # a tensor's name, or a constant


class Rebuilt:
    def __init__(self) -> None:
        self._graph = helper.make_graph([], "rebuilt", [helper.make_empty_tensor_value_info(INPUT)], [])

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        output = f"{kind}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(kind, list(map(self._named, inputs)), [output], **attributes))
        return output

    def rounded(self, x: Value, scale: float, zero: np.integer) -> str:
        """To the 256 levels of `zero`'s type."""
        grid = self._named(np.float32(scale)), self._named(zero)
        return self.node("DequantizeLinear", self.node("QuantizeLinear", x, *grid), *grid)

    def model(self, logits: Value) -> onnx.ModelProto:
        self._graph.output.append(helper.make_empty_tensor_value_info(self._named(logits)))
        return helper.make_model(self._graph)

    def _named(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name
