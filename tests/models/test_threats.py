"""Corruptions, the patch, and a budget on the photo as stored."""

import colorsys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms.functional import gaussian_blur

import robustc
from helpers import cli, scene
from robustc.attacks.catalog import named_attack
from robustc.attacks.corruptions import CORRUPTIONS, corrupted, motion_blur
from robustc.attacks.patch import Patch
from robustc.attacks.search import Search, Victim
from robustc.data.images import fitted
from robustc.evaluation.before_resize import on_stored_photo
from robustc.preprocessing import Preprocessing


def as_tensor(image):
    return torch.tensor(np.atleast_3d(np.asarray(image))).permute(2, 0, 1)[None] / 255


@pytest.mark.parametrize("name", CORRUPTIONS)
@pytest.mark.parametrize(("size", "mode"), [((96, 72), "RGB"), ((8, 8), "L")])
def test_each_corruption_grows_with_its_severity(name, size, mode):
    x = as_tensor(scene(0, size).convert(mode)).repeat(1 if mode == "RGB" else 30, 1, 1, 1)
    torch.manual_seed(0)
    mild, severe = ((corrupted(x, name, severity) - x).abs().mean() for severity in (1, 5))
    assert 0 <= mild < severe < 0.5


def test_corruptions_have_their_published_strengths():
    torch.manual_seed(0)
    grey, x = torch.full((4, 3, 96, 96), 128 / 255), as_tensor(scene(1))
    assert corrupted(grey, "gaussian_noise", 2).std() == pytest.approx(0.12, rel=0.02)
    assert corrupted(grey[..., :32, :32], "gaussian_noise", 2).std() == pytest.approx(0.06, rel=0.03)
    assert corrupted(grey, "shot_noise", 1).var() == pytest.approx(128 / 255 / 60, rel=0.03)
    assert (corrupted(grey, "impulse_noise", 3) != grey).float().mean() == pytest.approx(0.09, rel=0.05)
    inside = (..., slice(8, -8), slice(8, -8))
    assert (corrupted(x, "gaussian_blur", 2) - gaussian_blur(x, 17, 2.0))[inside].abs().max() < 0.51 / 255
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in x[0].flatten(1).T.tolist()]
    brighter = torch.tensor([colorsys.hsv_to_rgb(h, s, min(v + 0.3, 1)) for h, s, v in hsv]).T
    assert (corrupted(x, "brightness", 3)[0].flatten(1) - brighter).abs().max() < 0.51 / 255
    dot = torch.zeros(1, 1, 73, 73)
    dot[..., 36, 36] = 1
    assert (CORRUPTIONS["defocus_blur"].apply(dot, (3, 0.1)) > 1e-3).sum() == 29  # the lattice points in that circle
    trail = motion_blur(dot, (10, 3), torch.zeros(1))[0, 0, 36]
    assert trail.sum() == pytest.approx(1) and trail[33] / trail[36] == pytest.approx(np.exp(-0.5))


@pytest.mark.parametrize("round_number", range(3))
def test_a_patch_stays_in_its_square_and_reaches_a_linear_models_optimum(round_number):
    torch.manual_seed(0)
    x, weight = torch.rand(20, 3, 20, 30), torch.randn(3, 20, 30)

    def model(x):  # wrong only once the patch has done nearly all that a square of 25 pixels can, on average
        change = ((x - start[: len(x)].mean(0)) * weight).sum((1, 2, 3))
        return torch.stack([torch.full_like(change, 18), change], 1)

    x = start = x[:1].repeat(20, 1, 1, 1)
    search = Search(Victim(model, model, model), Patch(area=0.05), x, torch.zeros(20, dtype=torch.long))
    named_attack("patch").run(search, round_number)
    assert search.fooled.all()
    for changed in (search.examples != x).any(1):
        rows, columns = changed.nonzero().T
        assert rows.max() - rows.min() < 5 and columns.max() - columns.min() < 5
    assert (Patch(area=0.05).project(torch.rand_like(x), x) != x).any(1).sum((1, 2)).eq(25).all()


