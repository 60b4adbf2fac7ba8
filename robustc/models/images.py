"""A model's test images: read as it wants them, in its classes, and with any that it has learned from marked."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from robustc.data.copies.names import held_out
from robustc.data.eval_set import EvalSet
from robustc.data.findings import about_test_images
from robustc.data.for_model import load_test_images
from robustc.data.in_memory import read_in_memory
from robustc.data.listing import Source
from robustc.data.seen import with_repeats_of_its_source
from robustc.data.sources.kinds import read_source
from robustc.data.split import sampled
from robustc.errors import InputError
from robustc.manifest import IN_MEMORY, ModelCard, Rules
from robustc.models.adapt import with_its_own_pixels
from robustc.models.model import Model
from robustc.preprocessing import Preprocessing
from robustc.recipe.locate import find_source, find_test_source, is_location
from robustc.recipe.schema import Data

Listed = tuple[str, Source]  # a name, and its images, which are not yet decoded
_LARGEST_ARCHIVE_SEARCHED = 2 * 10**9


def load_images(model: Model, data: Any, limit: int | None, listed: Listed | None = None) -> tuple[Model, EvalSet]:
    """The model comes back adapted to them. Someone else's is taken to have learned the source's train/."""
    if model.card:
        return model, images_for(model.card, data, limit)
    name, source = listed or list_images(data, limit, model.preprocessing)
    test = sampled(held_out(source), limit, name)
    model, images = with_its_own_pixels(model, test, source.classes, source.named, name == IN_MEMORY)
    images = with_repeats_of_its_source(images, source, name, model.preprocessing)
    return model, EvalSet(name, images, [*source.warnings, *about_test_images(images, model.classes, whole=False)])


def list_images(data: Any, limit: int | None, stated: Preprocessing, classes: list[str] | None = None) -> Listed:
    if not is_location(data):
        mean, std, _ = stated.normalisation
        return IN_MEMORY, read_in_memory(data, limit, None if (mean, std) == ((0,), (1,)) else ([*mean], [*std]))
    options = Data(source=find_source(data))
    if options.source.lower().endswith(".npz") and Path(options.source).stat().st_size < _LARGEST_ARCHIVE_SEARCHED:
        with suppress(InputError):  # it need hold no training images
            return options.source, read_source(options)
    return options.source, read_source(options, Rules(classes=tuple(classes or ())), test_only=True)


def images_for(card: ModelCard, data: Any, limit: int | None) -> EvalSet:
    """For one of robustc's own models, whose card says where its own test images are."""
    if not (data is None or is_location(data)):
        given = read_in_memory(data, limit, preprocessing=Preprocessing.of(card))
        return load_test_images(IN_MEMORY, card, limit, given)
    return load_test_images(find_test_source(card.data.source, data), card, limit)
