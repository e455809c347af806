"""The result of a method with classes: a fitted model, applied to the image when asked.

The model knows its classes by index, from 0. `Segmentation` maps each index to a label. The work is
done on blocks, which are boxes of one 2D or 3D frame, with the axes (Z, Y, X). A halo is the margin
of extra pixels that the model needs around a block. `grid.fold` gives an array the axes (frames, Z,
Y, X), and `grid.unfold` restores the axes of the image.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from napari_segscope.core import lazy, progress
from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError, require_memory
from napari_segscope.core.grid import Box, add_halo, box_shape, cut, overlap, relative
from napari_segscope.core.intensity_range import IntensityScale
from napari_segscope.core.jit import kernel
from napari_segscope.core.kinds import Kind, LabelClass
from napari_segscope.core.label_table import with_names
from napari_segscope.core.parameters import Array, ChannelAxis, Image, Mask, Spacing, StackAxis
from napari_segscope.core.pool import LIGHT_CHUNK_PIXELS, run_chunks
from napari_segscope.core.prepared_image import Block, PreparedImage, brightness
from napari_segscope.core.result import Result, stop_sentence
from napari_segscope.ndimage.contingency import distinct_ids
from napari_segscope.ndimage.region_table import label_moments, moments_table
from napari_segscope.segment.model import BlockModel, one_hot


class Segmentation(Result):
    """The `labels`, `memberships`, `table` and `report` of a run, and its fitted `model`."""

    kind = Kind.CLASSES
    extras = MappingProxyType({"memberships": "Memberships"})

    def __init__(
        self,
        prepared: PreparedImage,
        model: BlockModel,
        background: str | int | None,
        report: dict[str, Any],
        fitted: "Model | None" = None,
    ) -> None:
        """Give each class a label. The labels and names of a `fitted` model are reused."""
        self.prepared = prepared
        self.block_model = model
        self.report = report
        colour = prepared.colour and model.centres.shape[1] == 3
        self.order = np.argsort(brightness(model.centres.T, colour), kind="stable")
        """The model's class indices, in order of rising brightness."""
        painted = prepared.painted_ids
        if fitted:
            self._ids = fitted.ids
        else:
            self._ids = _class_ids(self.order, model.sizes, painted, background)
        self.classes = tuple(int(label) for label in self._ids[self.order])
        """The label that each row of `memberships` stands for, by rising brightness."""
        self.names: tuple[str, ...] = fitted.names if fitted else ()
        """The name of each of `classes`, where the method knows them."""

    @cached_property
    def model(self) -> "Model":
        """Return the fitted model, which can label other images."""
        classes = self.block_model.detached()
        scale = self.prepared.scale
        return Model(classes, scale, self._ids, self.names, self.report, type(self))

    @property
    def named_classes(self) -> dict[int, LabelClass]:
        """Return the `names` by label."""
        return dict(zip(self.classes, map(LabelClass, self.names), strict=False))

    @property
    def outcome(self) -> str:
        """Return a sentence that says when the fit stopped, and why."""
        return stop_sentence(self.report)

    def __getstate__(self) -> dict[str, Any]:
        # Lazy results refer back to this object, and are cheap to make again.
        return {name: value for name, value in vars(self).items() if not lazy.is_lazy(value)}

    @cached_property
    def labels(self) -> Array:
        """Return the labels, in the image's spatial shape; 0 outside the mask.

        They are lazy if the image is lazy.
        """
        return self._apply("Labelling", self.label_block)

    @cached_property
    def memberships(self) -> Array:
        """Return the (K, *shape) float32 memberships, which sum to 1 inside the mask."""
        self._require_memory_for_each_class()
        return self._apply("Working out memberships", self._block_memberships)

    def _require_memory_for_each_class(self) -> None:
        """Refuse unless two float32 images for each class fit in memory, or the image is lazy."""
        if not self.prepared.is_lazy:
            require_memory(8 * len(self.classes) * np.prod(self.prepared.grid.shape, dtype=float))

    @cached_property
    def table(self) -> pd.DataFrame:
        """Return a row for each class or, in a time series, for each class in each frame."""
        if not self.prepared.is_lazy:
            folded = self.prepared.grid.fold(self.labels)
            return self._table(self.prepared, self._ids, lambda b: cut(folded, b.frame, *b.box))

        def labels_of(block: Block) -> Array:
            return self._with_halo(self.label_block, block.frame, block.box)

        return self._table(self.prepared, self._ids, labels_of, self.block_model.halo)

    def table_of(self, labels: ArrayLike) -> pd.DataFrame:
        """Return the table for corrected labels, or for a saved copy of those of a large image."""
        prepared = self.prepared.covering(labels)
        folded = prepared.on_grid("labels", labels)

        def labels_of(block: Block) -> Array:
            return np.ascontiguousarray(cut(folded, block.frame, *block.box))

        found = np.hstack(prepared.map_blocks(lambda b: distinct_ids(labels_of(b), b.inside)))
        return self._table(prepared, np.union1d(self._ids, found[found != 0]), labels_of)

    def _table(
        self,
        prepared: PreparedImage,
        ids: Array,
        labels_of: Callable[[Block], Array],
        halo: int = 0,
    ) -> pd.DataFrame:
        """Measure the labels `ids` block by block. `labels_of` returns the labels of a block."""
        ids = np.sort(ids).astype(np.int64)

        def measure(block: Block) -> tuple[int, Array]:
            return block.frame, label_moments(prepared, block, labels_of(block), ids)

        frames: dict[int, Array] = {}
        for frame, moments in prepared.map_blocks(measure, halo, "Measuring the classes"):
            key = frame if prepared.grid.is_series else 0
            frames[key] = frames.get(key, 0) + moments
        table = moments_table(prepared, np.vstack(list(frames.values())))
        table.insert(0, "label", np.tile(ids, len(frames)))
        if self.names:
            table = with_names(table, dict(zip(self.classes, self.names, strict=True)))
        if prepared.grid.is_series:
            table.insert(0, "frame", np.repeat(list(frames), len(ids)))
        return table

    def labels_in(self, region: Box) -> Array:
        """Return the labels of one box of the image, without labelling the rest."""
        return self._apply_in(region, self.label_block, (), self._ids.dtype)

    def memberships_in(self, region: Box) -> Array:
        """Return the memberships of one box of the image, without working out the rest."""
        return self._apply_in(region, self._block_memberships, (len(self.classes),), np.float32)

    def label_block(self, block: Block) -> Array:
        """Return the (Z, Y, X) labels of a block."""
        return self._labels_of_classes(self.block_model.classify(block), block)

    def _labels_of_classes(self, classes: Array, block: Block) -> Array:
        """Turn the model's class indices in a block into labels."""
        if block.seeds is not None:
            # Scribbles keep their class. A seed is the class index plus 1, and 0 where nothing is
            # painted.
            classes = np.where(block.seeds > 0, block.seeds - np.uint8(1), classes)
        labels = np.empty(classes.shape, self._ids.dtype)
        flat = classes.reshape(-1)
        inside = block.inside.reshape(-1)
        out = labels.reshape(-1)

        def relabel(start: int, stop: int) -> None:
            _relabel(self._ids, flat[start:stop], inside[start:stop], out[start:stop])

        run_chunks(relabel, out.size, LIGHT_CHUNK_PIXELS)
        return labels

    def _block_memberships(self, block: Block) -> Array:
        memberships = self.block_model.memberships(block)[self.order]
        if block.seeds is not None:
            painted = block.seeds > 0
            memberships[:, painted] = one_hot(block.seeds[painted] - 1, len(self.order))[self.order]
        np.copyto(memberships, 0, where=~block.inside)
        return np.asarray(memberships)

    def _apply(self, stage: str, work: Callable[[Block], Array]) -> Array:
        """Run `work` on every block, and join its (..., Z, Y, X) results into one image."""
        if self.prepared.is_lazy:
            return self._apply_lazily(work)
        parts = []
        for index, block in enumerate(self.prepared.blocks):
            progress.report(stage, index / len(self.prepared.blocks))
            parts.append(work(block))
        return self.prepared.restore(parts)

    def _apply_lazily(self, work: Callable[[Block], Array]) -> Array:
        """Return a lazy array that runs `work` on each tile when that tile is read."""
        prepared = self.prepared
        grid = self.prepared.grid
        frame, *corner = (side.start for side in prepared.box)
        # A trial on one pixel gives the dtype and the leading axes of the result.
        like = work(prepared.block(frame, tuple(slice(at, at + 1) for at in corner)))
        leading_shape = like.shape[:-3]
        sides = dict(zip(grid.axes, prepared.tile_shape(self.block_model.halo), strict=True))
        return lazy.lazy_array(
            partial(self._apply_in, work=work, leading_shape=leading_shape, dtype=like.dtype),
            leading_shape + grid.shape,
            like.dtype,
            [sides.get(axis, 1) for axis in range(len(grid.shape))],
        )

    def _apply_in(
        self,
        region: Box,
        work: Callable[[Block], Array],
        leading_shape: tuple[int, ...],
        dtype: Any,
    ) -> Array:
        """Run `work` on one box of the image. Its result has extra axes of `leading_shape`."""
        prepared = self.prepared
        asked = prepared.grid.fold_box(region)
        out = np.zeros(leading_shape + box_shape(asked), dtype)
        used = overlap(asked, prepared.box)
        if 0 not in box_shape(used):
            with lazy.holding(add_halo(used, self.block_model.halo, prepared.box)):
                for frame in range(used[0].start, used[0].stop):
                    part = self._with_halo(work, frame, used[1:])
                    out[..., frame - asked[0].start, *relative(used, asked)[1:]] = part
        return prepared.grid.unfold(out)

    def _with_halo(self, work: Callable[[Block], Array], frame: int, box: Box) -> Array:
        """Run `work` on a box with its halo, and return the result without the halo."""
        wider = add_halo(box, self.block_model.halo, self.prepared.box[1:])
        return cut(work(self.prepared.block(frame, wider)), *relative(box, wider))


