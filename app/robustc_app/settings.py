"""What a visitor asks for, checked. The page's own limits do not bind a client of the API."""

import math
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Any

import numpy as np
import torch

from robustc.attacks.catalog import named_attack
from robustc.attacks.corruptions import CORRUPTIONS, SEVERITIES
from robustc.attacks.light import COOL, WARM, tinted
from robustc.attacks.patch import Patch
from robustc.attacks.threat import Threat, threat_for
from robustc.errors import InputError, some_of
from robustc.manifest import Manifest
from robustc.norms import norm_of
from robustc.recipe.schema import norm_name
from robustc.recipe.values import canonical

STRONG, PATCH, CORRUPTION = "Strong", "Patch", "Corruption"
ATTACKS = {STRONG: "pgd", "FGSM": "fgsm", "PGD": "pgd", "APGD": "apgd-ce", "Square": "square", PATCH: "patch"}
ATTACKS |= {CORRUPTION: ""}
MOST_STEPS = dict.fromkeys(ATTACKS, 200) | {"Square": 2000}
USUAL_STEPS = {STRONG: 20, "FGSM": 1, "PGD": 20, "APGD": 50, "Square": 500, PATCH: 60, CORRUPTION: 1}
MOST_BRIGHTNESS, MOST_TINT = 200, 100
_FEWEST_STEPS = {"PGD": 20, "APGD": 20, PATCH: USUAL_STEPS[PATCH]}  # that any report uses
MOST_PATCH_PERCENT, MOST_SEED = 50, 2**32 - 1


@dataclass(frozen=True)
class Settings:
    attack: str
    norm: str
    budget: float  # in levels of 1/255
    steps: int
    target: int | None
    seed: int
    label: int | None  # the true class, if it is known
    patch_percent: int = 5
    corruption: str = "gaussian_noise"
    severity: int = 3
    brightness: int = 100  # percent of the photo's own light
    tint: int = 0  # 100 is the report's warm cast, and -100 its cool one
    abandoned: Event = field(default_factory=Event, compare=False)  # set once no one waits for the result

    @property
    def threat(self) -> Threat:
        if self.attack == PATCH:
            return Patch(area=self.patch_percent / 100)
        # A pixel of a PNG moves by whole levels.
        return threat_for(
            self.norm, (math.floor(self.budget + 1e-6) if norm_of(self.norm).per_pixel else self.budget) / 255
        )

    @property
    def dial(self) -> str:
        """The field that says how hard this attack may push."""
        return {PATCH: "patch_percent", CORRUPTION: "severity"}.get(self.attack, "budget")

    @property
    def weak(self) -> str | None:
        """Why holding against this attack says little, if it does."""
        if self.steps < _FEWEST_STEPS.get(self.attack, 0):
            return f"{self.attack} with under {_FEWEST_STEPS[self.attack]} steps is a weak attack: it stops too soon."
        return {
            "FGSM": "FGSM is a weak attack: it takes only one step.",
            "Square": "Square is a weak attack: it only tries random changes.",
            CORRUPTION: "A corruption is a weak test: it is a fault of a camera, and no attacker aims it at the model.",
        }.get(self.attack)

    @property
    def caveat(self) -> str | None:
        """What a visitor must know before trusting a model that holds."""
        if self.attack == STRONG:
            return None
        if self.attack == PATCH:
            other = "The student was trained against small changes to every pixel, and not against patches."
            return f"{self.weak or ''} {other}".strip()
        why = self.weak or f"{self.attack} alone is weaker than a report's attacks."
        return f"{why} A model that holds here may fall to the {STRONG} attack."

    def lit(self, pixels: np.ndarray) -> np.ndarray:
        """The photo in the chosen light, as a camera would store it."""
        x = torch.tensor(pixels).permute(2, 0, 1)[None] * (self.brightness / 100)
        x = tinted(x, WARM if self.tint > 0 else COOL, abs(self.tint) / MOST_TINT)
        return x.clamp(0, 255).round().byte()[0].permute(1, 2, 0).contiguous().numpy()

    def at(self, strength: int) -> "Settings":
        changed: dict[str, Any] = {self.dial: strength}
        return replace(self, **changed)


