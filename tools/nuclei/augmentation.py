"""Random patches of the training tiles, in any size, stain, lighting, focus and noise.

This is why the network works on stains that it has never seen. Every array is a batch.
"""

import math
from dataclasses import dataclass

import torch
from torch.nn import functional

from tools.nuclei.examples import CLICKS, COLOURS, DIRECTIONS, FLOWS, INSIDE, TILE, VALID

# These are the optical densities of the two stains in red, green and blue.
HAEMATOXYLIN = (0.7, 0.6, 0.3)
DAB = (0.3, 0.57, 0.8)
NARROWEST = 8
WIDEST = 48


@dataclass
class Batch:
    planes: torch.Tensor
    """What the network is shown: the colours and the clicks."""
    flows: torch.Tensor
    inside: torch.Tensor
    counts: torch.Tensor
    """Where the labels are known."""


class Augmenter:
    """Draws batches of `size` patches, each `side` pixels wide."""

    def __init__(self, tiles, size, side):
        self.tiles = tiles
        self.size = size
        self.side = side
        self.device = tiles.planes.device

    @torch.no_grad()
    def draw(self):
        planes, widths = self.cut_patches()
        inside = planes[:, INSIDE]
        valid = planes[:, VALID]
        colours, is_colourful = self.restain(planes)
        colours = self.recolour(colours)
        colours = self.relight(colours)
        colours = self.defocus(colours, widths)
        colours = self.add_noise(colours, is_colourful)
        colours = self.change_camera(colours, is_colourful)
        # What was never scanned is black, and is known to hold nothing.
        is_unscanned = self.chance(0.3) * (valid < 0.5)
        black = self.uniform(0, 0.3) - 0.3 * self.chance(0.7)
        colours = torch.lerp(colours, black.expand_as(colours), is_unscanned)
        is_clicked = self.directions(planes) > self.uniform(-0.9, 1) * inside + 0.01
        clicks = planes[:, CLICKS] * is_clicked * (inside > 0.5) * self.chance(0.3)
        shown = torch.cat([colours.clamp(-0.5, 2), clicks], 1)
        return Batch(shown, planes[:, FLOWS], inside, is_unscanned.maximum(valid > 0.99))

    def cut_patches(self):
        """Turned, mirrored, stretched and zoomed. Also gives the nuclei's widths in each."""
        picks = torch.multinomial(self.tiles.weights, self.size, replacement=True)
        widths = self.tiles.widths[picks]
        wanted = self.uniform(math.log(NARROWEST), math.log(WIDEST)).exp().view(-1)
        nearly_one = self.uniform(-0.3, 0.3).exp().view(-1)
        steps = torch.lerp(widths / wanted, nearly_one, self.chance(0.4).view(-1)).clamp(0.4, 3)

        angle = self.uniform(0, 2 * math.pi).view(-1)
        stretch = (0.12 * self.normal()).exp().view(-1)
        mirror = 1 - 2 * self.chance(0.5).view(-1)
        turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
        matrix = turn * torch.stack([stretch * mirror, 1 / stretch], 1)[:, None]

        # A patch may reach a little beyond its tile. Grids run from -1 to 1, with x first.
        extents = self.tiles.extents[picks]
        room = (extents - 0.7 * self.side * steps[:, None]).clamp(min=0)
        centres = extents / 2 + room * (torch.rand_like(room) - 0.5)
        scaled = matrix * (steps * self.side / TILE).view(-1, 1, 1)
        transforms = torch.cat([scaled, (2 * centres / TILE - 1)[..., None]], 2)
        shape = self.size, 1, self.side, self.side
        grid = functional.affine_grid(transforms, shape, align_corners=False)
        planes = functional.grid_sample(self.tiles.planes[picks].float(), grid, align_corners=False)

        # A flow is a gradient, so it turns with the transposed matrix, and keeps its length.
        flows = planes[:, FLOWS]
        turned = torch.einsum("bij,bihw->bjhw", matrix, flows.flip(1)).flip(1)
        planes[:, FLOWS] = functional.normalize(turned, dim=1) * flows.norm(dim=1, keepdim=True)

        valid = planes[:, VALID]
        colours = planes[:, COLOURS] / valid.clamp(min=0.05)
        total = (colours * valid).sum((2, 3), keepdim=True)
        mean = total / valid.sum((2, 3), keepdim=True).clamp(min=1)
        planes[:, COLOURS] = torch.lerp(mean.expand_as(colours), colours, valid)
        return planes, widths / steps

    def restain(self, planes):
        """Put tissue around fluorescent nuclei and dim some, or make any patch an immunostain."""
        colours = planes[:, COLOURS]
        inside = planes[:, INSIDE]
        grey = colours.mean(1, keepdim=True)
        hue = colours - grey
        is_colourful = (hue.abs().mean((1, 2, 3), keepdim=True) > 0.005).float()
        is_pale = is_colourful.maximum(grey.mean((2, 3), keepdim=True) > 0.45)
        stain = torch.lerp(grey, 1 - grey, is_pale).clamp(min=0)

        picked = torch.sigmoid(12 * (self.directions(planes) - self.uniform(-0.6, 0.95) * inside))
        softness = self.uniform(0.5, 1.2)
        some = self.blur(picked * inside, softness, softness)
        every = self.blur(inside, softness, softness)
        tissue = self.tissue_around(every, stain, is_pale)

        dimmed = grey * (1 - self.chance(0.3) * self.uniform(0.2, 0.75) * some)
        glowing = dimmed + self.chance(0.35) * self.uniform(0.1, 0.9) * tissue
        as_it_was = torch.lerp(glowing, grey, is_pale) + hue
        is_restained = self.chance(0.22)
        colours = torch.lerp(as_it_was, self.immunostain(stain, every, some, tissue), is_restained)
        return colours, is_colourful.maximum(is_restained)

    def tissue_around(self, nuclei, stain, is_pale):
        """Clouds of the texture between another section's nuclei, or else of noise."""
        real = (stain * (1 - 3 * nuclei).clamp(min=0)).roll(1, 0).flip(2, 3)
        made_up = 0.4 + 0.12 * self.smooth_noise(40) + 0.1 * self.smooth_noise(16)
        texture = torch.lerp(made_up, real, is_pale.roll(1, 0)).clamp(0, 0.55)
        clouds = torch.sigmoid(3 * self.smooth_noise(5) + self.normal())
        return texture * clouds * (1 - self.uniform(0.3, 1) * nuclei)

    def immunostain(self, stain, every, some, tissue):
        """Pale blue nuclei, some of them brown, on a clean or a brown background."""
        outside = self.uniform(0.3, 1)
        blue = stain * self.uniform(0.4, 1.6) * (outside + (1 - outside) * every)
        brown = self.chance(0.7) * self.uniform(0.5, 4) * some * stain
        brown += self.chance(0.5) * self.uniform(0.3, 3) * tissue
        densities = blue * self.dye_like(HAEMATOXYLIN) + brown * self.dye_like(DAB)
        light = torch.exp(-densities)
        darkest = light.amin((1, 2, 3), keepdim=True)
        return (light - darkest) / (1.001 - darkest)

    def dye_like(self, densities):
        return torch.tensor(densities, device=self.device).view(3, 1, 1) + 0.08 * self.normal(3)

    def recolour(self, colours):
        grey = colours.mean(1, keepdim=True)
        spread = 0.25 + 0.75 * self.chance(0.25).view(-1, 1, 1)
        mixing = torch.eye(3, device=self.device) + spread * self.normal(9).view(-1, 3, 3)
        hue = torch.einsum("bij,bjhw->bihw", mixing, colours - grey)
        saturation = (0.4 * self.normal()).exp() * self.chance(0.8)
        gamma = (0.3 * self.normal()).exp()
        return (grey + saturation * hue).clamp(min=0) ** gamma

    def relight(self, colours):
        broad = 0.25 * self.chance(0.4) * self.smooth_noise(3)
        patchy = 0.15 * self.chance(0.3) * self.smooth_noise(10)
        haze = 0.08 * self.chance(0.3) * self.smooth_noise(3)
        return colours * (broad + patchy).exp() + haze

    def defocus(self, colours, widths):
        """Sometimes more along the rows, as a volume is from the side."""
        most = (widths / 12).clamp(max=2.2).view(-1, 1, 1, 1)
        sigma = 0.1 + self.chance(0.4) * self.uniform(0, 1) * most
        return self.blur(colours, sigma * (1 + self.chance(0.25) * self.uniform(0, 1)), sigma)

    def add_noise(self, colours, is_colourful):
        grain = torch.randn_like(colours)
        grain = torch.lerp(grain[:, :1].expand_as(grain), grain, is_colourful * self.chance(0.7))
        coarseness = self.uniform(0.5, 1.2)
        grain = torch.lerp(grain, 3 * self.blur(grain, coarseness, coarseness), self.chance(0.3))
        of_photons = colours.clamp(min=0).sqrt()
        spread = torch.lerp(of_photons, torch.full_like(colours, 0.6), self.chance(0.5))
        return colours + 0.3 * self.chance(0.5) * self.uniform(0, 1) ** 2 * spread * grain

    def change_camera(self, colours, is_colourful):
        """Invert, change the gain and the offset, tint, and add hot pixels."""
        is_inverted = self.chance(0.4) * (1 - is_colourful * self.chance(0.85))
        colours = torch.lerp(colours, 1 - colours, is_inverted)
        is_tinted = self.chance(0.15 + 0.45 * is_colourful)
        gain = (0.3 * self.normal() + 0.12 * is_tinted * self.normal(3)).exp()
        offset = 0.1 * self.normal() + 0.05 * is_tinted * self.normal(3)
        is_hot = torch.rand_like(colours[:, :1]) < self.chance(0.1) * self.uniform(0, 0.003)
        return (colours - 0.5) * gain + 0.5 + offset + 2 * is_hot

    def directions(self, planes):
        """A number from -1 to 1 for each nucleus, and 0 outside."""
        angle = self.uniform(0, 2 * math.pi)
        along = torch.cat([angle.cos(), angle.sin()], 1)
        return (planes[:, DIRECTIONS] * along).sum(1, keepdim=True)

    def blur(self, planes, sigma_y, sigma_x):
        """Each patch by its own sigmas, for which the patches act as a convolution's channels."""
        offsets = torch.arange(-6, 7, device=self.device)
        bells_y, bells_x = (
            torch.softmax(-0.5 * (offsets / sigma.view(-1, 1)) ** 2, 1)
            for sigma in (sigma_y, sigma_x)
        )
        padded = functional.pad(planes.transpose(0, 1), (6, 6, 6, 6), mode="replicate")
        blurred = functional.conv2d(padded, bells_y[:, None, :, None], groups=self.size)
        blurred = functional.conv2d(blurred, bells_x[:, None, None, :], groups=self.size)
        return blurred.transpose(0, 1)

    def smooth_noise(self, n_cells):
        coarse = torch.randn(self.size, 1, n_cells, n_cells, device=self.device)
        return functional.interpolate(coarse, size=self.side, mode="bicubic")

    def uniform(self, low, high):
        return low + (high - low) * torch.rand(self.size, 1, 1, 1, device=self.device)

    def normal(self, n_channels=1):
        return torch.randn(self.size, n_channels, 1, 1, device=self.device)

    def chance(self, probability):
        return (self.uniform(0, 1) < probability).float()
