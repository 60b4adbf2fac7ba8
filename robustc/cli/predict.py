from typing import Annotated

import typer

import robustc
from robustc.cli.flags import Device, Json
from robustc.console import printable
from robustc.report.terminal import print_json


def predict(
    model: Annotated[str, typer.Argument(help="A run folder, or an .onnx, .xml, .tflite or .engine file.")],
    images: Annotated[list[str], typer.Argument(help="Image files or folders.")],
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Label images."""
    answers = robustc.predict(model, images, device=device)
    if as_json:
        print_json(answers)
        return
    for answer in answers:
        said = ("-", "-") if "error" in answer else (printable(answer["label"]), f"{answer['confidence']:.1%}")
        print(printable(answer["path"]), *said, sep="\t")
