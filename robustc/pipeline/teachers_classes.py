"""Photos that have no labels, as a data set in the classes that the teacher came with."""

from dataclasses import replace
from functools import partial

import numpy as np

from robustc.console import warn
from robustc.data.dataset import Dataset
from robustc.data.decode import decoded, own_shape
from robustc.data.extra import list_extra
from robustc.errors import InputError
from robustc.files import file_hash
from robustc.manifest import TODAY
from robustc.networks.network import open_network
from robustc.pipeline.answers import answers_of
from robustc.preprocessing import Preprocessing
from robustc.recipe.schema import ONNX, Recipe
from robustc.train.execution import Execution

_FEWEST_PHOTOS = 20


def in_the_teachers_classes(recipe: Recipe) -> Dataset:
    """Only the held-out photos are labelled now, so accuracy on them is agreement with the teacher."""
    options, teacher = recipe.data, recipe.teacher
    if not teacher or not teacher.arch or teacher.arch == ONNX:
        raise InputError("Photos with no labels need a pretrained network to learn from. Give teacher.arch.")
    photos = list_extra(options, [], TODAY, warn) if options.unlabelled else None
    if not photos or len(photos) < _FEWEST_PHOTOS:
        raise InputError("This recipe learns from thousands of photos. Say where: --set data.unlabelled=FOLDER")
    size, channels = own_shape(photos)
    preprocessing = Preprocessing(
        options.image_size or size, options.channels or channels, options.fit, options.white_level
    )
    opened = partial(
        open_network,
        teacher.arch,
        teacher,
        channels=preprocessing.channels,
        image_size=preprocessing.size,
        statistics=([], []),
    )
    model, weights, _ = opened(classes=["0", "1"])
    assert weights is not None
    if (count := weights.output_count(model)) < 2:
        raise InputError(f"{teacher.arch} has no classes of its own. Give teacher.arch a classifier.")
    classes = [str(row) for row in range(count)]
    photos, model = decoded(photos, preprocessing, on_disk=True), opened(classes=classes, frozen=True).model

    order = np.random.default_rng(options.split_seed).permutation(len(photos))
    held, rest = np.split(order, [2 * min(options.val_size, len(photos) // 10)])
    network, execution = [file_hash(weights.path), model.spec.model_dump()], Execution.choose(recipe.train)
    labels = answers_of(lambda: model, network, photos, held, execution).logits.argmax(1).numpy()
    train, val = (replace(photos.take(held[half::2]), labels=labels[half::2]) for half in (0, 1))
    return Dataset(classes, train, val, val, photos.part(np.sort(rest)), white_level=options.white_level)
