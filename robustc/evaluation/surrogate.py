"""A stand-in on which to make attacks for a model that gives no gradients (after Papernot et al., 2017).

It is a pretrained ResNet-18 whose last layer is fitted to that model's own answers.
"""

from dataclasses import replace

import torch

from robustc.console import warn
from robustc.data.batches import in_order
from robustc.data.listing import Split
from robustc.errors import InputError
from robustc.files import content_key
from robustc.hardware import reseed
from robustc.models.model import Model
from robustc.networks.network import open_network
from robustc.recipe.schema import TIMM_WEIGHTS, Shape
from robustc.speed.fold import FrozenCopy

_MOST_IMAGES, _SMALLEST_INPUT, _RIDGE = 256, 64, 0.1


@torch.no_grad()
def with_surrogate(model: Model, images: Split) -> Model:
    """The model as it is, if the ResNet cannot be downloaded."""
    _, side, _, channels = images.images.shape
    shape = Shape(weights=TIMM_WEIGHTS, input_size=max(side, _SMALLEST_INPUT))
    try:
        network = open_network("resnet18", shape, classes="ab", channels=channels, image_size=side, statistics=([], []))
    except InputError as error:
        warn(f"No transfer attack can be made. {error}")
        return model
    net = FrozenCopy(network.model.to(model.device))
    reseed(model.device, 0)
    batches = (x for x, _, _ in in_order(images.first(_MOST_IMAGES), model.batch_size, model.device))
    pairs = [(net(x).features, model.logits(x).nan_to_num(0, 0, 0).log_softmax(1)) for x in batches]
    features, answers = (torch.cat(part).cpu().double() for part in zip(*pairs, strict=True))  # mps has no float64
    middle, usual = features.mean(0), answers.mean(0)
    gram = (features - middle).T @ (features - middle)
    gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-9)
    weight = torch.linalg.solve(gram, (features - middle).T @ (answers - usual))
    weight, bias = (each.float().to(model.device) for each in (weight, usual - middle @ weight))
    return replace(
        model, source=lambda x: net(x).features @ weight + bias, identity=content_key([model.identity, "surrogate"])
    )
