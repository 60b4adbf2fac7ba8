"""A run's export folder. A file enters it as soon as it is judged, and export.json always lists what is there."""

from contextlib import suppress
from pathlib import Path

from robustc.errors import InputError
from robustc.report.export_table import ExportTable, FileRow
from robustc.runs import Run
from robustc_export.description import passed_gate
from robustc_export.targets import exported_files, target_of


class ExportFolder:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.files: list[FileRow] = []
        self.warnings: list[str] = []
        listed: dict[str, FileRow] = {}
        try:
            listed = {row.path: row for row in ExportTable.read(run.export_file).every_file()}
        except InputError:
            if run.export_file.exists():
                self.warnings.append("export.json was damaged and is rebuilt. The earlier files' figures are lost.")
        self.earlier = {name: row for name, row in listed.items() if (run.export_folder / name).exists()}
        for path in exported_files(run.export_folder):
            if path.name not in self.earlier:
                with suppress(InputError, KeyError, OSError):  # not ours, or damaged
                    self.earlier[path.name] = _from_its_metadata(path)

    def take(self, path: Path, row: FileRow) -> None:
        """A file that failed never takes the place of one that passed."""
        if row.passed is False and row.path in self.earlier and self.earlier[row.path].passed:
            row.path = f"{path.stem}.failed{path.suffix}"
        self.run.export_folder.mkdir(exist_ok=True)
        target_of(path).move(path, self.run.export_folder / row.path)
        self.earlier.pop(row.path, None)
        self.files.append(row)


def _from_its_metadata(path: Path) -> FileRow:
    target = target_of(path)
    metadata = target.describe(path).metadata
    return FileRow(
        path=path.name, precision=metadata["precision"], bytes=target.size(path), passed=passed_gate(metadata)
    )
