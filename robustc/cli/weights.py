from typing import Any

from robustc.cli.flags import Json
from robustc.console import percent
from robustc.report.terminal import print_json, print_table


def weights(as_json: Json = False) -> None:
    """The published robust weights that a recipe can name."""
    from robustc.recipe.robust_weights import CATALOGUE, ROBUST
    from robustc.recipe.schema import HUB

    rows: list[dict[str, Any]] = [
        {
            "name": ROBUST + each.name,
            "arch": each.arch,
            "data": each.data,
            "threat": {"norm": each.norm, "eps": each.eps},
            "source": HUB + each.hub_file,
            "authors": each.release.authors,
            "code": each.release.code,
            "licence": each.release.licence,
            "published": {"clean": each.clean, "robust": each.robust, "robust_by": each.robust_by},
        }
        for each in CATALOGUE.values()
    ]
    if as_json:
        print_json(rows)
        return
    # A table for each source keeps the names whole in a narrow terminal.
    for release in dict.fromkeys(each.release for each in CATALOGUE.values()):
        print(f"{release.authors}: {HUB}{release.repository}, {release.licence} licence\n")
        table = [
            [
                each.name,
                each.arch,
                f"linf {each.eps * 255:g}/255" if each.norm == "linf" else f"l2 {each.eps:.2g}",
                percent(each.clean),
                percent(each.robust) + ("*" if each.robust_by == "RobustBench" else ""),
            ]
            for each in CATALOGUE.values()
            if each.release == release
        ]
        print_table(["Name", "Arch", "Threat", "Clean", "Robust"], table, words=3)
        print()
    print("The figures are the authors' own, or with * RobustBench's; robustc did not measure them.")
    print(f"Use one with --set student.weights={ROBUST}NAME or --set teacher.weights={ROBUST}NAME.")
