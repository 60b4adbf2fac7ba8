"""PreActResNet (He et al., "Identity Mappings in Deep Residual Networks", 2016), as robustness papers build it.

| Variant | Its shortcuts read | Before pooling |
| "" | the activated input | BatchNorm and ReLU |
| "bare" | the activated input | nothing |
| "raw" | the input itself | BatchNorm and ReLU |
| "raw-bare" | the input itself | nothing |
| "swish" | the input itself, through 3 x 3 kernels | BatchNorm and Swish. Strided layers pad as TensorFlow's do. |
"""

from torch import Tensor, nn
from torch.nn.functional import pad, relu, silu

from robustc.networks.classifier import Output, PooledHead, scaled


class PreActBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, variant: str) -> None:
        super().__init__()
        swish = variant == "swish"
        self.activation, self.pads_one_side = silu if swish else relu, swish and stride == 2
        self.raw_shortcut = swish or variant.startswith("raw")
        padding = 0 if self.pads_one_side else 1
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.shortcut = nn.Sequential()
        if stride != 1 or inputs != outputs:
            self.shortcut.append(nn.Conv2d(inputs, outputs, 3 if swish else 1, stride, padding * swish, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        activated = self.activation(self.bn1(x))
        if self.pads_one_side:
            x, activated = (pad(each, (x.shape[3] % 2, 1, x.shape[2] % 2, 1)) for each in (x, activated))
        y = self.conv2(self.activation(self.bn2(self.conv1(activated))))
        return y.add_(self.shortcut(activated if len(self.shortcut) and not self.raw_shortcut else x))


class PreActResNet(nn.Module):
    def __init__(
        self, blocks: tuple[int, ...], width: float, stem_stride: int, channels: int, classes: int, variant: str
    ) -> None:
        super().__init__()
        kernel, inputs = (7 if stem_stride == 4 else 3), scaled(64, width)
        self.conv1 = nn.Conv2d(channels, inputs, kernel, stem_stride, kernel // 2, bias=False)
        self.stages = nn.Sequential()
        for number, count in enumerate(blocks):
            self.stages.append(stage := nn.Sequential())
            for block in range(count):
                outputs = scaled(64 * 2**number, width)
                stage.append(PreActBlock(inputs, outputs, 2 if number and not block else 1, variant))
                inputs = outputs
        self.bn = None if variant.endswith("bare") else nn.BatchNorm2d(inputs)
        self.activation = silu if variant == "swish" else relu
        self.fc = PooledHead(inputs, classes)

    def forward(self, x: Tensor) -> Output:
        x = self.stages(self.conv1(x))
        return self.fc(x if self.bn is None else self.activation(self.bn(x)))

    def stage_ends(self) -> list[nn.Module]:
        return list(self.stages)
