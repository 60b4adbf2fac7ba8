"""Each part of the page as HTML. Pictures are inline, so a result leaves no file behind."""

import io
from itertools import cycle
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from matplotlib.ticker import MaxNLocator

from robustc.console import percent
from robustc.data.images import from_array
from robustc.norms import NORMS
from robustc.report import plots
from robustc.report.headline import headline_of, why_unfair
from robustc.report.page import data_uri
from robustc.suites import CORRUPTION_TITLES
from robustc_app.service import Demo
from robustc_app.settings import MOST_PATCH_PERCENT, MOST_STEPS, USUAL_STEPS, Settings, most_budget, usual_budget

SIDE_BY_SIDE, BUDGET, SALIENCY, FILES, REPORT = VIEWS = (
    "Side by side",
    "Budget",
    "Saliency",
    "Exported files",
    "Report",
)
_AXES = {"budget": "Budget (/255)", "patch_percent": "Patch (% of the area)", "severity": "Severity"}
_THUMBNAIL, _SLIDER_BUDGETS = 96, 4

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("robustc_app", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_templates.globals |= {"norms": NORMS, "corruptions": CORRUPTION_TITLES, "most_patch": MOST_PATCH_PERCENT}
_templates.globals |= {"usual_steps": USUAL_STEPS, "most_steps": MOST_STEPS}
_templates.filters["accuracy"] = percent


def _render(macro: str, *arguments: Any, file: str = "views.html") -> str:
    return str(getattr(_templates.get_template(file).module, macro)(*arguments))


def hint(text: str) -> str:
    return _render("hint", text)


def heading(demo: Demo) -> str:
    measured = headline_of(demo.run, demo.manifest.weights_sha256)
    if measured and why_unfair(measured, None, demo.manifest):
        measured = None
    return _render("heading", demo.run.path.name, measured)


def stage(demo: Demo, example: int | None) -> str:
    """The choice of view, the first result and the gallery."""
    gallery, first = demo.gallery, hint("Upload, paste or photograph an image.")
    if example is not None:
        first = of_image(demo, SIDE_BY_SIDE, gallery.images[example], demo.usual_settings(int(gallery.labels[example])))
    pairs = zip(gallery.labels.tolist(), gallery.images, strict=True)
    thumbnails = [(label, demo.manifest.classes[label], _thumbnail(pixels)) for label, pixels in pairs]
    return _render("stage", VIEWS, Markup(first), thumbnails, example, file="controls.html")


def controls(demo: Demo, example: int | None, key: str) -> str:
    budgets = {}  # for each norm: where the slider starts, where it ends, and the most that may be typed
    for norm in NORMS:
        start, most = usual_budget(demo.manifest, norm), most_budget(demo.manifest, norm)
        budgets[norm] = start, min(max(_SLIDER_BUDGETS * start, 16), most), most
    usual = demo.usual_settings(None if example is None else int(demo.gallery.labels[example]))
    return _render("form", usual, budgets, demo.manifest.classes, example, key, file="controls.html")


def report(demo: Demo) -> str:
    if not demo.run.page_file.is_file():
        return hint("This run has no report yet. Write one with: robustc evaluate")
    return _render("report", demo.run.page_file.read_text("utf-8"))


def of_image(demo: Demo, view: str, pixels: np.ndarray, settings: Settings) -> str:
    target = None if settings.target is None else demo.manifest.classes[settings.target]
    if view == BUDGET:
        rows = demo.budget_curves(pixels, settings)
        body = _render("budget", rows, _plot(demo, rows, settings), settings)
    elif view == SALIENCY:
        body = _render("saliency", demo.saliency(pixels, settings))
    elif view == FILES:
        if not (rows := demo.exported(pixels, settings)):
            return hint("Nothing is exported yet. Run: robustc export --precision fp32,int8")
        body = _render("files", rows)
    else:
        body = _render("side_by_side", demo.attack(pixels, settings))
    blank = (pixels == pixels[0, 0]).all()
    notes = demo.notes if view == SIDE_BY_SIDE else []
    return _render("framed", Markup(body), settings, target, view == BUDGET, blank, notes)


def _thumbnail(pixels: np.ndarray) -> str:
    image, file = from_array(pixels), io.BytesIO()
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.save(file, "PNG")
    return data_uri(file.getvalue(), "image/png")


def _plot(demo: Demo, curves: list[dict[str, Any]], settings: Settings) -> str | None:
    if not (curves := [curve for curve in curves if curve["points"]]):
        return None
    watched = "right class" if settings.target is None else "target"
    axes, lines = plots.blank_axes(_AXES[settings.dial], f"Confidence in the {watched} (%)", (5.2, 3.1)), []
    # Each is thinner than the last and dashed differently, so that lines which coincide all show.
    for place, (curve, style) in enumerate(zip(curves, cycle(["o-", "s--", "^:", "D-."]))):
        strengths, confidences = zip(*curve["points"], strict=True)
        width, colour = 1.3 + 0.9 * min(len(curves) - 1 - place, 3), f"C{demo.models.index(curve['model'])}"
        lines += axes.plot(
            strengths, 100 * np.array(confidences), style, c=colour, lw=width, ms=2.4 * width, clip_on=False
        )
    names = [curve["model"].title for curve in curves]
    if settings.dial == "budget" and settings.norm == demo.manifest.threat.norm:
        lines.append(axes.axvline(usual_budget(demo.manifest, settings.norm), color=plots.MUTED, lw=1))
        names.append("Trained budget")
    axes.set(xlim=(0, None), ylim=(0, 100))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=7))
    for text in axes.legend(lines, names, frameon=False).get_texts():
        text.set_parse_math(False)
    return data_uri(plots.render(axes), "image/svg+xml")
