"""Labelling the nuclei of every frame, with notes for the user if the result is doubtful.

A finest pixel is a unit of length: the smallest spacing of the image. `finder.fit` holds the
settings of a trained model, and is None for the shipped network.

Unless a comment says otherwise, the constants were chosen by hand.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block
from napari_segscope.ndimage.contingency import distinct_ids, renumber
from napari_segscope.segment.objects.frames import frames_of, join_frames
from napari_segscope.segment.objects.nuclei.clicks import add_balls
from napari_segscope.segment.objects.nuclei.field import NO_CLICKS
from napari_segscope.segment.objects.nuclei.finder import NucleusFinder, labels_of
from napari_segscope.segment.objects.nuclei.size import MIN_MEAN_CONFIDENCE
from napari_segscope.segment.objects.scale_space import Spectrum

# The network is sure of a volume from this mean confidence. The limit is lower than in 2D, because
# the flows are means of several predictions, and so are shorter.
_MIN_MEAN_CONFIDENCE_IN_VOLUMES = 0.38
# If there are at most this many objects and they are giant, they may be no nuclei but, say, a head.
_MAX_GIANT_COUNT = 3
# An object is giant if it is wider than this fraction of the image's shorter side.
_GIANT_FRACTION = 0.25
# An image with this many nuclei in a frame is taken to show nuclei, even at low confidence.
_CONVINCING_COUNT = 20

_OTHER_KINDS = (
    "It knows stained and fluorescent nuclei. Check the channel or give the size; for other "
    "things, try Find objects, or correct two images in Review and teach the network."
)
_UNLIKE_TRAINING = (
    "Check the channel, or give the size if the magnification is another. Otherwise correct this "
    "image, and train on it too."
)
# A trained model is unsure below this share of the confidence that it had on its own images.
_SHARE_OF_TRAINED_CONFIDENCE = 0.7


@dataclass
class Labelling:
    """The nuclei of an image, numbered from 1 through its frames."""

    labels: Array
    seems_right: bool
    """Whether the network took most of what it saw for nuclei, or at least found many."""
    notes: list[str] = field(default_factory=list)


def label_nuclei(
    finder: NucleusFinder,
    sensitivity: float = 0.5,
    clicks: Mapping[Block, Array] | None = None,
    widths: tuple[float, float] = (0, np.inf),
) -> Labelling:
    """Label the nuclei whose width is within `widths`, in finest pixels, and one for each click."""
    frames = frames_of(finder.prepared)
    width = finder.width
    parts = []
    confidence_sum = 0.0
    n_candidate_pixels = 0.0
    n_unseen = 0
    has_nuclei = False
    for index, frame in enumerate(frames):
        own_clicks = (clicks or {}).get(frame.block, NO_CLICKS)
        with progress.one_of("Finding nuclei", index, len(frames)):
            found = finder.candidates(frame.block, own_clicks)
        confidence_sum += found.counts @ found.confidences
        n_candidate_pixels += found.counts.sum()
        is_chosen = found.chosen(sensitivity)
        has_nuclei |= bool(found.chosen().any())
        is_chosen &= (widths[0] <= found.widths) & (found.widths <= widths[1])
        labels = labels_of(found, is_chosen, finder.input_of(frame.block), own_clicks)
        unseen = np.unique(own_clicks[labels[*own_clicks.T] == 0], axis=0)
        if len(unseen):
            add_balls(labels, frame.block.inside, unseen, frame.steps, width)
            n_unseen += len(unseen)
        parts.append(without_gaps(labels))

    most_in_a_frame = max(int(part.max()) for part in parts)
    min_confidence = (
        _MIN_MEAN_CONFIDENCE_IN_VOLUMES if frames[0].n_axes == 3 else MIN_MEAN_CONFIDENCE
    )
    advice = _OTHER_KINDS
    noun = "nuclei"
    if finder.fit is not None:
        min_confidence = min(min_confidence, _SHARE_OF_TRAINED_CONFIDENCE * finder.fit.confidence)
        advice = _UNLIKE_TRAINING
        noun = "objects"
    is_sure = has_nuclei and confidence_sum >= min_confidence * n_candidate_pixels
    notes = []
    if not most_in_a_frame and not has_nuclei:
        if Spectrum.of(frames[:1]).has_structure:
            notes.append(f"The image is not empty, but the network sees no {noun}. {advice}")
    elif not is_sure:
        notes.append(f"The network is unsure of much of this image. {advice}")
    elif finder.fit is None and 0 < most_in_a_frame <= _MAX_GIANT_COUNT and _is_giant(finder):
        notes.append(
            "What it found spans much of the image. Unless this is a close-up of nuclei, it is "
            "not the network's kind of image."
        )
    if n_unseen:
        notes.append(f"It sees nothing at {n_unseen} of the points, which got round outlines.")
    return Labelling(
        join_frames(frames, parts), is_sure or most_in_a_frame >= _CONVINCING_COUNT, notes
    )


def without_gaps(labels: Array) -> Array:
    """Renumber the objects from 1, in the same order."""
    ids = np.union1d(distinct_ids(labels), 0)
    return renumber(labels, ids, np.arange(len(ids), dtype=np.int32))


def _is_giant(finder: NucleusFinder) -> bool:
    """Return whether a typical nucleus spans much of the shorter side of the sharpest planes."""
    image = finder.input_of(finder.blocks[-1])
    side = np.delete(np.multiply(image.shape, image.steps), image.slice_axis).min()
    return bool(finder.width > _GIANT_FRACTION * side)
