"""Which evaluation becomes report.json, and which folders count as runs."""

import json
import shutil
from pathlib import Path

import pytest

import robustc
from helpers import cli, refused
from robustc.report.headline import why_not_headline
from robustc.report.records import Report, ScoredData
from robustc.runs import Run, numbered_runs, open_run
from robustc.suites import SUITES

STORED = Run(Path(__file__).parents[1] / "compatibility/format1/finished")
FOREIGN = ['{"name": "my-site", "icons": []}', "[1, 2]", '{"format": "2.0"}', "// not JSON"]


def report(suite="standard", images=500, extra=(), **changes):
    stored = Report.read(STORED.report_file)
    details = [stored.attack_details[0].model_copy(update={"name": name}) for name in (*SUITES.get(suite, ()), *extra)]
    return stored.model_copy(update={"suite": suite, "images": images, "attack_details": details} | changes)


@pytest.fixture
def run():
    return Run(Path(shutil.copytree(STORED.path, "runs/tiny")).resolve())


@pytest.mark.parametrize(
    ("new", "old", "why"),
    [
        (report("custom", 9000, ["fgsm"]), None, "no whole suite"),
        (report("full", eps=0.01), report(), "budget"),
        (report("full", norm="l2"), report(), "budget"),
        (report("full", data=ScoredData(source="other", fingerprint="1")), report(), "own test images"),
        (report("quick", 9000), report(), "stronger attacks"),
        (report(), report(extra=["square"]), "stronger attacks"),
        (report(images=499), report(), "more images"),
        (report("full", 8), report(), "more images"),
        (report("full", robust=52), report("screened", robust=48), "fooled more"),
        (report("full", robust=48), report("screened", robust=48), None),
        (report(), report(), None),
        (report("full", 100), report(), None),
        (report(data=report().data.model_copy(update={"source": "moved"})), report(), None),
        (report("quick", 8), None, None),
        (report("quick", 8), report("custom", extra=["fgsm"]), None),
        (report("quick", 8), report(data=report().data.model_copy(update={"split": "val"})), None),
    ],
)
def test_only_a_fair_test_that_is_no_weaker_takes_the_headline(new, old, why):
    found = why_not_headline(new, old, STORED.manifest())
    assert why in found if why else found is None


@pytest.mark.slow
def test_a_quick_look_gets_its_own_page_and_leaves_the_headline_unless_told(run):
    before, look = run.report_file.read_bytes(), {"attacks": "fgsm", "limit": 8}
    page = Path(robustc.evaluate(run.path, **look)["page"])
    assert run.report_file.read_bytes() == before and not run.page_file.exists()
    assert page.parent == run.reports_folder and "fgsm" in page.read_text() and page.with_suffix(".json").exists()
    robustc.evaluate(run.path, out=run.path, **look)
    assert list(run.report()["attacks"]) == ["fgsm"]


def test_an_older_report_gets_its_trivial_accuracy_and_a_damaged_one_is_named(run):
    assert "trivial" not in run.report_file.read_text() and Report.read(run.report_file).trivial == 10
    run.report_file.write_text(json.dumps(run.report() | {"robust": "high"}))
    assert "report.json is damaged: 'robust'" in refused("compare", run.path)


def test_a_run_that_was_never_evaluated_is_left_out_of_a_comparison(run):
    other = shutil.copytree(run.path, "other")
    run.report_file.unlink()
    result = cli("compare", run.path, other)
    assert result.exit_code == 0 and "10.0%" in result.stdout and f"want of a report: {run.path}" in result.stderr
    assert "robustc evaluate" in refused("compare", run.path)


@pytest.mark.parametrize("text", FOREIGN)
def test_another_programs_manifest_is_passed_over(run, text, capsys):
    Path("runs/tiny-2").mkdir()
    Path("runs/tiny-2/manifest.json").write_text(text)
    assert open_run(None).path == run.path and [each.path for each in numbered_runs("tiny")] == [run.path]
    assert capsys.readouterr().err == ""
    assert "is not robustc's" in refused("evaluate", "runs/tiny-2")


def test_a_damaged_run_is_passed_over_with_a_warning(run, capsys):
    Run(Path(shutil.copytree(run.path, "runs/damaged"))).manifest_file.write_text("{")
    assert open_run(None).path == run.path and "damaged/manifest.json is damaged" in capsys.readouterr().err
