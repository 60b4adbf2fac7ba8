"""The page in headless Chromium, used as a visitor would."""

import os
import random
import re
import shutil
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path

import pillow_heif
import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import expect

import robustc
from browser import DESKTOP, PHONE, chromium
from helpers import scene, swept
from robustc_app import views
from robustc_app.settings import read_settings

pytestmark = pytest.mark.slow
COPY_AN_IMAGE = """async () => {
    const canvas = new OffscreenCanvas(32, 32);
    canvas.getContext("2d").fillRect(0, 0, 32, 32);
    await navigator.clipboard.write([new ClipboardItem({"image/png": await canvas.convertToBlob()})]);
}"""
# A camera's first frames are blank.
CAMERA_SHOWS_A_PICTURE = """() => {
    const video = document.querySelector("dialog[open] video"), canvas = new OffscreenCanvas(32, 32).getContext("2d");
    if (video) canvas.drawImage(video, 0, 0, 32, 32);
    return new Set(canvas.getImageData(8, 8, 16, 16).data.filter((_, place) => place % 4 === 1)).size > 1;
}"""


class Visit:
    def __init__(self, page):
        self.page, self.result, self.settings = page, page.locator("#result"), page.locator("#rc-settings")
        self.ordinary, self.student = (page.locator(f"[data-role={role}]") for role in ("ordinary", "student"))
        self.budget, self.steps = page.locator("#budget [type=number]"), page.locator("#steps [type=number]")
        self.thumbnails = page.locator(".thumbnail-item")

    def choose(self, *names):
        for name in names:
            self.page.get_by_role("radio", name=name, exact=True).check()

    def select(self, title, name):
        self.page.get_by_label(title).select_option(label=name)

    def upload(self, file):
        with self.page.expect_file_chooser() as chooser:
            self.page.get_by_role("button", name="Upload").press("Enter")
        with self.adding_a_photo():
            chooser.value.set_files(file)

    @contextmanager
    def adding_a_photo(self):
        count = self.thumbnails.count()
        yield
        expect(self.thumbnails).to_have_count(count + 1)
        expect(self.thumbnails.first).to_have_attribute("aria-pressed", "true")

    def settled(self):
        expect(self.result).to_have_attribute("aria-busy", "false")
        return " ".join(self.result.inner_text().split())

    def delay(self, milliseconds):
        network = self.page.context.new_cdp_session(self.page)
        network.send("Network.enable")
        conditions = {"offline": False, "latency": milliseconds, "downloadThroughput": -1, "uploadThroughput": -1}
        network.send("Network.emulateNetworkConditions", conditions)


@pytest.fixture(scope="module")
def context():
    with chromium() as context:
        yield context


def opened(context, url):
    page = context.new_page()
    page.goto(url)
    page.get_by_text("More settings").click()
    return Visit(page)


@pytest.fixture
def visit(context, url):
    visit, errors = opened(context, url), []
    visit.page.on("pageerror", errors.append)
    yield visit
    loaded = visit.page.evaluate("performance.getEntriesByType('resource').map(each => each.name)")
    visit.page.close()
    assert errors == [] and all(address.startswith(url) for address in loaded)


def test_a_first_visit_an_upload_and_a_download(visit, demo_run):
    page = visit.page
    expect(visit.ordinary).to_contain_text("Fooled")
    expect(visit.student).to_contain_text("Held")
    assert visit.budget.input_value() == "25" and "budget 25/255" in visit.settled()
    assert not re.search(r"\b0\.1\b(?!%)|25\.5(?!%)", page.inner_text("body"))

    slider = page.locator("#budget [type=range]")
    slider.click(position={"x": slider.bounding_box()["width"] - 1, "y": 5})
    assert "budget 100/255" in visit.settled() and "Fooled" in visit.student.inner_text()
    shown = visit.student.locator(".rc-bars").last.locator(".rc-bar").first.inner_text()
    with page.expect_download() as download:
        visit.student.get_by_text("Download").click()
    download.value.save_as("attacked.png")
    assert robustc.predict(demo_run, "attacked.png")[0]["label"] == shown.splitlines()[0]
    visit.upload("attacked.png")
    assert "No true class is given" in visit.settled() and page.locator("[aria-pressed=true]").count() == 1
    assert visit.student.locator(".rc-bar").first.inner_text() == shown

    ImageDraw.Draw(shape := Image.new("RGBA", (64, 64))).ellipse((8, 8, 56, 56), "white")
    shape.save("shape.png")
    visit.upload("shape.png")
    assert "one plain colour" in visit.settled()


