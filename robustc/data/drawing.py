"""Drawing the splits that a source lacks. An image's side follows from its own content, so no other file moves it."""

from dataclasses import replace

import numpy as np

from robustc.data.copies.search import joined
from robustc.data.copies.signatures import key_of
from robustc.data.listing import Source, Split
from robustc.errors import InputError
from robustc.recipe.schema import Data

TEST_SHARE, VAL_SHARE = 0.15, 0.1
_MOST_IN_A_BURST, _FEWEST_FOR_A_SCENE = 0.25, 20


def drawn_by_content(source: Source, options: Data) -> Source:
    """Copies stay together, and so do groups. The training images must carry their signatures and copies."""
    train, val, test = source.train, source.val, source.test
    assert train is not None
    if test is None:
        train, test = _held_out(train, f"test {options.split_seed}", TEST_SHARE, None)
    if val is None:
        train, val = _held_out(train, f"val {options.split_seed}", VAL_SHARE, options.val_size)
    if len(val) and len(test):
        return replace(source, train=train, val=val, test=test)
    if options.group:
        raise InputError(f"{options.source} has too few groups to hold any out. Give at least 3, or unset data.group.")
    return drawn_by_position(source, options)  # too few different images; the checks tell of the copies


def drawn_by_position(source: Source, options: Data) -> Source:
    """With the classes exactly in proportion, for sources that do not grow, and for runs under the first rules."""
    train, val, test = source.train, source.val, source.test
    assert train is not None
    if test is None:
        train, test = train.hold_out(max(1, round(len(train) * TEST_SHARE)), options.split_seed)
    if val is None:
        count = min(options.val_size, max(1, round(len(train) * VAL_SHARE)))
        train, val = train.hold_out(count, options.split_seed)
    if not len(val) or not len(test):
        raise InputError(f"{options.source} has too few images to hold any out. Give at least 3 of each class.")
    return replace(source, train=train, val=val, test=test)


def _held_out(images: Split, salt: str, share: float, most: int | None) -> tuple[Split, Split]:
    """The rest, and about that share. Without `most` it holds every class that it can, and otherwise some image."""
    keys, of_image = np.unique(_unit_keys(images), return_inverse=True)
    draws = np.array([key_of(f"{salt} {key}".encode()) / 2**64 for key in keys.tolist()])[of_image]
    if most is not None and most < len(draws):
        share = min(share, np.sort(draws)[most])
    held = np.zeros(len(keys), bool)
    held[of_image[draws < share]] = True

    order = np.lexsort((images.signatures["key"], draws, images.labels))
    classes = [of_image[rows] for rows in np.split(order, np.flatnonzero(np.diff(images.labels[order])) + 1)]
    for units in classes:
        if units[0] != units[-1] and not (held[units] if most is None else held).any():
            held[units[0]] = True
    for units in classes:
        if held[units].all():  # no class loses its last image
            held[units[-1]] = False
    chosen = held[of_image[order]]
    return images.part(order[~chosen]), images.part(order[chosen])


def _unit_keys(images: Split) -> np.ndarray:
    """A number for each image, shared by all that must stay with it, and unchanged when lesser copies are added."""
    signatures, rows = images.signatures, np.arange(len(images))
    keys, units = signatures["key"], np.unique(images.copies, return_inverse=True)[1]
    exact_firsts, exact = np.unique(keys, return_index=True, return_inverse=True)[1:]
    # A fixed camera can make most of a set look alike. Keeping that together would leave nothing to hold out.
    different = np.bincount(units[exact_firsts])
    scene = (different > max(_MOST_IN_A_BURST * len(exact_firsts), _FEWEST_FOR_A_SCENE))[units]
    units = np.where(scene, len(images) + exact, units)
    if images.groups is None:  # the largest is the likeliest to be the original
        best_first = np.lexsort((keys, ~signatures["bytes"], ~signatures["size"].prod(1, np.uint64)))
    else:
        names, firsts, of_image = np.unique(images.groups, return_index=True, return_inverse=True)
        keys = np.array([key_of(name.encode(errors="replace")) for name in names], np.uint64)[of_image]
        units, best_first = joined(units, rows, firsts[of_image]), np.argsort(keys)
    found, leaders = np.unique(units[best_first], return_index=True)
    return keys[best_first[leaders]][np.searchsorted(found, units)]
