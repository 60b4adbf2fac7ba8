"""Prints the GPU campaign's tables for docs/results.md, from its archive.

python benchmarks/campaign_table.py runs/campaign/archive
"""

import argparse
from pathlib import Path
from typing import Any

from campaign import archive
from campaign.runner import summary
from campaign.state import State


def table(headings: list[str], rows: list[list[Any]]) -> list[str]:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (headings, *rows)]
    return ["\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])] if rows else []


def speed_row(result: dict[str, Any], compiled: bool) -> list[Any]:
    paths, tuned = [result["plain"], result["tuned"]], result["tuned"]
    return [
        result["student"],
        result["method"] + (f" from {result['teacher']}" if result["teacher"] else ""),
        tuned["precision"] + ", CUDA graph" * tuned["captured"] + ", compiled" * compiled,
        "; ".join(f"{path['images_per_second']:,.0f}" for path in paths),
        f"{result['speedup']:.2f}",
        "; ".join(f"{path['peak_memory_bytes'] / 1e9:.2f}" for path in paths),
        "; ".join(f"{path['share_of_ceiling']:.0%}" for path in paths),
    ]


def robust(report: dict[str, Any]) -> str:
    return "{robust:.1f}% ({robust_interval[0]:.1f} to {robust_interval[1]:.1f}) of {images:,}".format(**report)


def tables(state: State) -> str:
    passed = {name: record for name in state.records if (record := state.passed(name))}
    results = {name: record.result for name, record in passed.items() if isinstance(record.result, dict)}
    benches = {name: each for name, each in results.items() if "tuned" in each}
    runs = {name: each for name, each in results.items() if each.get("suite") == "standard"}
    speeds = [speed_row(each, "--compile" in passed[name].command) for name, each in benches.items()]
    accuracies = [
        [f"`{name}`", report["student"]["arch"], len(passed[name].epochs), f"{report['clean']:.1f}%", robust(report)]
        for name, report in runs.items()
    ]
    devices = " and ".join(sorted({each["device"] for each in (benches | runs).values()})) or "no device yet"
    notes = [f"On {devices}.", *["**A rehearsal: these figures mean nothing.**"] * state.rehearsal]
    if "teacher" in runs:
        notes.append(f"The teacher trained in {passed['teacher'].epochs[-1]['seconds']:.0f} s.")
    unlisted = {name: record for name, record in state.records.items() if name not in benches | runs}
    paragraphs = [
        " ".join(notes),
        *table(
            ["Student", "Method", "Tuned path", "Images/s", "Ratio", "Peak memory, GB", "Share of the ceiling"], speeds
        ),
        *table(["Run", "Network", "Epochs", "Clean", "Robust, `standard`"], accuracies),
        "\n".join(f"- `{name}`: {summary(record)}" for name, record in unlisted.items()),
    ]
    return "\n\n".join(filter(None, paragraphs))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("archive", type=Path, help="the folder that holds its pieces")
    try:
        print(tables(State.of(archive.read_state(parser.parse_args().archive))))
    except archive.Unreadable as error:
        parser.exit(2, f"Error: {error}\n")
