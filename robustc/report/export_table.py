"""What export.json holds. `robustc export` writes it, and report.html shows it."""

from typing import Any

from pydantic import Field

from robustc.console import warn
from robustc.errors import InputError
from robustc.manifest import Record
from robustc.report.records import Document
from robustc.runs import Run

_NULL_IF_NOT_MEASURED = ("runtime", "clean", "robust", "latency_ms", "latency_p95_ms", "images_per_second", "passed")


class Timing(Record):
    latency_ms: float | None = None
    latency_p95_ms: float | None = None
    images_per_second: float | None = None


class Accuracy(Record):
    clean: float | None = None
    robust: float | None = None
    robust_interval: tuple[float, float] | None = None
    answered: float | None = None  # the share that it is sure of
    attacks: dict[str, float] = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)


class GateResult(Accuracy):
    """The gate's finding on one file."""

    runtime: str | None = None
    gradients: str | None = None
    max_logit_error: float | None = None
    passed: bool | None = None  # None if there was no device to run it on
    problems: list[str] = Field(default_factory=list)
    not_measured: str | None = None


class Conditions(Record):
    """The test that the gate set."""

    images: int
    data: str  # their fingerprint
    norm: str
    eps: float
    suite: str
    max_drop: float
    trivial: float | None = None

    @property
    def summary(self) -> tuple[str, float, str, int, str]:
        """Equal for files that can share a table."""
        return self.norm, self.eps, self.suite, self.images, self.data


class Int8Try(Record):
    float_layers: int
    fine_tuned: bool
    clean: float | None
    robust: float | None
    passed: bool | None


class StudentRow(Timing, Accuracy):
    runtime: str
    bytes: int


class FileRow(Timing, GateResult):
    path: str
    precision: str
    bytes: int
    built_with: str | None = None
    runs_on: str | None = None
    float_layers: int | None = None
    fine_tuned: bool | None = None
    tries: list[Int8Try] = Field(default_factory=list)
    test: Conditions | None = None  # of a file left from an earlier export

    def model_post_init(self, context: Any, /) -> None:
        self.model_fields_set.update(_NULL_IF_NOT_MEASURED)


class ExportTable(Conditions, Document):
    cure = "Export again."

    format: int
    folder: str
    weights_sha256: str | None
    device: str
    throughput_batch: int
    reference: StudentRow
    files: list[FileRow]
    fastest: str | None = None
    bundle: str | None = None
    passed: bool
    warnings: list[str]
    earlier_files: list[FileRow]
    problems: list[str] = Field(default_factory=list)  # files that are below --min-clean or --min-robust

    def every_warning(self) -> list[str]:
        own = self.reference.warnings
        of_files = [f"{row.path}: {text}" for row in self.files for text in row.warnings if text not in own]
        return [*self.warnings, *own, *of_files]

    def every_file(self) -> list[FileRow]:
        """Each with the test that it was given."""
        test = Conditions.model_validate(self.model_dump(include=set(Conditions.model_fields)))
        return [*self.earlier_files, *(row.model_copy(update={"test": test}) for row in self.files)]


def read_export_table(run: Run | None, say_why_not: bool = False) -> ExportTable | None:
    try:
        return ExportTable.read(run.export_file) if run and run.export_file.exists() else None
    except InputError as error:
        if say_why_not:
            warn(f"The report leaves out the exported files. {error}")
        return None
