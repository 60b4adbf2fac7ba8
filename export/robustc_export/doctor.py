"""`robustc doctor`: each optional part is tried for real, since being installed does not make it usable."""

import platform
from collections.abc import Callable
from importlib import metadata
from typing import Any

from robustc.errors import first_line
from robustc.files import cache_folder
from robustc.onnx_runtime import import_onnxruntime
from robustc_export.targets.engine import cuda_driver, gpu_card
from robustc_export.targets.litert import import_litert
from robustc_export.targets.onnx import cuda_session
from robustc_export.targets.openvino import import_openvino, openvino_core
from robustc_export.targets.tensorrt_library import import_tensorrt, rtx_supports

Finding = tuple[bool, str]


def examine() -> dict[str, Any]:
    checks: list[tuple[str, Callable[[], Finding], str | None]] = [
        ("PyTorch", _torch, "pip install ."),
        ("CUDA for training", _cuda, "an NVIDIA GPU and driver, and a CUDA build of PyTorch"),
        *([("Apple's GPU, with --device mps", _mps, None)] if platform.system() == "Darwin" else []),
        ("bf16 on the CPU", _bf16, None),
        ("ONNX Runtime", _onnxruntime, "pip install '.[cpu]'"),
        ("ONNX Runtime on CUDA", _onnxruntime_cuda, "pip uninstall onnxruntime && pip install '.[gpu]'"),
        ("OpenVINO", _openvino, "pip install '.[openvino]'"),
        ("LiteRT", _litert, "pip install '.[litert]'"),
        (
            "Building TensorRT engines",
            _builder,
            "pip install '.[trt]' on any card; '.[trt-rtx]' to build for RTX cards without one",
        ),
        ("Running TensorRT engines", _engines, "an NVIDIA GPU; pip install '.[trt]' unless it is an RTX 30 or later"),
        ("Demo", lambda: (True, f"gradio {metadata.version('gradio')}"), "pip install '.[demo]'"),
    ]
    rows = []
    for name, check, cure in checks:
        try:
            usable, detail = check()
        except metadata.PackageNotFoundError:
            usable, detail = False, "not installed"
        except Exception as error:  # a broken install can raise anything, and naming it is this command's job
            usable, detail = False, first_line(error).partition(". ")[0]
        rows.append({"name": name, "usable": usable, "detail": detail, "cure": None if usable else cure})
    return {
        "robustc": metadata.version("robustc"),
        "python": platform.python_version(),
        "cache": str(cache_folder("")),
        "checks": rows,
    }


def _torch() -> Finding:
    import torch
    import torchvision  # it fails to load beside the wrong torch

    return True, f"torch {torch.__version__}, torchvision {torchvision.__version__}, timm {metadata.version('timm')}"


def _cuda() -> Finding:
    import torch

    if not torch.cuda.is_available():
        return False, "no usable GPU" if torch.version.cuda else "this PyTorch has no CUDA"
    torch.ones(1, device="cuda").sum().item()
    return True, ", ".join(torch.cuda.get_device_name(number) for number in range(torch.cuda.device_count()))


def _mps() -> Finding:
    from robustc.hardware import describe, mps_problem, pick_device

    problem = mps_problem()
    return problem is None, problem or describe(pick_device("mps"))


def _bf16() -> Finding:
    from robustc.hardware import describe, has_bf16, pick_device

    cpu = pick_device("cpu")
    return has_bf16(cpu), describe(cpu)


def _onnxruntime() -> Finding:
    ort = import_onnxruntime()
    if len(owners := set(metadata.packages_distributions().get("onnxruntime", ()))) > 1:
        return False, f"{' and '.join(sorted(owners))} overwrite each other: uninstall both"
    return True, f"{ort.__version__}: {', '.join(ort.get_available_providers())}"


def _onnxruntime_cuda() -> Finding:
    from onnx.parser import parse_model

    model = parse_model('<ir_version: 8, opset_import: ["": 18]> probe (float[1] x) => (float[1] y) { y = Relu(x) }')
    return True, cuda_session(model.SerializeToString()).get_providers()[0]


def _openvino() -> Finding:
    ov = import_openvino()
    devices = openvino_core().available_devices
    return "CPU" in devices, f"{ov.get_version().partition('-')[0]}: {', '.join(devices)}"


def _litert() -> Finding:
    import_litert()
    return True, metadata.version("ai-edge-litert")


def _builder() -> Finding:
    kind, trt = import_tensorrt()
    usable = kind == "tensorrt_rtx" or cuda_driver() is not None
    return usable, f"{kind} {trt.__version__}{'' if usable else ', which needs a GPU to build'}"


def _engines() -> Finding:
    kind, trt = import_tensorrt()
    if (cuda := cuda_driver()) is None:
        return False, "no usable GPU"
    card, capability = gpu_card(cuda)
    usable = kind == "tensorrt" or rtx_supports(capability)
    return usable, f"{kind} {trt.__version__} {'on' if usable else 'does not support'} the {card}"
