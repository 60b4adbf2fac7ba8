from typing import Annotated, Any

import typer

from robustc.cli.flags import Device, Json
from robustc.console import compact
from robustc.errors import InputError
from robustc.report.terminal import print_json, print_table


def train(
    student: Annotated[str, typer.Option(metavar="ARCH", help="resnet18, mobilenetv2, timm/NAME, ...")] = "resnet18",
    method: Annotated[str, typer.Option(metavar="NAME", help="Any method, with or without a teacher.")] = "trades",
    teacher: Annotated[str | None, typer.Option(metavar="ARCH", help="Default: one like the student.")] = None,
    width: Annotated[float, typer.Option(help="The student's width.")] = 1.0,
    image_size: Annotated[int, typer.Option(help="In pixels.")] = 32,
    patch_size: Annotated[int | None, typer.Option(help="For a timm ViT, as student or teacher.")] = None,
    batch_size: Annotated[int | None, typer.Option(min=2, help="Default: 64 on a CPU, 128 on a GPU.")] = None,
    compiled: Annotated[bool, typer.Option("--compile", help="As train.compile does.")] = False,
    uncaptured: Annotated[bool, typer.Option("--no-capture", help="As train.capture=false does.")] = False,
    rounds: Annotated[int, typer.Option(min=1, help="Timed turns for each path.")] = 3,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Training speed with PGD-10: the plain path beside the tuned one."""
    from robustc.recipe.load import on_noise

    def network(arch: str) -> dict[str, Any]:
        return {"arch": arch, "patch_size": patch_size if arch.lower().startswith("timm/") else None}

    options = {"device": device, "compile": compiled, "capture": not uncaptured}
    recipe = on_noise(network(student) | {"width": width}, image_size, method, **options)
    if teacher and not recipe.method.uses_teacher:
        raise InputError(f"{recipe.method.name} has no teacher. Leave out --teacher, or use --method starship.")
    its_teacher = on_noise(network(teacher), image_size).student if teacher else recipe.student
    from robustc.bench import bench_train

    result = bench_train(recipe, its_teacher if recipe.method.uses_teacher else None, batch_size, rounds)
    if as_json:
        print_json(result)
        return
    print("{method} on {student} at {image_size} px, batch {batch_size}; {device}\n".format(**result))
    rows = [
        [
            path,
            row["precision"] + ", CUDA graph" * row["captured"],
            *(f"{row[key]:,.1f}" for key in ("images_per_second", "slowest", "fastest")),
            f"{compact(row['peak_memory_bytes'])}B" if row["peak_memory_bytes"] else "-",
            f"{row['share_of_ceiling']:.0%} of {row['ceiling_gflops']:,.0f} GFLOP/s",
        ]
        for path, row in ((path, result[path]) for path in ("plain", "tuned"))
    ]
    headings = ["Path", "Precision", "Median images/s", "Slowest", "Fastest", "Peak memory", "Share of the ceiling"]
    print_table(headings, rows, words=2)
    print(f"\nThe tuned path runs at {result['speedup']:.2f} times the plain one.")


def students(
    archs: Annotated[
        list[str] | None,
        typer.Argument(help="Networks, like resnet34 or timm/NAME. Default: mobilenetv2 and resnet18."),
    ] = None,
    image_size: Annotated[int, typer.Option(help="In pixels.")] = 224,
    input_size: Annotated[int | None, typer.Option(help="As student.input_size; photos uses 144.")] = None,
    width: Annotated[float, typer.Option(help="As student.width.")] = 1.0,
    as_json: Json = False,
) -> None:
    """Each student's size and latency, at each precision and on each installed runtime, before any training."""
    from robustc.recipe.load import on_noise

    for arch in (archs := archs or ["mobilenetv2", "resnet18"]):  # refused before torch is imported
        on_noise({"arch": arch, "input_size": input_size, "width": width}, image_size)
    from robustc_export.bench_students import bench_students

    result = bench_students(archs, image_size, input_size, width)
    if as_json:
        print_json(result)
        return
    rows = [
        [row["arch"], row["runtime"], row["precision"], f"{compact(row['bytes'])}B", f"{row['latency_ms']:.3g}"]
        for row in result["students"]
    ]
    print_table(["Student", "Runtime", "Precision", "Size", "Median ms"], rows, words=3)
    print("\nOne image of {image_size} px, with untrained weights; {device}.".format(**result))
