import numpy as np
import torch
from PIL import Image

from helpers import CPU
from robustc.data.augment import resized_crop, shift_and_flip
from robustc.data.batches import TrainingBatches
from robustc.data.listing import Split
from robustc.recipe.schema import Data


def numbered(labels, first=0):
    """Each image is filled with its own number."""
    pixels = np.arange(first, first + len(labels), dtype=np.uint8)
    return Split(pixels.reshape(-1, 1, 1, 1).repeat(8, 1).repeat(8, 2), np.asarray(labels))


def batches_of(train, size, other=None, **options):
    return TrainingBatches(train, other, Data(source="none", shift=0, **options), size, 3, CPU)


def test_each_image_gets_its_own_crop_and_flip_and_every_one_occurs():
    torch.manual_seed(0)
    image = np.random.default_rng(0).integers(1, 256, size=(6, 6, 3), dtype=np.uint8)
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)))
    crops = [padded[top : top + 6, left : left + 6] for top in range(3) for left in range(3)]
    for flip, views in ((False, crops), (True, crops + [crop[:, ::-1] for crop in crops])):
        augmented = shift_and_flip(torch.from_numpy(image).expand(400, 6, 6, 3), 1, flip).numpy()
        assert {view.tobytes() for view in augmented} == {view.tobytes() for view in views}


def test_an_epoch_shows_each_image_at_most_once_with_its_label_in_a_new_order():
    batches = batches_of(numbered(np.arange(23)), 5)
    epochs = [[batches[4 * epoch + step] for step in range(4)] for epoch in range(2)]
    orders = [torch.cat([batch.rows for batch in epoch]).tolist() for epoch in epochs]
    assert len(set(orders[0])) == len(set(orders[1])) == 20 and orders[0] != orders[1]
    for x, labels, index in epochs[1]:
        assert (x[:, 0, 0, 0] * 255).round().tolist() == labels.tolist() == index.tolist()
    assert torch.equal(batches[1].rows, epochs[0][1].rows)


def test_a_turned_image_is_what_pillow_turns_it_to_and_any_angle_is_as_likely():
    torch.manual_seed(0)
    side = torch.linspace(0, 1, 65)
    picture = torch.stack([side.expand(65, 65), side[:, None].expand(65, 65), (side * side[:, None]).sqrt()])
    views = resized_crop(picture.expand(400, -1, -1, -1), 1, flip=False, turn=True)
    across, down = (views[:, :2, 32, 48] - 0.5).T  # where a point to the right of the middle came from
    angles = torch.atan2(down, across).rad2deg()
    assert angles.histc(4, -180, 180).min() > 75
    for view, angle in zip(views[:5], angles.tolist(), strict=False):
        expected = Image.fromarray(picture[2].numpy()).rotate(angle, Image.Resampling.BILINEAR)
        np.testing.assert_allclose(view[2, 16:-16, 16:-16], np.asarray(expected)[16:-16, 16:-16], atol=1e-3)


def test_a_resized_crop_stays_inside_the_image_and_within_its_area_and_stretch():
    torch.manual_seed(0)
    ramp = (torch.arange(200) + 0.5) / 200
    places = torch.stack(torch.meshgrid(ramp, ramp, indexing="ij")).expand(300, 2, 200, 200)
    crops = resized_crop(places, 0.4, flip=True)
    height, width = crops[:, 0, -1, 0] - crops[:, 0, 0, 0], crops[:, 1, 0, -1] - crops[:, 1, 0, 0]
    area, stretch = height * width.abs(), height / width.abs()
    assert 0.39 < area.min() < 0.45 and 0.93 < area.max() <= 1
    assert 0.74 < stretch.min() < 0.8 and 1.25 < stretch.max() < 1.35
    assert 100 < (width < 0).sum() < 200
    assert (crops[:, 0].diff(dim=1) > 0).all()  # no edge was smeared


def test_photos_are_cropped_by_default_and_thumbnails_are_shifted():
    for size, crop in ((32, 1), (224, 0.4)):
        assert batches_of(Split(np.zeros((4, size, size, 3), np.uint8), np.arange(4)), 2).crop == crop


def test_balancing_shows_each_class_equally_often():
    batches = batches_of(numbered([0] * 90 + [2] * 10), 10, balance=True)
    assert torch.cat([batches[step].labels for step in range(10)]).bincount().tolist() == [50, 0, 50]


def test_extra_images_fill_their_share_of_every_batch_and_keep_their_labels():
    batches = batches_of(numbered(np.arange(40)), 10, numbered(np.arange(40, 140), first=40), extra="none")
    assert batches.per_epoch == 4
    seen = set()
    for step in range(14):
        x, labels, rows = batches[step]
        assert (x[:, 0, 0, 0] * 255).round().tolist() == labels.tolist() == rows.tolist()
        assert (rows >= 40).sum() == 7
        seen |= set(rows.tolist())
    assert len(seen) >= 39 + 98


def test_unlabelled_images_take_the_place_of_the_training_ones():
    batches = batches_of(numbered([0, 1]), 10, numbered([0] * 50, first=2), unlabelled="none")
    assert batches.per_epoch == 5
    assert sorted(torch.cat([batches[step].rows for step in range(5)]).tolist()) == list(range(2, 52))


def test_a_few_labelled_images_keep_their_place_and_a_teachers_labels_are_balanced():
    train, other = (
        Split(np.zeros((n, 8, 8, 1), np.uint8), np.arange(n) % m // (m - 1)) for n, m in ((4, 2), (900, 10))
    )
    batches = TrainingBatches(train, other, Data(source="-", balance=True), 16, 0, torch.device("cpu"))
    drawn = [batches[step] for step in range(batches.per_epoch)]
    assert all((batch.rows < 4).sum() == 1 for batch in drawn)
    assert 0.45 < torch.cat([batch.labels for batch in drawn]).float().mean() < 0.55
