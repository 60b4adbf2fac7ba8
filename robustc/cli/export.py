from typing import Annotated, Any

import typer

import robustc
from robustc.cli.flags import GATE_FAILED, Data, Device, Json, MinClean, MinRobust, Sure
from robustc.console import budget, compact, percent, say, warn
from robustc.report.terminal import TRIVIAL, print_json, print_table
from robustc.suites import DEFAULT_SUITE


def export(
    run: Annotated[str | None, typer.Argument(help="A run folder. Default: the newest.")] = None,
    target: Annotated[
        list[str] | None, typer.Option(help="onnx (the default), openvino, litert or tensorrt. Repeatable.")
    ] = None,
    trt: Annotated[bool, typer.Option("--trt", help="Also build a TensorRT engine at each precision.")] = False,
    precision: Annotated[list[str] | None, typer.Option(help="fp32 (the default), fp16 or int8. Repeatable.")] = None,
    full_range: Annotated[
        bool, typer.Option("--full-range", help="Finer INT8 weights, for CPUs that have VNNI or are Arm's.")
    ] = False,
    bundle: Annotated[
        bool, typer.Option("--bundle", help="Also write a folder that runs without robustc, in Python and a browser.")
    ] = False,
    sure: Sure = None,
    max_drop: Annotated[float, typer.Option(metavar="POINTS", help="The most accuracy that a file may lose.")] = 1.0,
    limit: Annotated[int, typer.Option(help="Test images to attack each file on.")] = 1000,
    data: Data = None,
    suite: Annotated[str, typer.Option(help="The attacks: quick, screened, standard or full.")] = DEFAULT_SUITE,
    min_clean: MinClean = None,
    min_robust: MinRobust = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Write files for ONNX Runtime, OpenVINO, LiteRT or TensorRT, and attack and time each one."""
    given = {name: value for name, value in locals().items() if name not in ("target", "precision", "as_json")}
    result = robustc.export(**given, target=target or (), precision=precision or ())
    if as_json:
        print_json(result)
    else:
        _print(result)
    for row in result["files"]:
        if row["passed"] is False:
            cure = "Ship a higher precision instead." if row["runtime"] else "To build it untested, add --device cpu."
            say(f"{row['path']} failed the gate: {'; '.join(row['problems'])}. {'' if result['problems'] else cure}")
    if not result["passed"]:
        raise typer.Exit(GATE_FAILED)


def _print(result: dict[str, Any]) -> None:
    from robustc.report.export_table import ExportTable

    def cells(name: str, row: dict[str, Any], gate: str) -> list[str]:
        times = ["-" if row[key] is None else f"{row[key]:.3g}" for key in ("latency_ms", "latency_p95_ms")]
        rate = "-" if row["images_per_second"] is None else f"{row['images_per_second']:,.0f}"
        accuracies = percent(row["clean"]), percent(row["robust"]), percent(result["trivial"])
        return [name, row["runtime"] or "-", f"{compact(row['bytes'])}B", *accuracies, *times, rate, gate]

    verdicts = {True: "passed", False: "FAILED", None: "not run"}
    rows = [cells(row["path"], row, verdicts[row["passed"]]) for row in result["files"]]
    headings = ["File", "Runtime", "Size", "Clean", "Robust", "Trivial", "Median ms", "p95 ms", "Images/s", "Gate"]
    print_table(headings, [cells("(student)", result["reference"], ""), *rows], words=2)
    threat = budget(result["norm"], result["eps"])
    print(f"\n{result['images']:,} images, {result['suite']} suite, {threat}; {result['device']}.\n{TRIVIAL}")
    for row in result["files"]:
        if "built_with" in row:
            print(
                f"{row['path']}: built with {row['built_with']}; runs on {row['runs_on']}.", row.get("not_measured", "")
            )
    if result["fastest"]:
        print(f"The fastest file that passed is {result['fastest']}.")
    print(f"The files are in {result['folder']}")
    if result["bundle"]:
        print(f"The bundle is in {result['bundle']}. Open its index.html, or run its predict.py.")
    for warning in ExportTable.model_validate(result).every_warning():
        warn(warning)
