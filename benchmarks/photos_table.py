"""The table in docs/results.md: the `photos` recipe on four sets of photos, with and without its teacher.

python benchmarks/photos_table.py PHOTOS                     # every row; repeat the command to go on after a stop
python benchmarks/photos_table.py PHOTOS --only insects --set train.epochs=3

PHOTOS holds fruit/, flowers/, waste/ and insects/, each with train/, val/ and test/, and flowers-unlabelled/ and
waste-unlabelled/. The rows of one set share the teacher's cached answers, so only the first pays for them.
"""

import argparse
import statistics
from pathlib import Path
from typing import NamedTuple

import robustc
from robustc.recipe.load import load_recipe
from robustc.runs import Run

STEPS_WITHOUT_TEACHER = 1.25  # times as many, which more than makes up for the teacher's time


class Row(NamedTuple):
    photos: str
    unlabelled: bool = False
    student: str = "mobilenetv2"
    teacher: bool = True
    seeds: int = 1


ROWS = {
    "fruit": Row("fruit"),
    "flowers-unlabelled": Row("flowers", unlabelled=True, seeds=3),
    "flowers-no-teacher": Row("flowers", teacher=False, seeds=3),
    "flowers": Row("flowers"),
    "waste-unlabelled": Row("waste", unlabelled=True),
    "insects": Row("insects"),
    "flowers-unlabelled-resnet18": Row("flowers", unlabelled=True, student="resnet18"),
    "waste-unlabelled-resnet18": Row("waste", unlabelled=True, student="resnet18"),
}


def settings(row: Row, root: Path, changes: list[str]) -> list[str]:
    keys = [f"data.source={root / row.photos}", f"student.arch={row.student}"]
    keys += ["evaluate.suite=screened", "evaluate.limit=null", *changes]
    if row.unlabelled:
        keys.append(f"data.unlabelled={root / row.photos}-unlabelled")
    if not row.teacher:
        steps = load_recipe("photos", keys).recipe.train.epoch_steps
        keys += ["teacher=null", f"train.epoch_steps={round(STEPS_WITHOUT_TEACHER * steps)}"]
    return keys


def mean_and_spread(values: list[float]) -> str:
    return f"{statistics.mean(values):.1f}" + (f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--only", action="append", choices=ROWS)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--most-seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/photos-table"))
    options = parser.parse_args()
    print("| Row | Seeds | Suite | Test photos | Clean | Robust | Always guessing | Student's minutes |")
    print("|---" * 8 + "|")
    for name in options.only or ROWS:
        keys, seeds = settings(ROWS[name], options.photos, options.set), min(ROWS[name].seeds, options.most_seeds)
        reports = [
            robustc.distill("photos", [*keys, f"seed={seed}"], options.out / name / f"seed-{seed}", resume=True)
            for seed in range(seeds)
        ]
        clean, robust = (mean_and_spread([report[key] for report in reports]) for key in ("clean", "robust"))
        minutes = statistics.mean(Run(Path(report["run"])).manifest().training_seconds for report in reports) / 60
        first = reports[0]
        cells = name, seeds, first["suite"], first["images"], clean, robust, f"{first['trivial']:.1f}", f"{minutes:.0f}"
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    main()
