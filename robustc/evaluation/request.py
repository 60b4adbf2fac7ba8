"""What an evaluation was asked to do, checked before any model is loaded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from robustc.attacks.catalog import Attack, named_attack
from robustc.attacks.names import TRANSFER_ATTACKS, read_names
from robustc.attacks.threat import Threat, threat_for
from robustc.errors import InputError
from robustc.evaluation.flags import read_suite, read_threat
from robustc.manifest import ThreatRecord
from robustc.suites import BLACK_BOX, CUSTOM, SUITES


@dataclass(frozen=True)
class Request:
    suite: str  # CUSTOM when attacks were named
    attacks: tuple[Attack, ...]
    threat: Threat
    seed: int = 0
    before_resize: bool = False  # the budget applies to the photos as they are stored
    corruptions: bool = False
    teacher: str = "quick"

    @property
    def patch(self) -> Attack | None:
        return next((attack for attack in self.attacks if attack.area), None)

    def with_patch_size(self, area: float | None) -> "Request":
        if area is None:
            return self
        if self.patch is None:
            raise InputError("--patch-size goes with --attack patch. Add that, or leave it out.")
        return replace(self, attacks=tuple(replace(each, area=area) if each.area else each for each in self.attacks))

    def without_gradients(self, why: str, can_transfer: bool = False) -> "Request":
        """What is left for a model that can only be asked."""
        usable = [attack for attack in self.attacks if attack.access == "black-box"]
        if self.suite == CUSTOM or self.patch:
            if len(usable) < len(self.attacks):
                raise InputError(f"This model gives no gradients: {why}. Use --attack square, or a suite alone.")
            return self
        if can_transfer and not any(attack.transfers for attack in usable):
            usable.insert(0, named_attack("transfer-mim"))
        if not any(attack.kind == "square" for attack in usable):
            usable.append(named_attack("square-1000" if self.suite == "quick" else "square"))
        return replace(self, suite=BLACK_BOX, attacks=tuple(usable))


def read_request(
    trained: ThreatRecord,
    suite: str | None = None,
    attacks: Sequence[str] = (),
    norm: str | None = None,
    eps: float | str | None = None,
    seed: int = 0,
    transfer: bool = False,
) -> Request:
    names = read_names(attacks)
    if suite is None and names:
        suite = CUSTOM
    else:
        suite = read_suite(suite)
        names = [*SUITES[suite], *names]
    chosen = [named_attack(name) for name in names]
    if transfer and not any(attack.transfers for attack in chosen):
        chosen += map(named_attack, TRANSFER_ATTACKS)
    if not transfer and any(attack.transfers for attack in chosen):
        raise InputError("A transfer attack needs a model to be made on. Add --transfer-from RUN, or 'teacher'.")
    asked = read_threat(trained, norm, eps)
    threat = threat_for(asked.norm, asked.eps)
    for attack in chosen:
        attack.check_norm(threat.norm)
    return Request(suite, tuple(dict.fromkeys(chosen)), threat, seed)
