from typing import Annotated

import typer

from robustc.cli import output


def demo(
    run: Annotated[str | None, typer.Argument(help="A run folder. Default: the newest.")] = None,
    compare: Annotated[
        list[str] | None, typer.Option(metavar="MODEL", help="Add a run, or your own model. Repeatable.")
    ] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: the first free one from 7860.")] = None,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    password: Annotated[
        str | None, typer.Option(envvar="ROBUSTC_DEMO_PASSWORD", help="Ask visitors for this password.")
    ] = None,
    device: output.Device = "auto",
    arch: output.Arch = None,
    mean: output.Mean = None,
    std: output.Std = None,
    image_size: output.ImageSize = None,
    classes: output.Classes = None,
) -> None:
    """Attacks and predictions side by side, in the browser."""
    from robustc.audit.hints import read_hints
    from robustc_app.server import serve

    hints = read_hints(arch=arch, mean=mean, std=std, image_size=image_size, classes=classes)
    serve(run, compare or (), hints, host, port, password, device)
