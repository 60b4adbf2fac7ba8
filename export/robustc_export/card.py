"""The student's card, as an exported file's metadata carries it."""

import json
from pathlib import Path

from pydantic import ValidationError

from robustc.errors import InputError
from robustc.manifest import FORMAT, ModelCard
from robustc.preprocessing import Preprocessing
from robustc.recipe.schema import NAMED_SOURCES
from robustc.runs import Run
from robustc_export.description import CARD_KEY, THRESHOLD_KEY, Description, preprocessing_metadata


def metadata(manifest: ModelCard, precision: str) -> dict[str, str]:
    card = ModelCard(**{name: getattr(manifest, name) for name in ModelCard.model_fields})
    if card.data.source not in NAMED_SOURCES:  # a file that ships holds no local path
        card.data = card.data.model_copy(update={"source": ""})
    return {
        "classes": json.dumps(card.classes),
        **preprocessing_metadata(Preprocessing.of(card)),
        "input": f"float32, NCHW, {'RGB' if card.model.channels == 3 else 'grey'}, pixel values divided by 255",
        "threat": card.threat.model_dump_json(),
        "weights_sha256": card.weights_sha256 or "",
        "precision": precision,
        THRESHOLD_KEY: json.dumps(card.abstention and card.abstention.threshold),
        CARD_KEY: card.model_dump_json(),
    }


def read_card(about: Description, path: Path) -> ModelCard:
    try:
        card = ModelCard.model_validate_json(about.metadata.get(CARD_KEY, ""))
    except ValidationError:
        raise InputError(f"{path} has lost robustc's metadata. Export it again.") from None
    if card.format > FORMAT:
        raise InputError(f"{path} has format {card.format}, and this robustc reads up to {FORMAT}. Upgrade robustc.")
    return card


def run_of(path: Path, card: ModelCard) -> Run | None:
    """The one that it is, or that it was exported from and still lies in."""
    run = Run(path if path.is_dir() else path.absolute().parent.parent)
    return run if run.is_run and run.manifest().weights_sha256 == card.weights_sha256 else None
