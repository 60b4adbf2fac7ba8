"""The flags that several commands share."""

from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]
Sets = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a key, like train.epochs=2. Repeatable.")
]
Device = Annotated[str, typer.Option(help="auto, cpu, mps, cuda or cuda:N.")]
Data = Annotated[str | None, typer.Option(help="A data set, folder, table or .npz. Default: the one trained on.")]

MinClean = Annotated[float | None, typer.Option(metavar="PERCENT", help="Exit with code 3 below this clean accuracy.")]
MinRobust = Annotated[
    float | None, typer.Option(metavar="PERCENT", help="Exit with code 3 below this robust accuracy.")
]
Sure = Annotated[
    str | None, typer.Option(metavar="GOAL", help="Move the threshold of 'not sure': answered=80 or accuracy=95.")
]
Fallback = Annotated[str | None, typer.Option(metavar="MODEL", help="Answers where the first model is not sure.")]
Corruptions = Annotated[bool, typer.Option("--corruptions", help="Also measure under noise, blur, JPEG and lighting.")]


def _hint(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="For a model that robustc did not train")


Arch = Annotated[str | None, _hint("ARCH", "A checkpoint's network, like resnet18 or timm/NAME.")]
Mean = Annotated[str | None, _hint("R,G,B", "Subtracted from pixels that run from 0 to 1.")]
Std = Annotated[str | None, _hint("R,G,B", "They are then divided by this.")]
ImageSize = Annotated[str | None, _hint("PIXELS", "The side of its input, or its height and width, like 128x256.")]
Fit = Annotated[str | None, _hint("HOW", "How a photo becomes a square: crop, pad or squash.")]
Crop = Annotated[float | None, _hint("SHARE", "The share of the side that is kept, like 0.875.")]
Classes = Annotated[str | None, _hint("NAMES", "Its outputs in order: a list with commas, or a file.")]
Channels = Annotated[str | None, _hint("ORDER", "The order of its input's colours: rgb or bgr.")]
Output = Annotated[str | None, _hint("NAME", "The output that holds its scores, if it has several.")]

GATE_FAILED = 3
