"""An evaluation attack of any kind: what it is called in a report, and how it is run."""

from dataclasses import dataclass

from robustc.attacks.apgd import apgd
from robustc.attacks.ascent import ascend
from robustc.attacks.fab import fab
from robustc.attacks.goals import log_odds_against, margin, targeted_dlr
from robustc.attacks.names import KINDS, TRANSFER_ATTACKS, Access, read_name
from robustc.attacks.patch import USUAL_AREA, patch
from robustc.attacks.screen import screen
from robustc.attacks.search import Search
from robustc.attacks.square import square
from robustc.errors import InputError
from robustc.norms import norm_of

_SCREENS = "screen-t", "finish-t"  # each takes all its targets in one round


@dataclass(frozen=True)
class Attack:
    name: str
    kind: str
    steps: int
    rounds: int
    area: float | None = None  # a patch's share of the image. Every other attack keeps to the budget.

    @property
    def access(self) -> Access:
        return KINDS[self.kind].access

    @property
    def transfers(self) -> bool:
        return self.kind in TRANSFER_ATTACKS

    def works_in(self, norm: str) -> bool:
        return norm in KINDS[self.kind].norms

    def check_norm(self, norm: str) -> None:
        if not self.works_in(norm):
            raise InputError(f"{self.kind} has no {norm_of(norm).title} form. Choose another attack or suite.")

    def rounds_for(self, class_count: int) -> int:
        if self.kind in _SCREENS:
            return 1
        return min(self.rounds, class_count - 1) if KINDS[self.kind].targeted else self.rounds

    def describe(self, class_count: int) -> str:
        kind, rounds, targets = KINDS[self.kind], self.rounds, min(self.rounds, class_count - 1)
        parts = [kind.title]
        if self.kind == "apgd-t":
            parts[0] += " on the DLR loss" if class_count >= 4 else " on the margin (DLR needs 4 classes)"
        if self.area:
            parts[0] += f" over {100 * self.area:g}% of the image"
        if self.steps > 1:
            parts.append(f"{self.steps:,} {'queries' if self.kind == 'square' else 'steps'}")
        if kind.targeted:
            parts.append(f"{targets} target class{'es' if targets > 1 else ''}")
        elif rounds > 1:
            parts.append(f"{rounds} {'places' if self.area else 'restarts'}")
        return ", ".join(parts)

    def run(self, search: Search, round_number: int = 0) -> None:
        steps, transfer = self.steps, self.transfers
        pgd_step = min(max(2.5 / steps, 0.25), 1.25)  # the papers' 2/255 at 8/255, and longer for few steps
        match self.kind.removeprefix("transfer-"):
            case "fgsm":
                ascend(search, log_odds_against, 1, 1.0, transfer=transfer)
            case "pgd":
                ascend(search, log_odds_against, steps, pgd_step, random_start=True, transfer=transfer)
            case "mim":
                ascend(search, log_odds_against, steps, pgd_step, momentum=True, transfer=transfer)
            case "eot":
                ascend(search, log_odds_against, steps, pgd_step, momentum=True, noisy=True)
            case "cw":
                ascend(search, margin, steps, pgd_step, random_start=True)
            case "apgd-ce":
                apgd(search, log_odds_against, steps)
            case "screen-t" | "finish-t":
                screen(search, steps, self.rounds)
            case "apgd-t":
                search.aim_at(round_number)
                apgd(search, lambda logits, labels: targeted_dlr(logits, labels, search.targets), steps)
            case "fab-t":
                search.aim_at(round_number)
                fab(search, steps)
            case "square":
                square(search, steps)
            case "patch":
                patch(search, steps, round_number)


def named_attack(text: str) -> Attack:
    name, kind, steps, rounds = read_name(text)
    return Attack(name, kind, steps, rounds, USUAL_AREA if kind == "patch" else None)
