"""WideResNet (Zagoruyko and Komodakis, 2016), with pre-activation blocks.

The Swish variant is that of Gowal et al. (2020), which also pads strided layers as TensorFlow does.
"""

from torch import Tensor, nn
from torch.nn.functional import pad

from robustc.networks.classifier import Output, PooledHead, scaled


def _activation(swish: bool) -> nn.Module:
    return nn.SiLU() if swish else nn.ReLU(inplace=True)


class PreActivationBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, swish: bool) -> None:
        super().__init__()
        self.activation, self.pads_one_side = _activation(swish), swish and stride == 2
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 0 if self.pads_one_side else 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if stride != 1 or inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        activated = y = self.activation(self.bn1(x))
        if self.pads_one_side:
            y = pad(y, (y.shape[3] % 2, 1, y.shape[2] % 2, 1))
        y = self.conv2(self.activation(self.bn2(self.conv1(y))))
        return y.add_(x if self.shortcut is None else self.shortcut(activated))


class WideResNet(nn.Module):
    def __init__(self, depth: int, factor: float, stem_stride: int, channels: int, classes: int, swish: bool) -> None:
        super().__init__()
        kernel, inputs = (7 if stem_stride == 4 else 3), 16
        self.conv1 = nn.Conv2d(channels, inputs, kernel, stem_stride, kernel // 2, bias=False)
        self.blocks = nn.Sequential()
        for base, stride in ((16, 1), (32, 2), (64, 2)):
            for block in range((depth - 4) // 6):
                outputs = scaled(base, factor)
                self.blocks.append(PreActivationBlock(inputs, outputs, 1 if block else stride, swish))
                inputs = outputs
        self.bn1 = nn.BatchNorm2d(inputs)
        self.activation = _activation(swish)
        self.fc = PooledHead(inputs, classes)

    def forward(self, x: Tensor) -> Output:
        return self.fc(self.activation(self.bn1(self.blocks(self.conv1(x)))))

    def stage_ends(self) -> list[nn.Module]:
        each = len(self.blocks) // 3
        return list(self.blocks)[each - 1 :: each]
