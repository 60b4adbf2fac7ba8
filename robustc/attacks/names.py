"""The names of evaluation attacks, read without torch.

A name is KIND, KIND-STEPS or KIND-STEPSxROUNDS. A round is a restart or, for a targeted attack, one target class.
"""

import re
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from robustc.errors import InputError, near_match
from robustc.norms import NORMS

Access = Literal["one-step", "iterative", "black-box"]


class Kind(NamedTuple):
    title: str
    access: Access
    steps: int
    rounds: int = 1
    targeted: bool = False
    norms: Collection[str] = NORMS


KINDS = {
    "fgsm": Kind("FGSM", "one-step", 1),
    "pgd": Kind("PGD on cross-entropy", "iterative", 20),
    "mim": Kind("MIM", "iterative", 10),
    "eot": Kind("MIM on gradients taken under noise", "iterative", 100),
    "cw": Kind("PGD on the CW margin", "iterative", 20),
    "apgd-ce": Kind("APGD on cross-entropy", "iterative", 100),
    "apgd-t": Kind("Targeted APGD", "iterative", 100, 9, targeted=True),
    "screen-t": Kind("A screen by short targeted attacks", "iterative", 10, 9, targeted=True),
    "finish-t": Kind("Targeted attacks, longer wherever a shorter one came near", "iterative", 100, 9, targeted=True),
    "fab-t": Kind("Targeted FAB", "iterative", 100, 9, targeted=True, norms=("linf", "l2")),
    "square": Kind("Square", "black-box", 5000, norms=("linf", "l2")),
    "patch": Kind("A square patch of any colours", "iterative", 60, 4),
    "transfer-fgsm": Kind("FGSM made on another model", "black-box", 1),
    "transfer-pgd": Kind("PGD made on another model", "black-box", 20),
    "transfer-mim": Kind("MIM made on another model", "black-box", 10),
}
TRANSFER_ATTACKS = tuple(name for name in KINDS if name.startswith("transfer-"))


def read_name(text: str) -> tuple[str, str, int, int]:
    """The name in its usual spelling, the kind, the steps and the rounds."""
    name = text.strip().lower().replace("_", "-")
    match = re.fullmatch(r"([a-z-]+?)(?:-?([1-9]\d{0,5})(?:x([1-9]\d{0,3}))?)?", name)
    kind = match[1] if match else name
    if match is None or kind not in KINDS:
        raise InputError(f"'{text}' is not an attack. {near_match(kind, KINDS)} Add steps like pgd-50 or pgd-50x5.")
    steps, rounds = int(match[2] or KINDS[kind].steps), int(match[3] or KINDS[kind].rounds)
    if kind.endswith("fgsm") and steps > 1:
        raise InputError(f"{kind} takes one step. For more, use pgd-{steps}.")
    if kind.endswith(("fgsm", "mim")) and rounds > 1:
        raise InputError(f"{kind} has no random start, so restarts would repeat it. Use pgd-{steps}x{rounds}.")
    suffix = f"-{steps}x{rounds}" if match[3] else f"-{steps}" if match[2] else ""
    return kind + suffix, kind, steps, rounds


def read_names(given: str | Sequence[str]) -> list[str]:
    """Each text may hold several, between commas."""
    return [read_name(part)[0] for text in ([given] if isinstance(given, str) else given) for part in text.split(",")]
