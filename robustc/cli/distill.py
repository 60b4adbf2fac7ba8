from typing import Annotated, Any

import typer

import robustc
from robustc.cli.flags import Json, Sets
from robustc.console import budget, compact, duration
from robustc.errors import Interrupted
from robustc.report.terminal import print_json, print_table, print_verdict
from robustc.windows import command_line


def distill(
    recipe: Annotated[str, typer.Argument(help="A YAML file, or the name of a shipped recipe.")],
    sets: Sets = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="The run folder. Default: runs/NAME.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with an unfinished run.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything and estimate time and memory.")] = False,
    extend: Annotated[
        str | None, typer.Option(metavar="RUN", help="Train this finished run for longer, into a new folder.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Train a robust student from a recipe."""
    try:
        result = robustc.distill(recipe, sets, out, resume=resume, dry_run=dry_run, extend=extend)
    except Interrupted as stop:
        words = [word for item in sets or [] for word in ("--set", item)]
        words += ["--extend", extend] if extend else []
        stop.cure = "run: " + command_line(["robustc", "distill", recipe, *words, "--out", stop.run, "--resume"])
        raise
    if "rank" in result:  # under torchrun, rank 0 speaks for all
        return
    if as_json:
        print_json(result)
    elif dry_run:
        _print_plan(result)
    elif "robust" not in result:
        print(f"Kept epoch {result['best_epoch']}. The run is in {result['run']}. Measure it with: robustc evaluate")
    else:
        print_verdict(result)
        print(f"Kept epoch {result['best_epoch']}. The run and its report.html are in {result['run']}")


def _print_plan(plan: dict[str, Any]) -> None:
    images = ", ".join(f"{count:,} {part}" for part, count in plan["images"].items())
    print(f"Data:   {plan['recipe']['data']['source']}; {len(plan['classes'])} classes; {images}")
    print(f"Threat: {budget(**plan['recipe']['threat'])}\nDevice: {plan['device']}\nRun:    {plan['run']}\n")
    rows = [
        [
            *(stage[key] for key in ("name", "arch", "method")),
            *(f"{stage[key]:,}" if stage[key] else "-" for key in ("epochs", "steps")),
            "done" if stage["cached"] else duration(stage["estimated_seconds"]) if stage["estimated_seconds"] else "-",
        ]
        for stage in plan["stages"]
    ]
    print_table(["Stage", "Network", "Method", "Epochs", "Steps", "Time"], rows, words=3)
    memory = plan["estimated_memory_bytes"]
    print(
        f"\nEstimated from a few real steps: {duration(plan['estimated_seconds'])} of training"
        + (f" and {compact(memory)}B of memory." if memory else ".")
    )
