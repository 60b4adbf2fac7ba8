"""What was released keeps working: public names, and runs stored in format 1."""

import inspect
import json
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
from helpers import TINY, cli, cli_json, refused, sample_pixels, sets, write_scenes
from robustc import plugin
from robustc.cli.main import app
from robustc.manifest import Manifest
from robustc.recipe.essentials import as_run, essentials
from robustc.recipe.load import check_keys
from robustc.recipe.locate import shipped_recipes
from robustc.recipe.method_options import METHOD_OPTIONS
from robustc.recipe.problems import sections
from robustc.recipe.schema import Recipe
from robustc.report.export_table import ExportTable
from robustc.report.records import Report
from robustc.runs import open_run
from robustc.train.loop import Trainer
from robustc_export.targets.engine_file import EngineFile

HERE = Path(__file__).parent
FIRST_RECIPE = yaml.safe_load((HERE / "format1/finished/recipe.yaml").read_text())
FIRST_OPTIONS = json.loads((HERE / "format1_options.json").read_text())


def surface():
    for name in robustc.__all__:
        yield f"python {name}"
    yield from (f"plugin {name}" for name in plugin.__all__)
    yield from (f"plugin {kind.__name__}.{name}" for kind in (plugin.Batch, plugin.Nets) for name in kind._fields)
    functions = {name: getattr(robustc, name) for name in robustc.__all__ if not name.endswith("Error")}
    functions |= {f"Predictor.{name}": getattr(robustc.Predictor, name) for name in ("logits", "predict")}
    for name, function in functions.items():
        for place, parameter in enumerate(inspect.signature(function).parameters.values()):
            yield f"python {name} {parameter.name}" + (
                "" if parameter.kind == parameter.KEYWORD_ONLY else f" at {place}"
            )
    waiting = [("robustc", typer.main.get_command(app))]
    for words, command in waiting:
        waiting += [(f"{words} {name}", child) for name, child in getattr(command, "commands", {}).items()]
        yield from (f"{words} {flag}" for parameter in command.params for flag in parameter.opts)
    for prefix, model in {"": Recipe, **{f"{name}.": model for name, model in sections().items()}}.items():
        yield from (f"key {prefix}{key}" for key in model.model_fields)
    for name, model in METHOD_OPTIONS.items():
        yield from (f"method {name} {key}" for key in model.model_fields)
    yield from (f"recipe {name}" for name in shipped_recipes())


def record_keys(prefix, kind):
    """Of a record and of those inside it."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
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


def json_surface(run):
    from robustc_app.service import Demo
    from robustc_app.ui import build_page

    for name, record in (("report", Report), ("export", ExportTable), ("manifest", Manifest)):
        yield from record_keys(f"json {name} ", record)
    yield from (f"json engine {key}" for key in EngineFile._fields)
    demo = Demo(run)
    for endpoint, about in build_page(demo, Path.cwd()).get_api_info()["named_endpoints"].items():
        for place, parameter in enumerate(about["parameters"]):
            yield f"demo {endpoint} {parameter['parameter_name']} at {place}"
    yield from keys_in("demo /attack gives ", demo.attack(demo.gallery.images[0], demo.usual_settings()))
    yield from keys_in("json predict ", cli_json("predict", run, write_scenes(Path("one"), {"a": 1})))
    yield from keys_in("json compare ", cli_json("compare", run))
    yield from keys_in("json doctor ", cli_json("doctor"))
    yield from keys_in("json recipes list ", cli_json("recipes", "list"))
    yield from keys_in("json weights ", cli_json("weights"))
    photos = write_scenes(Path("photos"), {"a": 9, "b": 9})
    shutil.copy(photos / "a/0000.png", photos / "a/copy.png")
    yield from keys_in("json data ", cli_json("data", photos))
    quick = TINY | {"train.max_steps": 1, "evaluate.limit": 2}
    yield from keys_in("json frontier ", cli_json("frontier", "quickstart_road", *sets(quick), "--budgets", "0,0.1"))
    yield from keys_in("json dry run ", cli_json("distill", "quickstart_road", *sets(TINY), "--dry-run"))


def listed(of_json):
    lines = (HERE / "surface.txt").read_text().splitlines()
    return {line for line in lines if line.startswith(("json ", "demo ")) == of_json}


def test_no_public_name_has_gone_and_new_ones_are_listed():
    assert set(surface()) == listed(of_json=False)


@pytest.mark.slow
def test_no_json_key_or_part_of_the_demos_api_has_gone_and_new_ones_are_listed(stored):
    pytest.importorskip("gradio")
    assert set(json_surface(stored / "finished")) == listed(of_json=True)


@pytest.fixture
def stored():
    return Path(shutil.copytree(HERE / "format1", "stored"))


@pytest.mark.slow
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
def test_keys_added_later_do_not_orphan_cached_teachers(method):
    stored = FIRST_RECIPE | {"method": FIRST_OPTIONS[method]}
    assert essentials(as_run(check_keys(stored)).model_dump(mode="json")) == essentials(stored)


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