@dataclass(frozen=True, eq=False)
class Model:
    """Fitted classes with their ids and their own intensity scale. A model holds no image."""

    classes: BlockModel
    scale: IntensityScale
    ids: Array
    names: tuple[str, ...]
    report: dict[str, Any]
    result_type: type[Segmentation]

    @declared
    def predict(
        self,
        image: Image,
        *,
        mask: Mask = None,
        spacing: Spacing = None,
        channel_axis: ChannelAxis = "auto",
        stack_axis: StackAxis = None,
    ) -> Segmentation:
        """Label another image, whose values mean what they did in the fitted one."""
        layout = spacing, channel_axis, stack_axis
        if mask is None:
            mask = self.classes.usual_mask(image, channel_axis)
        prepared = PreparedImage(
            image, mask, *layout, blockwise=self.classes.is_local, scale=self.scale
        )
        report = {key: value for key, value in self.report.items() if key != "notes"}
        return self._labelled(prepared, report)

    def _labelled(self, prepared: PreparedImage, report: dict[str, Any]) -> Segmentation:
        return self.result_type(prepared, self.classes.adapted_to(prepared), None, report, self)


def _class_ids(
    order: Array, sizes: Array, painted_ids: tuple[int, ...], background: str | int | None
) -> Array:
    """Return the label of each class index.

    Painted classes keep their ids, and the others are numbered by rising brightness.
    """

    def numbered(background_index: int | None) -> list[int]:
        free = (label for label in range(1, 2 * len(order) + 1) if label not in painted_ids)
        ids = list(painted_ids) + [0] * (len(order) - len(painted_ids))
        for index in order:
            if index == background_index:
                ids[index] = 0
            elif ids[index] == 0:
                ids[index] = next(free)
        return ids

    ids = numbered(None)
    if isinstance(background, str):
        named = {"darkest": order[0], "brightest": order[-1], "largest": np.argmax(sizes)}
        ids = numbered(named[background])
    elif background is not None:
        if background not in ids:
            raise SegscopeError(f"background is {background} but the classes are {sorted(ids)}.")
        ids[ids.index(background)] = 0
    return np.array(ids, np.min_scalar_type(max(ids)))


@kernel
def _relabel(ids: Array, classes: Array, inside: Array, labels: Array) -> None:
    for i in range(len(labels)):
        labels[i] = ids[classes[i]] if inside[i] else 0
