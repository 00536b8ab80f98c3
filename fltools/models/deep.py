"""Zhou et al.'s convolutional networks."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fltools.checks import BadSetting, choice, whole
from fltools.kernels import is_hooked
from fltools.kernels.blocks import conv_blocks
from fltools.models.pretrained import imagenet_weights
from fltools.models.small import image_shape

NORMS = ("none", "group", "batch")
FULL_WIDTH = 64


class _Block(nn.Module):
    """A 3 x 3 convolution, its normalisation, ReLU and, perhaps, 2 x 2 max-pooling."""

    def __init__(self, inputs: int, outputs: int, norm: str, pools: bool) -> None:
        super().__init__()
        self.conv, self.pools = nn.Conv2d(inputs, outputs, 3, padding=1), pools
        self.norm: nn.Module | None = None
        if norm == "group":
            self.norm = nn.GroupNorm(math.gcd(2, outputs), outputs)
        elif norm == "batch":
            self.norm = nn.BatchNorm2d(outputs)

    def forward(self, images: Tensor) -> Tensor:
        features = self.conv(images.contiguous(memory_format=torch.channels_last))
        features = features if self.norm is None else self.norm(features)
        return (F.max_pool2d(features, 2) if self.pools else features).relu()


class _Blocks(nn.Sequential):
    """Blocks in a row, run by compiled loops if they are narrow, plain and unwatched."""

    def forward(self, images: Tensor) -> Tensor:
        blocks = [b for b in self if type(b) is _Block and b.norm is None and not is_hooked(b)]
        if len(blocks) == len(self):
            found = conv_blocks(images, [b.conv for b in blocks], [b.pools for b in blocks])
            if found is not None:
                return found
        return super().forward(images)


class _Stack(nn.Module):
    """Blocks, then one hidden layer. A side that has shrunk to one pixel is pooled no more."""

    def __init__(
        self,
        shape: Sequence[int],
        classes: int,
        plan: Sequence[tuple[int, bool]],
        *,
        norm: str,
        hidden: int,
        dropout: float,
    ) -> None:
        super().__init__()
        channels, rows, columns = image_shape(type(self).__name__, shape)
        self.blocks, norm = _Blocks(), choice("norm", norm, NORMS)
        for outputs, wanted in plan:
            pools = wanted and min(rows, columns) > 1
            self.blocks.append(_Block(channels, outputs, norm, pools))
            channels, rows, columns = outputs, rows >> pools, columns >> pools
        self.hidden = nn.Linear(channels * rows * columns, hidden)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(hidden, classes)
        for layer in self.modules():  # PyTorch's default shrinks the signal at every layer.
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer is not self.output:
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
                nn.init.zeros_(layer.get_parameter("bias"))

    def forward(self, images: Tensor) -> Tensor:
        hidden = self.hidden(self.blocks(images).flatten(1)).relu()
        if hidden.is_cpu or not (self.dropout.training and self.dropout.p):
            return self.output(self.dropout(hidden))
        # A GPU has a generator of its own, with which the same seed would be another run.
        return self.output(hidden * self.dropout(torch.ones(hidden.shape, device="cpu")).to(hidden))


class VGG11(_Stack):
    """VGG11's eight convolutions, then 512 hidden neurons with dropout 0.5.

    Args:
        shape: The images' (channels, height, width).
        width: The first layer's channels. The others have 2, 4 and 8 times as many, so 64 is
            the full network and 8 has an eighth of its channels.
        norm: ``"none"``, ``"group"`` (two groups) or ``"batch"``, after each convolution.
        pretrained: Start the convolutions from torchvision's ImageNet weights, a 507 MB download.
    """

    def __init__(
        self,
        shape: Sequence[int],
        classes: int,
        *,
        width: int = FULL_WIDTH,
        norm: str = "none",
        pretrained: bool = False,
    ) -> None:
        width = whole("width", width, most=1024)
        factors, pools = [1, 2, 4, 4, 8, 8, 8, 8], [0, 1, 3, 5, 7]
        plan = [(width * factor, i in pools) for i, factor in enumerate(factors)]
        super().__init__(shape, classes, plan, norm=norm, hidden=512, dropout=0.5)
        if pretrained:
            check_pretrainable("vgg11", shape, width, norm)
            known = [w for name, w in imagenet_weights("vgg11").items() if "features" in name]
            self.blocks.load_state_dict(dict(zip(self.blocks.state_dict(), known, strict=True)))


class ShallowCNN(_Stack):
    """VGG11's first two convolutions, then ``8 * width`` hidden neurons without dropout."""

    def __init__(
        self, shape: Sequence[int], classes: int, *, width: int = FULL_WIDTH, norm: str = "none"
    ) -> None:
        width = whole("width", width, most=1024)
        plan = [(width, True), (2 * width, True)]
        super().__init__(shape, classes, plan, norm=norm, hidden=8 * width, dropout=0.0)


def check_pretrainable(model: str, shape: Sequence[int], width: int | None, norm: str) -> None:
    """Refuse a network that ImageNet's weights do not fit."""
    if shape[0] != 3:
        raise BadSetting("Pre-trained weights need colour images. Use cifar10 or pacs.")
    if model == "vgg11" and (width or FULL_WIDTH, norm) != (FULL_WIDTH, "none"):
        raise BadSetting(
            f"The pre-trained VGG11 has width {FULL_WIDTH} and no normalisation. "
            "Use those, or the model resnet18."
        )


def resnet18(shape: Sequence[int], classes: int, *, pretrained: bool = False) -> nn.Module:
    """torchvision's ResNet-18. If ``pretrained``, all but its last layer start from ImageNet."""
    from torchvision.models import resnet18 as build

    channels, _, _ = image_shape("ResNet-18", shape)
    model: nn.Module = build(num_classes=classes)
    if channels != 3:
        model.conv1 = nn.Conv2d(channels, 64, 7, stride=2, padding=3, bias=False)
    if pretrained:
        check_pretrainable("resnet18", shape, None, "none")
        body = {n: w for n, w in imagenet_weights("resnet18").items() if not n.startswith("fc.")}
        model.load_state_dict(model.state_dict() | body)
    return model
