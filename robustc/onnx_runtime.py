"""ONNX Runtime, which is an extra, set to keep to the cores that this process has. And reading its files."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robustc.cores import usable_cores
from robustc.errors import InputError, first_line

if TYPE_CHECKING:
    from onnx import ModelProto

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def import_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError:
        raise InputError(
            "ONNX Runtime is not installed. In robustc's folder run: pip install '.[cpu]' (or '.[gpu]' for CUDA)"
        ) from None
    return onnxruntime


def session_options(shares_cores: bool) -> Any:
    options = import_onnxruntime().SessionOptions()
    options.log_severity_level = 4  # its errors reach us as exceptions
    options.intra_op_num_threads = usable_cores()  # by itself it takes every core of the machine
    if shares_cores:  # its idle threads would spin while torch needs the cores
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def read_onnx(path: Path, whole: bool = True) -> "ModelProto":
    """`whole` takes in the weights that lie beside it. onnx refuses any that lie outside its folder."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(path, "protobuf", load_external_data=whole)
        if not model.graph.node:
            raise ValueError("it has no graph")
    except (DecodeError, ValueError, OSError, onnx.checker.ValidationError) as error:
        raise InputError(
            f"{path} is not a whole ONNX file ({first_line(error)}). Export it again, with any .data file beside it."
        ) from None
    return model
