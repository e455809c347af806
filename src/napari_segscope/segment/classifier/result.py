"""Applies a classifier to one image."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core import progress
from napari_segscope.core.grid import Box, box_shape, channels_first, cut, relative
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.segment.classifier.extractor import FeatureExtractor
from napari_segscope.segment.classifier.model import Classifier
from napari_segscope.segment.classifier.tile import STRIP_PIXELS
from napari_segscope.segment.model import BlockModel, most_likely_class
from napari_segscope.segment.result import Model, Segmentation


class ClassifierModel(BlockModel):
    """A classifier with the image that it labels. It reads the halo around a block itself.

    `exposure` chooses the normalisation of the intensities, as `choice` does in
    `Classifier.normalise`.
    """

    def __init__(
        self, classifier: Classifier, extractor: FeatureExtractor, exposure: str = "auto"
    ) -> None:
        normalised = classifier.normalise(extractor, exposure)
        self.classifier = classifier
        self.extractor = normalised.extractor
        self.halo = extractor.halo
        self.is_familiar = not classifier.is_unlike(normalised)
        self._network = classifier.network_for(normalised)
        self._exposure = exposure
        self.centres = classifier.centres
        self.sizes = self._network.probabilities(self.extractor.survey.T).sum(axis=1)

    def classify(self, block: Block) -> Array:
        """Return each pixel's likeliest class."""
        return self._fill(np.zeros(block.inside.shape, np.uint8), block, most_likely_class)

    def memberships(self, block: Block) -> Array:
        """Return the network's probabilities."""
        shape = len(self.centres), *block.inside.shape
        return self._fill(np.zeros(shape, np.float32), block, lambda each: each)

    def _fill(self, out: Array, block: Block, reduce: Callable[[Array], Array]) -> Array:
        """Fill `out` tile by tile, with `reduce` of the (classes, Z, Y, X) probabilities."""
        boxes = self.extractor.tiles(block.box)
        for index, box in enumerate(boxes):
            if len(boxes) > 1 and not self.extractor.prepared.is_lazy:
                progress.report("Labelling", index / len(boxes))
            part = relative(box, block.box)
            if block.inside[part].any():
                cut(out, *part)[...] = reduce(self._probabilities(block.frame, box))
        return out

    def _probabilities(self, frame: int, box: Box) -> Array:
        """Return the (classes, Z, Y, X) probabilities in a box that fits one tile."""
        tile, rows = self.extractor.strips(frame, box)
        shape = box_shape(self.extractor.on_lattice(box))
        out = np.empty((len(self.centres), *shape), np.float32)
        width = shape[2]
        flat = out.reshape(len(out), -1)

        def fill(start: int, stop: int) -> None:
            self._network.write(tile.rows(rows[start:stop], width), flat, start * width)

        run_chunks(fill, len(rows), STRIP_PIXELS // width)
        return self.extractor.on_image(out, box)

    def usual_mask(self, image: ArrayLike, channel_axis: int | str | None) -> Array | None:
        """Return a mask of the whole image if the classifier labels unscanned areas, else None."""
        if not self.classifier.classifies_unscanned:
            return None
        channels, _ = channels_first(np.broadcast_to(True, np.shape(image)), channel_axis)
        return np.asarray(channels[0])

    def detached(self) -> Self:
        """Return a copy that does not hold the image."""
        bare = copy.copy(self)
        del bare.extractor
        return bare

    def adapted_to(self, prepared: PreparedImage) -> Self:
        """Return the same classifier with another image."""
        return type(self)(
            self.classifier, FeatureExtractor(prepared, self.classifier.bank), self._exposure
        )


class Classified(Segmentation):
    """The `labels`, `memberships` and `table` that a classifier gives an image."""

    block_model: ClassifierModel

    def __init__(
        self,
        prepared: PreparedImage,
        model: ClassifierModel,
        background: str | int | None,
        report: dict[str, Any],
        fitted: Model | None = None,
    ) -> None:
        prepared = copy.copy(prepared)
        # The classes were painted on other images, but keep their ids here.
        prepared.painted_ids = model.classifier.ids
        super().__init__(prepared, model, background, report, fitted)
        named = model.classifier.classes
        if named:
            ids = (prepared.painted_ids[index] for index in self.order)
            self.names = tuple(named[k].name if k in named else f"Class {k}" for k in ids)
        if not model.is_familiar:
            report["notes"] = [
                "This image looks unlike those that the model was taught on, so its labels may be "
                "wrong; check them, and teach it with strokes on this one."
            ]

    @property
    def named_classes(self) -> dict[int, LabelClass]:
        """The names and colours that the classifier was trained with."""
        named = self.block_model.classifier.classes
        return {label: named[label] for label in self.classes if label in named}

    @property
    def outcome(self) -> str:
        """The sentence that says how many images the classifier was trained on."""
        count = len(self.block_model.classifier.example_sets)
        noun = "images" if count > 1 else "image"
        return f"Learnt from the strokes on {count} {noun}."

    @cached_property
    def labels(self) -> Array:
        """The labels, in the image's spatial shape; 0 outside the mask. Lazy if the image is."""
        try:
            return super().labels
        finally:
            self.block_model.extractor.forget()

    def _with_halo(self, work: Callable[[Block], Array], frame: int, box: Box) -> Array:
        # The block gets no halo, since the model reads that itself and need not label it.
        return work(self.prepared.block(frame, box))
