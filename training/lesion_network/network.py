"""A small 2D U-Net (Ronneberger et al. 2015), its loss, and its export to ONNX."""

from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from bidsapp.imaging.lesion_inputs import CHANNEL_COUNT

WIDTHS = (16, 32, 48, 64, 64)
# The core and the haematoma.
OUTPUT_COUNT = 2
# Few pixels are lesion, so the outputs start near that.
INITIAL_LOGIT = -4.5
# In pixels. It keeps the Dice loss of a slice with no lesion, or a tiny one, from swamping the others.
DICE_SMOOTHING = 8
CROSS_ENTROPY_WEIGHT = 8


class UNet(nn.Module):
    """(slice, channel, x, y) to logits (slice, 2, x, y). x and y must be multiples of 16."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Sequential(_convolution(CHANNEL_COUNT, WIDTHS[0]), _convolution(WIDTHS[0], WIDTHS[0]))
        self.down = nn.ModuleList(
            nn.Sequential(_convolution(fine, coarse, stride=2), _convolution(coarse, coarse))
            for fine, coarse in pairwise(WIDTHS)
        )
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(WIDTHS))
        self.up = nn.ModuleList(_convolution(fine, fine) for fine in WIDTHS[:-1])
        self.last = nn.Conv2d(WIDTHS[0], OUTPUT_COUNT, 1)
        nn.init.constant_(self.last.bias, INITIAL_LOGIT)

    def forward(self, slices: Tensor) -> Tensor:
        levels = [self.first(slices)]
        for down in self.down:
            levels.append(down(levels[-1]))
        features = levels.pop()
        for narrow, up in zip(reversed(self.narrow), reversed(self.up), strict=True):
            features = up(levels.pop() + functional.interpolate(narrow(features), scale_factor=2))
        return self.last(features)


def segmentation_loss(logits: Tensor, truth: Tensor) -> Tensor:
    """Cross-entropy, and each slice's soft Dice loss, in which a speck counts as much as a large infarct."""
    true_core, true_haematoma, weights = truth.unbind(1)
    core_logits, haematoma_logits = logits.unbind(1)
    core = core_logits.sigmoid()
    overlap = 2 * (weights * core * true_core).sum((1, 2)) + DICE_SMOOTHING
    dice = overlap / ((weights * (core + true_core)).sum((1, 2)) + DICE_SMOOTHING)
    cross_entropy = functional.binary_cross_entropy_with_logits(core_logits, true_core, weights)
    cross_entropy += functional.binary_cross_entropy_with_logits(haematoma_logits, true_haematoma)
    return CROSS_ENTROPY_WEIGHT * cross_entropy + 1 - dice.mean()


def export(network: UNet, path: Path) -> None:
    sizes = {0: "slice", 2: "x", 3: "y"}
    torch.onnx.export(
        network.eval(),
        (torch.zeros(1, CHANNEL_COUNT, 80, 96),),
        path,
        input_names=["slices"],
        output_names=["logits"],
        dynamic_axes={"slices": sizes, "logits": sizes},
        dynamo=False,  # the newer exporter stores the paths of the source files
    )


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
        nn.BatchNorm2d(outputs, momentum=0.02),
        nn.ReLU(inplace=True),
    )
