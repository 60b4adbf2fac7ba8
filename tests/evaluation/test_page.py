"""The report's page in a browser, on a model whose every answer is known."""

import colorsys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from browser import DESKTOP, PHONE, chromium
from helpers import model_of
from robustc.data.eval_set import EvalSet
from robustc.data.listing import Split
from robustc.evaluation.evaluate import evaluate
from robustc.evaluation.flags import Thresholds
from robustc.evaluation.request import read_request
from robustc.manifest import ThreatRecord
from robustc.report.model_card import write_card
from robustc.report.page import render_page
from robustc.report.records import Size
from robustc.report.terminal import print_verdict

pytestmark = pytest.mark.slow
PAPER = {"width": 680, "height": 1000}  # A4, less its margins
CUT_OR_TINY = """() => [...document.querySelectorAll(".confusion :is(td, th), #classes :is(td, th)")]
    .filter(cell => cell.checkVisibility() && cell.innerText)
    .filter(cell => cell.scrollWidth > cell.clientWidth + 1 || cell.getBoundingClientRect().right > innerWidth
        || parseFloat(getComputedStyle(cell).fontSize) < 10)
    .map(cell => cell.innerText)"""


def brightest(count, column):
    """Each row of an image stands for a class. The answer is the row that is brightest in this column."""
    model = model_of(lambda x: 20 * x[:, 0, :, column], count, batch_size=256)
    names = [f"Passion-Fruit-{number}" for number in range(count)]
    return replace(model, classes=names, size=Size(arch="rows", width=1, parameters=1, macs=1))


@cache
def report_of(count, each, fragile=0, wrong=0, suite="quick", batch_size=256):
    """The first `fragile` classes fall under attack, and the last `wrong` with none. Each is taken for the next."""
    labels = np.tile(np.arange(count), each)
    rows, pixels = np.arange(len(labels)), np.zeros((len(labels), count, 2, 1), np.uint8)
    pixels[rows, labels] = 200
    pixels[rows, (labels + 1) % count, 0, 0] = np.select([labels < fragile, labels >= count - wrong], [198, 250], 100)
    student, teacher = replace(brightest(count, 0), usual_batch_size=batch_size), brightest(count, 1)
    request = read_request(ThreatRecord(norm="linf", eps=4 / 255), suite, () if suite else ["fgsm"])
    return evaluate(student, EvalSet("sample", Split(pixels, labels)), request, teacher=teacher)


@pytest.fixture(scope="module")
def tab():
    with chromium() as context:
        yield context.new_page()


@pytest.fixture
def opened(tab):
    def show(report):
        tab.emulate_media(media="screen", color_scheme="light")
        tab.set_viewport_size(DESKTOP)
        tab.set_content(render_page(report, None))
        return tab

    return show


