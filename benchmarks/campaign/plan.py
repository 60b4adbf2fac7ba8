"""The steps, in the order that we most need their answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
USUAL_BUDGET = 20  # minutes

_STUDENT = ("attack.name=pgd", "attack.steps=3")
STUDENTS = {  # changes to the teacher's recipe
    "starship": ("student.arch=mobilenetv2", "method.name=starship", *_STUDENT),
    "pgd_at": ("student.arch=mobilenetv2", *_STUDENT),
    "road": ("method.name=road", *_STUDENT),
}
_WITHOUT_STATISTICS = tuple(f"method.{term}_weight=0" for term in ("covariance", "gram", "within", "head"))
_TINY = (
    *("student.width=0.125", "student.stem_stride=4", "data.limit=64", "data.val_size=8"),
    *("train.epochs=2", "train.batch_size=16", "train.lr=0.001", "evaluate.limit=2"),
)


@dataclass(frozen=True)
class Step:
    name: str
    purpose: str
    words: list[str]  # after `python`
    seconds: float  # about what it takes on an H100 that does nothing else
    needs: tuple[str, ...] = ()
    needs_data: bool = False
    timed: bool = False  # so nothing runs beside it
    resumes: bool = False
    by_default: bool = True


@dataclass(frozen=True)
class Plan:
    out: Path
    data: str
    budget: float = USUAL_BUDGET
    rehearsal: bool = False
    photos: Path | None = None

    def steps(self) -> list[Step]:
        vit = "timm/test_vit" if self.rehearsal else "timm/vit_base_patch16_224"
        distilling = f"--student mobilenetv2 --method starship --teacher {vit} --patch-size 4"
        check = self._distill("check", "quickstart_road", "method.name=pgd_at", "data.limit=512", "train.epochs=3")
        export = [
            "-m",
            "robustc",
            "export",
            str(self.out / "teacher"),
            "--json",
            f"--limit={2 if self.rehearsal else 200}",
        ]
        tiny = ["student.width=1", "train.max_steps=2", "teacher.views=0"] * self.rehearsal
        photos = self._distill("photos", "photos", f"data.source={self.photos}", "evaluate.suite=screened", last=tiny)
        return [
            Step("check", "A run trains as a CUDA graph, and is attacked", check, 20),
            self._bench("resnet18", "Plain against tuned, on ResNet-18", "--student resnet18"),
            self._bench("mobilenetv2", "Plain against tuned, on MobileNetV2", "--student mobilenetv2"),
            self._training("teacher", "A ResNet-18, by the cifar10_gpu recipe"),
            self._training("starship", "A MobileNetV2, by STARSHIP from that teacher"),
            self._training("pgd_at", "The same MobileNetV2 with no teacher"),
            self._training("road", "A ResNet-18 by ROAD"),
            self._autoattack("teacher", "full"),
            self._autoattack("starship", "screened"),
            Step("export", "The teacher as ONNX, on the CUDA provider if it is there", export, 60, ("teacher",), True),
            *[Step("photos", "The photos recipe, with a GPU's choices", photos, 150, resumes=True)] * bool(self.photos),
            Step("tests", "The gpu tests that also run on the pretend GPU", self._tests("gpu and not real_gpu"), 150),
            Step("long-tests", "The gpu tests that need a real one", self._tests("real_gpu"), 200),
            self._training("predictions", "`starship` without its statistics"),
            self._bench("vitb", "Plain against tuned, with a ViT-B teacher", distilling, extra=True),
            self._bench("compiled", "Plain against compiled, on ResNet-18", "--student resnet18 --compile", extra=True),
        ]

    def _bench(self, name: str, purpose: str, flags: str, extra: bool = False) -> Step:
        tiny = " --width 0.125 --image-size 8 --batch-size 2 --rounds 1" * self.rehearsal
        words = f"-m robustc bench train --json {flags}{tiny}".split()
        return Step(f"bench-{name}", purpose, words, 90 if extra else 40, timed=True, by_default=not extra)

    def _training(self, run: str, purpose: str) -> Step:
        keys = [f"data.source={self.data}", "evaluate.suite=standard"]
        needs = ("teacher",) * (run in ("starship", "predictions"))
        if run != "teacher":
            keys += STUDENTS.get(run) or (*STUDENTS["starship"], *_WITHOUT_STATISTICS)
            keys += [f"train.epochs={max(round(self.budget), 1)}", *(f"teacher.run={self.out / it}" for it in needs)]
        words, seconds = self._distill(run, "cifar10_gpu", *keys), 120 if run == "teacher" else 50 + 10 * self.budget
        timed, usual = run == "teacher", run != "predictions"
        return Step(run, purpose, words, seconds, needs, needs_data=True, timed=timed, resumes=True, by_default=usual)

    def _autoattack(self, run: str, suite: str) -> Step:
        images = 2 if self.rehearsal else max(round(25 * self.budget), 1)
        words = [str(CHECKOUT / "benchmarks/against_autoattack.py"), str(self.out / run), suite, f"--limit={images}"]
        purpose = f"Our `{suite}` suite and pyautoattack, on `{run}`"
        return Step(f"autoattack-{run}", purpose, [*words, "--device=auto"], 100 + 5 * self.budget, (run,), True)

    def _tests(self, marks: str) -> list[str]:
        # Only these files, since others import what an offline machine lacks.
        files = [str(path) for path in sorted(CHECKOUT.glob("tests/**/test_*.py")) if "mark.gpu" in path.read_text()]
        pretend = ["--pretend-gpu", "-k", "planted"] * (self.rehearsal and marks != "real_gpu")
        return ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *files, "-m", marks, *pretend]

    def _distill(self, folder: str, recipe: str, *keys: str, last: Sequence[str] = ()) -> list[str]:
        sets = [word for key in (*keys, *_TINY * self.rehearsal, *last) for word in ("--set", key)]
        return ["-m", "robustc", "distill", recipe, *sets, "--out", str(self.out / folder), "--resume", "--json"]
