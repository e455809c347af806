"""Splits classes into connected pieces, and merges those in an order that can be cut anywhere."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import relative
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.ndimage.connectivity import connected_pieces, relabel
from napari_segscope.ndimage.merging import Merges
from napari_segscope.ndimage.region_sums import region_sums
from napari_segscope.segment.hmrf.merge_cost import merge_pieces
from napari_segscope.segment.model import BlockModel
from napari_segscope.segment.result import Model, Segmentation


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """The pieces of one frame, and the order in which they merge."""

    block: Block
    pieces: Array
    """The (Z, Y, X) int32 pieces, and 0 outside. All pieces painted with one class count as one."""
    merges: Merges
    sums: Array
    """The (pieces + 1, 1 + channels) size and channel sums of each piece."""
    painted: Array
    """For each piece, 1 plus the index of the class that is painted on it, or else 0."""

    @classmethod
    def of(cls, block: Block, classes: Array) -> Self:
        """Split (Z, Y, X) classes into pieces, and merge those as far as they go."""
        pieces, count = connected_pieces(classes, block.inside)
        painted = np.zeros(count + 1, np.uint8)
        if block.seeds is not None:
            painted[pieces[block.seeds > 0]] = block.seeds[block.seeds > 0]
            keys = np.where(painted > 0, count + painted.astype(int), np.arange(count + 1))
            _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
            relabel(pieces, numbers.astype(np.int32))
            painted = painted[firsts]
            count = len(firsts) - 1
        merges = merge_pieces(block, pieces, count, painted > 0)
        return cls(block, pieces, merges, region_sums(pieces, count, block.values), painted)


class CutModel(BlockModel):
    """The regions at the stage of merging where each frame has `n_regions` left.

    Each region is a class. Only a painted region has the same class in several frames.
    """

    def __init__(self, hierarchies: list[Hierarchy], n_painted: int, n_regions: int) -> None:
        self._frames: dict[int, tuple[Hierarchy, Array]] = {}
        n_classes = n_painted
        for each in hierarchies:
            regions = each.merges.cut(n_regions)
            index = np.zeros(regions.max() + 1, np.int32)
            index[regions[each.painted > 0]] = each.painted[each.painted > 0]
            free = np.flatnonzero(index == 0)[1:]
            index[free] = n_classes + 1 + np.arange(len(free))
            n_classes += len(free)
            self._frames[each.block.frame] = each, np.maximum(index[regions] - 1, 0)
        sums = np.zeros((n_classes, hierarchies[0].sums.shape[1]))
        for each, classes in self._frames.values():
            np.add.at(sums, classes[1:], each.sums[1:])
        self.sizes = sums[:, 0]
        self.centres = sums[:, 1:] / np.maximum(sums[:, :1], 1)

    def classify(self, block: Block) -> Array:
        """Return each pixel's region, for a block of the image that was cut."""
        hierarchy, classes = self._frames[block.frame]
        pieces = hierarchy.pieces[relative(block.box, hierarchy.block.box)]
        return classes.astype(np.min_scalar_type(len(self.sizes))).take(pieces)


class Regions(Segmentation):
    """Connected regions with hard memberships, numbered by rising brightness."""

    def __init__(
        self,
        clustering: Segmentation,
        n_regions: int,
        background: str | int | None,
        hierarchies: list[Hierarchy] | None = None,
    ) -> None:
        prepared = clustering.prepared
        self._background = background
        self.clustering = clustering
        """The classes whose pieces were merged."""
        hierarchies = hierarchies or [
            Hierarchy.of(block, clustering.block_model.classify(block)) for block in prepared.blocks
        ]
        self._hierarchies = hierarchies
        self.fewest = max(each.merges.fewest for each in hierarchies)
        """The lowest count that `cut` can reach: merges cross neither the mask nor paint."""
        self.most = max(each.merges.n_regions for each in hierarchies)
        """The highest count that `cut` can reach: the number of pieces."""
        self.count = min(max(n_regions, self.fewest), self.most)
        """How many regions there are; in a stack, in the frame that has most."""
        model = CutModel(hierarchies, len(prepared.painted_ids), n_regions)
        counts = {"pieces": self.most, "regions": self.count}
        super().__init__(prepared, model, background, clustering.report | counts)

    @cached_property
    def model(self) -> Model:
        """The fitted classes, which on another image are merged into as many regions as here."""
        fitted: dict[str, Any] = vars(self.clustering.model) | {"report": self.report}
        return RegionsModel(**fitted, background=self._background)

    def cut(self, n_regions: int) -> "Regions":
        """Return the result for another `n_regions`, without clustering or merging again."""
        if not isinstance(n_regions, int | np.integer) or n_regions < 1:
            raise SegscopeError(f"n_regions should be a whole number from 1, not {n_regions!r}.")
        regions = Regions(self.clustering, int(n_regions), self._background, self._hierarchies)
        parameters = self.report["parameters"] | {"n_regions": int(n_regions)}
        regions.report = self.report | {"regions": regions.count, "parameters": parameters}
        regions.like = self.like
        return regions

    @property
    def outcome(self) -> str:
        """One sentence on the run, for a status line."""
        return f"Regions: {self.count:,}, from {self.most:,} pieces. {super().outcome}"


@dataclass(frozen=True, eq=False)
class RegionsModel(Model):
    """Fitted classes whose pieces are merged into a number of regions."""

    background: str | int | None

    def _labelled(self, prepared: PreparedImage, report: dict[str, Any]) -> Segmentation:
        clustering = super()._labelled(prepared, report)
        return Regions(clustering, report["parameters"]["n_regions"], self.background)