def trained_budget(manifest: Manifest) -> float:
    return round(manifest.threat.eps * 255, 4)


def usual_budget(manifest: Manifest, norm: str) -> int:
    """In whole levels: the trained one or, in another norm, one that changes the pixels about as much."""

    def scale(name: str) -> float:
        # A budget for the whole image is spent where it counts, so a quarter of it does as much.
        return _largest_eps(manifest, name) / (1 if norm_of(name).per_pixel else 4)

    return max(1, int(trained_budget(manifest) * (scale(norm) / scale(manifest.threat.norm))))


def most_budget(manifest: Manifest, norm: str) -> int:
    """Enough to replace the image."""
    return math.ceil(255 * _largest_eps(manifest, norm))


def strengths(manifest: Manifest, settings: Settings) -> tuple[list[int], int]:
    """Some that are worth plotting, and the most that there is."""
    if settings.attack == CORRUPTION:
        return [0, *SEVERITIES], max(SEVERITIES)
    if settings.attack == PATCH:
        return [0, 1, 2, 5, 10], MOST_PATCH_PERCENT
    usual, most = usual_budget(manifest, settings.norm), most_budget(manifest, settings.norm)
    return sorted({min(int(usual * factor), most) for factor in (0, 0.125, 0.25, 0.5, 1, 1.5, 2, 3)}), most


def _largest_eps(manifest: Manifest, norm: str) -> float:
    return norm_of(norm).largest_eps(manifest.model.channels * manifest.model.image_size**2)


def read_settings(
    manifest: Manifest,
    attack: Any,
    norm: Any,
    budget: Any,
    steps: Any,
    target: Any,
    seed: Any,
    label: Any,
    patch_percent: Any = Settings.patch_percent,
    corruption: Any = Settings.corruption,
    severity: Any = Settings.severity,
    brightness: Any = Settings.brightness,
    tint: Any = Settings.tint,
) -> Settings:
    try:
        attack, norm, corruption = canonical(attack, ATTACKS), norm_name(norm), canonical(corruption, CORRUPTIONS)
    except ValueError as error:
        raise InputError(str(error)) from None
    if attack != CORRUPTION:
        named_attack(ATTACKS[attack]).check_norm(norm)
    settings = Settings(
        attack,
        norm,
        _number("The budget", budget, 0, most_budget(manifest, norm), whole=False),
        int(_number(f"The steps of {attack}", steps, 1, MOST_STEPS[attack])),
        None if attack == CORRUPTION else _class(target, manifest.classes),
        int(_number("The seed", seed, 0, MOST_SEED)),
        _class(label, manifest.classes),
        int(_number("The patch's share of the area", patch_percent, 0, MOST_PATCH_PERCENT)),
        corruption,
        int(_number("The severity", severity, 0, max(SEVERITIES))),
        int(_number("The brightness", brightness, 1, MOST_BRIGHTNESS)),
        int(_number("The tint", tint, -MOST_TINT, MOST_TINT)),
    )
    if settings.target is not None and settings.target == settings.label:
        raise InputError("The target is the true class, so reaching it fools no one. Choose another target.")
    return settings


def _number(what: str, value: Any, least: float, most: float, whole: bool = True) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or not least <= value <= most
        or (whole and value % 1)
    ):
        given = "empty" if value == "" else str(value)[:20]
        raise InputError(f"{what} must be a {'whole ' * whole}number from {least:,} to {most:,}, not {given}.")
    return value


def _class(name: Any, classes: list[str]) -> int | None:
    if name in (None, ""):
        return None
    if str(name) not in classes:
        raise InputError(f"'{str(name)[:40]}' is not a class. Choose from: {some_of(classes, 10)}.")
    return classes.index(str(name))
