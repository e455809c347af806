"""Running a finder of objects over the tiles of a plane, here or on a cluster.

The cores of the tiles cover the plane without overlap. Each tile is read with a rim around its
core, so that it sees whole the objects on the border of the core.

The constants were chosen by hand.
"""

import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from napari_segscope.core import lazy
from napari_segscope.core.grid import Box, add_halo, whole_box
from napari_segscope.core.notes import noting
from napari_segscope.core.parameters import Array
from napari_segscope.core.resuming import TileCache, current_tile_cache
from napari_segscope.core.tasks import run_tasks
from napari_segscope.segment.tiling.stitching import StitchedLabels
from napari_segscope.segment.tiling.tiles import TileObjects, cuts_an_object

# Two tiles at once keep the cores busy between the steps of each. More would only take memory.
_TILES_AT_ONCE = 2
# A tile that would cut an object is labelled again, with its rim this many times as wide.
_RIM_FACTORS = 1, 3, 9


@dataclass(frozen=True)
class Tiling:
    """The division of a plane into tiles. All lengths are in the plane's pixels."""

    shape: tuple[int, ...]
    side: int
    rim: int
    """A tile is read with this much more on each side, so that it sees its objects whole."""
    slack: float
    """Two tiles may disagree by this much on the position of an object's centre."""

    def cores(self) -> list[Box]:
        """Return the core of each tile, which is the tile without its rim. Cores do not overlap."""
        return lazy.tiles_of(whole_box(self.shape), (self.side, self.side))


def label_tiles(
    stage: str, label: Callable[[Box], Array], tiling: Tiling, cores: Sequence[Box], key: str
) -> StitchedLabels:
    """Run `label` on a box around each core, and stitch the objects together.

    `key` is a digest of all the settings that the labels depend on. It names the cached tiles.
    """
    task = _TileTask(label, tiling, current_tile_cache(), key)
    tiles = run_tasks(stage, task, cores, most_at_once=_TILES_AT_ONCE)
    return StitchedLabels(tiles, tiling.shape, tiling.side)


@dataclass(frozen=True)
class _TileTask:
    label: Callable[[Box], Array]
    tiling: Tiling
    cache: TileCache | None
    key: str

    def __call__(self, core: Box) -> TileObjects:
        if self.cache is None:
            return self._objects_in(core)
        name = f"{self.key}_{core[0].start}_{core[1].start}.npz"
        # The archive has checksums, so a tile that a crash has damaged is labelled again.
        with suppress(zipfile.BadZipFile, EOFError, ValueError):
            kept = self.cache.get(name)
            if kept:
                return TileObjects.from_bytes(kept)
        objects = self._objects_in(core)
        self.cache.put(name, objects.to_bytes())
        return objects

    def _objects_in(self, core: Box) -> TileObjects:
        image = whole_box(self.tiling.shape)
        rims = [factor * self.tiling.rim for factor in _RIM_FACTORS]
        # A rim wider than a quarter of a tile would take more than twice its memory.
        wider_rims = [rim for rim in rims[1:] if 4 * rim <= self.tiling.side]
        for rim in [rims[0], *wider_rims]:
            box = add_halo(core, rim, image)
            # The notes of one tile are dropped, because they need not be true of the whole image.
            with noting():
                labels = self.label(box)
            if not cuts_an_object(labels, box, core, image):
                break
        return TileObjects.of(labels, box, core, self.tiling.slack)
