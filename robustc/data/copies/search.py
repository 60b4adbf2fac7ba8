"""Finding copies: exact, saved again, resized, shifted, turned or recoloured."""

import hashlib
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from robustc.data.copies.likeness import outlines, same_picture, turned_alike
from robustc.data.stored import remembered

_SIMILAR = 0.65  # the cosine between two outlines below which they are not compared in detail
_NEIGHBOURS = 2
_LEAF, _TREES = 2048, 6
_AT_ONCE = 128
Finder = Callable[[np.ndarray], np.ndarray]  # from signatures to their groups


def copy_groups(signatures: np.ndarray) -> np.ndarray:
    """A number for each image, which its copies share. The order of the images makes no difference."""
    return _remembered("turned copies", signatures, _in_any_position)


def copied_from(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether each of the `first` has a copy among the `second`. The search starts from whichever are fewer."""

    def search() -> np.ndarray:
        few, many = sorted((first, second), key=len)
        groups = np.split(_in_any_position(np.concatenate([few, many]), seekers=len(few)), [len(few)])
        own, others = groups if few is first else groups[::-1]
        return np.isin(own, others) | np.isin(first["key"], second["key"])

    keys = [hashlib.sha256(each["key"].tobytes()).hexdigest() for each in (first, second)]
    return np.array(remembered(["copied from", keys], search))


def plain_copies(signatures: np.ndarray) -> np.ndarray:
    """Only those that are the same way up, and of the same colour."""
    return _remembered("copies", signatures, lambda each: _near_copies(each, partial(same_picture, recoloured=False)))


def _in_any_position(signatures: np.ndarray, seekers: int | None = None) -> np.ndarray:
    groups = _near_copies(signatures, same_picture, seekers)
    for power in (1, 3):
        turned = _near_copies(turned_alike(signatures, power), same_picture, seekers)
        groups = joined(groups, np.arange(len(groups)), turned)
    return groups


def _remembered(name: str, signatures: np.ndarray, search: Finder) -> np.ndarray:
    keys, firsts, of_image = np.unique(signatures["key"], return_index=True, return_inverse=True)
    return remembered([name, hashlib.sha256(keys.tobytes()).hexdigest()], lambda: search(signatures[firsts]))[of_image]


def joined(groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The groups, after merging those of each pair of rows."""
    while (apart := groups[first] != groups[second]).any():
        ends, lowest = np.sort([groups[first[apart]], groups[second[apart]]], 0), np.arange(groups.max() + 1)
        np.minimum.at(lowest, ends[1], ends[0])
        while (lowest != lowest[lowest]).any():
            lowest = lowest[lowest]
        groups = lowest[groups]
    return groups


def _near_copies(
    signatures: np.ndarray, same_picture: Callable[[np.ndarray, np.ndarray], np.ndarray], seekers: int | None = None
) -> np.ndarray:
    """Each image is tried against its nearest outside its group until it finds no more, as in Boruvka's algorithm.

    So a burst of a thousand frames costs a few thousand comparisons, not half a million.
    If `seekers` is given, only that many of the first images begin to search.
    """
    rows = np.arange(len(signatures))
    vectors = np.concatenate([outlines(signatures["thumbnail"][part]) for part in _parts(rows)])
    groups, searching = np.arange(len(rows)), np.asarray(vectors.any(1))
    leaves = list(_leaves(vectors, np.flatnonzero(searching)))
    searching[len(rows) if seekers is None else seekers :] = False
    while searching.any() and len(pairs := _nearest(vectors, leaves, searching, groups)):
        same = [same_picture(signatures[part[:, 0]], signatures[part[:, 1]]) for part in _parts(pairs)]
        pairs = pairs[np.concatenate(same)]
        groups, searching = joined(groups, *pairs.T), np.isin(np.arange(len(rows)), pairs)
    return groups


def _leaves(vectors: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """The sets within which every pair is looked at. Beyond one, they come from random projection trees."""
    if len(rows) <= _LEAF * _TREES:
        yield rows
        return
    random, pending = np.random.default_rng(0), [rows] * _TREES
    while pending:
        if len(part := pending.pop()) <= _LEAF:
            yield part
        else:
            direction = random.standard_normal(vectors.shape[1], np.float32)
            pending += np.array_split(part[np.argsort(vectors[part] @ direction)], 2)


def _nearest(vectors: np.ndarray, leaves: list[np.ndarray], searching: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Pairs of rows: each one that is searching, with its nearest in other groups."""
    found, cosines = [np.empty((0, 2), np.int64)], [np.empty(0, np.float32)]
    for leaf in leaves:
        if not searching[leaf].any():
            continue
        among, their_groups = vectors[leaf].T, groups[leaf]
        for part in _parts(leaf[searching[leaf]]):
            scores, each = vectors[part] @ among, np.arange(len(part))
            scores[groups[part, None] == their_groups] = 0
            for _ in range(_NEIGHBOURS):
                best = scores.argmax(1)
                close = scores[each, best] > _SIMILAR
                found.append(np.stack([part, leaf[best]], 1)[close])
                cosines.append(scores[each, best][close])
                scores[each, best] = 0
    pairs = np.concatenate(found)
    once = np.unique(pairs @ [len(groups), 1], return_index=True)[1]
    pairs = pairs[once[np.lexsort((-np.concatenate(cosines)[once], pairs[once, 0]))]]
    rank = np.arange(len(pairs)) - np.searchsorted(pairs[:, 0], pairs[:, 0])
    return np.unique(np.sort(pairs[rank < _NEIGHBOURS]), axis=0)


def _parts(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + _AT_ONCE] for start in range(0, len(rows), _AT_ONCE))
