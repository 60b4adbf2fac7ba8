"""The arguments of `robustc.export`, checked before torch is imported."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from robustc.abstention import with_goal
from robustc.devices import read_device
from robustc.errors import InputError
from robustc.evaluation.flags import Thresholds, at_least, read_suite
from robustc.files import check_writable
from robustc.onnx_runtime import import_onnxruntime
from robustc.recipe.locate import Location, find_test_source
from robustc.recipe.values import choice
from robustc.runs import open_run
from robustc_export.targets import TARGETS
from robustc_export.targets.base import PRECISIONS


@dataclass
class Order:
    path: Location | None
    target: str | Sequence[str]
    trt: bool
    precision: str | Sequence[str]
    full_range: bool
    max_drop: float
    limit: int | None
    data: Location | None
    suite: str
    device: str
    sure: str | None
    bundle: bool
    least: Thresholds

    def __post_init__(self) -> None:
        self.precisions = _chosen("--precision", self.precision, PRECISIONS) or ["fp32"]
        names = [*_chosen("--target", self.target, TARGETS), *["tensorrt"] * self.trt, *["onnx"] * self.bundle]
        if not names or "tensorrt" in names:  # an engine runs on few machines, so its ONNX file goes with it
            names.append("onnx")
        self.targets = [target for name, target in TARGETS.items() if name in names]
        at_least(1, limit=self.limit)
        read_suite(self.suite)
        self.least.check()
        if not 0 <= self.max_drop <= 100:
            raise InputError(f"--max-drop is in points of accuracy, from 0 to 100, not {self.max_drop}.")
        if self.full_range and "int8" not in self.precisions:
            raise InputError("--full-range is about INT8 weights. Add --precision int8, or leave it out.")
        if read_device(self.device)[0] == "mps":  # only PyTorch uses Apple's GPU, and a file runs beside its graph
            self.device = "cpu"
        self.run = open_run(self.path)
        self.manifest = self.run.manifest()
        self.manifest.abstention = with_goal(self.manifest.abstention, self.sure)
        find_test_source(self.manifest.data.source, self.data)
        check_writable(self.run.export_folder, "Copy the run to a folder that can.")
        for target in self.targets:
            target.check(self.precisions, self.device)
        if "int8" in self.precisions:
            import_onnxruntime()  # for its quantiser


def _chosen(flag: str, given: str | Sequence[str], known: Collection[str]) -> list[str]:
    names = [part.strip() for name in ([given] if isinstance(given, str) else given) for part in name.split(",")]
    return list(dict.fromkeys(choice(flag, name, list(known)) for name in names))
