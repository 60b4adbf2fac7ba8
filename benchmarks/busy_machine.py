"""A training step beside other busy processes, one for each two cores, and alone. Run it on an idle Linux machine.

python benchmarks/busy_machine.py
"""

import json
import os
import statistics
import subprocess
import sys

from robustc.crowding import give_way_when_crowded

STUDENTS = {
    "quickstart": ({"arch": "resnet18", "width": 0.125, "stem_stride": 2}, 28, 64),
    "photos": ({"arch": "mobilenetv2", "stem_stride": 4}, 112, 16),
}
WAYS, ROUNDS, SECONDS = ("robustc", "PyTorch's default", "one thread"), 2, 2


def seconds_per_step(way: str) -> dict[str, float]:
    if way == "robustc":
        give_way_when_crowded()
    from robustc.bench import noise_trainer
    from robustc.recipe.load import check_keys

    found = {}
    for name, (student, size, batch_size) in STUDENTS.items():
        data = {"source": "noise", "image_size": size, "light": False, "flip": True}
        keys = {"method": {"name": "pgd_at"}, "attack": {"steps": 2}, "train": {"batch_size": batch_size, "lr": 0.001}}
        trainer = noise_trainer(check_keys({"data": data, "student": student, **keys}))
        trainer.seconds_per_step(0.5)
        found[name] = trainer.seconds_per_step(SECONDS)
    return found


def compare(label: str, ways: tuple[str, ...]) -> None:
    rounds = {way: [] for way in ways}
    for way in ways * ROUNDS:
        threads = {"OMP_NUM_THREADS": "1"} if way == "one thread" else {}
        rounds[way].append(
            json.loads(subprocess.check_output([sys.executable, __file__, way], env=os.environ | threads))
        )
    for way, found in rounds.items():
        times = (f"{name} {1000 * statistics.mean(each[name] for each in found):.0f} ms" for name in STUDENTS)
        print(f"{label}, {way}: {', '.join(times)}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(seconds_per_step(sys.argv[1])))
    else:
        compare("Alone", WAYS[:2])
        busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count() // 2)]
        try:
            compare("Beside them", WAYS)
        finally:
            for process in busy:
                process.kill()
