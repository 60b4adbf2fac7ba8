"""The steps, in the order that we most need their answers, and their sizes from the speeds measured so far."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from campaign.state import State

TESTS = Path(__file__).resolve().parents[2] / "tests"

# The students are MobileNetV2s, so that all four fit in the archive. Under PGD-3 they get three times the epochs.
_STUDENT = ("student.arch=mobilenetv2", "attack.steps=3")
_STATISTICS = ("covariance", "gram", "within", "head")
RUNS = {
    "teacher": ("cifar10_gpu",),
    "starship": ("papers/starship", *_STUDENT),
    "predictions": ("papers/starship", *_STUDENT, *(f"method.{term}_weight=0" for term in _STATISTICS)),
    "road": ("road_resnet18", *_STUDENT, "train.schedule=one_cycle", "train.lr=0.03"),
    "pgd_at": ("teachers/resnet18", *_STUDENT, "method.name=pgd_at"),
}
_DISTILLED = ("starship", "predictions")
_TINY = (
    *("student.width=0.125", "student.stem_stride=4", "data.limit=64", "data.val_size=8"),
    *("train.batch_size=16", "train.lr=0.001"),
)

# Forward passes for each image, with a backward pass as one and half of the images soon fooled.
_PASSES = {"standard": 1000, "full": 4400, "trades": 27}
_WITHOUT_TF32 = 0.5  # attacks run in true fp32, at about this share of the plain path's speed
_SHARE_OF_BUDGET = {"standard": 0.03, "full": 0.06}
_IMAGES_UNMEASURED, _PILOT_EPOCHS = 500, 2


@dataclass(frozen=True)
class Step:
    name: str
    purpose: str
    words: Callable[[], list[str]]  # after `python -m`; asking for them fixes the step's size
    seconds: float  # what it should take on an H100
    needs: tuple[str, ...] = ()
    needs_data: bool = False
    resumes: bool = False
    by_default: bool = True
    patience: float = 60  # how long it may stand still


@dataclass(frozen=True)
class LoadedRecipe:
    state: State
    out: Path
    data: str
    budget: float  # in seconds

    def steps(self) -> list[Step]:
        vit = "timm/test_vit" if self.state.rehearsal else "timm/vit_base_patch16_224"
        distilling = f"--student mobilenetv2 --method starship --teacher {vit} --patch-size 4"
        return [
            Step("check", "A step trains, and is captured as a CUDA graph", self._check, 30),
            self._bench("resnet18", "Plain against tuned, on ResNet-18", "--student resnet18"),
            self._bench("mobilenetv2", "Plain against tuned, on MobileNetV2", "--student mobilenetv2"),
            self._pilot("teacher"),
            self._training("teacher", "A ResNet-18, by single-step adversarial training"),
            self._autoattack("teacher"),
            self._pilot("starship"),
            self._training("starship", "A MobileNetV2, by STARSHIP from that teacher"),
            self._autoattack("starship"),
            self._training("predictions", "The same, without STARSHIP's statistics"),
            self._pilot("road"),
            self._training("road", "A MobileNetV2 by ROAD, in the same time"),
            self._pilot("pgd_at"),
            self._training("pgd_at", "A MobileNetV2 by PGD-AT, in the same time"),
            Step("tests", "The gpu tests that also run on the pretend GPU", partial(self._tests, False), 90),
            Step("long-tests", "The gpu tests that need a real one", partial(self._tests, True), 90),
            self._bench("vitb", "Plain against tuned, with a ViT-B teacher", distilling, extra=True),
            self._bench("compiled", "Plain against compiled, on ResNet-18", "--student resnet18 --compile", extra=True),
        ]

    def _bench(self, name: str, purpose: str, flags: str, extra: bool = False) -> Step:
        def words() -> list[str]:
            tiny = " --width 0.125 --image-size 8 --batch-size 2 --rounds 1" * self.state.rehearsal
            return f"robustc bench train --json {flags}{tiny}{' --no-capture' * (not self.state.capture)}".split()

        if extra:  # the command stands still while its workers build a ViT-B, or compile
            return Step(f"bench-{name}", purpose, words, 150, by_default=False, patience=400)
        return Step(f"bench-{name}", purpose, words, 40)

    def _check(self) -> list[str]:
        width = f"student.width={0.125 if self.state.rehearsal else 1}"
        keys = ("method.name=pgd_at", "data.limit=512", "data.val_size=32", "train.epochs=3", "evaluate.limit=2")
        return self._distill("check", "quickstart_road", width, *keys)

    def _pilot(self, run: str) -> Step:
        def words() -> list[str]:
            return self._run(f"time-{run}", run, f"train.epochs={_PILOT_EPOCHS}", "evaluate.limit=2")

        needs = ("teacher",) if run in _DISTILLED else ()
        return Step(f"time-{run}", f"Two epochs, to size `{run}`", words, 30, needs, needs_data=True)

    def _training(self, run: str, purpose: str) -> Step:
        timed = "starship" if run == "predictions" else run  # an ablation keeps the schedule
        share = "teacher seconds" if run == "teacher" else "student seconds"

        def words() -> list[str]:
            first, second = self.state.records[f"time-{timed}"].epochs
            seconds = self.state.sizes.setdefault(share, self._training_seconds())
            epochs = 2 if self.state.rehearsal else round(seconds / (second["seconds"] - first["seconds"]))
            epochs = self.state.sizes.setdefault(f"{timed} epochs", max(epochs, 1))
            scoring = "evaluate.suite=standard", f"evaluate.limit={self._images('standard')}"
            return self._run(run, run, f"train.epochs={epochs}", *scoring)

        needs = (*(("teacher",) if run in _DISTILLED else ()), f"time-{timed}")
        seconds = self.state.sizes.get(share, self.budget / 12) + self._around_training()
        return Step(run, purpose, words, seconds, needs, needs_data=True, resumes=True)

    def _autoattack(self, run: str) -> Step:
        def words() -> list[str]:
            flags = f"--json --suite full --teacher skip --limit {self._images('full')}".split()
            places = [str(self.out / run), "--data", self.data, "--out", str(self.out / f"autoattack-{run}")]
            return ["robustc", "evaluate", *places, *flags]

        seconds = _SHARE_OF_BUDGET["full"] * self.budget
        return Step(f"autoattack-{run}", f"AutoAttack on `{run}`", words, seconds, (run,), True, resumes=True)

    def _tests(self, real: bool) -> list[str]:
        # Only these files, since others import what an offline machine lacks.
        files = [str(path) for path in sorted(TESTS.rglob("test_*.py")) if "mark.gpu" in path.read_text()]
        words = ["pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-p", "no:faulthandler", *files, "-m"]
        if real:
            return [*words, "real_gpu"]
        return [*words, "gpu and not real_gpu", *(["--pretend-gpu", "-k", "planted"] * self.state.rehearsal)]

    def _run(self, folder: str, run: str, *keys: str) -> list[str]:
        teacher = [f"teacher.run={self.out / 'teacher'}"] * (run in _DISTILLED)
        tiny = _TINY if self.state.rehearsal else ()
        return self._distill(folder, *RUNS[run], f"data.source={self.data}", *teacher, *keys, *tiny)

    def _distill(self, folder: str, recipe: str, *keys: str) -> list[str]:
        sets = [word for key in (*keys, f"train.capture={self.state.capture}".lower()) for word in ("--set", key)]
        return ["robustc", "distill", recipe, *sets, "--out", str(self.out / folder), "--resume", "--json"]

    def _training_seconds(self) -> int:
        """An equal share, for each network still to train, of what the other steps leave of the budget."""
        to_come = [step for step in self.steps() if step.by_default and step.name not in self.state.records]
        runs = sum(step.name in RUNS for step in to_come)
        others = sum(step.seconds for step in to_come if step.name not in RUNS)
        left = self.budget - sum(self.state.seconds.values()) - others
        return max(round(left / max(runs, 1) - self._around_training()), 0)

    def _around_training(self) -> float:
        """Starting up, as long as the pilots took to, and the closing evaluation."""
        pilots = [record for run in RUNS if (record := self.state.passed(f"time-{run}"))]
        start = min((record.seconds - record.epochs[-1]["seconds"] for record in pilots), default=15)
        return max(start, 0) + _SHARE_OF_BUDGET["standard"] * self.budget

    def _images(self, suite: str) -> int:
        """As many as the suite can attack in its share of the budget, on the slower network."""
        benchmarks = [self.state.passed(f"bench-{arch}") for arch in ("resnet18", "mobilenetv2")]
        count = _IMAGES_UNMEASURED
        if rates := [record.result["plain"]["images_per_second"] for record in benchmarks if record]:
            per_second = min(rates) * _WITHOUT_TF32 * _PASSES["trades"] / _PASSES[suite]
            count = min(max(100 * round(per_second * _SHARE_OF_BUDGET[suite] * self.budget / 100), 100), 10_000)
        return self.state.sizes.setdefault(f"{suite} images", 2 if self.state.rehearsal else count)
