"""Levelling inside the model, light in training, and the report's figures in other light."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ImageOps

import robustc
from helpers import CPU, cli, learner, network, sample_pixels, scene, sets, take_steps, write_scenes
from robustc.attacks.light import LIGHTS, in_light
from robustc.attacks.threat import input_gradient
from robustc.data.augment import relit
from robustc.data.batches import Images, as_pixels
from robustc.networks.classifier import levelled
from robustc.networks.onnx_graph import TorchGraph
from robustc.train.execution import Execution
from robustc.train.step import Learner
from robustc_export.int8 import quantise
from robustc_export.targets import TARGETS
from robustc_export.targets.base import Int8, Source
from robustc_export.to_onnx import to_onnx


def pixels(images):
    return as_pixels(torch.from_numpy(np.stack([np.atleast_3d(np.asarray(each)) for each in images]))).contiguous()


def scenes(count=8, side=32, mode="RGB"):
    return pixels(scene(seed, (side, side)).convert(mode) for seed in range(count))


def test_the_lights_are_as_documented():
    x = torch.tensor([[200, 100, 40], [0, 20, 120]]).T.view(1, 3, 1, 2) / 255
    expected = {
        "half": [[100, 50, 20], [0, 10, 60]],
        "quarter": [[50, 25, 10], [0, 5, 30]],
        "double": [[255, 200, 80], [0, 40, 240]],
        "warm": [[200, 85, 26], [0, 17, 78]],
        "cool": [[130, 85, 40], [0, 17, 120]],
        "flat": [[140, 90, 60], [40, 50, 100]],
    }
    assert {name: (255 * in_light(x, name))[0, :, 0].T.round().tolist() for name in LIGHTS} == expected


def test_levelling_is_pillows_autocontrast_for_grey_and_undoes_light_that_clips_nothing():
    grey = scene(0).convert("L").point(lambda level: 40 + level // 2)
    torch.testing.assert_close(levelled(pixels([grey])), pixels([ImageOps.autocontrast(grey)]), atol=1 / 255, rtol=0)
    x = scenes()
    x -= x.amin((2, 3), keepdim=True)
    for name in ("half", "quarter", "warm", "cool", "flat"):
        torch.testing.assert_close(levelled(LIGHTS[name](x)), levelled(x))
    faint = levelled(x.mean((2, 3), keepdim=True).lerp(x, 0.1))
    assert (faint.amax((2, 3)) - faint.amin((2, 3))).min() > 0.79


@pytest.mark.parametrize("level", [0, 0.5, 1])
def test_a_blank_image_has_finite_levels_and_gradients(level):
    x = torch.full((1, 3, 4, 4), float(level))
    assert (
        levelled(x).isfinite().all() and input_gradient(lambda each: levelled(each).sum((1, 2, 3)), x).isfinite().all()
    )


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_training_light_leaves_half_the_images_alone_and_the_rest_within_the_scale(mode):
    torch.manual_seed(0)
    x = scenes(1, mode=mode).repeat(600, 1, 1, 1)
    lit = relit(x)
    same = (lit - x).abs().amax((1, 2, 3)) < 1e-6
    assert lit.min() >= 0 and lit.max() <= 1 and same.float().mean() == pytest.approx(0.5 + (mode == "L") / 6, abs=0.06)
    assert lit.mean((1, 2, 3)).min() < 0.8 * x.mean() and lit.mean((1, 2, 3)).max() > 1.5 * x.mean()


@pytest.mark.parametrize(("norm", "side"), [("linf", 8), ("l2", 16)])
def test_training_attacks_the_shrunken_image_only_where_the_budget_means_the_same(norm, side):
    recipe = learner("pgd_at", plain := Execution(CPU, False), threat={"norm": norm})[0].recipe
    made = Learner(recipe, network(input_size=8), None, labels := torch.arange(8) % 5, plain)
    batch, x_adv = made.craft(Images(scenes(side=16), labels, torch.arange(8)), torch.zeros(()), torch.zeros(()))
    assert x_adv.shape[2] == side and 0 < made.threat.length(x_adv - batch.x).max() <= 1.001 * made.threat.eps


@pytest.mark.gpu
def test_a_levelling_student_trains_on_a_gpu():
    made = learner("pgd_at", Execution(torch.device("cuda", 0), True))[0]
    made.student.spec.levels = True
    assert all(term.isfinite() for term in take_steps(made).values())


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "input_size"), [("RGB", 24), ("L", 32)])
def test_every_target_levels_as_torch_does_and_is_attacked_through_it(mode, input_size):
    x = scenes(16, mode=mode)
    model = network(size=32, input_size=input_size, channels=x.shape[1])
    model.spec.levels, model.spec.antialias = True, input_size < 32
    graph, dim = to_onnx(model), torch.cat([x, in_light(x, "quarter"), in_light(x, "flat")])
    expected, int8 = model(dim).detach().numpy(), Int8(x.numpy(), (), False, quantise(graph, x.numpy()))
    gradient = input_gradient(lambda each: model(each)[:, 0], dim).flatten(1)
    about = {"classes": json.dumps(list("abcde")), "image_size": "32", "channels": str(x.shape[1])}
    for target in map(TARGETS.get, ("onnx", "openvino", "litert")):
        for precision, tolerance in (("fp32", 1e-4), ("int8", 0.15)):
            source = Source(precision, graph, about | {"precision": precision}, int8 if precision == "int8" else None)
            target.write(source, path := Path(target.file_name(precision)))
            rebuilt = TorchGraph(target.graph(path), CPU)
            for logits in (target.open(path).logits(dim.numpy()), rebuilt(dim)):
                np.testing.assert_allclose(logits, expected, atol=tolerance * np.ptp(expected))
            own = input_gradient(lambda each, net=rebuilt: net(each)[:, 0], dim).flatten(1)
            assert torch.cosine_similarity(own, gradient).mean() > {"fp32": 0.999, "int8": 0.7}[precision]


@pytest.mark.slow
def test_the_report_gives_each_light_and_says_when_the_model_falls(robust_run):
    report, student = robustc.evaluate(robust_run, attacks="fgsm", limit=60, teacher="skip"), robustc.load(robust_run)
    x, labels = sample_pixels(60)
    right = (student((x * 255 / 4).round() / 255).argmax(1) == labels).float().mean()
    assert report["light"]["quarter"] == pytest.approx(100 * right.item(), abs=0.01)
    assert list(report["light"]) == list(report["baseline"]["light"]) == list(LIGHTS)
    assert f"falls to {min(report['light'].values()):.1f}%" in Path(report["page"]).read_text()
    assert "| A quarter of the light |" in (robust_run / "MODEL_CARD.md").read_text()


@pytest.mark.slow
def test_a_levelling_student_gives_the_same_answers_however_it_is_opened(caplog):
    write_scenes(Path("photos"), {"train/a": 10, "train/b": 10, "test/a": 10, "test/b": 10})
    keys = {"data.source": "photos", "data.image_size": 40, "train.max_steps": 8, "train.batch_size": 8}
    keys |= {"student.width": 0.125, "student.weights": None, "evaluate.limit": 2}
    assert "Clean, in other light: half" in cli("distill", "harden", *sets(keys), "--out", "run").stdout
    assert "data.light=true" in Path("run/report.html").read_text()
    reports = [robustc.evaluate(it, data="photos", attacks="fgsm") for it in ("run", "run/student.safetensors")]
    assert reports[0]["diagnostics"]["calibration"]["clean"] == reports[1]["diagnostics"]["calibration"]["clean"]
    assert reports[0]["light"]["half"] == pytest.approx(reports[0]["clean"], abs=5)
    robustc.load("run").plain_state_dict()
    assert "stretched" in caplog.text


def test_the_manuals_levelling_is_the_models():
    page = (Path(__file__).parents[2] / "docs/light.md").read_text()
    exec(page.partition("```python")[2].partition("```")[0], names := {})
    x = torch.cat([in_light(pixels([scene(0), scene(1)]), name) for name in LIGHTS])
    torch.testing.assert_close(names["levelled"](x), levelled(x))
