"""Each part of the page as HTML. Pictures are inline, so a result leaves no file behind."""

import io
import time
from collections.abc import Iterator
from itertools import cycle
from typing import Any, NamedTuple

import jinja2
import numpy as np
from markupsafe import Markup
from matplotlib.ticker import MaxNLocator

from robustc.console import percent
from robustc.data.images import from_array
from robustc.norms import NORMS
from robustc.report import plots
from robustc.report.findings import level_of
from robustc.report.headline import headline_of, why_unfair
from robustc.report.page import data_uri
from robustc.suites import CORRUPTION_TITLES
from robustc_app.curves import Curve, budget_curves, share_done
from robustc_app.files import exported
from robustc_app.service import Demo
from robustc_app.settings import (
    MOST_BRIGHTNESS,
    MOST_PATCH_PERCENT,
    MOST_STEPS,
    MOST_TINT,
    USUAL_STEPS,
    Settings,
    most_budget,
    usual_budget,
)

SIDE_BY_SIDE, BUDGET, SALIENCY, FILES, REPORT = VIEWS = (
    "Side by side",
    "Budget",
    "Saliency",
    "Exported files",
    "Report",
)
_AXES = {"budget": "Budget (/255)", "patch_percent": "Patch (% of the area)", "severity": "Severity"}
_THUMBNAIL, _SLIDER_BUDGETS = 96, 4
_SECONDS_A_FRAME = 0.5

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("robustc_app", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_templates.globals |= {"norms": NORMS, "corruptions": CORRUPTION_TITLES, "most_patch": MOST_PATCH_PERCENT}
_templates.globals |= {"usual_steps": USUAL_STEPS, "most_steps": MOST_STEPS}
_templates.globals |= {"most_brightness": MOST_BRIGHTNESS, "most_tint": MOST_TINT}
_templates.filters["accuracy"] = percent


class Frame(NamedTuple):
    """One state of a view. A slow view has several, and all but its last say what is being done."""

    html: str
    doing: str = ""
    done: float = 1  # the share of the work


def _render(macro: str, *arguments: Any, file: str = "views.html") -> str:
    return str(getattr(_templates.get_template(file).module, macro)(*arguments))


def hint(text: str) -> str:
    return _render("hint", text)


def heading(demo: Demo) -> str:
    measured = headline_of(demo.run, demo.manifest.weights_sha256)
    if measured and why_unfair(measured, None, demo.manifest):
        measured = None
    return _render("heading", demo.run.path.name, measured, measured and level_of(measured))


def stage(demo: Demo, example: int | None) -> str:
    """The choice of view, the first result and the gallery."""
    gallery, first = demo.gallery, hint("Upload, paste or photograph an image.")
    if example is not None:
        first = of_image(demo, SIDE_BY_SIDE, gallery.images[example], demo.usual_settings(int(gallery.labels[example])))
    pairs = zip(gallery.labels.tolist(), gallery.images, strict=True)
    thumbnails = [(label, demo.manifest.classes[label], thumbnail(pixels)) for label, pixels in pairs]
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
    """The view once it is finished."""
    return [*frames(demo, view, pixels, settings)][-1].html


def frames(demo: Demo, view: str, pixels: np.ndarray, settings: Settings) -> Iterator[Frame]:
    target = None if settings.target is None else demo.manifest.classes[settings.target]
    blank, pixels = (pixels == pixels[0, 0]).all(), settings.lit(pixels)

    def framed(macro: str, *arguments: Any) -> str:
        body, notes = Markup(_render(macro, *arguments, settings)), demo.notes if view == SIDE_BY_SIDE else []
        return _render("framed", body, settings, target, view == BUDGET, blank, notes)

    if view == BUDGET:
        drawn_at, last = 0.0, None
        for curves, trying in budget_curves(demo, pixels, settings):
            if trying is not last or not trying or time.monotonic() - drawn_at > _SECONDS_A_FRAME:
                doing = f"Searching: {trying.model.title}." if trying else ""
                yield Frame(framed("budget", curves, _plot(demo, curves, settings)), doing, share_done(curves))
                drawn_at, last = time.monotonic(), trying
    elif view == FILES:
        rows = exported(demo, pixels, settings)
        yield Frame(framed("files", rows) if rows else hint("Nothing is exported yet. Run: robustc export"))
    else:
        macro, work = ("saliency", demo.saliency) if view == SALIENCY else ("side_by_side", demo.card)
        cards: list[Any] = [(model, None) for model in demo.models]
        began, original = time.monotonic(), demo.original(pixels)
        for count, (place, model) in enumerate(sorted(enumerate(demo.models), key=lambda pair: pair[1].macs)):
            if time.monotonic() - began > _SECONDS_A_FRAME:  # a slow teacher does not hold up its student's card
                yield Frame(framed(macro, cards, original), f"Attacking: {model.title}.", count / len(cards))
            cards[place] = model, work(model, pixels, settings)
        yield Frame(framed(macro, cards, original))


def thumbnail(pixels: np.ndarray) -> str:
    image, file = from_array(pixels), io.BytesIO()
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.save(file, "PNG")
    return data_uri(file.getvalue(), "image/png")


def _plot(demo: Demo, curves: list[Curve], settings: Settings) -> str | None:
    if not (curves := [curve for curve in curves if curve.confidences]):
        return None
    watched = "target" if settings.target is not None else "first answer" if settings.label is None else "true class"
    axes, lines = plots.blank_axes(_AXES[settings.dial], f"Confidence in the {watched} (%)", (5.2, 3.1)), []
    # Each is thinner than the last and dashed differently, so that lines which coincide all show.
    for place, (curve, style) in enumerate(zip(curves, cycle(["o-", "s--", "^:", "D-."]))):
        strengths, confidences = zip(*sorted(curve.confidences.items()), strict=True)
        width, colour = 1.3 + 0.9 * min(len(curves) - 1 - place, 3), f"C{demo.models.index(curve.model)}"
        lines += axes.plot(
            strengths, 100 * np.array(confidences), style, c=colour, lw=width, ms=2.4 * width, clip_on=False
        )
    names = [curve.model.title for curve in curves]
    if settings.dial == "budget" and settings.norm == demo.manifest.threat.norm:
        lines.append(axes.axvline(usual_budget(demo.manifest, settings.norm), color=plots.MUTED, lw=1))
        names.append("Trained budget")
    axes.set(xlim=(0, None), ylim=(0, 100))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=7))
    for text in axes.legend(lines, names, frameon=False).get_texts():
        text.set_parse_math(False)
    return data_uri(plots.render(axes), "image/svg+xml")
