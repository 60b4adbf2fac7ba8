import copy
import functools
import gc
import shutil
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path

import pytest
import safetensors.torch
import torch
from filelock import FileLock
from hypothesis import settings

import robustc
from helpers import LEARNING, shorten_attacks
from pretend_gpu import pretend_gpus
from robustc.attacks.catalog import Attack
from robustc.data.sources import public
from robustc.evaluation import cache
from robustc.pipeline import final_stages
from robustc.runs import Run
from robustc_export import export, exporter, timing

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--pretend-gpu", action="store_true", help="run only the gpu tests, on a pretend GPU")
    parser.addoption("--sweeps", action="store_true", help="also run the exhaustive sweeps, as before a release")


def share_out(items):
    """A worker takes a whole file, or all of the demo's. The quick files come last, so the workers end together."""
    groups = defaultdict(list)
    for item in items:
        group = "demo" if item.path.parent.name == "demo" else item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))
        groups[group].append(item)

    def place(group):
        waits = any("train_once" in item.fixturenames for item in groups[group])
        quick = not waits and not any(item.get_closest_marker("slow") for item in groups[group])
        # While the demo's worker trains the shared runs, the other takes files that need not wait for them.
        return quick, group != "demo", waits

    items[:] = [item for group in sorted(groups, key=place) for item in groups[group]]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    def wanted(item):
        marks = {mark.name for mark in item.iter_markers()}
        if config.option.pretend_gpu:
            return "gpu" in marks and "real_gpu" not in marks
        return config.option.sweeps or "sweep" not in marks

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)
    if hasattr(config, "workerinput"):
        share_out(items)
    if not config.option.pretend_gpu and not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all that torch and the runtimes have imported


def pytest_terminal_summary(terminalreporter, config):
    if config.option.pretend_gpu:
        terminalreporter.write_sep("=", "on a PRETEND GPU: none of these tests ran on a real one")


@pytest.fixture(autouse=True)
def pretend_gpu(request):
    with pretend_gpus() if request.config.option.pretend_gpu else nullcontext():
        yield


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROBUSTC_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        yield


@pytest.fixture(scope="session", autouse=True)
def quick_exports():
    """Many tests export the same student. PyTorch traces it once, and its files are timed briefly."""
    traced, to_onnx = {}, export.to_onnx

    def once(student, half=False):
        key = (
            half,
            repr(student.spec),
            hash(safetensors.torch.save({k: v.contiguous() for k, v in student.state_dict().items()})),
        )
        if key not in traced:
            traced[key] = to_onnx(student, half)
        return copy.deepcopy(traced[key])

    with pytest.MonkeyPatch.context() as patch:
        for module in (export, exporter):
            patch.setattr(module, "to_onnx", once)
        for name in ("_SECONDS_PER_TURN", "_SETTLE_SECONDS"):
            patch.setattr(timing, name, 0.002)
        yield


@pytest.fixture(scope="session", autouse=True)
def sample_unpacked_once():
    unpacked = functools.cache(public.read_archive)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(public, "read_archive", lambda path: copy.deepcopy(unpacked(path)))
        yield


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def train_once(request, tmp_path_factory, own_cache):
    """A small run on real images for each method, trained when first asked for. Tests must not change it."""
    base = tmp_path_factory.getbasetemp()
    root = (base.parent if hasattr(request.config, "workerinput") else base) / "trained"  # shared between workers
    shortened = (Attack, "run"), (cache, "_attack_code"), (final_stages, "evaluate_new_run")  # by the test that asks
    real = [(owner, name, getattr(owner, name)) for owner, name in shortened]

    def trained(method):
        with FileLock(root / f"{method}.lock"), pytest.MonkeyPatch.context() as patch:
            if Run(root / method).finished:
                return root / method
            for original in real:
                patch.setattr(*original)
            overrides = LEARNING | {"method.name": method, "train.lr": 0.02 if method == "road" else 0.08}
            overrides["natural_twin"] = method == "starship"
            if "starship" in method:
                overrides["teacher.run"] = trained("pgd_at")
            return Path(robustc.distill("quickstart_road", overrides, root / method)["run"])

    return trained


@pytest.fixture
def no_report(monkeypatch):
    """Skips the closing evaluation, which takes longer than these runs' training."""
    monkeypatch.setattr(final_stages, "evaluate_new_run", lambda run, *_: run.report_file.write_text("{}"))


@pytest.fixture
def short_attacks(monkeypatch):
    shorten_attacks(monkeypatch)


@pytest.fixture
def robust_run(train_once, tmp_path):
    """A copy, free to change, of a STARSHIP student with a teacher."""
    return Path(shutil.copytree(train_once("starship"), tmp_path / "robust"))


@pytest.fixture
def natural_run(train_once, tmp_path):
    return Path(shutil.copytree(train_once("natural"), tmp_path / "natural"))
