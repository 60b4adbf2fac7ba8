"""The manual's example, installed as another package would be."""

import re
import sys
from pathlib import Path

import pytest

import robustc
from helpers import TINY, refused
from robustc.runs import open_run

MANUAL = (Path(__file__).parents[2] / "docs/methods.md").read_text()


@pytest.fixture
def package(tmp_path, monkeypatch):
    about = tmp_path / "site/my_methods-1.0.dist-info"
    about.mkdir(parents=True)
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: my-methods\nVersion: 1.0\n")
    group, name, target = re.search(r'entry-points\."(.+)"\]\n(\w+) = "(.+)"', MANUAL).groups()
    (about / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\nbroken = nowhere:X\nodd = json:loads\n")
    (about.parent / "my_methods.py").write_text(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1])
    monkeypatch.syspath_prepend(about.parent)
    yield about
    sys.modules.pop("my_methods", None)


@pytest.mark.slow
@pytest.mark.usefixtures("short_attacks")
def test_it_trains_and_its_run_outlives_the_package(package):
    run = robustc.distill("quickstart_road", TINY | {"method.name": "ALP", "method.pairing": 0.25})["run"]
    first, last = open_run(run).metrics()
    assert list(last["terms"]) == ["attacked", "pairing"] and last["terms"]["attacked"] < first["terms"]["attacked"]
    (package / "entry_points.txt").unlink()
    assert robustc.evaluate(run, attacks="fgsm", limit=8)["method"] == "alp"
    assert robustc.compare([run])["runs"][0]["method"] == "alp"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("method={name: alp, paring: 1}", "is not an option of alp. Did you mean 'pairing'?"),
        ("method.name=broken", "nowhere:X does not load"),
        ("method.name=odd", "must be a subclass"),
    ],
)
def test_mistakes_are_named(package, change, message):
    assert message in refused("recipes", "check", "quickstart_road", "--set", change)
