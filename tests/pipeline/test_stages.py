"""Which stages a recipe has, and when one is reused, resumed or refused."""

import shutil
from pathlib import Path

import pytest

import robustc
from helpers import SMALL_TEACHER, TINY, assert_same_run, cli, cli_json, history, refused, sets, stop_after
from robustc.pipeline.plan import stages, student_stage
from robustc.recipe.load import load_recipe
from robustc.runs import Run, open_run

pytestmark = pytest.mark.slow
BRIEF = TINY | {"data.limit": 32, "data.val_size": 16, "train.batch_size": 8, "evaluate.suite": "none"}
TAUGHT = BRIEF | SMALL_TEACHER | {"teacher.set.train.max_steps": 1}


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("ROBUSTC_CACHE", str(tmp_path / "cache"))


def names(recipe, overrides):
    return [stage.name for stage in stages(student_stage(load_recipe(recipe, overrides)), Run(Path("new")))]


def test_a_natural_model_that_the_method_and_the_demo_both_need_is_trained_once():
    overrides = TAUGHT | {"method.name": "kd_swa", "natural_twin": True, "train.epochs": 1}
    order = ["harden teacher", "train natural model", "train student", "fit sureness", "copy natural model"]
    assert names("quickstart", overrides) == order
    messages = cli("distill", "quickstart", *sets(overrides), "--out", "run").stderr
    assert messages.count(" by natural on ") == 1
    assert open_run("run/twin").manifest().method == "natural" and robustc.load("run/twin")
    assert not Path("run/report.json").exists() and open_run("run")


def test_a_teachers_own_teacher_is_not_needed_once_it_is_done():
    chain = TAUGHT | {"teacher.recipe": "quickstart", "teacher.set.teacher.set.train.max_steps": 1}
    chain |= {"teacher.set.train.max_steps": 1, "train.max_steps": 1}
    assert names("quickstart", chain) == ["harden teacher", "harden teacher", "train student", "fit sureness"]
    robustc.distill("quickstart", chain)
    assert names("quickstart", chain) == ["harden teacher", "train student", "fit sureness"]


def test_resuming_on_another_path_keeps_the_teacher_and_another_teacher_is_refused_before_it_trains(monkeypatch):
    words = ["distill", "quickstart", *sets(TAUGHT), "--out", "run", "--resume"]
    with monkeypatch.context() as patch:
        stop_after(patch, 3)
        assert cli(*words).exit_code == 130
    assert "another teacher" in refused(*words, "--set", "teacher.set.seed=1")
    result = cli(*words, "--set", "train.tuned=false")
    assert result.exit_code == 0 and "Teacher: reusing" in result.stderr and "Resuming at step 3" in result.stderr
    assert "another teacher" in refused(*words, "--set", "teacher.set.seed=1")
    assert len(list(Path("cache/teachers").iterdir())) == 1


def test_a_finished_run_is_extended_into_a_new_folder():
    # At a constant rate, and with a loss that ignores the schedule, that is the same as one longer run.
    steady = BRIEF | {"method.name": "pgd_at", "train.schedule": "step", "train.milestones": "[]"}
    words = ["distill", "quickstart_road", *sets(steady), "--set"]
    cli(*words, "train.epochs=1", "--out", "short")
    before = {path: path.read_bytes() for path in Path("short").rglob("*.*")}
    assert "--extend" in refused(*words, "train.epochs=3", "--out", "short", "--resume")
    assert "4 steps already" in refused(*words, "train.epochs=1", "--extend", "short")
    assert "seed was 0" in refused(*words, "train.epochs=3", "--set", "seed=1", "--extend", "short")

    assert "Resuming at step 4 of 12" in cli(*words, "train.epochs=3", "--extend", "short", "--out", "longer").stderr
    cli(*words, "train.epochs=3", "--out", "whole")
    assert history("longer") == history("whole")
    assert (robustc.load("longer").backbone.fc.weight == robustc.load("whole").backbone.fc.weight).all()
    assert {path: path.read_bytes() for path in Path("short").rglob("*.*")} == before


@pytest.mark.usefixtures("short_attacks")
def test_a_repeated_sweep_measures_again_when_the_suite_or_limit_changes():
    words = ["sweep", "quickstart_road", *sets(BRIEF | {"train.max_steps": 1}), "--out", "s", "--set"]
    run = Run(Path("s/road/seed-0"))
    assert cli_json(*words, "evaluate.limit=2")["runs"] == []
    cli_json(*words, "evaluate={suite: quick, limit: 4}")
    first = shutil.copytree(run.path, "first")
    for suite, limit in (("quick", 2), ("standard", 2)):
        row = cli_json(*words, f"evaluate={{suite: {suite}, limit: {limit}}}")["runs"][0]
        assert (row["suite"], row["images"]) == (suite, limit)
    assert "1 of 1 runs are finished" in cli(*words, "evaluate={suite: standard, limit: 2}").stderr
    assert_same_run(first, run.path)