def test_a_photo_of_ones_own_shows_stays_and_is_neither_right_nor_wrong(visit):
    page = visit.page
    visit.choose("FGSM")
    pillow_heif.from_pillow(scene(0)).save("photo.heic")
    visit.upload("photo.heic")
    page.wait_for_function("document.querySelector('[alt=Yours]').naturalWidth === 28")
    for view in ("Budget", "Saliency", "Exported files", "Side by side"):
        visit.choose(view)
        assert not re.search(r"Right class|[Ff]ool(s|ed)|Held|Wrong", shown := visit.settled())
        assert not page.locator(".rc-right, .rc-other, .rc-held, .rc-fooled").count()
    assert "its answer" in shown

    Path("notes.png").write_text("not a picture")
    page.locator("#image [type=file]").set_input_files("notes.png")
    expect(page.locator("#photo-problem")).to_contain_text("not an image")
    page.context.grant_permissions(["clipboard-read", "clipboard-write", "camera"])
    page.evaluate("navigator.clipboard.writeText('words')")
    page.get_by_role("button", name="Paste").click()
    expect(page.locator("#photo-problem")).to_contain_text("clipboard")
    with page.expect_file_chooser():
        page.get_by_role("button", name="Upload").click()
    page.get_by_role("button", name="Camera").click()
    page.get_by_role("button", name="Cancel").click()
    assert visit.settled() == shown and page.locator("[aria-pressed=true] [alt=Yours]").count() == 1

    page.evaluate(COPY_AN_IMAGE)
    for paste in (page.get_by_role("button", name="Paste").click, lambda: page.keyboard.press("Control+v")):
        with visit.adding_a_photo():
            paste()
        assert "one plain colour" in visit.settled()
    page.get_by_role("button", name="Camera").click()
    page.wait_for_function(CAMERA_SHOWS_A_PICTURE)
    with visit.adding_a_photo():
        page.keyboard.press("Enter")
    assert "one plain colour" not in visit.settled()


def test_not_sure_is_shown_and_never_hides_that_the_model_was_fooled(visit, demo):
    visit.choose("PGD")
    settings, threshold = replace(demo.usual_settings(), attack="PGD"), demo.manifest.abstention.threshold

    def just_fooled(row, budget):
        it = demo.outcome(demo.student, demo.gallery.images[row], settings.at(budget))
        right = it.label == demo.gallery.labels[row]
        return right and it.after.argmax() != it.label and it.before.max() >= threshold > it.after.max()

    row, budget = next(pair for pair in product(range(len(demo.gallery)), (25, 40, 55)) if just_fooled(*pair))
    visit.thumbnails.nth(row).click()
    visit.budget.fill(str(budget))
    visit.settled()
    for words in ("✕ Fooled", "Not sure", "it was still fooled", "Before (sure)", "After (not sure)"):
        assert words in visit.student.inner_text()
    assert "sure" not in visit.page.inner_text("[data-role=teacher]")


def test_a_file_that_disagrees_with_the_student_says_why(visit, demo, request):
    stale = demo.run.export_folder / "student.fp16.onnx"
    shutil.copy(Path(__file__).parents[1] / "compatibility/format1/finished/export/student.onnx", stale)
    request.addfinalizer(stale.unlink)
    answers = robustc.Predictor(stale).logits(demo.gallery.images.transpose(0, 3, 1, 2).astype("float32") / 255)
    clean = demo.usual_settings().at(0)
    students = [demo.outcome(demo.student, pixels, clean).label for pixels in demo.gallery.images]
    visit.choose("FGSM", "Exported files")
    visit.thumbnails.nth(int((answers.argmax(1) != students).argmax())).click()
    assert "student.fp16.onnx disagrees with the student. It was exported from other weights" in visit.settled()
    assert visit.settled().count("disagrees") == 1


def test_the_photo_can_be_dimmed_and_tinted(visit, demo):
    visit.choose("FGSM")
    pixels = demo.gallery.images[int(visit.page.input_value("[name=image]"))]
    visit.page.get_by_label("Brightness (%)").fill("50")
    visit.settled()
    shown = visit.student.get_by_alt_text("In this light").get_attribute("src")
    assert shown == demo.original((pixels / 2).round().astype("uint8"))
    visit.page.locator("#tint [type=range]").press("Home")
    assert "brightness 50%, cool tint 100" in visit.settled()
    visit.page.get_by_label("Brightness (%)").fill("0")
    assert "from 1 to 200" in visit.settled()


def test_the_budget_search_shows_what_it_has_and_can_be_stopped(visit):
    page = visit.page
    visit.choose("Square")
    visit.steps.fill("2000")
    visit.choose("Budget")
    expect(page.locator("#status")).to_contain_text("Searching")
    assert page.locator(".rc-plot").is_visible() and 0 < page.evaluate("document.querySelector('progress').value") < 1
    page.get_by_role("button", name="Stop").press("Enter")
    assert "Not tried yet" in visit.settled() and "unfinished" in page.inner_text("#status")
    assert page.locator("#view :focus").count() == 1 and page.locator("#stop").is_hidden()


