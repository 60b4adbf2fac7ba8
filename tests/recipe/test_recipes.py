import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from helpers import cli, cli_json, modules_imported_by, refused
from robustc import InputError
from robustc.recipe.load import load_recipe, to_yaml
from robustc.recipe.locate import shipped_recipes
from robustc.recipe.method_options import METHOD_OPTIONS
from robustc.recipe.problems import sections

CLEAN = """\
data: {source: sample}
threat: {norm: linf, eps: 8/255}
student: {arch: resnet18}
method: {name: pgd_at}
train:
  weight_decay: 0.0005
  epochs: 10
"""


def recipe_from(text, *overrides, encoding="utf-8"):
    Path("mine.yaml").write_bytes(text.encode(encoding))
    return load_recipe("mine.yaml", overrides).recipe


def problems_with(text, *overrides):
    with pytest.raises(InputError) as caught:
        recipe_from(text, *overrides)
    return str(caught.value)


@pytest.mark.parametrize("name", shipped_recipes())
def test_a_shipped_recipe_is_valid_and_survives_being_written_out(name):
    recipe = load_recipe(f"recipes/{name}.yaml", {"data.source": "sample"}).recipe
    assert recipe_from(to_yaml(recipe)) == recipe


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.0005", "5e-4"),
        ("0.0005", "'5E-4'"),
        ("8/255", "8 / 255"),
        ("8/255", "8./255."),
        ("10", "010"),
        ("10", "1e1"),
        ("resnet18", "ResNet-18"),
        ("pgd_at", "PGD-AT"),
        ("linf", "L_inf"),
        ("sample", "Sample"),
        ("\n", "\r\n"),
        ("data:", "\ufeffdata:"),
        ("data:", "---\nteacher:\nattack:\ndata:"),
        ("  epochs: 10", "  <<: {epochs: 10, weight_decay: 1}"),
    ],
)
def test_spellings_that_mean_the_same(old, new):
    assert recipe_from(CLEAN.replace(old, new)) == recipe_from(CLEAN)


def test_values_are_what_was_written():
    recipe = recipe_from(CLEAN, encoding="utf-16")
    assert (recipe.threat.eps, recipe.train.weight_decay, recipe.train.epochs) == (8 / 255, 5e-4, 10)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("8/255", "8", "Did you mean 8/255?"),
        ("8/255", "8/0", "not a number"),
        ("8/255", "nan", "threat.eps"),
        ("epochs: 10", "epochs: 10\n  epochs: 20", "line 8: 'epochs' is given twice"),
        ("epochs", "epoch", "train.epoch: is not a key. Did you mean 'epochs'?"),
        ("epochs: 10", "epochs:", "not left empty"),
        ("epochs: 10", "epochs: 2.5", "train.epochs"),
        ("  epochs", "epochs", "Did you mean 'train.epochs'?"),
        ("  epochs", "\tepochs", "spaces, not tabs"),
        ("data: {source: sample}", "seed:\xa01\ndata: {source: sample}", "no-break spaces"),
        ("data:", "```yaml\ndata:", "Remove the ``` lines"),
        ("epochs: 10", "learning_rate: 1", "Did you mean 'lr'?"),
        ("epochs: 10", "milestones: [75, 90]", "train.milestones"),
        ("arch: resnet18", "arch:resnet18", "space after the colon"),
        ("{arch: resnet18}", "resnet18", "Write it like 'student: {arch: resnet18}'"),
        ("resnet18", "resnet50", "timm/NAME"),
        ("resnet18", "'timm/hf-hub:someone/model'", "not a timm model name"),
        ("resnet18", "timm/resnet50, width: 0.5", "has no width"),
        ("resnet18", "wrn-27-10", "depth"),
        ("pgd_at", "starshp", "Did you mean 'starship'?"),
        ("pgd_at", "trades, gamma: 1", "method.gamma: is not an option of trades"),
        ("pgd_at", "starship", "starship learns from a teacher"),
        ("pgd_at}", "road}\nteacher: {recipe: teachers/quickstart}", "road trains without a teacher"),
        ("pgd_at}", "starship}\nteacher: {arch: wrn-28-10}", "needs 'weights'"),
        ("pgd_at}", "pgd_at}\nattack: {name: n_fgsm, steps: 10}", "takes one step"),
        ("pgd_at}", "pgd_at}\nattack: {step_size: 2}", "Did you mean 2/255?"),
        ("sample", "no/such/folder", "data.source: 'no/such/folder' was not found"),
        ("sample", "!!python/object/apply:os.getcwd []", "plain values only"),
    ],
)
def test_a_mistake_is_named_with_its_cure(old, new, message):
    assert message in problems_with(CLEAN.replace(old, new))


def test_all_problems_come_together_and_once():
    with pytest.raises(InputError) as caught:
        load_recipe("quickstart", ["train.epoch=2", "threat.eps=8", "data.source=gone", "teacher.set.train.lr=x"])
    heading, *lines = str(caught.value).splitlines()
    assert "4 problems" in heading
    keys = ["threat.eps", "train.epoch", "data.source", "in the teacher's recipe, train.lr"]
    assert [line.strip().split(":")[0] for line in lines] == keys


