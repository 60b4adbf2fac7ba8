"""What was released keeps working: public names, and runs stored in format 1."""

import json
import re
import shutil
import typing
from pathlib import Path

import pytest
import safetensors.torch
import torch
import typer.main
import yaml
from pydantic import BaseModel

import robustc
from helpers import TINY, cli, cli_json, refused, restore_taught_run, sample_pixels, sets, write_scenes
from robustc import migrate
from robustc.cli.main import app
from robustc.manifest import Abstention, Manifest
from robustc.recipe.load import check_keys, load_recipe
from robustc.recipe.locate import shipped_recipes
from robustc.report.export_table import ExportTable
from robustc.report.records import Report
from robustc.runs import open_run
from robustc.train.loop import Trainer
from robustc_export.targets.engine_file import EngineFile

HERE = Path(__file__).parent
DOCS = HERE.parents[1] / "docs"
DOCUMENTS = ["report", "export", "predict", "compare", "frontier", "data", "dry run", "demo", "manifest", "engine"]
DOCUMENTS += ["doctor", "weights", "recipes list"]  # in the order of json.md
DEMO_TAKES = {  # in this order, since a client need not name them
    "/attack": "image attack norm budget steps target seed label",
    "/corrupt": "image corruption severity seed label",
    "/patch": "image patch_percent steps target seed label",
}
FIRST_RECIPE = yaml.safe_load((HERE / "format1/finished/recipe.yaml").read_text())
FIRST_OPTIONS = json.loads((HERE / "format1_options.json").read_text())


