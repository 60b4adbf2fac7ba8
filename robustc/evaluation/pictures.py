"""The report's gallery of attacked images and its saliency maps, as PNG data URIs."""

import io
from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from PIL import Image
from torch import Tensor
from torch.nn.functional import avg_pool2d

from robustc.attacks.catalog import Attack
from robustc.attacks.corruptions import CORRUPTIONS, corrupted
from robustc.attacks.goals import logit_of
from robustc.attacks.light import LIGHTS, in_light
from robustc.attacks.search import Logits, Search, predicted
from robustc.attacks.threat import input_gradient
from robustc.console import working
from robustc.data.batches import gather
from robustc.evaluation.diagnostics import worst_found
from robustc.evaluation.request import Request
from robustc.evaluation.worst_case import Evaluation
from robustc.hardware import reseed
from robustc.models.model import Model
from robustc.report.page import data_uri
from robustc.suites import SHOWN_SEVERITY

_PER_VERDICT, _SALIENCY_IMAGES = 4, 6
_SMOOTHGRAD_SAMPLES, _SMOOTHGRAD_NOISE = 24, 0.1
_PIXELS_TO_A_BLUR, _HEAT_SHARE = 64, 0.6


def _png(pixels: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return data_uri(file.getvalue(), "image/png")


def picture(x: Tensor) -> str:
    return _png((x.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).squeeze(2).cpu().numpy())


def magnified(delta: Tensor) -> str:
    """Grey is no change; black and white are the largest."""
    return picture(0.5 + delta / (2 * delta.abs().max() + 1e-12))


def _varied(rows: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """The first of `rows`, with no class twice until each has had a turn."""
    firsts = np.sort(np.unique(labels[rows], return_index=True)[1])
    return np.concatenate([rows[firsts], np.delete(rows, firsts)])[:count]


@working("Making the report's pictures")
def pictures(evaluation: Evaluation, teacher: Model | None, request: Request) -> dict[str, Any]:
    x = gather(evaluation.images, np.arange(1), evaluation.model.device).x
    shown: dict[str, Any] = {"gallery": [], "saliency": []}
    shown["light"] = {name: picture(in_light(x, name)[0]) for name in LIGHTS}
    if request.corruptions:
        reseed(evaluation.model.device, evaluation.seed)
        shown["corruptions"] = {name: picture(corrupted(x, name, SHOWN_SEVERITY)[0]) for name in CORRUPTIONS}
    if request.patch or request.before_resize:
        return shown | {"gallery": _as_attacked(evaluation, request.patch or request.attacks[0])}
    return shown | _within_the_budget(evaluation, teacher)


def _card(model: Model, x: Tensor, x_adv: Tensor, label: int) -> dict[str, Any] | None:
    with torch.no_grad():
        both = model.logits(torch.stack([x, x_adv]))
    if (answer := int(predicted(both)[1])) < 0:
        return None
    return {
        "held": answer == label,
        "label": model.classes[label],
        "answer": model.classes[answer],
        "confidence": [round(100 * logits.softmax(0).max().item()) for logits in both],
        "images": [picture(x), magnified(x_adv - x), picture(x_adv)],
    }


def _as_attacked(evaluation: Evaluation, attack: Attack) -> list[dict[str, Any]]:
    """For a patch or a stored photo: the last pixels that this attack put to the model."""
    labels, model, met = evaluation.images.labels, evaluation.model, deque[Tensor](maxlen=1)

    def watched(logits: Logits) -> Logits:
        return lambda x: (met.append(x.detach()[0]), logits(x))[1]  # type: ignore[func-returns-value]

    victim = replace(model.wrapped(watched), source=model.source)
    fooled = _varied(np.flatnonzero(evaluation.correct & ~evaluation.robust), labels, _PER_VERDICT - 1)
    cards = []
    for row in (*_varied(np.flatnonzero(evaluation.robust), labels, _PER_VERDICT - len(fooled)), *fooled):
        reseed(model.device, evaluation.seed)
        attack.run(evaluation.search(victim, attack, np.array([row])))
        x = gather(evaluation.images, np.array([row]), model.device).x[0]
        card = _card(model, x, met[0], int(labels[row]))
        cards += [card] if card and card["held"] == evaluation.robust[row] else []
    return cards


def _within_the_budget(evaluation: Evaluation, teacher: Model | None) -> dict[str, Any]:
    labels, model = evaluation.images.labels, evaluation.model
    held = _varied(np.flatnonzero(evaluation.robust), labels, _PER_VERDICT)
    fooled = _varied(np.flatnonzero(evaluation.correct & ~evaluation.robust), labels, 2 * _PER_VERDICT - len(held))
    rows = np.concatenate([held, fooled])
    if not len(rows) or model.gradients is None:
        return {}
    reseed(model.device, evaluation.seed)
    x, truth, _ = gather(evaluation.images, rows, model.device)
    x_adv = _examples(evaluation, x, truth, len(held))
    cards = (_card(model, *each) for each in zip(x, x_adv, truth.tolist(), strict=True))
    # Leave out the rare image on which this second, shorter attack disagrees with the evaluation.
    gallery = [card for row, card in enumerate(cards) if card and card["held"] == (row < len(held))]
    models = {"Student" if model.classifier else "Model": model} | ({"Teacher": teacher} if teacher else {})
    saliency = [
        {
            "label": model.classes[label],
            "image": picture(image),
            "maps": {name: heat_map(smoothgrad(model, image, label), image) for name, model in models.items()},
        }
        for image, label in zip(x_adv[:_SALIENCY_IMAGES], truth.tolist(), strict=False)
    ]
    return {"gallery": gallery, "saliency": saliency}


def _examples(evaluation: Evaluation, x: Tensor, labels: Tensor, held: int) -> Tensor:
    """PGD's last point or, for a fooled image that PGD does not break, what the evaluation's iterative attacks find."""
    model = evaluation.model
    x_adv = worst_found(model, evaluation.threat, x, labels)
    with torch.no_grad():
        wanted = predicted(model.logits(x_adv)) == labels
    wanted[:held] = False
    for result in evaluation.results:
        if result.fooled and result.attack.access == "iterative" and wanted.any():
            rows = wanted.nonzero()[:, 0]
            search = Search(model, evaluation.threat, x[rows], labels[rows])
            result.attack.run(search)
            x_adv[rows[search.fooled]], wanted[rows[search.fooled]] = search.examples[search.fooled], False
    return x_adv


def smoothgrad(model: Model, image: Tensor, label: int) -> Tensor:
    """SmoothGrad (Smilkov et al., 2017): the size of the true class's gradient, averaged over noisy copies."""
    logits = model.gradients
    assert logits is not None
    copies = image + _SMOOTHGRAD_NOISE * torch.randn(_SMOOTHGRAD_SAMPLES, *image.shape, device=image.device)
    gradients = [
        input_gradient(lambda x: logit_of(logits(x), torch.full((len(x),), label, device=x.device)), part)
        for part in copies.split(model.batch_size)
    ]
    return torch.cat(gradients).mean(0).abs().sum(0)


def heat_map(saliency: Tensor, image: Tensor) -> str:
    """Laid over the image in grey. On a photo, single pixels' values are speckle, so they are pooled first."""
    reach = max(saliency.shape) // _PIXELS_TO_A_BLUR
    pooled = saliency.nan_to_num(0)[None]
    for _ in range(2):
        pooled = avg_pool2d(pooled, 2 * reach + 1, 1, reach, count_include_pad=False)
    values = (pooled[0] - pooled.min()).cpu().numpy()
    heat = colormaps["inferno"](values / (np.quantile(values, 0.99) + 1e-20))[..., :3]
    grey = image.mean(0)[..., None].cpu().numpy()
    return _png((255 * (_HEAT_SHARE * heat + (1 - _HEAT_SHARE) * grey)).astype(np.uint8))
