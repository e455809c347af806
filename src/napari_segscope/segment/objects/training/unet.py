"""A U-Net of a million weights, which does all its work at half the resolution or less.

It reads red, green, blue and a plane of clicks. For each pixel it gives the flow towards the middle
of its object, along rows and along columns, and the log odds of lying in one.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from napari_segscope.core.parameters import Array
from napari_segscope.segment.objects.nuclei.network import FLOW_LENGTH

# Each level of the network has this many channels, from the finest to the coarsest.
WIDTHS = (32, 64, 96, 128)
# The inputs are red, green, blue and the plane of clicks.
N_INPUTS = 4
# The outputs are the two flows, and the log odds of lying in an object.
N_OUTPUTS = 3


def _convolution(n_inputs: int, n_outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(n_inputs, n_outputs, 3, stride, padding=1, bias=False),
        nn.BatchNorm2d(n_outputs),
        nn.ReLU(inplace=True),
    )


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _convolution(width, width),
            nn.Conv2d(width, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
        )

    def forward(self, features: Tensor) -> Tensor:
        return torch.relu(features + self.body(features))


class UNet(nn.Module):
    """The one definition of the network. `graph.onnx` is exported from it."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(_convolution(finer, coarser, stride=2), _Residual(coarser))
            for finer, coarser in pairwise((N_INPUTS, *WIDTHS))
        )
        self.narrow = nn.ModuleList(
            nn.Conv2d(coarser, finer, 1) for finer, coarser in pairwise(WIDTHS)
        )
        self.up = nn.ModuleList(_Residual(width) for width in WIDTHS[:-1])
        # Each pixel at half the resolution gives the outputs of its four pixels.
        self.head = nn.Sequential(
            nn.Conv2d(WIDTHS[0], 4 * N_OUTPUTS, 3, padding=1), nn.PixelShuffle(2)
        )

    @classmethod
    def of(cls, weights: Mapping[str, Array]) -> Self:
        """Return a network with these named weights, such as those that the package ships."""
        network = cls()
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return network

    def weights(self) -> dict[str, Array]:
        """Return the weights as float16 under PyTorch's names, without the batch counters."""
        return {
            name: tensor.cpu().numpy().astype(np.float16, order="C")
            for name, tensor in self.state_dict().items()
            if tensor.is_floating_point()
        }

    def forward(self, planes: Tensor) -> Tensor:
        """Map (n, 4, height, width) to (n, 3, height, width). The sides are multiples of 16."""
        features = planes
        skips = []
        for down in self.down:
            features = down(features)
            skips.append(features)
        for level in reversed(range(len(self.up))):
            coarse = self.narrow[level](features)
            enlarged = nn.functional.interpolate(coarse, scale_factor=2.0)
            features = self.up[level](skips[level] + enlarged)
        outputs: Tensor = self.head(features)
        return outputs


def loss_of(outputs: Tensor, flows: Tensor, inside: Tensor, is_known: Tensor) -> Tensor:
    """Return the mean error of the flows and the odds, over the pixels with known labels."""
    flow_loss = ((outputs[:, :2] - FLOW_LENGTH * flows) ** 2).mean(1, keepdim=True) / 2
    odds_loss = nn.functional.binary_cross_entropy_with_logits(
        outputs[:, 2:], inside, reduction="none"
    )
    return ((flow_loss + odds_loss) * is_known).sum() / is_known.sum().clamp(min=1)
