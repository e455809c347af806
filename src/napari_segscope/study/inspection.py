"""Measurements for inspecting a scan with its labels: histograms, noise, field and slices."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.declare import fit
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.ndimage.contingency import distinct_ids, renumber
from napari_segscope.ndimage.noise import estimate_noise
from napari_segscope.segment.brain.locating import stripped_scan_mask
from napari_segscope.segment.brain.tissue import tissue

MOST_CLASSES = 12
"""More labels than this are objects or superpixels, and are pooled into one class."""
# A histogram has at most this many bins.
_BINS = 96
# A slice with less than this fraction of the fullest slice's labelled pixels is never ranked among
# the worst. Chosen by hand.
_MIN_RELATIVE_EXTENT = 0.1


def as_classes(labels: Array) -> tuple[Array, bool]:
    """Pool the labels into one class if there are too many. Also return whether they were."""
    if np.count_nonzero(distinct_ids(labels)) > MOST_CLASSES:
        return (labels != 0).astype(np.uint8), True
    return labels, False


@dataclass(frozen=True)
class Quality:
    """The image's brightness within each class, and how noisy and uneven it is."""

    classes: tuple[int, ...]
    """The labels, sorted by their mean intensity."""
    edges: Array
    """The edges of the histogram's bins, in the image's units like all values here."""
    counts: Array
    """The histogram of each class, with the shape (classes, bins)."""
    means: Array
    deviations: Array
    noise: float
    """The standard deviation of the noise."""
    field_percent: float | None
    """The range of the bias field that `tissue` finds, or None if it cannot fit a field."""

    @classmethod
    def of(
        cls,
        image: Array,
        labels: Array,
        spacing: tuple[float, ...] | None = None,
        channel_axis: str | None = None,
        *,
        background_is_class: bool = False,
    ) -> Self:
        """Measure the image within each class.

        Label 0 is a class too if `background_is_class` is set, or if there is only one other label.
        """
        n_labels = np.count_nonzero(distinct_ids(labels))
        if not n_labels:
            raise SegscopeError("The labels are empty; segment the image first.")
        mask = None if background_is_class or n_labels == 1 else labels != 0
        prepared = PreparedImage(image, mask, spacing, channel_axis, unscanned=None)
        [block] = prepared.blocks
        ids = prepared.grid.fold(labels)[block.frame][block.box][block.inside]
        values = block.grey[block.inside] * prepared.span[0] + prepared.low[0]
        found = distinct_ids(ids)
        members = [(values[ids == label], int(label)) for label in found]
        members.sort(key=_mean_intensity)
        has_integers = np.asarray(image).dtype.kind in "biu" and not prepared.colour
        edges = _bin_edges(prepared, integers=has_integers)
        field = None
        signal = prepared
        # The fit fails if the image is all background, or has fewer distinct values than classes.
        with suppress(SegscopeError):
            # The blank background of a skull-stripped scan has no noise and no field, even if it is
            # labelled.
            filled = stripped_scan_mask(image, channel_axis)
            if filled is not None and (mask is None or not filled[mask].all()):
                mask = filled if mask is None else filled & mask
                signal = PreparedImage(image, mask, spacing, channel_axis)
            options = {"mask": mask, "spacing": spacing, "channel_axis": channel_axis}
            fitted = fit(tissue, image, len(found), **options)
            field = float(np.mean(fitted.report["field_percent"]))
        return cls(
            tuple(label for _, label in members),
            edges,
            np.array(
                [np.histogram(each.clip(edges[0], edges[-1]), edges)[0] for each, _ in members]
            ),
            np.array([each.mean() for each, _ in members]),
            np.array([each.std() for each, _ in members]),
            float(estimate_noise(signal, grey=True)[0] * signal.span[0]),
            field,
        )

    @property
    def contrast_to_noise(self) -> dict[tuple[int, int], float]:
        """For classes that are neighbours in brightness, the difference of means over the noise."""
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.nan_to_num(np.diff(self.means) / self.noise, posinf=np.inf)
        return dict(zip(pairwise(self.classes), ratios.tolist(), strict=True))

    def normal_curves(self, values: Array) -> Array:
        """Return a row for each class: its normal distribution at `values`, in pixels per bin."""
        width = self.edges[1] - self.edges[0]
        # The minimum deviation keeps a curve from rising above its class's number of pixels.
        deviations = np.maximum(self.deviations, width / np.sqrt(2 * np.pi))[:, None]
        heights = self.counts.sum(axis=1)[:, None] * width / (deviations * np.sqrt(2 * np.pi))
        z_scores = (values - self.means[:, None]) / deviations
        return np.asarray(heights * np.exp(-(z_scores**2) / 2))


