"""A student for each budget."""

from pathlib import Path
from types import SimpleNamespace

import pytest

import robustc
from helpers import SMALL_TEACHER, TINY, cli, cli_json, refused, sets, stop_after
from robustc.recipe.budgets import read_budgets
from robustc.recipe.schema import Threat
from robustc.report.frontier import recommend
from robustc.runs import open_run


@pytest.mark.slow
@pytest.mark.usefixtures("short_attacks")
def test_each_student_goes_on_from_the_last_with_one_teacher_and_is_an_ordinary_run(monkeypatch):
    keys = TINY | SMALL_TEACHER | {"train.epochs": 5, "train.batch_size": 8, "data.limit": 64}
    keys |= {"attack.step_size": 0.05, "evaluate.limit": 8, "teacher.set.train.max_steps": 2}
    words = ["frontier", "quickstart", *sets(keys), "--budgets", "0.04, 0,1/255"]
    with monkeypatch.context() as patch:
        stop_after(patch, 10)
        assert "repeat the command" in cli(*words).stderr
    result = cli_json(*words)
    assert [row["eps"] for row in result["students"]] == [0, 1 / 255, 0.04]
    runs = [open_run(row["run"]) for row in result["students"]]
    manifests = [run.manifest() for run in runs]
    assert [each.model.started_from for each in manifests] == [None, *(each.weights_sha256 for each in manifests[:2])]
    assert len({each.teacher.weights for each in manifests}) == 1
    assert [run.metrics()[-1]["step"] for run in runs] == [20] * 3  # half of one run's 40
    for row, run in zip(result["students"], runs, strict=True):
        assert all(row[key] == run.report()[key] for key in ("eps", "clean", "robust"))
    assert "step_size: 0.02\n" in runs[2].recipe_file.read_text()
    assert "already finished" in cli("distill", runs[2].recipe_file, "--out", runs[2].path, "--resume").stderr
    page = Path(result["page"]).read_text()
    assert page.count("data:image/png") == 3 and result["reason"] in page and 'href="eps-1-255/report.html"' in page
    again = cli(*words)
    assert again.stderr.count("already finished") == 3 and result["reason"] in again.stdout
    assert "is a single run" in refused(*words, "--out", runs[0].path)


@pytest.mark.parametrize(
    ("figures", "best"),
    [
        ([(80, 80), (78, 60), (75, 45), (65, 30)], 2),
        ([(80, 80), (70, 60), (66, 45), (65, 30)], 1),
        ([(80, 80), (79, 60), (79, 20), (79, 10)], 1),
        ([(80, 80), (79, 20), (79, 20), (79, 10)], None),
    ],
    ids=["largest that is cheap", "cheapest", "must beat guessing", "none does"],
)
def test_the_recommendation(figures, best):
    reports = [
        SimpleNamespace(norm="linf", eps=levels / 255, clean=clean, robust=robust, trivial=20)
        for levels, (clean, robust) in zip((0, 1, 2, 4), figures, strict=True)
    ]
    assert recommend(reports)[0] == best


def test_the_usual_budgets_suit_the_norm():
    assert read_budgets(None, Threat.model_validate({})) == [0, 1 / 255, 2 / 255, 4 / 255]
    assert read_budgets(None, Threat(norm="l2", eps=2)) == [0, 0.5, 1, 2]


@pytest.mark.parametrize(
    ("budgets", "cause"),
    [("0,1,2", "Did you mean 1/255?"), ("0,x", "not a number"), ("1/255,1/255", "2 to 12"), ("0,-1", "greater than")],
)
def test_bad_budgets_are_refused_before_any_work(budgets, cause):
    assert cause in refused("frontier", "quickstart", f"--budgets={budgets}") and not Path("runs").exists()
    with pytest.raises(robustc.InputError, match="budgets takes"):
        robustc.frontier("quickstart", budgets=4)