def lines(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def test_a_student_far_under_its_teacher_or_with_lost_classes_is_poor_and_told_what_to_try(opened, capsys):
    report = report_of(19, 10, 1, 5)
    page, names = opened(report), ", ".join(f"Passion-Fruit-{number}" for number in (0, 14, 15, 16, 17, 18))
    assert lines(page, "#reasons li") == report.verdict.reasons == report.warnings
    assert report.verdict.reasons == [
        "Its clean accuracy is 26 points under its teacher's: 73.7% against 100.0%, on the same 190 images.",
        f"In 6 of its 19 classes, not one image is classified correctly under attack: {names}.",
    ]
    assert "robustc frontier" in page.inner_text("#next") and "robustc export" not in page.inner_text("#next")
    assert page.inner_text("#level h2") == "Verdict: poor" and not page.locator(".warning").count()
    assert not Thresholds(clean=70, robust=60).shortfalls(report.clean, report.robust, report.verdict)

    assert page.inner_text("#weakest") == f"6 classes tie as the weakest under attack, at 0.0%: {names}."
    assert lines(page, "#classes tbody th")[4:7] == [
        "Passion-Fruit-18 Taken for Passion-Fruit-0 (10)",
        "Passion-Fruit-0 Taken for Passion-Fruit-1 (10)",
        "Passion-Fruit-1",
    ]
    print_verdict(report.as_dict())
    printed = capsys.readouterr()
    assert "Verdict: poor" in printed.out and "Next: Train" in printed.out and "26 points" in printed.err
    for stored in (None, report.verdict.model_copy(update={"level": "good", "reasons": []})):
        page = opened(report.model_copy(update={"verdict": stored, "warnings": []}))
        assert page.inner_text("#level h2") == "Verdict: poor" and lines(page, "#reasons li") == report.verdict.reasons


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_each_verdict_has_its_own_colour_and_opens_the_page(opened, scheme):
    reports = report_of(2, 60), report_of(19, 10, fragile=1, suite=None), report_of(19, 10, 1, 5)
    hues = {}
    for report in reports:
        page = opened(report)
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size(PHONE)
        assert page.locator("#level").bounding_box()["y"] < 150
        colour = page.evaluate("getComputedStyle(document.querySelector('#level h2')).color")
        hues[page.inner_text("#level h2")] = round(360 * colorsys.rgb_to_hsv(*map(int, colour[4:-1].split(",")))[0])
    assert hues == pytest.approx({"Verdict: good": 140, "Verdict: doubtful": 40, "Verdict: poor": 0}, abs=10)


@pytest.mark.parametrize("made_of", [(2, 60, 1), (10, 1, 1), (19, 10, 1, 5), (200, 1, 30)])
def test_the_confusions_can_be_read_on_any_screen_and_on_paper(opened, made_of):
    count, report = made_of[0], report_of(*made_of).model_copy(deep=True)
    for pairs in report.diagnostics.confusion.values():
        pairs[:] = [[true, said, 1000] for true, said, _ in pairs]  # as wide as a large test set's
    page = opened(report)
    for size, media in ((DESKTOP, "screen"), (PHONE, "screen"), (PAPER, "print")):
        page.set_viewport_size(size)
        page.emulate_media(media=media)
        assert page.evaluate(CUT_OR_TINY) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        first = page.locator("#confusion-attacked tbody tr:visible").first
        if count <= 10 or (count == 19 and size != PHONE):
            assert first.locator("td").all_inner_texts() == ["", "1000", *[""] * (count - 2)]
        else:
            assert first.inner_text().split() == ["Passion-Fruit-0", "Passion-Fruit-1", "1,000"]


def test_a_long_list_of_classes_shows_every_weakest_one_and_opens_by_keyboard(opened):
    page = opened(report_of(200, 1, 30))
    assert page.inner_text("#level h2") == "Verdict: good" and "In 30 of its 200" in page.inner_text("#cautions")
    assert page.locator("#classes tbody tr").count() == 30 and page.locator("#other-classes").is_hidden()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.locator("#other-classes tbody tr:visible").count() == 170


@pytest.mark.parametrize(
    ("each", "suite", "batch_size", "attacked", "plots"),
    [(60, "quick", 256, 120, 2), (8, "quick", 256, 16, 0), (60, "quick", 8, None, 1), (60, "standard", 8, 100, 2)],
)
def test_a_plot_has_enough_images_or_is_left_out_with_a_reason(opened, each, suite, batch_size, attacked, plots):
    report = report_of(2, each, fragile=1, suite=suite, batch_size=batch_size)
    parts = report.diagnostics.budget_curve, report.diagnostics.calibration["attacked"]
    assert [part and part.images for part in parts] == [attacked] * 2
    page = opened(report)
    assert (page.locator(".plot").count(), page.locator("#too-few").count()) == (plots, plots < 2)
    assert all(f"{attacked} " in caption for caption in lines(page, ".pair figcaption")) or plots < 2


def test_the_card_gives_student_and_teacher_on_the_same_images(opened):
    report = report_of(19, 10, 1, 5)
    write_card(Path("card.md"), report, None, [])
    card = Path("card.md").read_text()
    assert "| Clean | 190 | 73.7% | 100.0% |\n| Robust (quick suite) | 190 | 68.4% | 100.0% |" in card
    assert "**Verdict: poor.**" in card and "| Passion-Fruit-18 | Passion-Fruit-0 (10) |" in card
    teacher = report.teacher.model_copy(update={"attacked_images": 20, "student_robust": 65.0})
    page = opened(report.model_copy(update={"teacher": teacher}))
    assert lines(page, "#same-images tbody tr") == ["Clean 190 73.7% 100.0%", "Robust (quick suite) 20 65.0% 100.0%"]
