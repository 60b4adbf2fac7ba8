from typing import Annotated, Any

import typer

import robustc
from robustc.cli import flags
from robustc.cli.flags import Json
from robustc.console import compact, percent, warn
from robustc.report.terminal import TRIVIAL, print_json, print_table


def compare(
    runs: Annotated[list[str], typer.Argument(help="Runs, a sweep's folder, or any models that evaluate takes.")],
    plot: Annotated[str, typer.Option(metavar="FILE", help="The plot: a .png, .svg or .pdf.")] = "comparison.png",
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Write the plot and comparison.json into this folder.")
    ] = None,
    data: flags.Data = None,
    suite: Annotated[str | None, typer.Option(help="Measure every model anew with this list of attacks.")] = None,
    eps: Annotated[str | None, typer.Option(help="Or at this budget, like 4/255.")] = None,
    norm: Annotated[str | None, typer.Option(help="Or in this norm.")] = None,
    limit: Annotated[int | None, typer.Option(help="Or on this many test images.")] = None,
    corruptions: flags.Corruptions = False,
    device: flags.Device = "auto",
    arch: flags.Arch = None,
    mean: flags.Mean = None,
    std: flags.Std = None,
    image_size: flags.ImageSize = None,
    fit: flags.Fit = None,
    crop: flags.Crop = None,
    classes: flags.Classes = None,
    channels: flags.Channels = None,
    output: flags.Output = None,
    as_json: Json = False,
) -> None:
    """One table and one plot of several models. One with no report is measured as the first run was."""
    given = {name: value for name, value in locals().items() if name != "as_json"}
    (print_json if as_json else print_comparison)(robustc.compare(**given))


def print_comparison(result: dict[str, Any]) -> None:
    if result["runs"]:
        _print_runs(result)
    for warning in result["warnings"]:
        warn(warning)


def _print_runs(result: dict[str, Any]) -> None:
    corrupted = any(row["corrupted"] is not None for row in result["runs"])
    rows = [
        [
            *(row[key] for key in ("run", "method", "arch", "suite")),
            row["threat"],
            f"{row['images']:,}" + (" held-out" if row["data"].get("split") == "val" else ""),
            *(percent(row[key]) for key in ("clean", "robust")),
            "{:.1f} to {:.1f}".format(*row["robust_interval"]),
            percent(row["trivial"]),
            *([percent(row["corrupted"])] * corrupted),
            *(compact(row[key]) if row[key] else "-" for key in ("parameters", "macs")),
        ]
        for row in result["runs"]
    ]
    headings = ["Run", "Method", "Network", "Suite", "Budget", "Images", "Clean", "Robust", "95% interval"]
    print_table([*headings, "Trivial", *["Corrupted"] * corrupted, "Parameters", "MACs"], rows, words=5)
    if len(result["groups"]) < len(rows):
        print("\nMean and standard deviation over seeds:\n")
        headings = ["Runs", "Seeds", "Clean", "Robust", "Trivial", "Seconds an epoch"]
        print_table(headings, map(_group_row, result["groups"]))
    print(f"\n{TRIVIAL}\nPlot: {result['plot']}")


def _group_row(group: dict[str, Any]) -> list[str]:
    def figure(key: str) -> str:
        mean, spread = group[key], group[f"{key}_sd"]
        return f"{mean:.1f}" if spread is None else f"{mean:.1f} ± {spread:.1f}"

    seeds, seconds = len(group["seeds"]), group["seconds_per_epoch"]
    time = "-" if seconds is None else f"{seconds:.1f}"
    return [group["name"], str(seeds), figure("clean"), figure("robust"), percent(group["trivial"]), time]
