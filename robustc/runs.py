"""The run folder, the only link between the commands."""

import itertools
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from robustc import migrate
from robustc.console import warn
from robustc.errors import InputError, first_line
from robustc.files import check_writable, read_json, write_json
from robustc.manifest import FORMAT, Manifest, TeacherRecord
from robustc.recipe.locate import absolute

RUNS = Path("runs")


class Run:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.recipe_file = path / "recipe.yaml"
        self.manifest_file = path / "manifest.json"
        self.weights_file = path / "student.safetensors"
        self.sureness_file = path / "sureness.safetensors"
        self.metrics_file = path / "metrics.jsonl"
        self.report_file = path / "report.json"
        self.page_file = path / "report.html"
        self.card_file = path / "MODEL_CARD.md"
        self.pictures_file = path / "report.pictures.json"
        self.gallery_file = path / "gallery.npz"
        self.twin_folder = path / "twin"
        self.reports_folder = path / "reports"
        self.checkpoint_folder = path / "checkpoint"
        self.export_folder = path / "export"
        self.export_file = self.export_folder / "export.json"

    @property
    def started(self) -> bool:
        return self.manifest_file.is_file()

    @property
    def is_run(self) -> bool:
        """Other programs write a manifest.json too. Ours is known by its keys, or by the files beside it."""
        with suppress(OSError, ValueError, TypeError):
            if self.started and (self.recipe_file.exists() or self.weights_file.exists()):
                return True
            return self.started and {"format", "status", "threat"} <= set(json.loads(self.manifest_file.read_bytes()))
        return False

    @property
    def holds_only_a_report(self) -> bool:
        """As the folder does that `evaluate` writes for a file, or for someone else's model."""
        return self.report_file.is_file() and not self.started

    @property
    def finished(self) -> bool:
        return self.started and self.manifest().status == "finished"

    def manifest(self) -> Manifest:
        try:
            keys = json.loads(self.manifest_file.read_bytes())
            if keys["format"] > FORMAT:
                raise InputError(
                    f"{self.path} has format {keys['format']}, and this robustc reads up to {FORMAT}. Upgrade robustc."
                )
            return Manifest.model_validate(keys)
        except (ValueError, KeyError, TypeError) as error:
            if not self.is_run:
                raise InputError(
                    f"{self.manifest_file} is not robustc's, so that is not a run. Give another folder."
                ) from None
            raise InputError(
                f"{self.manifest_file} is damaged ({first_line(error)}). Restore it from a copy."
            ) from None

    def write_manifest(self, manifest: Manifest) -> None:
        write_json(self.manifest_file, manifest.model_dump(mode="json"))

    def update_manifest(self, **changes: Any) -> None:
        self.write_manifest(self.manifest().model_copy(update=changes))

    def as_teacher(self) -> TeacherRecord:
        manifest = self.manifest()
        return TeacherRecord(
            model=manifest.model, weights=str(self.weights_file), weights_sha256=manifest.weights_sha256
        )

    def report(self) -> dict[str, Any]:
        return migrate.report(read_json(self.report_file, "Write it again with 'robustc evaluate'."))

    def metrics(self) -> list[dict[str, Any]]:
        lines = self.metrics_file.read_bytes().splitlines() if self.metrics_file.is_file() else []
        with suppress(ValueError):  # the curves are a nicety
            return [json.loads(line) for line in lines]
        return []

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second process from writing here. The system frees the lock if this one dies."""
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another robustc is writing to {self.path}. Wait for it, or stop it.") from None
        try:
            yield
        finally:
            lock.release()


def open_run(path: str | os.PathLike[str] | None) -> Run:
    """A finished run: the one at `path` or, given None, the newest under ./runs."""
    if path is None:
        return _newest_finished()
    run = Run(absolute(path))
    if not run.started:
        cause = "has no manifest.json, so it is not a run folder" if run.path.exists() else "was not found"
        raise InputError(f"{path} {cause}. Give a folder that 'robustc distill' wrote.")
    if not run.finished:
        raise InputError(f"The run {path} is not finished. Repeat its 'robustc distill' command with --resume.")
    return run


def _newest_finished() -> Run:
    finished, unreadable = {}, []
    for run in (Run(file.parent.resolve()) for file in sorted(RUNS.glob("*/manifest.json"))):
        try:
            if run.is_run and (manifest := run.manifest()).status == "finished":
                finished[manifest.finished_at or "", run.path] = run
        except InputError as error:
            unreadable.append(error)
    if unreadable and not finished:
        raise unreadable[0]
    for problem in unreadable:
        warn(f"A run was passed over in looking for the newest. {problem}")
    if not finished:
        raise InputError("There is no finished run under ./runs. Name one, or make one: robustc distill quickstart")
    return finished[max(finished)]


def numbered_runs(name: str) -> list[Run]:
    """The runs at runs/NAME, runs/NAME-2, ..., the highest number first."""
    numbers = {}
    for folder in RUNS.glob("*"):
        if match := re.fullmatch(rf"{re.escape(name)}(?:-(\d+))?", folder.name):
            numbers[folder] = int(match[1] or 1)
    runs = [Run(folder.resolve()) for folder in sorted(numbers, key=numbers.__getitem__, reverse=True)]
    return [run for run in runs if run.is_run]


def next_free_run(name: str) -> Run:
    folders = (RUNS / (name if number == 1 else f"{name}-{number}") for number in itertools.count(1))
    return Run(next(folder for folder in folders if not folder.exists()).resolve())


def check_free(run: Run, resume: bool) -> None:
    if not run.started:
        check_writable(run.path, "Choose another --out.", room=99)  # with its export's
        if run.path.exists() and any(not child.name.startswith(".") for child in run.path.iterdir()):
            raise InputError(f"{run.path} already holds other files. Choose a new or empty folder for --out.")
    elif not resume:
        if run.finished:
            raise InputError(f"{run.path} holds a finished run, which is never overwritten. Choose another --out.")
        raise InputError(f"{run.path} holds an unfinished run. Add --resume to go on with it, or choose another --out.")


def check_holds_runs(folder: Path, command: str) -> None:
    """For a command that makes several, one after another."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError(f"A {command} is one process. Start it without torchrun; for more GPUs, start one on each.")
    if Run(folder).started:
        raise InputError(f"{folder} is a single run. Choose another --out for the {command}.")
    check_writable(folder, "Choose another --out.")
