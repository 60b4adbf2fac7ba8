"""What an exported file says about itself: in its own metadata, or in the JSON file beside an engine."""

import json
from dataclasses import dataclass
from pathlib import Path

from robustc.errors import InputError
from robustc.migrate import export_metadata
from robustc.preprocessing import Preprocessing

INPUT, OUTPUT = "pixels", "logits"
CARD_KEY = "robustc"  # in the metadata
THRESHOLD_KEY = "sure_threshold"  # in the metadata: the least largest logit that is sure, or null


def preprocessing_metadata(preprocessing: Preprocessing) -> dict[str, str]:
    return {
        "image_size": str(preprocessing.size),
        "channels": str(preprocessing.channels),
        "resize": preprocessing.in_words(),
        "fit": preprocessing.fit or "crop",
        "white_level": json.dumps(preprocessing.white_level),
        "colour_profiles": json.dumps(preprocessing.profiles),
    }


def label_lines(classes: list[str]) -> bytes:
    """labels.txt: a line for each output."""
    return "".join(f"{' '.join(name.splitlines())}\n" for name in classes).encode(errors="replace")


def gate_note(passed: bool | None, problems: list[str]) -> str:
    return {None: "not measured", True: "passed", False: f"failed: {'; '.join(problems)}."}[passed]


def passed_gate(metadata: dict[str, str]) -> bool | None:
    return {"passed": True, "failed": False}.get(metadata.get("gate", "").partition(":")[0])


@dataclass(frozen=True)
class Description:
    classes: list[str]
    preprocessing: Preprocessing
    precision: str
    metadata: dict[str, str]
    threshold: float | None = None

    @classmethod
    def read(cls, metadata: dict[str, str], path: Path) -> "Description":
        try:
            said = export_metadata(metadata)
            shape = int(said["image_size"]), int(said["channels"]), said["fit"]
            preprocessing = Preprocessing(*shape, json.loads(said["white_level"]), json.loads(said["colour_profiles"]))
            classes, stated = json.loads(metadata["classes"]), json.loads(metadata.get(THRESHOLD_KEY, "null"))
            threshold = None if stated is None else float(stated)
            return cls(classes, preprocessing, metadata["precision"], metadata, threshold)
        except (KeyError, ValueError, TypeError):
            raise InputError(
                f"{path} does not name its classes and image size. Give a file that 'robustc export' wrote."
            ) from None

    @property
    def failed_gate(self) -> str | None:
        why = self.metadata.get("gate", "").removeprefix("failed: ")
        return f"This file failed its export gate: {why}" if passed_gate(self.metadata) is False else None
