"""Shifts each image's logits, all alike, until the largest says how sure the network is. No probability changes.

Sureness adds up two things: the best class's lead over the average one, and how familiar the image is. That is the
share of its features that lies in the few directions which the training images use, as in ViM (Wang et al., 2022).
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

_MOST_DIRECTIONS, _SHARE_HELD = 128, 0.99
_IMAGES_PER_DIRECTION = 3  # with fewer, the directions are those of single images
_AGAINST_STRANGERS = 0.15  # more turns away those like the given ones, and lets other kinds in
_FAMILIARITY_OVER_LEAD = 2  # in spreads; more finds more strangers, and fewer mistakes
_LEAST_SPREAD = 0.02  # where features hardly vary, their rounding must not be magnified
_SMALL, _TINY = 2**-10, 2**-20  # sums must fit fp16, and powers of two are exact in it


class Sureness(nn.Module):
    directions: Tensor
    gain: Tensor
    offset: Tensor

    def __init__(self, directions: Tensor, gain: Tensor, offset: Tensor) -> None:
        super().__init__()
        for name, tensor in {"directions": directions.half(), "gain": gain, "offset": offset}.items():
            self.register_buffer(name, tensor)

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        with torch.autocast(logits.device.type, enabled=False):
            return logits + (self._familiarity(features, self.gain) - _sum(logits, 1 / logits.shape[1], self.offset))

    def _familiarity(self, features: Tensor, gain: Tensor | float = 1) -> Tensor:
        along = linear(features, self.directions.to(features.dtype), features.new_zeros(len(self.directions)))
        return _sum(along * along, gain * _SMALL) / _sum(features * features, _SMALL, _TINY)

    @classmethod
    def fitted(cls, train: Tensor, strangers: list[Tensor], features: Tensor, logits: Tensor) -> "Sureness":
        """From the features of training images and of each kind of stranger, and the validation images' outputs."""
        moments = _moments(train)
        held = torch.linalg.eigvalsh(moments).flip(0).cumsum(0)
        count = min(int((held < _SHARE_HELD).sum()) + 1, _MOST_DIRECTIONS, -(-len(train) // _IMAGES_PER_DIRECTION))
        moments -= _AGAINST_STRANGERS * sum(map(_moments, strangers))
        fitted = cls(torch.linalg.eigh(moments).eigenvectors.T[-count:], torch.ones(()), torch.zeros(()))
        familiarity, lead = fitted._familiarity(features), logits.amax(1) - logits.mean(1)
        spreads = [each.std(correction=0).clamp_min(_LEAST_SPREAD) for each in (lead, familiarity)]
        # Their terms nearly cancel, so an fp16 file must hold both exactly.
        fitted.gain = (_FAMILIARITY_OVER_LEAD * spreads[0] / spreads[1]).half().float()
        fitted.offset = (fitted.gain * familiarity.mean()).half().float()
        return fitted


def _sum(x: Tensor, weight: Tensor | float, plus: Tensor | float = 0) -> Tensor:
    """Of each row, as a dense layer: every export format has those."""
    return linear(x, x.new_ones(1, x.shape[1]) * weight, x.new_zeros(1) + plus)


def _moments(features: Tensor) -> Tensor:
    unit = normalize(features.double())
    return unit.T @ unit / len(unit)