def test_an_empty_recipe_is_refused():
    assert "holds no" in problems_with("")


def test_the_teacher_takes_data_and_threat_from_the_student_unless_told_otherwise():
    overrides = ["threat.eps=4/255", "data.limit=99", "train.device=cpu", "teacher.set.train.max_steps=2"]
    plan = load_recipe("quickstart", overrides)
    teacher = plan.teacher.recipe
    assert (teacher.data, teacher.threat, teacher.train.device) == (plan.recipe.data, plan.recipe.threat, "cpu")
    assert (teacher.train.max_steps, plan.recipe.train.max_steps) == (2, None)
    assert load_recipe("quickstart", [*overrides, "teacher.set.data.limit=7"]).teacher.recipe.data.limit == 7


def test_naming_another_teacher_or_attack_replaces_the_old_one(tmp_path):
    plan = load_recipe("quickstart", {"teacher": {"run": tmp_path}, "attack.name": "n_fgsm"})
    assert (plan.teacher, plan.recipe.teacher.recipe, plan.recipe.teacher.run) == (None, None, str(tmp_path))
    assert (plan.recipe.attack.steps, plan.recipe.attack.step_size) == (1, None)


@pytest.mark.parametrize("folder", ["2024", "no", "photos #2", "a=b", "[x]", "été"])
def test_a_path_given_with_set_is_taken_as_typed(tmp_path, folder):
    Path(folder).mkdir()
    assert recipe_from(CLEAN, f"data.source={folder}").data.source == str(tmp_path / folder)


def test_a_relative_path_is_beside_the_recipe_or_in_the_working_directory_but_not_both(tmp_path, monkeypatch):
    Path("project/photos").mkdir(parents=True)
    Path("project/r.yaml").write_text(CLEAN.replace("sample", "photos"))
    assert load_recipe("project/r.yaml").recipe.data.source == str(tmp_path / "project/photos")
    Path("photos").mkdir()
    with pytest.raises(InputError, match="could mean"):
        load_recipe("project/r.yaml")
    Path("project/photos").rmdir()
    assert load_recipe("project/r.yaml").recipe.data.source == str(tmp_path / "photos")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert recipe_from(CLEAN.replace("sample", "~/photos")).data.source == str(tmp_path / "photos")


KEYS = ["seed", *sections(), *(f"{name}.{key}" for name, model in sections().items() for key in model.model_fields)]
VALUES = st.sampled_from(["null", "[]", "{}", "{a: 1}", "-1", "1e999", "true", "0", "x" * 300, "'\0'"]) | st.text(
    max_size=9
)


@given(st.lists(st.tuples(st.sampled_from(KEYS), VALUES), min_size=1, max_size=3))
def test_any_override_gives_a_recipe_that_can_be_saved_or_a_refusal(changes):
    try:
        recipe = load_recipe("quickstart", [f"{key}={value}" for key, value in changes]).recipe
    except InputError as error:
        assert len(str(error)) < 3000
    else:
        assert type(recipe).model_validate(yaml.safe_load(to_yaml(recipe))) == recipe


def test_list_show_copy_and_check():
    assert {"quickstart", "quickstart_road", "cifar10_cpu"} <= {row["name"] for row in cli_json("recipes", "list")}
    assert cli("recipes", "copy", "quickstart", "mine.yaml").exit_code == 0
    assert cli("recipes", "show", "quickstart").stdout == Path("mine.yaml").read_text()
    assert "already exists" in refused("recipes", "copy", "quickstart_road", "mine.yaml")
    assert cli_json("recipes", "check", "mine.yaml")["recipe"]["method"]["gram_weight"] == 2
    assert "Did you mean 'quickstart'?" in refused("recipes", "check", "quikstart")


@pytest.mark.parametrize("words", [["--help"], ["distill", "--help"], ["recipes", "check", "quickstart"]])
def test_light_commands_load_nothing_heavy(words):
    modules, printed = modules_imported_by(*words)
    assert "typer" in modules and printed
    assert not modules & {"torch", "numpy", "matplotlib"}


def test_the_manual_names_every_key():
    docs = Path(__file__).parents[2] / "docs"
    manual = (docs / "recipes.md").read_text() + (docs / "methods.md").read_text()
    models = [*sections().values(), *METHOD_OPTIONS.values()]
    missing = {key for model in models for key in model.model_fields if f"{key}`" not in manual}
    assert not missing


def test_another_architecture_sheds_only_what_cannot_suit_it():
    assert load_recipe("quickstart", ["student.arch=timm/resnet50"]).recipe.student.width == 1
    assert load_recipe("quickstart", ["student.arch=mobilenetv2"]).recipe.student.width == 0.125
    smaller = load_recipe("teachers/vitb_atprm", ["student.arch=timm/vit_small_patch16_224"]).recipe.student
    assert (smaller.weights, smaller.patch_size) == ("timm", 4)


