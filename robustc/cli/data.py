from pathlib import Path
from typing import Annotated, Any

import typer

from robustc.cli.flags import Json, Sets
from robustc.console import printable, warn
from robustc.report.terminal import print_json, print_table

_MOST_ROWS = 40


def data(
    source: Annotated[str, typer.Argument(help="A folder, table, .npz or data set's name.")],
    sets: Sets = None,
    out: Annotated[str | None, typer.Option(help="The page of samples. Default: NAME.data.html.")] = None,
    as_json: Json = False,
) -> None:
    """Check a data set: classes, splits, duplicates and unreadable files. Nothing is trained."""
    from robustc.errors import InputError
    from robustc.files import check_writable, write_text
    from robustc.recipe.load import load_data_keys
    from robustc.recipe.locate import absolute

    options = load_data_keys(source, sets)
    page = absolute(out or f"{Path(options.source).name}.data.html")
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise InputError(f"{page} cannot be the page. Give --out a file's name that ends in .html.")
    check_writable(page.parent, "Choose another --out.")
    from robustc.data.survey import Survey
    from robustc.report.data_page import render_data_page

    survey = Survey.of(options)
    summary = survey.summary() | {"page": str(page)}
    write_text(page, render_data_page(survey, summary))
    if as_json:
        print_json(summary)
    else:
        _print(summary)


def _print(summary: dict[str, Any]) -> None:
    counts, classes = summary["class_counts"], summary["classes"]
    rows = [[name, *(f"{each[label]:,}" for each in counts.values())] for label, name in enumerate(classes)]
    left_out = [[f"and {len(rows) - _MOST_ROWS:,} more"]] * (len(rows) > _MOST_ROWS)
    total = ["All", *(f"{sum(each):,}" for each in counts.values())]
    print_table(["Class", *(part.capitalize() for part in counts)], [*rows[:_MOST_ROWS], *left_out, total])
    print()
    for part in summary["splits"].keys() - counts.keys():
        print(f"{part.capitalize()} images: {summary['splits'][part]:,}.")
    sizes = ", ".join(f"{name} {width} x {height}" for name, (width, height) in summary["sizes"].items())
    print(f"Sizes: {sizes}. A model gets squares of {summary['image_size']}.")
    print(
        f"Duplicates: {summary['duplicates']:,}. Test images that are copies of training images: "
        f"{summary['test_duplicates']:,}. Pictures with two labels: {summary['label_conflicts']:,}."
    )
    print(f"Samples and duplicates: {printable(summary['page'])}")
    print(f"Verdict: {'see the warnings' if summary['warnings'] else 'the checks found nothing amiss'}.")
    for warning in summary["warnings"]:
        warn(warning)
