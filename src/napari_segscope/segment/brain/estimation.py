"""Turns a picture into a tissue model whose smoothing follows the picture's noise."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.grid import box_shape
from napari_segscope.core.parameters import Array
from napari_segscope.core.patches import Patches
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.ndimage.noise import noise_in_cells
from napari_segscope.ndimage.windows import Denoiser, Window
from napari_segscope.segment.brain.bias_field import BiasField
from napari_segscope.segment.brain.fit import Observations, fit_classes, fit_field, gaps, observe
from napari_segscope.segment.brain.model import TissueModel
from napari_segscope.segment.points import Points

SAMPLE_SIZE = 12_000
_START_POINTS = 2000
_NEAR, _WIDE = 8, 26
"""The most neighbours in the blur and the prior, and in the filter."""
_NOISE_LEFT = 0.4
"""The share of the noise that the filter leaves near a border."""
_LEAST_DOUBT = 0.02
"""Of the range: however clean a channel is, mixed voxels leave this much doubt about a value."""
_HEAVY_NOISE = 4
"""In units of doubt: classes any closer than this get more sweeps of the prior."""


def fit_tissue(
    picture: PreparedImage,
    n_classes: int,
    *,
    denoising: float,
    smoothness: float,
    field_degree: int,
    tolerance: float,
    max_iterations: int,
    centres: Array | None = None,
) -> tuple[TissueModel, dict[str, Any]]:
    """The model and its report. The pixels are read once, as patches around a sample.

    Given the `centres` of an earlier fit, only the noise and the field are estimated.
    """
    progress.report("Estimating the noise")
    reach = _window(picture, _NEAR, 1).reach + _window(picture, _WIDE, 1).reach
    count = min(SAMPLE_SIZE, 8 * SAMPLE_SIZE // picture.n_channels + 500)  # to bound the memory
    patches = Patches.of(picture, count, reach, reach)
    cell = tuple(slice(middle, middle + 2) for middle in reach)
    noise = noise_in_cells(patches.values[:, *cell], patches.inside[cell])
    doubt = np.hypot(_NOISE_LEFT * noise, _LEAST_DOUBT)[:, None]

    raw = patches.values[:, *reach]
    denoiser = _denoiser(picture, noise, raw.std(axis=1), denoising)
    values, purity = _denoised_sample(patches, denoiser, doubt)
    field = BiasField.flat(picture, field_degree, len(purity))
    seen = observe(picture, n_classes, values, purity, patches.positions, doubt, field)
    if centres is None:
        points = _start_points(picture, n_classes, raw, seen)
        classes, report = fit_classes(seen, points, n_classes, field, tolerance, max_iterations)
    else:
        classes, report = fit_field(seen, centres, field, tolerance, max_iterations)

    gap = float(np.median(gaps(classes.centres, doubt)))
    # A value one unit of doubt from a border is on the right side 85% of the time: odds of e^1.7.
    spread = doubt[:, 0] * np.sqrt(gap / 1.7)
    # Neighbours can overrule noise, but would only blur a clean scan.
    strength = smoothness * max(float((_NOISE_LEFT * noise / doubt[:, 0]).min()), 0.25)
    near = _window(picture, _NEAR, 1)
    votes = near.weights[1:] * np.float32(strength / (near.weights[1:].sum() or 1))
    neighbours, sweeps = Window(near.steps[1:], votes), 1 if gap > _HEAVY_NOISE else 3
    refit = partial(
        fit_tissue,
        n_classes=n_classes,
        denoising=denoising,
        smoothness=smoothness,
        field_degree=field_degree,
        tolerance=tolerance,
        max_iterations=max_iterations,
        centres=classes.centres,
    )
    model = TissueModel(
        classes.centres, classes.shares, spread, denoiser, classes.field, neighbours, sweeps, refit
    )
    field_range = 100 * np.ptp(classes.field.excess_at(seen.basis), axis=1)
    return model, report | {
        "noise": _plain(noise * picture.span),
        "field_percent": _plain(field_range),
    }


def _window(picture: PreparedImage, count: int, width: float) -> Window:
    return Window.nearest(count, box_shape(picture.box[1:]), picture.grid.spacing, width)


def _denoiser(picture: PreparedImage, noise: Array, variation: Array, strength: float) -> Denoiser:
    """The noisier the clearest channel, the more the copy that guides the filter is blurred."""
    noisiness = np.where(variation > 0, noise / np.maximum(variation, 1e-9), 1).min()
    blur = _window(picture, _NEAR, float(np.interp(noisiness, (0.12, 0.36), (0.56, 0.9))))
    window = _window(picture, _WIDE, 1.7)
    if not strength:
        window = replace(window, weights=window.weights * ~window.steps.any(axis=1))
    return Denoiser(blur, window, 1.7 * np.sqrt(len(noise)) * np.maximum(strength * noise, 1e-4))


def _denoised_sample(patches: Patches, denoiser: Denoiser, doubt: Array) -> tuple[Array, Array]:
    """The (channels, N) filtered middles, and their purity: 1 on flat ground, less on a border.

    Mixed voxels would pull the means together, and make thin white matter look like shade.
    """
    middle = np.zeros_like(patches.inside)
    middle[*denoiser.reach] = True
    guide = denoiser.guide(patches.values, patches.inside)
    values = denoiser.apply(patches.values, guide, middle)[:, *denoiser.reach]

    around = tuple((denoiser.window.steps + denoiser.reach).T)
    inside, blurred = patches.inside[around], guide[:, *around]
    steps, count = (blurred - blurred[:, :1]) * inside, inside.sum(axis=0)
    variances = np.square(steps).sum(axis=1) / count - (steps.sum(axis=1) / count) ** 2
    roughness = (variances * (denoiser.tolerance[:, None] / doubt) ** 2).sum(axis=0)
    flat = max(np.quantile(roughness, 0.3), 0.1)
    return values.astype(np.float64), (flat / np.maximum(roughness, flat)) ** 2 + 1e-4


def _start_points(picture: PreparedImage, n_classes: int, raw: Array, seen: Observations) -> Points:
    every = np.s_[..., :: max(1, raw.shape[1] // _START_POINTS)]
    values = seen.values[every]
    if min(len(np.unique(each.sum(axis=0))) for each in (raw[every], values)) < n_classes:
        return Points.of(picture, n_classes)  # which looks at every pixel, and may refuse
    return Points(values, seen.weights[every], seen.painted.T)


def _plain(per_channel: Array) -> float | list[float]:
    return float(per_channel[0]) if len(per_channel) == 1 else per_channel.tolist()
