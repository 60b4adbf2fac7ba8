"""The budgets that `robustc frontier` trains a student for."""

from collections.abc import Sequence

from pydantic import ValidationError

from robustc.console import eps_text
from robustc.errors import InputError
from robustc.norms import NORMS
from robustc.recipe.problems import explain
from robustc.recipe.schema import Threat

_USUAL, _SHARES_OF_THE_RECIPES = "0,1/255,2/255,4/255", (0, 1 / 4, 1 / 2, 1)
_MOST_BUDGETS = 12


def read_budgets(given: str | Sequence[float | str] | None, threat: Threat) -> list[float]:
    """In rising order, each once."""
    if given is None:
        given = _USUAL if NORMS[threat.norm].per_pixel else [share * threat.eps for share in _SHARES_OF_THE_RECIPES]
    words = given.replace(",", " ").split() if isinstance(given, str) else given
    try:
        found = [Threat.model_validate({"norm": threat.norm, "eps": word}).eps for word in words]
    except ValidationError as error:
        raise InputError(f"--budgets: {explain(error, {})[0].removeprefix('eps: ')}") from None
    budgets = sorted({eps_text(threat.norm, eps): eps for eps in found}.values())
    if not 2 <= len(budgets) <= _MOST_BUDGETS:
        raise InputError(f"--budgets takes 2 to {_MOST_BUDGETS} different budgets, like {_USUAL}.")
    return budgets
