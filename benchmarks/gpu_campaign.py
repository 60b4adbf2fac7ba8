"""Everything that we measure on a GPU, in about 20 minutes. Repeat the command until it says done.

python benchmarks/gpu_campaign.py                   # goes on for under 10 minutes
python benchmarks/gpu_campaign.py --offline PARTS   # with nothing installed, from scripts/pack_offline.py's parts
python benchmarks/gpu_campaign.py --rehearse        # every step, tiny, on any machine

After each step, the results, logs and students go into an archive. benchmarks/campaign_table.py makes its tables.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "scripts"))

import unpack_offline
from campaign import archive
from campaign.plan import USUAL_BUDGET, Plan, Step
from campaign.runner import carry_on, chosen, summary
from campaign.state import State


def positive(text: str) -> float:
    if not 0 < float(text) < 1e6:
        raise ValueError(text)
    return float(text)


def arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--list", action="store_true", help="show the steps and what they have found, and run nothing")
    add("--only", action="append", default=[], metavar="STEP", help="this step and those that it needs; repeatable")
    add("--retry", action="store_true", help="run failed steps again")
    add("--rehearse", action="store_true", help="tiny networks and few images")
    add("--budget", type=positive, default=USUAL_BUDGET, metavar="MINUTES", help="roughly, in all; default: 20")
    add("--minutes", type=positive, default=9, help="for this command; default: 9")
    add("--offline", type=Path, metavar="PARTS", help="the folder of packed parts")
    add("--data", help="default: the packed CIFAR-10, else cifar10, or the sample in a rehearsal")
    add("--photos", type=Path, metavar="DIR", help="also train on these; it needs the teacher's weights from the hub")
    add("--out", type=Path, metavar="DIR", help="where it works; default: runs/campaign or runs/rehearsal")
    add("--archive", type=Path, metavar="DIR", help="default: archive/ in --out")
    add("--restore", type=Path, metavar="DIR", help="an earlier archive to go on from, if --out holds no campaign")
    return parser


def load_state(out: Path, restore: Path | None, new: State) -> State:
    if restore and not (out / archive.STATE).exists():
        archive.restore(restore, out)
    return State.of(json.loads((out / archive.STATE).read_text())) if (out / archive.STATE).exists() else new


def list_steps(steps: list[Step], state: State) -> None:
    for step in steps:
        print(f"{step.name:20} {step.seconds:4.0f} s  {step.purpose}{'' if step.by_default else ' (needs --only)'}")
        if record := state.records.get(step.name):
            print(f"{'':28} {summary(record)}")


def has_gpu() -> bool:
    probe = "import sys, torch; sys.exit(not torch.cuda.is_available() or not torch.ones(1, device='cuda').item())"
    return subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0


def main() -> int:
    parser = arguments()
    options = parser.parse_args()
    out = (options.out or Path("runs", "rehearsal" if options.rehearse else "campaign")).resolve()
    folder, data, missing = options.archive or out / "archive", "sample" if options.rehearse else "cifar10", []
    try:
        earlier = options.restore or (folder if archive.exists(folder) else None)
        state = load_state(out, earlier, State(options.rehearse, options.budget))
        if options.offline and not options.list:
            missing, data = unpack_offline.unpack(options.offline), str(unpack_offline.HOME / unpack_offline.DATA)
            site = str(unpack_offline.HOME / unpack_offline.SITE)
            os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")]))
    except (archive.Unreadable, unpack_offline.Refused, OSError) as error:
        parser.exit(2, f"Error: {error}\n")
    steps = Plan(out, options.data or data, state.budget, state.rehearsal, options.photos).steps()
    if unknown := set(options.only) - {step.name for step in steps}:
        parser.exit(2, f"Error: There is no step '{unknown.pop()}'. --list shows them.\n")
    if options.list:
        list_steps(steps, state)
        return 0
    if state.rehearsal != options.rehearse:
        parser.exit(2, f"Error: {out} holds a {'rehearsal' if state.rehearsal else 'campaign'}. Use another --out.\n")
    if not options.rehearse and not has_gpu():
        parser.exit(2, "Error: PyTorch can use no GPU; `robustc doctor` says why. Add --rehearse to try the steps.\n")

    out.mkdir(parents=True, exist_ok=True)
    steps = chosen(steps, options.only)
    names = [step.name for step in steps]
    if options.retry:
        state.records = {name: each for name, each in state.records.items() if not (each.problem and name in names)}
    possible = [step for step in steps if options.data or not missing or not step.needs_data]
    left = carry_on(possible, state, out, 60 * options.minutes, folder)
    if failed := [name for name in names if name in state.records and not state.passed(name)]:
        print(f"Failed: {', '.join(failed)}. Each has a log in {out}. --retry runs them, and what needs them.")
    if left:
        print(f"This command's time ran out at {left[0].name}. Repeat it to go on.")
    elif possible != steps:
        print(f"CIFAR-10 still needs {', '.join(missing)}. Put it in {options.offline}, and repeat the command.")
    else:
        print(f"{'The chosen steps are' if options.only else 'The campaign is'} done. The archive is in {folder}.")
    return int(bool(failed))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        print("Stopped. Repeat the command to go on.", file=sys.stderr)
        sys.exit(130)
