"""The images that a model has learned from, so that their copies can be recognised among any test images."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from robustc.data.copies.search import copied_from
from robustc.data.dataset import Dataset
from robustc.data.decode import Unreadable, signed
from robustc.data.listing import Source, Split
from robustc.data.sources.kinds import read_source
from robustc.data.split import three_splits
from robustc.data.stored import recalled, remembered
from robustc.errors import InputError
from robustc.manifest import DataRecord, ModelCard
from robustc.preprocessing import Preprocessing
from robustc.recipe.schema import Data, is_published

_MOST_IMAGES_SEARCHED = 200_000  # ImageNet would take hours to read
_QUICK_TO_READ = ("sample",)  # the other published sets may have to be downloaded


def options_of(record: DataRecord, source: str | None = None) -> Data:
    name = source or record.source
    return Data.model_validate(
        {"source": name, "split_seed": record.split_seed, "val_size": record.val_size, **record.options}
    )


def remember(data: Dataset) -> None:
    """In the cache, not the run folder: the thumbnails would give the training images away to whoever got the run."""
    if known := [split.signatures for split in data.learned_from if split.signatures is not None]:
        remembered(["seen", data.fingerprint], lambda: np.concatenate(known))


def seen_by(card: ModelCard) -> np.ndarray | None:
    """Their signatures, with those of its teachers' images. None if neither the cache nor its source can tell."""
    own = recalled(["seen", card.data.fingerprint])
    if own is None and (own := _from_its_source(card)) is None:
        return None
    others = (recalled(["seen", fingerprint]) for fingerprint in card.data.also_seen)
    return np.concatenate([own, *(each for each in others if each is not None)])


def with_repeats(images: Split, seen: np.ndarray, preprocessing: Preprocessing) -> Split:
    images = signed(images, preprocessing)
    repeats = copied_from(images.signatures, seen)
    return replace(images, repeats=repeats if images.repeats is None else repeats | images.repeats)


def with_repeats_of_its_source(images: Split, source: Source, name: str, preprocessing: Preprocessing) -> Split:
    """Where nothing else is known, a model is taken to have learned the source's own training images."""
    train = source.train if source.test or source.val else None
    if train and len(train) <= _MOST_IMAGES_SEARCHED and not is_published(name):
        with suppress(Unreadable):  # the report then says that it does not know
            return with_repeats(images, signed(train, preprocessing).signatures, preprocessing)
    return images


def after_runs(data: Dataset, source: str, cards: Sequence[ModelCard]) -> Dataset:
    """For a network that starts from those runs, or learns from them."""
    for card in cards:
        record, own = card.data, card.data.source == source
        if record.fingerprint == data.fingerprint or (own and is_published(source)):
            data = _also_having_seen(data, record.also_seen)
        elif (seen := seen_by(card)) is not None:
            remembered(["seen", record.fingerprint], seen.view)
            data = _also_having_seen(data, [record.fingerprint, *record.also_seen])
        elif own and record.test_fingerprint != data.test.fingerprint:
            warning = f"The run {card.name} split {source} in another way, so it may have learned today's test images."
            data = replace(data, warnings=[*data.warnings, warning])
    return data


def after_learning_from(data: Dataset, teachers: Dataset) -> Dataset:
    return _also_having_seen(data, [teachers.fingerprint, *teachers.also_seen])


def _also_having_seen(data: Dataset, fingerprints: Sequence[str]) -> Dataset:
    for fingerprint in fingerprints:
        new = fingerprint not in (data.fingerprint, *data.also_seen)
        if new and (seen := recalled(["seen", fingerprint])) is not None:
            test = with_repeats(data.test, seen, Preprocessing(data.image_size, data.channels))
            data = replace(data, test=test, also_seen=(*data.also_seen, fingerprint))
    return data


def _from_its_source(card: ModelCard) -> np.ndarray | None:
    record, preprocessing = card.data, Preprocessing.of(card)
    if not record.training_marks or not (Path(record.source).exists() or record.source in _QUICK_TO_READ):
        return None
    with suppress(InputError):
        options = options_of(record)
        source = read_source(options, card.rules)
        by_position = not (card.rules.draws_by_content or source.test or source.val)
        train, val, test = three_splits(source, options, card.rules, preprocessing).splits.values()
        if by_position and (len(train), len(test)) != (record.images["train"], record.images["test"]):
            return None  # the folder has changed, and its old split cannot be drawn again
        return np.concatenate([signed(split, preprocessing).signatures for split in (train, val)])
    return None