def _mean_intensity(member: tuple[Array, int]) -> float:
    return float(member[0].mean())


def _bin_edges(prepared: PreparedImage, *, integers: bool) -> Array:
    low = float(prepared.low[0])
    span = float(prepared.span[0])
    if not integers:
        return np.linspace(low, low + span, _BINS + 1)
    # Each bin must hold the same number of integer levels, or the histogram would look like a comb.
    width = np.ceil((span + 1) / _BINS)
    return np.asarray(low - 0.5 + width * np.arange(np.ceil((span + 1) / width) + 1))


@dataclass(frozen=True)
class Profile:
    """The classes in each slice along one axis."""

    areas: dict[int, Array]
    """The number of pixels of each label in each slice."""
    dice: dict[int, Array]
    """The Dice of each class in each slice. It is NaN where neither side has the class."""
    extent: Array
    """The number of pixels in each slice that are labelled in the labels or in the reference."""

    @property
    def mean_dice(self) -> Array:
        """The mean Dice of the classes in each slice. It is NaN where there are no classes."""
        return np.asarray(
            np.ma.masked_invalid(list(self.dice.values())).mean(axis=0).filled(np.nan)
        )

    def worst_first(self) -> list[int]:
        """Sort the slices by Dice or, without a reference, by how they differ from neighbours."""
        if self.dice:
            score = self.mean_dice
        else:
            areas = np.pad(
                list(self.areas.values()), ((0, 0), (1, 1)), "reflect", reflect_type="odd"
            )
            # The second difference is large where an area jumps from that of both neighbours.
            score = -np.abs(np.diff(areas, 2)).sum(axis=0)
        # A slice that has lost its labels lies between full slices, so it takes their extent.
        around = np.pad(self.extent, 1)
        extent = np.maximum(self.extent, np.minimum(around[:-2], around[2:]))
        order = np.argsort(score, kind="stable")
        return [
            int(index) for index in order if extent[index] >= _MIN_RELATIVE_EXTENT * extent.max()
        ]


def profiles(
    labels: Array, truth: Array | None = None, pairs: dict[int, int] | None = None
) -> list[Profile]:
    """Return the profile along each axis of a volume. `pairs` maps labels to reference ids."""
    ids = distinct_ids(labels)
    areas = {int(label): _per_slice(labels == label) for label in ids if label}
    dice = {}
    if truth is not None:
        scored_ids = np.array([(pairs or {}).get(label, label) for label in ids.tolist()])
        scored = renumber(labels, ids, scored_ids) if pairs else labels
        for label in set(np.union1d(scored_ids, distinct_ids(truth)).tolist()) - {0}:
            found = scored == label
            true = truth == label
            counts = zip(_per_slice(found & true), _per_slice(found | true), strict=True)
            with np.errstate(invalid="ignore"):
                dice[label] = [2 * both / (both + either) for both, either in counts]
    extent = _per_slice(labels != 0 if truth is None else (labels != 0) | (truth != 0))
    return [
        Profile(
            {label: each[axis] for label, each in areas.items()},
            {label: dice[label][axis] for label in sorted(dice)},
            extent[axis],
        )
        for axis in range(3)
    ]


def _per_slice(members: Array) -> tuple[Array, Array, Array]:
    """Count the true voxels in each slice along each of the three axes."""
    progress.report("Measuring the slices")
    rows = members.sum(axis=2, dtype=np.int32)
    return rows.sum(axis=1), rows.sum(axis=0), members.sum(axis=0, dtype=np.int32).sum(axis=0)