def test_picking_an_image_by_tap_or_by_key_never_moves_the_page(visit):
    page = visit.page
    visit.choose("FGSM")
    for size, view in ((DESKTOP, "Side by side"), (PHONE, "Saliency")):
        page.set_viewport_size(size)
        visit.choose(view)
        visit.settled()
        if view == "Saliency":
            assert visit.student.get_by_alt_text("After the attack").bounding_box()["width"] > 300
        page.evaluate("scrollTo(0, 60)")
        place = page.locator("#gallery").bounding_box()
        for choose in (visit.thumbnails.nth(2).click, lambda: page.keyboard.press("ArrowRight")):
            choose()
            visit.settled()
            assert page.locator("#gallery").bounding_box() == place
        assert page.input_value("[name=image]") == "3"
    page.keyboard.press("Tab")
    assert page.locator("#view :focus").count() == 1


def test_keys_and_typing_redraw_every_view_and_each_names_its_attack(visit):
    visit.choose("PGD")
    for budget, view in enumerate(("Side by side", "Saliency", "Exported files"), 3):
        visit.choose(view)
        visit.budget.fill(str(budget))
        assert visit.result.get_attribute("aria-busy") == "true"
        visit.budget.press("Enter")
        assert f"PGD, 20 steps, L-infinity budget {budget}/255" in visit.settled()
        visit.page.locator("#budget [type=range]").press("ArrowRight")
        assert f"budget {budget + 1}/255" in visit.settled()
    assert "litert" in visit.settled()
    visit.budget.fill("2.5")
    assert "whole number" in visit.settled()


def test_the_last_of_quick_choices_wins(visit, demo):
    visit.delay(200)
    visit.thumbnails.nth(1).click()
    visit.thumbnails.nth(2).click()
    visit.choose("Square", "PGD")
    assert "PGD, 20 steps" in visit.settled()
    original = demo.attack(demo.gallery.images[2], demo.usual_settings().at(0))["original"]
    assert visit.student.get_by_alt_text("Original").get_attribute("src") == original


def test_a_target_is_reached_or_not_and_cannot_be_the_true_class(visit, demo):
    true = demo.manifest.classes[int(visit.page.get_by_label("True class").input_value())]
    visit.choose("PGD")
    visit.select("Target class", true)
    assert "The target is the true class" in visit.settled() and "Held" not in visit.settled()
    visit.select("Target class", "Coat" if true == "Bag" else "Bag")
    for budget, words in (("0", "Target not reached"), ("200", "Target reached")):
        visit.budget.fill(budget)
        assert visit.settled().count(words) == 3
    visit.steps.fill("5")
    visit.choose("Budget")
    assert "reaches the target" in visit.settled()
    least = int(re.search(r"(\d+)/255", visit.ordinary.inner_text())[1])
    visit.choose("Side by side")
    for budget, words in ((least, "Target reached"), (least - 1, "Target not reached")):
        visit.budget.fill(str(budget))
        assert visit.settled() and words in visit.ordinary.inner_text()


def test_l2_reaches_fooled_and_weak_attacks_say_so(visit):
    assert "weak" not in visit.settled() and "as in a report" in visit.settled()
    visit.choose("PGD")
    assert "weaker than a report's attacks" in visit.settled() and "✓ Held" in visit.student.inner_text()
    visit.steps.fill("3")
    assert "under 20 steps is a weak attack" in visit.settled()
    assert "Held against a weak attack" in visit.student.inner_text()
    visit.choose("Corruption")
    assert "A corruption is a weak test" in visit.settled() and "✓" not in visit.settled()
    visit.choose("FGSM", "L2")
    assert "FGSM is a weak attack" in visit.settled()
    visit.budget.fill("5000")
    assert "L2 budget 5000/255" in visit.settled() and visit.page.input_value("#budget [type=range]") == "5000"
    visit.choose("Budget")
    assert not re.search(r"None up to (?!7140)", visit.settled())


def test_saliency_at_budget_0_is_the_same_before_and_after(visit):
    visit.choose("Saliency")
    visit.budget.fill("0")
    visit.settled()
    before, after = (visit.student.get_by_alt_text(name).get_attribute("src") for name in ("Before", "After"))
    assert before == after


def test_an_image_that_is_already_wrong_is_not_attacked_in_any_view(visit, demo):
    true = int(visit.page.get_by_label("True class").input_value())
    visit.select("True class", demo.manifest.classes[true - 1])
    for view in ("Side by side", "Budget", "Saliency", "Exported files"):
        visit.choose(view)
        text = visit.settled()
        assert "Wrong before the attack" in text and "not attacked" in text and not re.search("Held|Fooled", text)


