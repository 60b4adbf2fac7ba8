"""The report's and the comparison's plots."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from robustc.console import budget, eps_text
from robustc.report.records import AbstentionFigures, BudgetCurve, Calibration, Report

CLEAN, ROBUST, MUTED = "#2563eb", "#d9480f", "#64748b"
_FEWEST_IN_A_BIN = 5
_LEAST_ANSWERED = 10  # percent; below it a curve rests on a handful of images


def blank_axes(x_label: str, y_label: str, size: tuple[float, float] = (4.6, 3.1)) -> Axes:
    axes = Figure(size, layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e2e8f0")
    axes.set_axisbelow(True)
    return axes


def render(axes: Axes, kind: str = "svg") -> bytes:
    file, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure is not None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the table beside the plot has the whole name
        figure.savefig(file, format=kind, dpi=160)
    return file.getvalue()


def accuracy_by_epoch(epochs: list[dict[str, Any]], best: int | None) -> Axes:
    axes, numbers = blank_axes("Epoch", "Held-out accuracy (%)"), [epoch["epoch"] for epoch in epochs]
    for key, label, colour in (("val_clean", "Clean", CLEAN), ("val_robust", "Under PGD-10", ROBUST)):
        axes.plot(numbers, [epoch[key] for epoch in epochs], ".-", color=colour, label=label)
    if best is not None:
        axes.axvline(best, color=MUTED, linestyle=":", label=f"Kept: epoch {best}")
    axes.set_ylim(0, 100)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(frameon=False)
    return axes


def loss_by_epoch(epochs: list[dict[str, Any]]) -> Axes:
    axes, numbers = blank_axes("Epoch", "Training loss"), [epoch["epoch"] for epoch in epochs]
    for name in epochs[0]["terms"]:
        axes.plot(numbers, [epoch["terms"][name] for epoch in epochs], ".-", label=name)
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(frameon=False, ncols=3, loc="lower left", bbox_to_anchor=(0, 1), columnspacing=1, handlelength=1)
    return axes


def accuracy_by_budget(report: Report, curve: BudgetCurve) -> Axes:
    in_levels = "/255" in budget(report.norm, report.eps)
    scale = 255 if in_levels else 1
    axes = blank_axes("Budget (/255)" if in_levels else "Budget", "Accuracy (%)")
    label = f"Short attacks, {curve.images:,} images"
    axes.plot([eps * scale for eps in curve.eps], curve.accuracy, ".-", color=MUTED, label=label)
    label = f"{report.suite} suite, {report.images:,} images"
    if not (report.patch_size or report.before_resize):  # another threat than the line's
        axes.plot(report.eps * scale, report.robust, "D", color=ROBUST, label=label, clip_on=False)
    if report.trivial is not None:
        axes.axhline(report.trivial, color=MUTED, linestyle=":", label="Always the commonest class")
    axes.set(ylim=(0, 100), xlim=(0, None))
    axes.legend(frameon=False)
    return axes


def reliability(calibration: dict[str, Calibration]) -> Axes:
    axes = blank_axes("Confidence (%)", "Accuracy (%)")
    axes.plot([0, 100], [0, 100], ":", color=MUTED)
    for key, label, colour in (("clean", "Clean", CLEAN), ("attacked", "Under PGD-10", ROBUST)):
        if part := calibration.get(key):
            bins = [each for each in part.bins if each.images >= _FEWEST_IN_A_BIN]
            x, y = [each.confidence for each in bins], [each.accuracy for each in bins]
            axes.plot(x, y, color=colour, label=f"{label}, {part.images:,} images: ECE {part.ece:.1f}")
            axes.scatter(x, y, [6 + 200 * each.images / part.images for each in bins], color=colour, clip_on=False)
    axes.set(xlim=(0, 100), ylim=(0, 100))
    axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1))
    return axes


def accuracy_by_share_answered(abstention: AbstentionFigures) -> Axes:
    axes = blank_axes("Clean images answered (%)", "Right when sure (%)")
    curve = [point for point in abstention.curve if point.answered >= _LEAST_ANSWERED]
    for key, label, colour in (("clean", "Clean", CLEAN), ("attacked", "Under attack", ROBUST)):
        axes.plot([it.answered for it in curve], [getattr(it, key) for it in curve], colour, label=label, clip_on=False)
    axes.axvline(abstention.answered, color=MUTED, linestyle=":", label="The threshold")
    axes.set(xlim=(0, 100), ylim=(0, 100))
    axes.legend(frameon=False, ncols=3, loc="lower left", bbox_to_anchor=(0, 1), columnspacing=1, handlelength=1)
    return axes


def frontier(reports: Sequence[Report], best: int | None) -> Axes:
    axes = blank_axes("Clean accuracy (%)", "Robust accuracy at its own budget (%)", (4.6, 3.8))
    axes.plot([each.clean for each in reports], [each.robust for each in reports], ":", color=MUTED)
    for number, each in enumerate(reports):
        point, colour = (each.clean, each.robust), ROBUST if number == best else CLEAN
        x_error = [[abs(end - each.clean)] for end in each.clean_interval]
        y_error = [[abs(end - each.robust)] for end in each.robust_interval]
        axes.errorbar(*point, y_error, x_error, "o", color=colour, ecolor=MUTED, elinewidth=0.7)
        axes.annotate(eps_text(each.norm, each.eps), point, (5, 5), textcoords="offset points", color=colour)
    return axes


def clean_against_robust(rows: list[dict[str, Any]], note: str) -> Axes:
    """Each point carries its rank by robust accuracy, since colours cannot tell twenty runs apart."""
    axes = blank_axes("Clean accuracy (%)", "Robust accuracy (%)", (8.5, max(4.5, 0.25 * len(rows))))
    ranked = sorted(rows, key=lambda row: -row["robust"])
    dot = {"boxstyle": "circle,pad=0.2", "facecolor": CLEAN, "edgecolor": "white", "linewidth": 0.6}
    for rank, row in enumerate(ranked, 1):
        x, y = row["clean"], row["robust"]
        x_error, y_error = ([[abs(end - row[key])] for end in row[f"{key}_interval"]] for key in ("clean", "robust"))
        axes.errorbar(x, y, y_error, x_error, color=MUTED, elinewidth=0.7)
        axes.text(x, y, f"{rank:^3}" if rank < 10 else str(rank), color="w", size=7, ha="center", va="center", bbox=dot)
    key = "\n".join(f"{rank:\N{FIGURE SPACE}>2}  {row['run']}" for rank, row in enumerate(ranked, 1))
    axes.text(1.03, 1, key, transform=axes.transAxes, va="top", linespacing=1.5, parse_math=False)
    axes.set_title(note, fontsize=10, color=MUTED, loc="left")
    return axes
