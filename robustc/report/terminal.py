"""A result on the terminal: as JSON, or for people."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table

from robustc.console import budget, percent, printable, results, warn

TRIVIAL = "Trivial is the accuracy of always giving the commonest class."
_WIDTH_WHEN_PIPED = 200


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], words: int = 1) -> None:
    """The first `words` columns hold text, and the rest numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for number, heading in enumerate(headings):
        table.add_column(heading, justify="left" if number < words else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    if not results.is_terminal:
        results.width = _WIDTH_WHEN_PIPED
    results.print(table)


def print_verdict(report: dict[str, Any]) -> None:
    """The figures, and last the verdict with its reasons and what to try next."""
    from robustc.report import findings, summary  # --help is not to wait for pydantic
    from robustc.report.records import Report

    _print_figures(report, (read := Report.model_validate(report)).only_a_patch)
    for line in summary.when_not_sure(read):
        print(printable(line))
    if level := findings.level_of(read):
        print(f"\nVerdict: {level}. {findings.VERDICTS[level]}", flush=True)
    for warning in (*findings.reasons(read), *findings.other_warnings(read), *findings.cautions(read)):
        warn(warning)
    for step in findings.next_steps(read):
        print(f"Next: {step}")


def _print_figures(report: dict[str, Any], only_a_patch: bool) -> None:
    role = "Model" if "origin" in report else "Student" if "student" in report else "File"
    teacher, rows = report.get("teacher"), [_row(role, report)]
    if baseline := report.get("baseline"):
        rows.append(_row("Ordinary model" if baseline["ordinary"] else "Baseline", baseline))
    if teacher:
        rows.append(_row("Teacher", teacher))
    print_table(["", "Suite", "Images", "Clean", "Robust", "95% interval", "Trivial"], rows, words=2)
    attacks = ", then ".join(f"{name} {percent(accuracy)}" for name, accuracy in report["attacks"].items())
    where = ", on held-out training images" if report["data"].get("split") == "val" else ""
    where += ", before resizing" * bool(report.get("before_resize"))
    patch = f"a patch of {100 * report.get('patch_size', 0):g}% of the area"
    threat = f"At {budget(report['norm'], report['eps'])}" + f" or with {patch}" * ("patch_size" in report)
    print(f"\n{f'With {patch}' if only_a_patch else threat}{where}: {attacks}.\n{TRIVIAL}")
    if copies := report.get("with_duplicates"):
        claimed = f"{percent(copies['clean'])} clean and {percent(copies['robust'])} robust"
        print(f"Counting the {copies['images'] - report['images']:,} copies that are left out would give {claimed}.")
    if light := report.get("light"):
        print(f"Clean, in other light: {', '.join(f'{name} {percent(right)}' for name, right in light.items())}.")
    if "corruptions" in report:
        _print_corruptions(report)
    if teacher and teacher["images"] < report["images"] and "student_clean" in teacher:
        alike = percent(teacher["student_clean"])
        print(f"On the teacher's {teacher['images']:,} images, the student's clean accuracy is {alike}.")
    if teacher and teacher.get("ordinary"):
        print("The teacher is an ordinary model, so it falls to attacks. The student's robustness is its own.")


def _print_corruptions(report: dict[str, Any]) -> None:
    from robustc.report.records import mean_of

    models = [report, *filter(None, [report.get("baseline")])]
    rows = [
        [name, *map(percent, by_severity.values()), *(percent(mean_of(each["corruptions"], name)) for each in models)]
        for name, by_severity in report["corruptions"].items()
    ]
    print()
    headings = ["Corruption", "Severity 1", *"2345", "Mean", "Baseline"][: 6 + len(models)]
    print_table(headings, [*rows, ["published ten", *[""] * 5, *(percent(each["corrupted"]) for each in models)]])


def _row(role: str, figures: dict[str, Any]) -> list[str]:
    count, attacked = figures["images"], figures.get("attacked_images", figures["images"])
    return [
        role,
        ", ".join(figures["attacks"]) if role == "Teacher" and figures["suite"] == "custom" else figures["suite"],
        f"{count:,}",
        percent(figures["clean"]),
        percent(figures["robust"]) + f" of {attacked:,}" * (attacked != count),
        "{:.1f} to {:.1f}".format(*figures["robust_interval"]),
        percent(figures.get("trivial")),
    ]