def test_a_path_set_for_the_teacher_is_read_beside_the_recipe_that_sets_it(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/start.pt").touch()
    teacher = "teacher: {recipe: teachers/quickstart, set: {student.weights: start.pt}}"
    (tmp_path / "project/r.yaml").write_text(CLEAN.replace("pgd_at", "starship") + teacher)
    assert load_recipe("project/r.yaml").teacher.recipe.student.weights == str(tmp_path / "project/start.pt")


def test_linked_weights_keep_their_name(tmp_path):
    (tmp_path / "blob").touch()
    (tmp_path / "model.safetensors").symlink_to("blob")
    recipe = recipe_from(CLEAN.replace("arch: resnet18", "arch: resnet18, weights: model.safetensors"))
    assert recipe.student.weights == str(tmp_path / "model.safetensors")


def test_a_recipe_extends_another_whose_paths_stay_its_own(tmp_path):
    (tmp_path / "shared/photos").mkdir(parents=True)
    (tmp_path / "shared/base.yaml").write_text(CLEAN.replace("sample", "photos").replace("pgd_at", "hat, gamma: 2"))
    recipe = recipe_from("extends: shared/base.yaml\ntrain: {epochs: 3}\nthreat:\n", "seed=2")
    assert (recipe.train.epochs, recipe.train.weight_decay, recipe.method.gamma, recipe.seed) == (3, 5e-4, 2, 2)
    assert recipe.data.source == str(tmp_path / "shared/photos")
    assert recipe_from("extends: shared/base\nmethod: {name: trades}").method.beta == 6
    assert recipe_from("extends: quickstart\nmethod: {name: road}\nteacher: null").teacher is None


def test_a_file_named_like_a_shipped_recipe_extends_it_and_does_not_change_the_shipped_ones():
    Path("road_resnet18.yaml").write_text("extends: road_resnet18\ntrain: {epochs: 1}")
    assert load_recipe("road_resnet18.yaml").recipe.train.lr == 0.01
    assert load_recipe("papers/road_mnv2").recipe.train.epochs == 120


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: mine", "in a circle"),
        ("extends: [a, b]", "one recipe"),
        ("extends: quikstart", "Did you mean 'quickstart'?"),
        ("extends: quickstart\ntrain: {epoch: 1}", "Did you mean 'epochs'?"),
        ("extends: cifar10_cpu\ntrain: {label_smoothing: 0.1}", "starship has no labels"),
        (CLEAN + "  igdm: 1", "train.igdm learns from a teacher"),
        (CLEAN.replace("pgd_at", "pgd_at, label_smoothing: 0.1"), "Did you mean 'train.label_smoothing'?"),
        (CLEAN.replace("pgd_at", "mart, gamma: 1"), "not an option of mart"),
    ],
)
def test_what_cannot_be_extended_or_combined_is_refused(text, message):
    assert message in problems_with(text)


def test_another_method_sheds_options_that_are_not_its_own():
    assert load_recipe("teachers/vitb_atprm", ["method.name=pgd_at"]).recipe.method.name == "pgd_at"
    assert recipe_from(CLEAN.replace("pgd_at", "trades, beta: 2"), "method.name=mart").method.beta == 2
    assert recipe_from(CLEAN.replace("name: pgd_at", "beta: 3"), "method.name=mart").method.beta == 3
    assert load_recipe("photos", ["attack.name=n_fgsm"]).recipe.attack.warmup == 0.3


@given(
    st.integers(1, 254),
    st.floats(1e-8, 1),
    st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]), max_size=12),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_value_in_the_file_and_the_same_one_given_with_set_mean_what_was_typed(
    levels, rate, words, newline, encoding
):
    quoted = json.dumps(words, ensure_ascii=False)
    text = CLEAN.replace("8/255", f"{levels}/255").replace("0.0005", f"{rate:.17e}") + f"description: {quoted}\n"
    written = recipe_from(text.replace("\n", newline), encoding=encoding)
    assert (written.threat.eps, written.train.weight_decay, written.description) == (levels / 255, rate, words.strip())
    assert written == recipe_from(
        CLEAN, f"threat.eps={levels / 255}", f"train.weight_decay={rate}", f"description={quoted}"
    )


def test_the_shell_completes_commands():
    asking = {"_ROBUSTC_COMPLETE": "complete_bash", "COMP_WORDS": "robustc di", "COMP_CWORD": "1"}
    done = subprocess.run([sys.executable, "-m", "robustc"], env=os.environ | asking, capture_output=True, text=True)
    assert done.stdout.split() == ["distill"]


def test_text_that_the_terminal_cannot_show_is_escaped():
    words = [sys.executable, "-m", "robustc", "recipes", "show", "quickstart", "--set", "description=été"]
    done = subprocess.run(words, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, text=True)
    assert done.stdout.startswith(r"description: \xe9t\xe9")


def test_an_override_has_the_size_limit_of_a_file():
    with pytest.raises(InputError, match=r"--set seed is over 100 kB"):
        load_recipe("quickstart", ["seed=" + "x" * 100_001])
