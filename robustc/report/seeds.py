"""Runs that differ only in their seed, taken together."""

import statistics
from contextlib import suppress
from pathlib import Path
from typing import Any

from robustc import migrate
from robustc.errors import InputError
from robustc.files import content_key
from robustc.recipe.essentials import essentials
from robustc.recipe.load import check_keys, read_keys
from robustc.runs import Run

_MEASURED_ALIKE = ("norm", "eps", "attacks")


def group_by_seed(runs: list[Run], rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A second run with the same seed is no further evidence, so it starts another group."""
    groups: list[tuple[str, dict[Any, dict[str, Any]]]] = []
    for run, row in zip(runs, rows, strict=True):
        key, seed = _setting(run, row)
        home = next((members for other, members in groups if other == key and seed not in members), None)
        if home is None:
            groups.append((key, {seed: row}))
        else:
            home[seed] = row
    return [_summary(members) for _, members in groups]


def _setting(run: Run, row: dict[str, Any]) -> tuple[str, int | None]:
    try:
        keys = migrate.recipe(read_keys(run.recipe_file))
        with suppress(InputError):  # a method whose plug-in is gone is compared as written
            keys = check_keys(keys).model_dump(mode="json")
        learned = essentials(keys)
        seed = int(learned.pop("seed"))
    except (OSError, InputError, KeyError, ValueError, AttributeError):  # without its recipe, a run stands alone
        return str(run.path), None
    made = run.manifest()
    inputs = [made.data.fingerprint, made.model.started_from, made.teacher and made.teacher.weights_sha256]
    return content_key([learned, inputs, row["data"]["fingerprint"], [row[key] for key in _MEASURED_ALIKE]]), seed


def _summary(members: dict[Any, dict[str, Any]]) -> dict[str, Any]:
    rows = list(members.values())
    names = [row["run"] for row in rows]
    of_a_sweep = Path(rows[0]["path"]).name.startswith("seed-")
    name = Path(names[0]).parent.as_posix().strip(".") or Path(rows[0]["path"]).parent.name
    group: dict[str, Any] = {"name": name if of_a_sweep else ", ".join(names), "runs": names, "seeds": list(members)}
    for key in ("clean", "robust"):
        values = [row[key] for row in rows]
        group[key] = round(statistics.mean(values), 2)
        group[f"{key}_sd"] = round(statistics.stdev(values), 2) if len(rows) > 1 else None
    group["trivial"] = rows[0]["trivial"]
    times = [row["seconds_per_epoch"] for row in rows]
    return group | {"seconds_per_epoch": None if None in times else round(statistics.mean(times), 2)}
