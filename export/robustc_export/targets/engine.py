"""Running a TensorRT engine on NumPy arrays, through NVIDIA's bindings to the CUDA driver."""

import weakref
from pathlib import Path
from typing import Any

import numpy as np

from robustc.devices import read_device
from robustc.errors import InputError, RobustcError
from robustc_export.description import INPUT, OUTPUT, Description
from robustc_export.runtime import NoDeviceError
from robustc_export.targets.engine_file import EngineFile
from robustc_export.targets.tensorrt_library import import_tensorrt, last_error, logger, rtx_supports


def cuda_driver() -> Any | None:
    """The driver's bindings, if there is a GPU to use them on."""
    try:
        from cuda.bindings import driver

        (status,) = driver.cuInit(0)
    except (ImportError, RuntimeError, OSError):  # no bindings, or no driver library
        return None
    return None if int(status) else driver


def _checked(result: tuple[Any, ...]) -> Any:
    """The bindings return a status first, then any value."""
    if int(result[0]):
        raise RobustcError(f"A CUDA call failed with {getattr(result[0], 'name', result[0])}.")
    return result[-1]


def gpu_card(cuda: Any, number: int = 0) -> tuple[str, tuple[int, int]]:
    """Its name and compute capability."""
    gpu, attributes = _checked(cuda.cuDeviceGet(number)), cuda.CUdevice_attribute
    major = _checked(cuda.cuDeviceGetAttribute(attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu))
    minor = _checked(cuda.cuDeviceGetAttribute(attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu))
    return _checked(cuda.cuDeviceGetName(256, gpu)).split(b"\0")[0].decode(), (major, minor)


class EngineRuntime:
    def __init__(self, path: Path, device: str = "auto") -> None:
        about = EngineFile.read(path)
        self.description, self._max_batch = Description.read(about.metadata, path), about.max_batch
        kind, number = read_device(device)
        cuda = cuda_driver() if kind in ("auto", "cuda") else None
        if cuda is None:
            raise NoDeviceError(f"{path} runs only on an NVIDIA GPU, and there is none to use. Use the .onnx file.")
        self._cuda, trt = cuda, import_tensorrt(about.kind)[1]

        self._context = _checked(cuda.cuDevicePrimaryCtxRetain(_checked(cuda.cuDeviceGet(number))))  # torch's too
        _checked(cuda.cuCtxSetCurrent(self._context))
        # The runtime and the engine must outlive the execution context.
        self._runtime = trt.Runtime(logger(trt))
        self._engine = self._runtime.deserialize_cuda_engine(path.read_bytes())
        self._execution = None if self._engine is None else self._engine.create_execution_context()
        if self._execution is None:
            card, capability = gpu_card(cuda, number)
            cure = "Export it again on this machine."
            if about.kind == "tensorrt_rtx" and not rtx_supports(capability):
                cure = f"That card needs TensorRT itself: pip install '.[trt]'. {cure}"
            raise InputError(
                f"{path} does not load on the {card} ({last_error(trt)}). It runs on {about.runs_on}. {cure}"
            )
        self.name = f"{about.kind} {trt.__version__}, {gpu_card(cuda, number)[0]}"

        image_bytes = 4 * self.description.preprocessing.channels * self.description.preprocessing.size**2
        self._stream = _checked(cuda.cuStreamCreate(0))
        self._input = _checked(cuda.cuMemAlloc(self._max_batch * image_bytes))
        self._output = _checked(cuda.cuMemAlloc(self._max_batch * 4 * len(self.description.classes)))
        weakref.finalize(self, _release, cuda, self._stream, self._input, self._output)
        self._execution.set_tensor_address(INPUT, int(self._input))
        self._execution.set_tensor_address(OUTPUT, int(self._output))

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        cuda, execution = self._cuda, self._execution
        assert execution is not None
        _checked(cuda.cuCtxSetCurrent(self._context))
        logits = np.empty((len(pixels), len(self.description.classes)), np.float32)
        for start in range(0, len(pixels), self._max_batch):
            part, result = pixels[start : start + self._max_batch], logits[start : start + self._max_batch]
            _checked(cuda.cuMemcpyHtoDAsync(self._input, part.ctypes.data, part.nbytes, self._stream))
            if not (execution.set_input_shape(INPUT, part.shape) and execution.execute_async_v3(int(self._stream))):
                raise RobustcError("TensorRT could not run the engine. Export it again on this machine.")
            _checked(cuda.cuMemcpyDtoHAsync(result.ctypes.data, self._output, result.nbytes, self._stream))
            _checked(cuda.cuStreamSynchronize(self._stream))
        return logits


def _release(cuda: Any, stream: Any, *buffers: Any) -> None:
    for buffer in buffers:
        cuda.cuMemFree(buffer)
    cuda.cuStreamDestroy(stream)