def record_keys(prefix, kind):
    """Of a record and of those inside it."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        for name, field in (pair for pair in kind.model_fields.items() if not pair[1].exclude):
            yield f"{prefix}{field.alias or name}"
            yield from record_keys(f"{prefix}{field.alias or name}.", field.annotation)
    for inner in typing.get_args(kind):
        yield from record_keys(prefix, inner)


def keys_in(prefix, document):
    for item in document if isinstance(document, list) else [document]:
        for key, value in item.items() if isinstance(item, dict) else ():
            yield f"{prefix}{key}"
            if key not in ("attacks", "recipe", "chosen"):  # their keys are the attacks' names, and the recipe's
                yield from keys_in(f"{prefix}{key}.", value)


def json_keys(run):
    from robustc_app.service import Demo
    from robustc_app.ui import build_page

    for name, record in (("report", Report), ("export", ExportTable), ("manifest", Manifest)):
        yield from record_keys(f"{name} ", record)
    yield from (f"engine {key}" for key in EngineFile._fields)
    demo = Demo(run)
    endpoints = build_page(demo, Path.cwd()).get_api_info()["named_endpoints"].items()
    assert {name: " ".join(each["parameter_name"] for each in it["parameters"]) for name, it in endpoints} == DEMO_TAKES
    yield from keys_in("demo ", demo.attack(demo.gallery.images[0], demo.usual_settings()))
    open_run(doubter := shutil.copytree(run, "doubter")).update_manifest(abstention=Abstention(threshold=0, cuts=[]))
    one = write_scenes(Path("one"), {"a": 1})
    yield from keys_in("predict ", cli_json("predict", doubter, one, "--top", 2, "--fallback", run))
    yield from keys_in("compare ", cli_json("compare", run))
    yield from keys_in("doctor ", cli_json("doctor"))
    yield from keys_in("recipes list ", cli_json("recipes", "list"))
    yield from keys_in("weights ", cli_json("weights"))
    photos = write_scenes(Path("photos"), {"a": 9, "b": 9})
    shutil.copy(photos / "a/0000.png", photos / "a/copy.png")
    yield from keys_in("data ", cli_json("data", photos))
    quick = TINY | {"train.max_steps": 1, "evaluate.limit": 2}
    yield from keys_in("frontier ", cli_json("frontier", "quickstart_road", *sets(quick), "--budgets", "0,0.1"))
    yield from keys_in("dry run ", cli_json("distill", "quickstart_road", *sets(TINY), "--dry-run"))


def documented_keys():
    """And those whose own keys are described elsewhere."""
    keys, elsewhere = set(), []
    for start, part in zip(DOCUMENTS, (DOCS / "json.md").read_text().split("\n## ")[1:], strict=True):
        for key, meaning in re.findall(r"^\| `([^`]+)` \| (.*)", part, re.MULTILINE):
            keys.add(f"{start} {key}")
            elsewhere += [f"{start} {key}."] * meaning.startswith("As in")
    return keys, tuple(elsewhere)


def test_every_flag_and_recipe_in_the_manual_exists():
    waiting = [typer.main.get_command(app)]
    for command in waiting:
        waiting += getattr(command, "commands", {}).values()
    flags = {flag for command in waiting for parameter in command.params for flag in parameter.opts}
    manual = "".join(page.read_text() for page in DOCS.glob("*.md"))
    named = set(re.findall(r"`(--[a-z-]+)", manual))
    assert len(named) > 30 and named <= flags
    table = (DOCS / "recipes.md").read_text().partition("| Shipped |")[2].partition("\n\n")[0]
    listed = {name for cell in re.findall(r"^\|(.*?)\|", table, re.MULTILINE) for name in re.findall(r"`(\w+)`", cell)}
    assert listed == {name for name in shipped_recipes() if "/" not in name}
    assert set(re.findall(r"`((?:teachers|papers)/\w+)`", manual)) <= set(shipped_recipes())


@pytest.mark.slow
@pytest.mark.usefixtures("short_attacks")
def test_the_json_keys_are_those_in_the_manual(stored):
    (documented, elsewhere), given = documented_keys(), set(json_keys(stored / "finished"))
    assert {key for key in given if not key.startswith(elsewhere)} == documented


@pytest.fixture
def stored():
    return Path(shutil.copytree(HERE / "format1", "stored"))


@pytest.mark.slow
@pytest.mark.usefixtures("short_attacks")
def test_a_finished_run_and_its_export_still_open(stored):
    run, (x, labels) = stored / "finished", sample_pixels(50)
    clean = json.loads((run / "report.json").read_text())["clean"]
    assert 2 * (robustc.load(run)(x).argmax(1) == labels).sum() == clean > 30
    assert (
        2 * (robustc.Predictor(run / "export/student.onnx").logits(x.numpy()).argmax(1) == labels.numpy()).sum()
        == clean
    )
    assert robustc.compare([run])["runs"][0]["clean"] == clean
    assert robustc.evaluate(run / "export/student.onnx", attacks="fgsm", limit=50)["clean"] == clean
    before = [json.loads((run / name).read_text()) for name in ("export/export.json", "report.json")]
    now = robustc.export(run, precision="fp16", limit=8, max_drop=100), robustc.evaluate(run, suite="quick", limit=50)
    assert now[0]["earlier_files"][0]["path"] == "student.onnx"
    for old, new in zip(before, now, strict=True):
        assert set(keys_in("", old)) <= set(keys_in("", new))


@pytest.mark.slow
def test_a_litert_file_that_takes_int8_still_opens(stored):
    x, path = sample_pixels(50)[0], stored / "int8_input.tflite"
    expected = robustc.load(stored / "finished")(x).detach()
    torch.testing.assert_close(torch.tensor(robustc.Predictor(path).logits(x.numpy())), expected, atol=0.3, rtol=0)
    assert robustc.evaluate(path, attacks="fgsm", limit=8)["gradients"] == "its graph in PyTorch"


@pytest.mark.slow
def test_an_interrupted_run_still_resumes_to_where_it_would_have_ended(stored, no_report, monkeypatch):
    run = stored / "interrupted"
    start = safetensors.torch.load_file(run / "checkpoint/last.safetensors")
    restored, take_step = {}, Trainer.take_step

    def watched(trainer):
        if not restored:
            state = trainer.learner.state()
            restored.update({f"{group}/{name}": state[group][name].clone() for group in state for name in state[group]})
        take_step(trainer)

    monkeypatch.setattr(Trainer, "take_step", watched)
    assert "Resuming at step" in cli("distill", run / "recipe.yaml", "--out", run, "--resume", "--json").stderr
    resumed, unbroken = (open_run(path).metrics()[-1] for path in (run, stored / "finished"))
    assert resumed["terms"] == pytest.approx(unbroken["terms"], rel=0.05)
    # Another CPU rounds the last steps differently, so what must be exact is the state that they start from.
    learned = {name: tensor for name, tensor in start.items() if not name.startswith(("best/", "loss_sums/"))}
    assert {name.partition("/")[0] for name in learned} == {"student", "method", "optimizer", "memory"}
    torch.testing.assert_close(restored, learned, rtol=0, atol=0)


@pytest.mark.parametrize("method", FIRST_OPTIONS)
def test_a_stored_recipe_of_each_method_is_read_with_its_own_options(method):
    recipe = check_keys(migrate.recipe(FIRST_RECIPE | {"method": FIRST_OPTIONS[method]}))
    assert recipe.method.model_dump(mode="json").items() >= FIRST_OPTIONS[method].items() and not recipe.data.light


def test_a_stored_recipe_may_build_on_one_that_is_no_longer_shipped():
    Path("mine.yaml").write_text("{extends: best_cifar10, teacher: {recipe: teachers/resnet34}}")
    mine = load_recipe("mine.yaml")
    assert (mine.recipe.method.name, mine.teacher.recipe.student.arch) == ("gacd", "resnet34")
    assert mine.recipe.teacher.recipe == "teachers/resnet34"
    assert load_recipe({"extends": "finetune", "data": {"source": "sample"}}).recipe.student.input_size == 112
    assert "nor a shipped recipe" in refused("distill", "finetune")


@pytest.mark.slow
def test_a_report_that_counted_copies_is_read_without_them():
    restore_taught_run()
    then, row = json.loads(Path("finished/report.json").read_text()), robustc.compare(["finished"])["runs"][0]
    fair, figures = then["without_duplicates"], ("images", "clean", "robust")
    now = robustc.evaluate("finished", suite="quick")
    assert [row[key] for key in figures] == [fair[key] for key in figures] == [now[key] for key in figures]
    assert now["with_duplicates"] == {key: then[key] for key in figures} and then["images"] > fair["images"]
    assert row["clean_interval"] == now["clean_interval"] and "verdict" in Path("finished/report.json").read_text()
    assert robustc.evaluate("finished/export/student.onnx", attacks="fgsm")["clean"] == fair["clean"]


@pytest.mark.slow
def test_a_run_resumes_though_its_teacher_is_cached_under_another_name(no_report):
    restore_taught_run()
    resume = "distill", "interrupted/recipe.yaml", "--out", "interrupted", "--resume"
    assert "another teacher" in refused(*resume, "--set", "teacher.adapt=none")
    assert "Resuming at step" in cli(*resume).stderr
    resumed, unbroken = (open_run(path).metrics()[-1] for path in ("interrupted", "finished"))
    assert resumed["terms"] == pytest.approx(unbroken["terms"], rel=0.05)


@pytest.mark.parametrize(("centred", "seeds"), [(False, [[0, 1]]), (True, [[0], [1]])])
def test_a_new_seed_joins_the_stored_ones_unless_a_later_option_is_on(stored, centred, seeds):
    runs = [shutil.copytree(stored / "finished", name) for name in ("old", "new")]
    for seed, later in enumerate([{}, {"gram_centred": centred}]):
        keys = FIRST_RECIPE | {"seed": seed, "method": FIRST_OPTIONS["starship"] | later}
        Path(runs[seed], "recipe.yaml").write_text(yaml.safe_dump(keys))
    assert [group["seeds"] for group in robustc.compare(runs)["groups"]] == seeds


def test_a_newer_format_is_refused(stored):
    manifest = stored / "finished/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 2}))
    assert "Upgrade robustc" in refused("evaluate", manifest.parent)
