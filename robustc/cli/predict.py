from typing import Annotated, Any

import typer

import robustc
from robustc.cli.flags import Device, Fallback, Json, Sure
from robustc.console import printable
from robustc.report.terminal import print_json


def predict(
    model: Annotated[str, typer.Argument(help="A run folder, or an .onnx, .xml, .tflite or .engine file.")],
    images: Annotated[list[str], typer.Argument(help="Image files or folders.")],
    top: Annotated[int | None, typer.Option(metavar="K", help="Also give the K likeliest classes.")] = None,
    sure: Sure = None,
    fallback: Fallback = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Label images."""
    answers = robustc.predict(model, images, top=top, sure=sure, fallback=fallback, device=device)
    if as_json:
        print_json(answers)
        return
    for answer in answers:
        print(*map(printable, _columns(answer)), sep="\t")


def _columns(answer: dict[str, Any]) -> list[str]:
    """The path, the label and its confidence. Then any doubt, and the runners-up."""
    if "error" in answer:
        return [answer["path"], "-", "-"]
    best, *others = ([guess["label"], f"{guess['confidence']:.1%}"] for guess in answer.get("top", [answer]))
    doubt = "not sure" if answer["sure"] is False else ""
    if doubt and "answered_by" in answer:
        doubt += f": answered by {answer['answered_by']}"
    return [answer["path"], *best, *[doubt] * bool(doubt or others), *(cell for other in others for cell in other)]
