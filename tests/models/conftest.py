import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from helpers import sample_pixels
from robustc.data.sources.public import read_public

MEAN, STD = 0.5, 0.5


@pytest.fixture(scope="session")
def _trained():
    train = read_public("sample").train.first(2048)
    x, labels = (torch.tensor(train.images).permute(0, 3, 1, 2) / 255 - MEAN) / STD, torch.tensor(train.labels)
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 16, 3, 2, 1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(16 * 49, 10)),
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.005)
    for rows in torch.arange(2048).repeat(3).split(64):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), labels[rows]).backward()
        optimizer.step()
    return model.eval()


@pytest.fixture
def mine(_trained):
    """An ordinary model of someone else's, which takes pixels from -1 to 1, with its test images and true accuracy."""
    (x, labels), model = sample_pixels(60), copy.deepcopy(_trained)
    clean = round(100 * (model((x - MEAN) / STD).argmax(1) == labels).float().mean().item(), 2)
    return SimpleNamespace(model=model, x=x, labels=labels, clean=clean, classes=read_public("sample").classes)


@pytest.fixture
def folder(mine, tmp_path):
    """The same images as files, in folders whose sorted order is not the model's."""
    for number, (image, label) in enumerate(zip(mine.x, mine.labels.tolist(), strict=True)):
        (place := tmp_path / "photos" / mine.classes[label].replace("/", " ")).mkdir(parents=True, exist_ok=True)
        Image.fromarray((image[0] * 255).round().numpy().astype(np.uint8)).save(place / f"{number}.png")
    return tmp_path / "photos"
