import json
import shutil
import statistics
from pathlib import Path

import pytest

from helpers import SMALL_TEACHER, TINY, cli, cli_json, refused, sample_test, sets, write_sample_npz
from robustc.recipe.sweep import sweep_recipes
from robustc.runs import Run

pytestmark = pytest.mark.usefixtures("short_attacks")
BRIEF = sets(TINY | {"train.max_steps": 4, "evaluate.limit": 4})


def test_a_sweep_shares_one_teacher_and_drops_it_where_there_is_no_use_for_it():
    methods = ["RSLAD, road", "no-gram: method.gram_weight=0 'description=two words'"]
    plans = sweep_recipes("quickstart", methods, 2, ["seed=5"])
    assert list(plans) == [f"{label}/seed-{seed}" for seed in (5, 6) for label in ("rslad", "road", "no-gram")]
    assert plans["rslad/seed-5"].teacher == plans["no-gram/seed-6"].teacher is not None
    assert plans["road/seed-6"].teacher is None and plans["road/seed-6"].recipe.seed == 6
    assert plans["no-gram/seed-5"].recipe.method.gram_weight == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--method", "trades", "--method", "trade"], "Did you mean 'trades'?"),
        (["--method", "trades,TRADES"], "'trades' twice"),
        (["--method", "method.beta=1"], "a label and changes"),
        (["--method", "../up: seed=1"], "a label and changes"),
        (["--method", "a: description='open"], "a label and changes"),
        (["--method", "pgd_at", "--set", "method.beta=1"], "not an option of pgd_at"),
        (["--method", "trades,at_prm"], "at_prm is for ViTs"),
        (["--seeds", "0"], "1 to 1,000 runs"),
        (["--seeds", "1000000000"], "1 to 1,000 runs"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_run(words, message):
    assert message in refused("sweep", "quickstart", *words)
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_a_sweep_skips_what_is_finished_and_gives_mean_and_spread():
    words, folder = ["sweep", "quickstart_road", *BRIEF, "--method", "pgd_at"], Path("runs/quickstart_road-sweep")
    cli_json(*words)
    weights = folder / "pgd_at/seed-0/student.safetensors"
    written = weights.stat().st_mtime_ns
    (group,) = cli_json(*words, "--seeds", 2)["groups"]
    assert weights.stat().st_mtime_ns == written and (folder / "comparison.png").exists()
    assert (group["name"], group["seeds"]) == ("pgd_at", [0, 1])
    assert "another recipe" in refused(*words, "--set", "train.lr=0.5")
    assert "are not those" in refused(*words, "--set", f"data.source={write_sample_npz('d.npz', ['x', 'y'])}")

    reports = [Run(folder / f"pgd_at/seed-{seed}").report_file for seed in range(2)]
    for report, robust in zip(reports, (40, 50), strict=True):
        report.write_text(json.dumps(json.loads(report.read_text()) | {"robust": robust}))
    assert f"45.0 ± {statistics.stdev([40, 50]):.1f}" in cli("compare", folder).stdout
    copy = shutil.copytree(folder / "pgd_at/seed-0", "copy")
    assert [group["seeds"] for group in cli_json("compare", folder, copy)["groups"]] == [[0, 1], [0]]

    result = cli(*words, "--method", "wild: train.lr=1e30", "--method", "natural")
    assert result.exit_code == 1 and "wild/seed-0 failed" in result.stderr
    assert Run(folder / "natural/seed-0").finished
    assert "wild/seed-0 is left out: its status is failed" in cli("compare", folder).stderr


@pytest.mark.slow
def test_settings_are_chosen_on_held_out_images_and_the_same_runs_then_meet_the_test_images():
    words, run = ["sweep", "quickstart_road", *BRIEF, "--set", "evaluate.limit=32"], Run(Path("s/road/seed-0"))
    words += ["--out", "s"]
    assert "32 held-out" in cli(*words, "--set", "evaluate.split=val").stdout
    assert "32 held-out training images" in run.page_file.read_text()
    assert run.report()["clean"] == run.metrics()[-1]["val_clean"]
    held_out, written = run.report()["data"]["fingerprint"], run.weights_file.stat().st_mtime_ns

    assert "held-out" not in cli(*words).stdout and "32 test images" in run.page_file.read_text()
    assert run.report()["data"]["fingerprint"] == sample_test(32).fingerprint != held_out
    assert run.weights_file.stat().st_mtime_ns == written


@pytest.mark.slow
def test_finished_runs_of_another_teacher_are_not_passed_off_as_the_new_ones():
    words = ["sweep", "quickstart", *BRIEF, *sets(SMALL_TEACHER | {"teacher.set.train.max_steps": 1})]
    assert cli_json(*words) == cli_json(*words)
    assert "another teacher" in refused(*words, "--set", "teacher.set.seed=1")
