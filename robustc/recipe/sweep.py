"""The recipes of a sweep: one recipe under several methods and seeds."""

import os
import re
from collections.abc import Sequence

from robustc.errors import InputError
from robustc.recipe.load import LoadedRecipe, OnCpu, load_variant
from robustc.recipe.overrides import Change, Overrides, read_overrides
from robustc.windows import split_words

MAX_RUNS = 1000


def sweep_recipes(
    recipe: str | os.PathLike[str],
    methods: Sequence[str],
    seeds: int,
    overrides: Overrides | None,
    on_cpu: OnCpu | None = None,
) -> dict[str, LoadedRecipe]:
    """By run folder. Each method gets its first seed before any gets its second."""
    if not 1 <= seeds * max(len(methods), 1) <= MAX_RUNS:
        raise InputError(f"A sweep has 1 to {MAX_RUNS:,} runs. Give another --seeds.")
    shared = read_overrides(overrides)
    firsts: dict[str, LoadedRecipe] = {}
    for label, changes in [variant for text in methods for variant in _variants(text)] or [(None, [])]:
        loaded = load_variant(recipe, [("natural_twin", False), *shared, *changes], on_cpu)
        label = label or loaded.recipe.method.name
        if label.casefold() in map(str.casefold, firsts):
            raise InputError(f"The sweep has '{label}' twice. Label one, like --method 'other: method.name={label}'.")
        firsts[label] = loaded
    recipes = {}
    for offset in range(seeds):
        for label, first in firsts.items():
            seed = first.recipe.seed + offset
            recipes[f"{label}/seed-{seed}"] = LoadedRecipe(
                label, first.recipe.model_copy(update={"seed": seed}), first.teacher
            )
    return recipes


def _variants(text: str) -> list[tuple[str | None, list[Change]]]:
    """`NAME`, `NAME,NAME` or `LABEL: KEY=VALUE KEY=VALUE`."""
    if not re.search("[:=]", text):
        return [(None, [("method.name", name.strip())]) for name in text.split(",") if name.strip()]
    labelled = re.fullmatch(r"\s*(\w[\w.+-]{0,60})\s*:(.*)", text, re.DOTALL)
    try:
        if labelled:
            return [(labelled[1], read_overrides(split_words(labelled[2])))]
    except ValueError:  # an unclosed quote
        pass
    raise InputError(f"--method takes a name, or a label and changes like 'strong: method.beta=12', not '{text[:80]}'.")