def test_long_work_holds_up_no_other_tab_and_stops_when_abandoned(visit, context, url):
    other = opened(context, url)
    visit.choose("Square", "Budget")
    other.choose("Report")
    expect(other.page.frame_locator(".rc-report").locator("h1")).to_be_visible()
    other.choose("FGSM", "Side by side")
    assert "Held" in other.settled() and visit.result.get_attribute("aria-busy") == "true"
    other.page.close()
    visit.steps.fill("2000")
    for _ in range(os.cpu_count() + 5):  # more than the server has threads: if these ran on, the last would never start
        with visit.page.expect_request("**/robustc/view*"):
            visit.steps.press("Enter")
    visit.choose("FGSM", "Side by side")
    assert "Held" in visit.settled()


def test_on_a_phone_attack_brings_both_verdicts_into_view_and_no_table_is_cut(visit):
    page = visit.page
    page.set_viewport_size(PHONE)
    visit.choose("FGSM")
    page.get_by_role("button", name="Attack", exact=True).click()
    visit.settled()
    for card in (visit.ordinary, visit.student):
        expect(card.locator(".rc-pictures")).to_be_in_viewport(ratio=0.99)
    for view in ("Budget", "Exported files"):
        visit.choose(view)
        visit.settled()
        assert (
            max(cell.bounding_box()["x"] + cell.bounding_box()["width"] for cell in page.locator("#result td").all())
            <= 390
        )


def test_tab_leaves_the_true_class_as_it_was_and_resets_follow_the_norm_and_attack(visit):
    page, true = visit.page, visit.page.get_by_label("True class")
    before = true.input_value()
    true.focus()
    page.keyboard.press("Tab")
    assert true.input_value() == before and not page.locator("[role=listbox]:visible, select:open").count()
    visit.choose("L2", "Square")
    for name, box, usual in (("budget", visit.budget, "178"), ("steps", visit.steps, "500")):
        box.fill("7")
        page.locator(f"#{name}").get_by_label("Reset to default value").click()
        assert box.input_value() == usual
    assert "Square, 500 queries, L2 budget 178/255" in visit.settled()


@pytest.mark.parametrize("bursts", [2, swept(6)])
def test_after_any_burst_of_clicks_and_keys_the_page_equals_a_fresh_attack(visit, demo, bursts):
    page, draw = visit.page, random.Random(0)
    visit.delay(120)

    def if_shown(selector, act):
        if (control := page.locator(selector)).is_visible():
            act(control)

    moves = [
        lambda: visit.thumbnails.nth(draw.randrange(24)).click(),
        lambda: visit.choose(draw.choice(["Strong", "FGSM", "PGD", "APGD", "Square", "Patch", "Corruption"])),
        lambda: visit.choose(draw.choice(["Side by side", "Saliency", "Budget", "Report"])),
        lambda: if_shown(f"[name=norm][value={draw.choice(['l2', 'linf'])}]", lambda radio: radio.check()),
        lambda: if_shown("#budget [type=range]", lambda slider: slider.press(draw.choice(["End", "ArrowLeft"]))),
        lambda: if_shown("#budget [type=number]", lambda box: box.fill(str(draw.randrange(60)))),
        lambda: if_shown("#steps [type=number]", lambda box: box.fill(str(draw.randrange(1, 9)))),
        lambda: if_shown("#severity [type=range]", lambda slider: slider.press("ArrowRight")),
        lambda: if_shown("[name=target]", lambda box: box.select_option(index=draw.randrange(3))),
        lambda: page.get_by_label("True class").press("ArrowDown"),
        lambda: page.get_by_label("Seed").press("ArrowUp"),
    ]
    for _ in range(bursts):
        burst = [*draw.choices(moves, k=7), lambda: visit.choose(draw.choice(["Side by side", "Saliency"]))]
        for move in (*burst, moves[0]):
            move()
        visit.settled()
        on_screen = {name: page.input_value(f"[name={name}]:checked") for name in ("attack", "norm")}
        on_screen |= {name: int(page.input_value(f"[name={name}]")) for name in ("budget", "steps", "seed", "severity")}
        for name in ("label", "target"):
            on_screen[name] = demo.manifest.classes[int(place)] if (place := page.input_value(f"[name={name}]")) else ""
        pixels = demo.gallery.images[int(page.get_attribute("[aria-pressed=true]", "value"))]
        try:
            settings = read_settings(demo.manifest, **on_screen)
            fresh = views.of_image(demo, page.input_value("[name=view]:checked"), pixels, settings)
        except robustc.InputError as error:
            fresh = views.hint(str(error))
        parsed = "text => Object.assign(document.createElement('div'), {innerHTML: text}).innerHTML"
        assert visit.result.inner_html() == page.evaluate(parsed, fresh)
