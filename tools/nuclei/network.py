"""A U-Net of a million weights, which does all its work at half the resolution or less.

It reads red, green, blue and a plane of clicks. For each pixel it gives the flow towards the middle
of its nucleus, along rows and along columns, and the log odds of lying in one.
"""

from itertools import pairwise

import numpy as np
import torch
from torch import nn

WIDTHS = (32, 64, 96, 128)
N_INPUTS = 4
N_OUTPUTS = 3


def convolution(n_inputs, n_outputs, stride=1):
    return nn.Sequential(
        nn.Conv2d(n_inputs, n_outputs, 3, stride, padding=1, bias=False),
        nn.BatchNorm2d(n_outputs),
        nn.ReLU(inplace=True),
    )


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.body = nn.Sequential(
            convolution(width, width),
            nn.Conv2d(width, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
        )

    def forward(self, features):
        return torch.relu(features + self.body(features))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(convolution(finer, coarser, stride=2), Residual(coarser))
            for finer, coarser in pairwise((N_INPUTS, *WIDTHS))
        )
        self.narrow = nn.ModuleList(
            nn.Conv2d(coarser, finer, 1) for finer, coarser in pairwise(WIDTHS)
        )
        self.up = nn.ModuleList(Residual(width) for width in WIDTHS[:-1])
        # Each pixel at half the resolution gives the outputs of its four pixels.
        self.head = nn.Sequential(
            nn.Conv2d(WIDTHS[0], 4 * N_OUTPUTS, 3, padding=1), nn.PixelShuffle(2)
        )

    def forward(self, planes):
        features = planes
        skips = []
        for down in self.down:
            features = down(features)
            skips.append(features)
        for level in reversed(range(len(self.up))):
            coarse = self.narrow[level](features)
            enlarged = nn.functional.interpolate(coarse, scale_factor=2.0)
            features = self.up[level](skips[level] + enlarged)
        return self.head(features)


def load_weights(network, path):
    """Fill a network from a file of named arrays, such as the one in the package."""
    with np.load(path) as arrays:
        state = {name: torch.from_numpy(array) for name, array in arrays.items()}
    network.load_state_dict(state)
    return network


def save_weights(network, path):
    """Write the weights as float16 under PyTorch's names, without its counters of batches."""
    state = network.state_dict()
    arrays = {
        name: tensor.cpu().numpy().astype(np.float16)
        for name, tensor in state.items()
        if tensor.is_floating_point()
    }
    np.savez_compressed(path, **arrays)
