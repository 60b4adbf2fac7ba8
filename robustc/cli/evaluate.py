from typing import Annotated

import typer

import robustc
from robustc.cli import flags
from robustc.console import say
from robustc.norms import NORMS
from robustc.report.terminal import print_json, print_verdict

_MODEL = "A run, an exported file, timm/NAME, hf:OWNER/NAME, a checkpoint or any .onnx file. Default: the newest run."


def evaluate(
    model: Annotated[str | None, typer.Argument(help=_MODEL)] = None,
    data: flags.Data = None,
    suite: Annotated[
        str | None,
        typer.Option(help="The list of attacks: quick, screened (the default), standard or full (AutoAttack)."),
    ] = None,
    attack: Annotated[
        list[str] | None, typer.Option(help="Run this attack, like fgsm, pgd-50x5, square or patch. Repeatable.")
    ] = None,
    eps: Annotated[str | None, typer.Option(help="The budget, like 8/255. Default: the one trained for.")] = None,
    norm: Annotated[str | None, typer.Option(help=f"{' or '.join(NORMS)}. Default: the one trained for.")] = None,
    corruptions: flags.Corruptions = False,
    patch_size: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The patch's share of the image's area. Default: 0.05.")
    ] = None,
    before_resize: Annotated[
        bool, typer.Option("--before-resize", help="Apply the budget to each photo as it is stored.")
    ] = False,
    baseline: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Give this model the same test, and compare the two.")
    ] = None,
    strangers: Annotated[
        str | None, typer.Option(metavar="DIR", help="Images of no class, of which it should not be sure.")
    ] = None,
    fallback: flags.Fallback = None,
    sure: flags.Sure = None,
    min_clean: flags.MinClean = None,
    min_robust: flags.MinRobust = None,
    limit: Annotated[int | None, typer.Option(help="Use this many test images. Default: all.")] = None,
    seed: Annotated[int, typer.Option(help="Seeds the attacks.")] = 0,
    transfer_from: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Also attack with images made on this model, or on 'teacher'.")
    ] = None,
    teacher: Annotated[str, typer.Option(help="How to measure the teacher: quick, same or skip.")] = "quick",
    device: flags.Device = "auto",
    batch_size: Annotated[int | None, typer.Option(help="Images attacked at once.")] = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Write report.json here, whatever is there.")] = None,
    arch: flags.Arch = None,
    mean: flags.Mean = None,
    std: flags.Std = None,
    image_size: flags.ImageSize = None,
    fit: flags.Fit = None,
    crop: flags.Crop = None,
    classes: flags.Classes = None,
    channels: flags.Channels = None,
    output: flags.Output = None,
    as_json: flags.Json = False,
) -> None:
    """Measure any model's clean and robust accuracy, and write its report and model card."""
    given = {name: value for name, value in locals().items() if name not in ("attack", "as_json")}
    report = robustc.evaluate(**given, attacks=attack or ())
    if as_json:
        print_json(report)
    else:
        print_verdict(report)
        if report.get("gradients"):
            print(
                f"Every verdict came from the file, in {report['runtime']}; gradients came from {report['gradients']}."
            )
        print(f"Report: {report['page']}")
    if report.get("passed") is False:
        say(f"The model failed: {'; '.join(report['problems'])}.")
        raise typer.Exit(flags.GATE_FAILED)
