from typing import Annotated

import typer

from robustc.cli import flags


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
    device: flags.Device = "auto",
    arch: flags.Arch = None,
    mean: flags.Mean = None,
    std: flags.Std = None,
    image_size: flags.ImageSize = None,
    classes: flags.Classes = None,
    channels: flags.Channels = None,
    output: flags.Output = None,
) -> None:
    """Attacks and predictions side by side, in the browser."""
    from robustc.models.stated import read_stated
    from robustc_app.server import serve

    stated = read_stated(
        arch=arch, mean=mean, std=std, image_size=image_size, classes=classes, channels=channels, output=output
    )
    serve(run, compare or (), stated, host, port, password, device)
