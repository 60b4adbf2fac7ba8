"""Any torch module, with images from a program."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import ModelCard
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import robustc
from robustc import InputError
from robustc.cores import usable_cores
from robustc.evaluation import evaluate

KNOWN = {"mean": [0.5], "std": [0.5], "eps": 0.15}
BRIEFLY = KNOWN | {"attacks": "pgd-10"}


class Then(nn.Module):
    def __init__(self, model, before=lambda x: x, after=lambda y: y):
        super().__init__()
        self.model, self.before, self.after = model, before, after

    def forward(self, x):
        return self.after(self.model(self.before(x)))


@pytest.mark.usefixtures("short_attacks")
def test_every_way_to_give_the_images_gives_the_models_own_accuracy(mine):
    x, labels, levels = mine.x, mine.labels, (mine.x * 255).round().byte()
    pictures = [(Image.fromarray(image[0].numpy()), int(label)) for image, label in zip(levels, labels, strict=True)]
    for data in (
        (x, labels),
        (x.double().numpy().transpose(0, 2, 3, 1), labels.tolist()),
        (levels[:, 0].numpy(), labels.numpy()),
        (levels.float(), labels),
        DataLoader(TensorDataset((x - 0.5) / 0.5, labels)),  # normalised already
        pictures,
    ):
        assert robustc.evaluate(mine.model, data=data, **KNOWN | {"attacks": "fgsm"})["clean"] == mine.clean > 60


def test_the_module_is_measured_in_eval_mode_and_left_as_it_was(mine):
    mine.model.train()[0].eval()
    before = {name: tensor.clone() for name, tensor in mine.model.state_dict().items()}
    mine.model.zero_grad()
    with torch.inference_mode():
        report = robustc.evaluate(mine.model, data=(mine.x, mine.labels), **BRIEFLY)
    assert report["clean"] == mine.clean and report["robust"] < 5 and "command" not in report
    assert [layer.training for layer in mine.model] == [False] + [True] * 6
    torch.testing.assert_close(mine.model.state_dict(), before, rtol=0, atol=0)
    assert all(each.requires_grad and each.grad is None for each in mine.model.parameters())


def test_probabilities_are_no_more_robust_than_logits(mine):
    def measured(after):
        return robustc.evaluate(Then(mine.model, after=after), data=(mine.x, mine.labels), **BRIEFLY | {"eps": 0.05})

    plain, sure = measured(lambda y: {"logits": y}), measured(lambda y: (3 * y).softmax(1))
    assert sure["clean"] == plain["clean"] and sure["robust"] <= plain["robust"] + 2 < plain["clean"]
    assert any("probabilities" in line for line in sure["assumed"])


@pytest.mark.parametrize("after", [lambda y: y[:, 1:2] - y[:, :1], lambda y: (y[:, 1:2] - y[:, :1]).sigmoid()])
def test_one_output_is_two_classes(mine, after):
    x, labels = mine.x[mine.labels < 2], mine.labels[mine.labels < 2]
    expected = 100 * (mine.model(2 * x - 1)[:, :2].argmax(1) == labels).float().mean().item()
    report = robustc.evaluate(Then(mine.model, after=after), data=(x, labels), **BRIEFLY | {"eps": 0.5})
    assert report["clean"] == pytest.approx(expected, abs=0.01) and report["robust"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("before", [lambda x: (x * 64).round() / 64, lambda x: torch.from_numpy(x.detach().numpy())])
def test_a_model_without_gradients_does_not_look_robust(mine, before):
    data = mine.x[:30], mine.labels[:30]
    report = robustc.evaluate(
        Then(mine.model, before), data=data, suite="quick", min_robust=1e-9, **KNOWN | {"eps": 0.25}
    )
    assert (report["suite"], list(report["attacks"])) == ("black-box", ["transfer-mim", "square-1000"])
    assert report["attacks"]["transfer-mim"] < report["clean"] and report["robust"] < 5
    assert "Only black-box attacks ran" in report["warnings"][0] and "doubtful" in report["problems"][0]
    with pytest.raises(InputError, match="no gradients"):
        robustc.evaluate(Then(mine.model, before), data=data, **BRIEFLY)


def test_files_have_their_normalisation_found_and_arrays_have_it_pointed_out(mine, folder):
    wants_255 = Then(mine.model, before=lambda x: x / 127.5 - 1)
    found = robustc.evaluate(wants_255, data=folder, classes=mine.classes, attacks="fgsm")
    assert found["clean"] == mine.clean and any(
        "given pixels from 0 to 255, which gets" in it for it in found["assumed"]
    )
    as_given = robustc.evaluate(wants_255, data=(mine.x, mine.labels), attacks="fgsm")
    assert as_given["clean"] < 30 and "from 0 to 255" in as_given["warnings"][0]
    inside = robustc.evaluate(Then(mine.model, lambda x: 2 * x - 1), data=folder, classes=mine.classes, attacks="fgsm")
    assert inside["clean"] == mine.clean and any("given pixels from 0 to 1." in line for line in inside["assumed"])


def test_a_wrong_class_order_is_named_as_the_likely_cause(mine, folder):
    report = robustc.evaluate(mine.model, data=folder, **BRIEFLY)
    assert report["clean"] < 40 and "likely cause is the class order" in report["warnings"][0]
    blind = robustc.evaluate(mine.model, data=(mine.x, mine.labels), attacks="fgsm", mean=[-200], std=[1])
    assert "near chance. The likely cause is the preprocessing" in blind["warnings"][0]
    assert any("in this order: Ankle boot, Bag" in line for line in report["assumed"])


def test_the_model_card_is_one_that_the_hub_reads_and_names_stay_text(mine):
    names = [f"<b>{number}</b>|[x](y)" for number in range(10)]
    report = robustc.evaluate(mine.model, data=(mine.x, mine.labels), classes=names, out="out", suite="quick", **KNOWN)
    card = ModelCard.load("out/MODEL_CARD.md")
    assert [result.metric_value for result in card.data.eval_results] == [report["clean"], report["robust"]]
    assert "<b>" not in card.text and r"\<b\>0\</b\>\|\[x\](y)" in card.text
    assert "{:.1f} to {:.1f}".format(*report["clean_interval"]) in card.text and report["weights_sha256"] in card.text
    assert "Patches and stickers" in card.text and "<b>0" not in Path(report["page"]).read_text()


def test_what_cannot_be_measured_is_refused_with_its_cure(mine, monkeypatch):
    monkeypatch.setattr(evaluate, "run_suite", None)
    good = mine.x, mine.labels
    for data, keys, message in (
        (None, {}, "--data"),
        (mine.x, {}, "a pair"),
        ({"x": mine.x}, {}, "a pair"),
        ((mine.x * 9 - 4, mine.labels), {}, "look normalised"),
        ((mine.x.flatten(1), mine.labels), {}, "NCHW or NHWC"),
        ((mine.x, mine.labels[:5]), {}, "one number for each"),
        ((mine.x, mine.labels + 5), {}, "only 10 outputs"),
        ((mine.x[..., :20], mine.labels), {}, "does not run on images"),
        (good, {"mean": "0.5"}, "together"),
        (good, {"mean": "0,5", "std": "1"}, "one number or three"),
        (good, {"classes": "a,b"}, "has 2 names"),
        (good, {"classes": "names.txt"}, "neither a file"),
        (good, {"patch_size": 5, "attacks": "patch"}, "Did you mean 0.05"),
        (good, {"patch_size": 0.1}, "goes with --attack patch"),
        (good, {"min_clean": 101}, "percentage"),
    ):
        with pytest.raises(InputError, match=message):
            robustc.evaluate(mine.model, data=data, **keys)


def test_a_wrong_type_is_named():
    for call, message in (
        (lambda: robustc.evaluate({"fc.weight": 1}), "model takes path . Module . None, not dict"),
        (lambda: robustc.evaluate(limit="ten"), "limit takes int . None, not str"),
        (lambda: robustc.load(3), "run takes path . None, not int"),
        (lambda: robustc.export(nn.Identity()), "not Identity"),
        (lambda: robustc.compare("runs/a"), "runs takes Sequence"),
        (lambda: robustc.compare(Path().glob("*.run")), "Give a list of run folders"),
        (lambda: robustc.evaluate("nowhere", limit=np.int64(1), eps=np.float32(0.1)), "nowhere was not found"),
        (lambda: robustc.predict("run", [1.5]), "not list of float"),
        (lambda: robustc.distill(None), "not NoneType"),
        (lambda: robustc.distill({"extends": "quickstart", "train": {"epoch": 1}}), "Did you mean 'epochs'"),
    ):
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.slow
@pytest.mark.usefixtures("short_attacks")
def test_a_runs_student_says_what_it_is_and_arrays_serve_for_it_too(natural_run, mine):
    student = robustc.load(natural_run)
    assert (student.classes, student.image_size, student.threat) == (mine.classes, 28, {"norm": "linf", "eps": 0.1})
    both = [robustc.evaluate(model, data=(mine.x, mine.labels), attacks="fgsm") for model in (student, natural_run)]
    assert [both[0][key] for key in ("clean", "robust", "eps")] == [both[1][key] for key in ("clean", "robust", "eps")]
    levels = (mine.x[:, 0] * 255).round().numpy().astype(np.uint8)
    said = [row["label"] for row in robustc.predict(natural_run, [levels[0], Image.fromarray(levels[1])])]
    assert said == [mine.classes[row] for row in student(mine.x[:2]).argmax(1)]


HOST = """
import json, logging, os, random, sys
import numpy as np, torch
torch.set_num_threads(3)
def state():
    generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    logs = logging.root.level, len(logging.root.handlers), logging.root.manager.disable
    return torch.get_num_threads(), torch.is_grad_enabled(), logs, hash(str(generators))
model, data = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 2)), (torch.rand(4, 3, 8, 8), [0, 1, 0, 1])
states = [state()]
import robustc
states.append(state())
robustc.evaluate(model, data=data, attacks="pgd-2", corruptions=True)
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
os.environ.pop("OMP_NUM_THREADS", None)
from robustc.onnx_runtime import session_options
print(json.dumps([[*states, state()], session_options(False).intra_op_num_threads]))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="sets the process's affinity")
def test_a_host_program_keeps_its_threads_logging_and_randomness_and_limits_our_runtimes(monkeypatch):
    done = subprocess.run([sys.executable, "-c", HOST], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (before, imported, used), threads = json.loads(done.stdout)
    assert before == imported == used and threads == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert usable_cores() == 1