@pytest.mark.parametrize(
    "preprocessing",
    [
        Preprocessing(16, 3),
        Preprocessing(16, 1, "pad"),
        Preprocessing(48, 3, "squash"),
        Preprocessing(16, 3, crop=16 / 19, filter=2),
    ],
)
def test_a_change_to_the_stored_photo_reaches_the_model_as_pillow_would_bring_it(preprocessing):
    photo = np.asarray(scene(2, (45, 31))) // 2 + 64
    victim, stored = on_stored_photo(
        Victim(*[lambda x: x] * 3), photo, as_tensor(fitted(Image.fromarray(photo), preprocessing)), preprocessing
    )
    torch.manual_seed(0)
    changed = stored + torch.randint(-1, 2, stored.shape) * 20 / 255
    saved = Image.fromarray((changed[0] * 255).round().byte().permute(1, 2, 0).squeeze(2).numpy())
    assert (victim.logits(changed) - as_tensor(fitted(saved, preprocessing))).abs().max() < 2.1 / 255
    assert (victim.logits(changed) - victim.logits(stored)).abs().max() > 10 / 255


def test_the_budget_before_resizing_is_spent_on_the_larger_photo(mine, folder):
    for file in folder.rglob("*.png"):
        Image.open(file).resize((84, 84), Image.Resampling.BICUBIC).save(file)
    keys = {"data": folder, "classes": mine.classes, "image_size": 28, "mean": "0.5", "std": "0.5", "attacks": "pgd-5"}
    after, before = (
        robustc.evaluate(mine.model, norm="l2", eps=1.5, limit=30, before_resize=it, **keys) for it in (False, True)
    )
    # Nine times the pixels leave a third of an L2 budget after averaging.
    assert after["robust"] + 15 < before["robust"] < before["clean"] == after["clean"] and before["before_resize"]
    page = Path(before["page"]).read_text()
    assert "the stored photo" in page and "Attacked images" in page


@pytest.mark.slow
def test_the_report_says_where_the_student_is_no_better_and_keeps_its_headline(robust_run):
    headline = (robust_run / "report.json").read_text()
    report = robustc.evaluate(
        robust_run, attacks="patch-10x1", patch_size=0.2, corruptions=True, limit=40, teacher="skip"
    )
    assert report["robust"] < report["clean"] - 20 and report["patch_size"] == 0.2
    assert (robust_run / "report.json").read_text() == headline
    figures = [accuracy for row in list(report["corruptions"].values())[:10] for accuracy in row.values()]
    assert list(report["corruptions"])[10:] == ["darkness", "warm_cast", "cool_cast"]
    assert len(figures) == 50 and report["corrupted"] == pytest.approx(np.mean(figures), abs=0.01)
    assert report["corruptions"]["contrast"]["5"] < report["corruptions"]["contrast"]["1"]
    theirs, page = report["baseline"]["corruptions"], Path(report["page"]).read_text()
    worse = [name for name, row in theirs.items() if sum(row.values()) >= sum(report["corruptions"][name].values())]
    assert [name for name in report["baseline"]["no_better_under"] if name != "patch"] == worse
    verdict = "no better than" if report["baseline"]["no_better_under"] else "more accurate than"
    assert f"{verdict} the ordinary model under" in page and page.count('class="pictured"><img') == 13
    assert "a square covering 20%" in page and "Attacked images" in page
    printed = cli(
        "evaluate", robust_run, "--attack", "patch-2x1", "--corruptions", "--limit", 4, "--teacher", "skip"
    ).stdout
    assert "With a patch of 5%" in printed and "jpeg_compression" in printed
    both = cli("evaluate", robust_run, "--attack", "patch-2x1,fgsm", "--limit", 4, "--teacher", "skip").stdout
    assert " or with a patch of 5%" in both


@pytest.mark.slow
@pytest.mark.usefixtures("short_attacks")
def test_a_student_is_no_better_than_itself_under_any_threat(robust_run):
    # Which of two trained models wins depends on the CPU. A tie does not.
    keys = {"attacks": "patch-2x1", "corruptions": True, "limit": 8, "teacher": "skip"}
    report = robustc.evaluate(robust_run, baseline=robust_run, **keys)
    assert report["baseline"]["no_better_under"] == ["patch", *CORRUPTIONS]
    assert "no better than the baseline under: Patch, " in Path(report["page"]).read_text()
