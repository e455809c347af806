"""How good a scan and its labels look: histogram, noise, contrast, field, and slice by slice."""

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
"""Any more labels are objects or superpixels, and are taken together as one class."""
_BINS = 96
_SLIVER = 0.1
"""Slices with less than this share of the fullest slice's labels are never called the worst."""


def as_classes(labels: Array) -> tuple[Array, bool]:
    """The labels, or if there are too many to be classes, 1 wherever there is one; and which."""
    pooled = np.count_nonzero(distinct_ids(labels)) > MOST_CLASSES
    return ((labels != 0).astype(np.uint8) if pooled else labels), bool(pooled)


@dataclass(frozen=True)
class Quality:
    """The image's brightness within each class, and how noisy and uneven it is."""

    classes: tuple[int, ...]
    """By rising mean."""
    edges: Array
    """The edges of the histogram's bins, in the image's units like all values here."""
    counts: Array
    """(classes, bins)."""
    means: Array
    deviations: Array
    noise: float
    """The standard deviation of the noise."""
    field_percent: float | None
    """The range of the bias field that `tissue` finds; None where it cannot fit one."""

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
        """Measure the labelled pixels. Label 0 is a class if asked for, or beside only one."""
        n_labels = np.count_nonzero(distinct_ids(labels))
        if not n_labels:
            raise SegscopeError("The labels are empty; segment the image first.")
        mask = None if background_is_class or n_labels == 1 else labels != 0
        picture = PreparedImage(image, mask, spacing, channel_axis, unscanned=None)
        [block] = picture.blocks
        ids = picture.grid.fold(labels)[block.frame][block.box][block.inside]
        values = block.grey[block.inside] * picture.span[0] + picture.low[0]
        found = distinct_ids(ids)
        members = sorted(((values[ids == label], int(label)) for label in found), key=_mean)
        edges = _edges(picture, whole=np.asarray(image).dtype.kind in "biu" and not picture.colour)
        field = None
        signal = picture
        with suppress(SegscopeError):  # nothing but surround, or fewer values than classes
            # An empty surround has neither noise nor field, even where it has a label.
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
        """For classes next in brightness, the difference of their means over the noise."""
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.nan_to_num(np.diff(self.means) / self.noise, posinf=np.inf)
        return dict(zip(pairwise(self.classes), ratios.tolist(), strict=True))

    def normal_curves(self, values: Array) -> Array:
        """(classes, len(values)): each class's normal distribution, in pixels per bin."""
        width = self.edges[1] - self.edges[0]
        deviations = np.maximum(self.deviations, width / np.sqrt(2 * np.pi))[:, None]
        heights = self.counts.sum(axis=1)[:, None] * width / (deviations * np.sqrt(2 * np.pi))
        return np.asarray(
            heights * np.exp(-(((values - self.means[:, None]) / deviations) ** 2) / 2)
        )


def _mean(member: tuple[Array, int]) -> float:
    return float(member[0].mean())


def _edges(picture: PreparedImage, *, whole: bool) -> Array:
    low = float(picture.low[0])
    span = float(picture.span[0])
    if not whole:
        return np.linspace(low, low + span, _BINS + 1)
    width = np.ceil((span + 1) / _BINS)  # bins of unequal numbers of levels would show as a comb
    return np.asarray(low - 0.5 + width * np.arange(np.ceil((span + 1) / width) + 1))


@dataclass(frozen=True)
class Profile:
    """The classes in each slice along one axis."""

    areas: dict[int, Array]
    """Each label's pixels in each slice."""
    dice: dict[int, Array]
    """Each reference class's Dice in each slice; NaN where neither side has it."""
    extent: Array
    """The pixels in each slice that either side labels."""

    @property
    def mean_dice(self) -> Array:
        """Over the classes in each slice; NaN where there are none."""
        return np.asarray(
            np.ma.masked_invalid(list(self.dice.values())).mean(axis=0).filled(np.nan)
        )

    def worst_first(self) -> list[int]:
        """Slices by rising Dice or, with no reference, by how far they stand out from the next."""
        if self.dice:
            merit = self.mean_dice
        else:
            areas = np.pad(
                list(self.areas.values()), ((0, 0), (1, 1)), "reflect", reflect_type="odd"
            )
            merit = -np.abs(np.diff(areas, 2)).sum(axis=0)
        # A slice that has lost its labels lies between full ones, and must not pass for a sliver.
        around = np.pad(self.extent, 1)
        extent = np.maximum(self.extent, np.minimum(around[:-2], around[2:]))
        order = np.argsort(merit, kind="stable")
        return [int(index) for index in order if extent[index] >= _SLIVER * extent.max()]


def profiles(
    labels: Array, truth: Array | None = None, pairs: dict[int, int] | None = None
) -> list[Profile]:
    """The profile along each axis of a volume. `pairs` gives labels their ids in the reference."""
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
    progress.report("Measuring the slices")
    rows = members.sum(axis=2, dtype=np.int32)
    return rows.sum(axis=1), rows.sum(axis=0), members.sum(axis=0, dtype=np.int32).sum(axis=0)
