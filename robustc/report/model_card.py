"""MODEL_CARD.md, in the layout of the Hugging Face hub: metadata, then the card."""

import os
import re
from pathlib import Path
from typing import Any

import yaml

from robustc.console import printable, say
from robustc.files import content_key, file_hash, write_bytes, write_text
from robustc.report import classes, summary
from robustc.report.export_table import read_export_table
from robustc.report.page import template
from robustc.report.records import Origin, Report
from robustc.runs import Run
from robustc.windows import command_line, split_words

_MOST_CLASSES = 100
_YOUR_PART = "<!-- robustc rewrites what is above ({}). Write your own words below. -->"


def write_card(file: Path, report: Report, run: Run | None, origins: list[Origin]) -> None:
    """What the user wrote below the last line stays. A card that was changed anywhere else is kept beside it."""
    theirs = "\n"
    if file.exists():
        old = file.read_text("utf-8", errors="replace")
        ours = old.rpartition(_YOUR_PART.partition("{")[0])[0]
        _, untouched, below = old.partition(_YOUR_PART.format(content_key(ours)[:8]))
        if untouched and "\ufffd" not in below:
            theirs = below
        else:
            write_bytes(kept := file.with_suffix(f".{file_hash(file)[:8]}.md"), file.read_bytes())
            say(f"The earlier {file.name} may hold your own words, so it is kept as {kept.name}.")
    card = _render_card(report, run, origins) + "\n"
    write_text(file, card + _YOUR_PART.format(content_key(card)[:8]) + theirs)


def _render_card(report: Report, run: Run | None, origins: list[Origin]) -> str:
    files = [run.weights_file, run.sureness_file, *sorted(run.export_folder.glob("student.*"))] if run else []
    hashes = {file.relative_to(run.path).as_posix(): file_hash(file) for file in files if run and file.is_file()}
    body = template("model_card.md", finalize=_as_text, keep_trailing_newline=True).render(
        report=report,
        about_the_weakest=classes.about_the_weakest(report.diagnostics),
        weakest=[row.name for row in classes.weakest(report.diagnostics)],
        taken_for=classes.taken_for(report.diagnostics),
        manifest=run and run.manifest(),
        title=run.path.name if run else report.name,
        classes=report.diagnostics.classes[:_MOST_CLASSES],
        origins=origins,
        hashes=hashes,
        export=read_export_table(run),
        command=_Verbatim(printable(_without_folders(report.command or ""))),
    )
    return f"---\n{yaml.safe_dump(_metadata(report, run), sort_keys=False)}---\n\n{body}"


def _without_folders(command: str) -> str:
    """A card is for publishing."""
    return command_line(
        Path(word).name if os.path.isabs(word) or os.path.exists(word) else word  # noqa: PTH110, PTH117
        for word in split_words(command)  # os.path, since pathlib raises on a list of classes too long for a name
    )


class _Verbatim(str):
    """For an indented block of code."""


def _as_text(value: Any) -> str:
    """A class or file name must not become markup."""
    return value if isinstance(value, _Verbatim) else re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", printable(str(value)))


def _metadata(report: Report, run: Run | None) -> dict[str, Any]:
    source = summary.source_name(report)
    robust = None if report.doubtful else report.robust  # the hub shows these with no warning
    accuracies = {
        "Clean accuracy": report.clean,
        f"Robust accuracy ({summary.threat_name(report)}, {summary.attacks_name(report)})": robust,
        "Mean accuracy under common corruptions": report.corrupted,
    }
    result = {
        "task": {"type": "image-classification"},
        "dataset": {"name": source, "type": source, "split": report.data.split},
        "metrics": [
            {"name": name, "type": "accuracy", "value": value}
            for name, value in accuracies.items()
            if value is not None
        ],
    }
    licence = {"license": report.origin.licence} if report.origin and report.origin.licence else {}
    return licence | {
        "pipeline_tag": "image-classification",
        "tags": ["adversarial-robustness", "robustc"],
        "model-index": [{"name": run.path.name if run else report.name, "results": [result]}],
    }
