"""MobileNetV2 (Sandler et al., 2018). At width 1 and stem stride 4 it takes torchvision's weights."""

from collections import OrderedDict

from torch import Tensor, nn

from robustc.networks.classifier import Output, PooledHead, scaled


def _conv_bn(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)]


def _activated(layers: list[nn.Module]) -> nn.Sequential:
    return nn.Sequential(*layers, nn.ReLU6())  # in place, it would copy its input for the gradient


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        hidden = inputs * expansion
        expand = [_activated(_conv_bn(inputs, hidden))] if expansion > 1 else []
        depthwise = _activated(_conv_bn(hidden, hidden, 3, stride, groups=hidden))
        self.conv = nn.Sequential(*expand, depthwise, *_conv_bn(hidden, outputs))
        self.has_shortcut = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x).add_(x) if self.has_shortcut else self.conv(x)


class MobileNetV2(nn.Module):
    def __init__(self, width: float, stem_stride: int, channels: int, classes: int) -> None:
        super().__init__()
        stages = [  # expansion, channels, blocks, stride
            (1, 16, 1, 1),
            (6, 24, 2, 2 if stem_stride == 4 else 1),
            (6, 32, 3, 2),
            (6, 64, 4, 2),
            (6, 96, 3, 1),
            (6, 160, 3, 2),
            (6, 320, 1, 1),
        ]
        inputs = scaled(32, width)
        self.features = nn.Sequential(_activated(_conv_bn(channels, inputs, 3, min(stem_stride, 2))))
        for expansion, base, blocks, stride in stages:
            for block in range(blocks):
                outputs = scaled(base, width)
                self.features.append(InvertedResidual(inputs, outputs, 1 if block else stride, expansion))
                inputs = outputs
        # The paper keeps 1280 below width 1, for 1,000 classes. Here that layer would dwarf a narrow network.
        last = scaled(1280, width)
        self.features.append(_activated(_conv_bn(inputs, last)))
        self.classifier = nn.Sequential(OrderedDict({"1": PooledHead(last, classes)}))  # torchvision's name for it

    def forward(self, x: Tensor) -> Output:
        return self.classifier(self.features(x))

    def stage_ends(self) -> list[nn.Module]:
        """The last block at each resolution."""
        return [self.features[index] for index in (1, 3, 6, 13, 17)]
