"""A source's images for a model that is trained already: to score it on, or to calibrate it with."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from robustc.data.copies.names import held_out
from robustc.data.copies.search import copied_from
from robustc.data.decode import decoded, signed
from robustc.data.eval_set import EvalSet
from robustc.data.findings import about_test_images
from robustc.data.listing import Source, Split
from robustc.data.seen import options_of, seen_by, with_repeats, with_repeats_of_its_source
from robustc.data.sources.kinds import read_source
from robustc.data.split import sampled, three_splits
from robustc.errors import InputError
from robustc.manifest import RULES, ModelCard, Rules
from robustc.preprocessing import Preprocessing
from robustc.recipe.schema import Data, is_published

_SUSPICIOUS_OVERLAP = 3  # of the few images that a card has marks of
_SAME_FOLDER = 0.5  # of its images were learned from
_FEWEST_TO_CALIBRATE, _ENOUGH_TO_CALIBRATE = 4, 128


def load_test_images(name: str, card: ModelCard, limit: int | None, given: Source | None = None) -> EvalSet:
    """The test images of a source, or the `given` ones, shaped and labelled for a model."""
    source, options = (given, options_of(card.data)) if given else _read(name, card, test_only=True)
    preprocessing, images = Preprocessing.of(card), held_out(source)
    images, warnings = _in_the_models_classes(images, source, name, card)
    warnings += [each for each in source.warnings if each not in getattr(card, "warnings", ())]
    own, unsplit = name == card.data.source, not (source.test or source.val)
    seen = None if own and is_published(name) and not card.data.also_seen else seen_by(card)
    # All are test images, unless it is the folder that the model was trained on.
    if unsplit and card.data.training_marks and (drawn := _held_out_again(images, seen, options, card, warnings)):
        images, unsplit = drawn, False

    images = with_originals(sampled(images, limit, name), preprocessing)
    if (
        unsplit
        and card.data.training_marks
        and (own or (seen is None and _marked(images, card) >= _SUSPICIOUS_OVERLAP))
    ):
        raise InputError(
            f"Images in {name} were used in training, and it is no longer the folder that was split then, so "
            "its test images cannot be told apart. Restore it, or give --data a folder of new images."
        )
    unfair = []
    if seen is not None:
        images = with_repeats(images, seen, preprocessing)
    else:
        images = with_repeats_of_its_source(images, source, name, preprocessing)
        unmarked = images if images.repeats is None else images.take(np.flatnonzero(~images.repeats))
        if (marked := _marked(unmarked, card)) >= _SUSPICIOUS_OVERLAP:
            unfair.append(f"At least {marked} of the test images were also trained on, so the figures are too high.")
    warnings += about_test_images(images, card.classes, whole=own and limit is None)
    return EvalSet(name, images, warnings, unfair=unfair)


def _marked(images: Split, card: ModelCard) -> int:
    """How many of the few training images that the card has hashes of are among these."""
    return len(set(images.marks()) & set(card.data.training_marks))


def with_originals(images: Split, preprocessing: Preprocessing) -> Split:
    """Decoded, and still knowing what each was made from."""
    return replace(decoded(images, preprocessing), originals=images.images)


def load_training_images(name: str, card: ModelCard, limit: int, scored: Split) -> tuple[Split, Split, list[str]]:
    """Some images that a model was trained on, or others like them; the `scored` ones; and any warnings.

    No image, or copy of it, is in both. Where there are no others, some are taken from the scored ones.
    """
    preprocessing = Preprocessing.of(card)
    signatures = signed(scored, preprocessing).signatures
    for each in dict.fromkeys([name, card.data.source]):
        with suppress(InputError):
            found = decoded(_training_split(each, card).first(limit), preprocessing)
            if each == name and is_published(name):
                return found, scored, []
            copies = copied_from(signed(found, preprocessing).signatures, signatures)
            if copies.mean() < _SAME_FOLDER or (~copies).sum() >= _ENOUGH_TO_CALIBRATE:
                return found.take(np.flatnonzero(~copies)), scored, []
    aside = np.argsort(scored.labels, kind="stable")[:: max(4, len(scored) // _ENOUGH_TO_CALIBRATE)]
    rest = np.setdiff1d(np.flatnonzero(~copied_from(signatures, signatures[aside])), aside)
    cure = "Give --data a folder with both train/ and test/."
    if len(aside) < _FEWEST_TO_CALIBRATE or not len(rest):
        raise InputError(f"INT8 needs images to calibrate on besides those that are scored, and there are none. {cure}")
    warning = f"No training images were found, so {len(aside)} test images calibrate INT8 and are not scored. {cure}"
    return scored.take(aside), scored.take(rest), [warning]


def _training_split(name: str, card: ModelCard) -> Split:
    if not (is_published(name) or Path(name).exists()):
        raise InputError(f"{name} is no longer there. Give --data a folder with both train/ and test/.")
    source, options = _read(name, card)
    train = three_splits(source, options, _rules(name, card), Preprocessing.of(card)).splits["train"]
    return _in_the_models_classes(train, source, name, card)[0]


def _rules(name: str, card: ModelCard) -> Rules:
    return card.rules if name == card.data.source else card.rules._replace(number=RULES)


def _read(name: str, card: ModelCard, test_only: bool = False) -> tuple[Source, Data]:
    """Another source than the model's own is read with its columns and groups, if it has them."""
    options, rules = options_of(card.data, name), _rules(name, card)
    if name != card.data.source and card.data.options:
        with suppress(InputError):
            return read_source(options, rules, test_only), options
        options = options.model_copy(update=dict.fromkeys(card.data.options))
    return read_source(options, rules, test_only), options


def _held_out_again(
    images: Split, seen: np.ndarray | None, options: Data, card: ModelCard, warnings: list[str]
) -> Split | None:
    """The test split that training drew from these images, or None if it did not have them."""
    preprocessing = Preprocessing.of(card)
    keys, own = signed(images, preprocessing).signatures["key"], options.source == card.data.source
    if not own and (seen is not None and np.isin(keys, seen["key"]).mean() < _SAME_FOLDER):
        return None
    try:
        test = three_splits(Source(card.classes, images, None, None), options, card.rules, preprocessing).splits["test"]
    except InputError:
        return None
    if decoded(test, preprocessing).fingerprint != card.data.test_fingerprint:
        if not card.rules.draws_by_content or (not own and seen is None):
            return None
        warnings.append(
            f"{options.source} holds training images, and has changed since. The same split was drawn again, "
            f"and only its {len(test):,} test images are scored."
        )
    return test


def _in_the_models_classes(images: Split, source: Source, name: str, card: ModelCard) -> tuple[Split, list[str]]:
    if source.named:
        return images.relabel(source.classes, card.classes, name), []
    if len(source.classes) > len(card.classes):
        raise InputError(
            f"{name} has labels up to {len(source.classes) - 1}, and the model only up to {len(card.classes) - 1}. "
            "Give data with the model's classes."
        )
    if source.classes == card.classes[: len(source.classes)]:
        return images, []
    return images, [f"{name} names no classes, so its labels were taken to be in the model's order."]
