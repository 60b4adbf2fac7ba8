"""What `auto` chooses, `train.minutes`, and a recipe's smaller job for a CPU."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import yaml
from PIL import Image

import robustc
from helpers import TINY, assert_same_run, cli, network, refused, scene, sets, stop_after, write_scenes
from robustc.networks.build import build
from robustc.networks.store import snapshot
from robustc.pipeline import choices
from robustc.pipeline.job import network_for, prepare
from robustc.pipeline.probe import Probe
from robustc.pipeline.training import Pace, Training
from robustc.recipe.load import load_recipe
from robustc.runs import open_run
from robustc.train.probes import _PENALTY, harmed, right_when_left_out

RECIPE = {
    "data": {"source": "photos"},
    "student": {"arch": "resnet18", "width": 0.125, "stem_stride": 4},
    "method": {"name": "natural"},
    "train": {"epochs": 12, "batch_size": 16, "optimizer": "adamw", "lr": 0.005, "keep": "last", "device": "cpu"},
    "evaluate": {"suite": "none"},
}


def write(classes, count=40):
    """Each class is a change to random scenes."""
    seeds = iter(range(10**6))
    for part, number in (("train", count), ("test", 10)):
        for name, change in classes.items():
            (folder := Path("photos", part, name)).mkdir(parents=True)
            for seed in (next(seeds) for _ in range(number)):
                pixels = change(np.float32(scene(seed, (40, 40))))
                Image.fromarray(np.uint8(pixels.clip(0, 255))).save(folder / f"{seed}.png")


def stripes(axis):
    return lambda x: x / 2 + 127 * (np.indices(x.shape)[axis] // 4 % 2)


def slant(sign):
    """Its stripes start anywhere, so that only their direction tells."""
    return lambda x: x / 2 + 127 * ((np.indices(x.shape)[0] + sign * np.indices(x.shape)[1] + x[0, 0, 0]) // 6 % 2)


def job_for(**overrides):
    return prepare(load_recipe(RECIPE, overrides))


STRIPES = {"across": stripes(0), "down": stripes(1)}


@pytest.mark.parametrize(
    ("classes", "flip", "light"),
    [
        (STRIPES, True, True),
        ({"falling": slant(-1), "rising": slant(1)}, False, True),
        (STRIPES | {"falling": slant(-1), "rising": slant(1)}, False, True),
        ({"day": lambda x: x, "night": lambda x: x / 3}, True, False),
        ({"day": lambda x: x, "dusk": lambda x: x / 2, "night": lambda x: x / 4}, True, False),
        ({"ripe": lambda x: x * (1, 0.8, 0.4), "unripe": lambda x: x * (0.6, 0.9, 0.4)}, True, False),
        (STRIPES | {"down at night": lambda x: stripes(1)(x) / 3}, True, False),
    ],
    ids=["neither", "mirrored", "two of four mirrored", "night", "dusk", "ripeness", "one of three dark"],
)
def test_mirroring_and_light_are_left_alone_where_they_are_the_class(classes, flip, light):
    write(classes)
    job = job_for()
    assert (job.recipe.data.flip, job.recipe.data.light, job.spec.levels) == (flip, light, light)


def squares(width):
    return lambda x: x / 2 + 127 * (np.indices(x.shape)[:2] // width).sum(0) % 254


def waves(angle):
    """Within a disc, so that the corners hold no clue."""
    down, across = np.indices((40, 40, 3))[:2] - 19.5
    along, disc = down * np.cos(angle) + across * np.sin(angle), np.hypot(down, across) < 19
    return lambda x: x / 2 + 63 + 63 * disc * np.sin(along + x[0, 0, 0])


def lit_from(edge):
    return lambda x: x / 2 + np.linspace(0, 127, len(x))[::edge, None, None]


TEXTURES = {"plain": lambda x: x / 2 + 63, "chequered": squares(4)}


@pytest.mark.parametrize(
    ("classes", "keys", "why"),
    [
        (TEXTURES, {}, "a turned one keeps its class"),
        (STRIPES, {}, "which way up"),
        (TEXTURES | {"upright": lit_from(1), "upside down": lit_from(-1)}, {}, "which way up"),
        ({"level": waves(0), "slanted": waves(np.pi / 4)}, {"data.flip": True}, "which way up"),
        (TEXTURES, {"data.source": "sample", "data.limit": 600, "data.image_size": 40}, "once they are turned"),
        (TEXTURES, {"data.flip": False}, "stay upright"),
        (TEXTURES, {"data.fit": "pad"}, "stay upright"),
        (TEXTURES, {"data.image_size": 32}, "stay upright"),
        (TEXTURES, {"data.source": "sample"}, "vary enough"),
    ],
    ids=["textures", "right angle", "upside down", "slant", "catalogue", "unmirrored", "padded", "thumbnails", "many"],
)
def test_images_are_turned_only_where_they_are_few_and_their_angle_says_nothing(classes, keys, why):
    write(classes)
    job = job_for(**{"data.turn": "auto"} | keys)
    assert why in job.chosen["data.turn"].reason
    assert job.trainer(None).batches.turn == ("keeps its class" in why)


def test_a_probe_sees_the_same_random_views_the_first_time():
    write(TEXTURES)
    job, start = job_for(), Path("start.safetensors")
    safetensors.torch.save_file(snapshot(build(job.spec).plain_state_dict()), start)
    shape = job.recipe.student.model_copy(update={"weights": str(start)})
    probe = Probe(job.data, network_for(job.data, job.spec.arch, shape), job.execution)

    def features():
        torch.manual_seed(0)
        return probe._features(lambda x: x * torch.rand_like(x))

    torch.testing.assert_close(features(), features())


@pytest.mark.slow
@pytest.mark.usefixtures("short_attacks")
def test_a_student_tells_day_from_night_only_because_auto_left_the_light_alone():
    write({"day": lambda x: x, "night": lambda x: x / 3}, count=60)
    Path("mine.yaml").write_text(yaml.safe_dump(RECIPE))
    assert "Chose data.light=false: brightness or colour" in cli("distill", "mine.yaml", "--out", "auto").stderr
    robustc.distill("mine.yaml", {"data.light": True}, "forced")
    auto, forced = (robustc.evaluate(run, attacks="fgsm")["clean"] for run in ("auto", "forced"))
    assert auto >= 95 and forced <= 80


def test_leaving_one_out_equals_fitting_without_it():
    torch.manual_seed(0)
    labels = torch.arange(30) % 3
    features = torch.randn(30, 4, dtype=torch.float64) + labels[:, None]
    others, width = features + torch.randn(30, 4), 2 * features.numpy().var(0).sum()
    kernel, asked = (np.exp(-(torch.cdist(each, features).numpy() ** 2) / width) for each in (features, others))
    expected, of_others = [], []
    for row in range(30):
        rest = np.arange(30) != row
        weights = np.linalg.solve(kernel[rest][:, rest] + _PENALTY * np.eye(29), np.eye(3)[labels[rest]])
        expected.append(bool((kernel[row, rest] @ weights).argmax() == labels[row]))
        of_others.append(bool((asked[row, rest] @ weights).argmax() == labels[row]))
    assert right_when_left_out([features], labels, [others]).tolist() == of_others != expected
    assert right_when_left_out([features], labels).tolist() == expected and 10 < sum(expected) < 30


def test_harm_is_found_in_two_classes_among_forty_and_not_in_chance():
    torch.manual_seed(0)
    labels, (before, after) = torch.arange(1000) % 40, torch.rand(2, 1000) < 0.9
    assert harmed(before, after, labels) is None
    after[labels < 2] = (torch.arange(50) // 2) % 3 == 0
    assert labels[harmed(before, after, labels)].unique().tolist() == [0, 1]


@pytest.mark.parametrize(("images", "gain", "size"), [(20, 0.05, 144), (20, 0, 112), (500, 0.05, 112)])
def test_more_pixels_are_taken_if_they_help_and_there_are_images_enough(monkeypatch, images, gain, size):
    write_scenes(Path("photos"), {"a": 20, "b": 20})
    weights = {name.removeprefix("backbone."): each for name, each in network(size=128).state_dict().items()}
    safetensors.torch.save_file(snapshot(weights), "start.safetensors")
    tried, accuracy_at = [], Probe.accuracy_at
    monkeypatch.setattr(choices, "_IMAGES_FOR_MORE_PIXELS", images)
    monkeypatch.setattr(Probe, "accuracy_at", lambda *given: tried.append(accuracy_at(*given)) or gain * len(tried))
    job = job_for(**{"data.image_size": 224, "student.input_size": "auto", "student.weights": "start.safetensors"})
    assert (job.recipe.student.input_size, job.spec.input_size, job.spec.antialias) == (size, size, size == 144)


@pytest.mark.parametrize(
    ("keys", "learned", "kept"),
    [
        ({}, 112, 144),
        ({"student.input_size": 224}, 176, 224),
        ({"student.input_size": 112}, 112, 112),
        ({"data.image_size": 128}, 112, 128),
        ({"data.image_size": 64}, 64, 64),
        ({"data.fit": "pad"}, 112, 112),
        ({"student": {"arch": "timm/test_vit", "input_size": "auto"}}, 112, 112),
    ],
)
def test_a_student_learns_at_fewer_pixels_only_where_crops_magnify_and_its_weights_allow(keys, learned, kept):
    write_scenes(Path("photos"), {"a": 20, "b": 20})
    job = job_for(**{"data.image_size": 224, "student.input_size": "auto", "train.input_size": "auto"} | keys)
    assert (job.trainer(None).learner.student.spec.input_size, job.spec.input_size) == (learned, kept)


def test_a_student_that_learned_small_has_the_weights_of_a_small_one_and_is_kept_large():
    write(STRIPES, count=20)
    keys = {"train.epochs": 1, "data.flip": False, "data.light": False}
    robustc.distill(RECIPE, keys | {"student.input_size": 32}, "small")
    robustc.distill(RECIPE, keys | {"student.input_size": 40, "train.input_size": 32}, "large")
    small, large = robustc.load("small"), robustc.load("large")
    torch.testing.assert_close(large.plain_state_dict(), small.plain_state_dict(), rtol=0, atol=0)
    assert (small.spec.input_size, large.spec.input_size) == (32, 40)
    vit = {"student": {"arch": "timm/test_vit", "input_size": 48}, "train.input_size": 32}
    with pytest.raises(robustc.InputError, match="cannot learn at 32 px and then run at 48"):
        job_for(**vit)


def test_the_length_grows_with_the_images_until_the_device_has_no_more_time(monkeypatch):
    monkeypatch.setattr(choices, "_FEWEST_IMAGES_SEEN", 1)
    keys = {"data.source": "sample", "train.epochs": "auto", "train.epoch_steps": 10}
    few, many = (job_for(**keys, **{"data.limit": limit}).images_seen for limit in (500, 2000))
    assert many == pytest.approx(4 * few, rel=0.01)
    monkeypatch.setattr(choices, "_ON_A_CPU", choices._Effort((), 26, 28**2 * 3 * 8000))
    assert job_for(**keys, **{"data.limit": 2000}).images_seen == 8000


@pytest.mark.gpu
def test_a_gpu_is_given_more_to_do(monkeypatch):
    monkeypatch.setattr(choices, "_FEWEST_IMAGES_SEEN", 1)
    write(STRIPES, count=400)
    on_cpu, on_gpu = (job_for(**{"train.epochs": "auto", "train.device": each}) for each in ("cpu", "cuda"))
    assert on_gpu.images_seen > 1.9 * on_cpu.images_seen and on_gpu.recipe.data.light


@pytest.mark.slow
def test_minutes_become_steps_and_a_resume_keeps_every_choice_on_a_machine_that_would_differ(monkeypatch):
    write(STRIPES, count=20)
    Path("mine.yaml").write_text(yaml.safe_dump(RECIPE))
    words = ["distill", "mine.yaml", "--set", "train.minutes=0.1"]
    monkeypatch.setattr(Training, "pace", lambda *_: Pace(step=0.5, validation=0.5, steps_per_epoch=2, steps=24))
    assert "Chose train.max_steps=7" in cli(*words, "--out", "whole").stderr
    with monkeypatch.context() as patch:
        stop_after(patch, 3)
        assert cli(*words, "--out", "broken").exit_code == 130
    monkeypatch.setattr(Training, "pace", lambda *_: Pace(step=0.1, validation=0.1, steps_per_epoch=2, steps=24))
    monkeypatch.setattr(Probe, "harm_of_levelling", lambda _: "it rounds differently")
    assert "train.max_steps was 7" in refused(*words[:3], "train.minutes=1", "--out", "broken", "--resume")
    assert cli(*words, "--out", "broken", "--resume").exit_code == 0
    assert_same_run("whole", "broken")
    robustc.distill("whole/recipe.yaml", out="again")
    assert_same_run("whole", "again")
    assert open_run("whole").metrics()[-1]["step"] == 7 and open_run("whole").manifest().model.levels


def test_minutes_are_timed_for_real_and_are_not_for_a_teacher():
    plan = robustc.distill("quickstart_road", TINY | {"train.minutes": 0.05, "train.max_steps": 10**6}, dry_run=True)
    assert plan["stages"][0]["steps"] == plan["chosen"]["train.max_steps"]["value"] < 10**6
    assert "only for the student" in refused("distill", "quickstart", "--set", "teacher.set.train.minutes=1")


@pytest.mark.slow
def test_a_run_from_before_data_light_resumes_without_it(monkeypatch):
    write(STRIPES, count=20)
    keys = {"data.light": False, "train.epochs": 2}
    robustc.distill(RECIPE, keys, "whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 1)
        robustc.distill(RECIPE, keys, "old")
    Path("old/recipe.yaml").write_text(Path("old/recipe.yaml").read_text().replace("  light: false\n", ""))
    robustc.distill("old/recipe.yaml", out="old", resume=True)
    assert_same_run("whole", "old")


def on_a_cpu(name, *overrides):
    return load_recipe(name, overrides, lambda _: True).recipe


def test_the_smaller_job_is_for_a_cpu_alone_and_yields_to_the_users_keys(caplog):
    full = load_recipe("vitb_to_mnv2").recipe.model_copy(update={"without_gpu": {}})
    assert load_recipe("vitb_to_mnv2", (), lambda _: False).recipe == full
    assert on_a_cpu("vitb_to_mnv2", "without_gpu=null") == full and "smaller job" not in caplog.text
    small = on_a_cpu("vitb_to_mnv2", "train.lr=0.5", "teacher.input_size=64", "without_gpu.train.batch_size=8")
    assert "smaller job" in caplog.text and "vit_base" in small.teacher.arch and not small.without_gpu
    assert (small.student.arch, small.method.name, small.threat) == ("mobilenetv2", "starship", full.threat)
    assert (small.train.lr, small.train.batch_size, small.attack.name) == (0.5, 8, "n_fgsm")
    Path("mine.yaml").write_text("extends: vitb_to_mnv2\ntrain: {epochs: 3}")
    assert (on_a_cpu("mine.yaml").train.epochs, on_a_cpu("mine.yaml").train.optimizer) == (3, "muon")
    Path("mine.yaml").write_text("extends: vitb_to_mnv2\nwithout_gpu: null")
    assert on_a_cpu("mine.yaml") == full
    assert on_a_cpu("vitb_to_mnv2", "teacher.set.train.epochs=1").teacher.recipe and "The full job runs" in caplog.text


def test_check_finds_a_mistake_in_the_smaller_job():
    Path("mine.yaml").write_text("extends: quickstart\nwithout_gpu: {train: {epoch: 1}}")
    for words in (["recipes", "check"], ["distill"]):
        assert "Did you mean 'epochs'" in refused(*words, "mine.yaml", "--set", "train.device=cpu")


@pytest.mark.slow
def test_the_named_recipe_takes_photos_on_a_cpu(no_report):
    safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), "vit.safetensors")
    write(STRIPES, count=10)
    keys = {"data.source": "photos", "train.device": "cpu", "train.max_steps": 1, "student.weights": None}
    keys |= {"teacher.arch": "timm/test_vit", "teacher.weights": "vit.safetensors", "student.width": 0.25}
    result = cli("distill", "recipes/vitb_to_mnv2.yaml", *sets(keys), "--json")
    manifest = open_run(json.loads(result.stdout)["run"]).manifest()
    assert "smaller job" in result.stderr and manifest.method == "starship" and manifest.model.levels


def test_a_job_of_over_a_day_says_so_first_even_if_its_network_is_tiny(monkeypatch):
    stop_after(monkeypatch, 3)
    keys = TINY | {"train.epochs": 10**7, "train.batch_size": 2, "natural_twin": False}
    monkeypatch.setattr(Training, "pace", lambda *_: Pace(step=0.01, validation=0, steps_per_epoch=128, steps=10**9))
    said = cli("distill", "quickstart_road", *sets(keys)).stderr
    assert said.index("Warning: This will take over a day") < said.index("Student: ")
