"""Where an HMRF method's superpixels come from: mean shift, the user, or nowhere."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core.errors import SegscopeError, require_shape
from napari_segscope.core.label_ids import rounded_if_ids
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.ndimage.connectivity import connected_pieces
from napari_segscope.superpixels.mean_shift import mode_regions


@dataclass(frozen=True, eq=False)
class SuperpixelSource:
    """A function from a block to its superpixels and their number, or to None if there are none."""

    mean_shift: tuple[Any, ...] = ()
    """The spatial bandwidth, the range bandwidth and the minimum size."""
    given: Array | None = None
    """The (frames, Z, Y, X) labels that the user gave in place of mean shift."""

    @classmethod
    def of(cls, prepared: PreparedImage, given: ArrayLike | None, used: dict[str, Any]) -> Self:
        """Return the source for a method's arguments."""
        settings = used["spatial_bandwidth"], used["range_bandwidth"], used["min_size"]
        if given is None:
            return cls(settings)
        require_shape("superpixels", np.shape(given), prepared.grid.shape)
        folded = prepared.grid.fold(rounded_if_ids(np.asarray(given)))
        kind = folded.dtype.kind
        if kind not in "buif" or (kind == "f" and (folded != np.floor(folded)).any()):
            raise SegscopeError(
                "The superpixels must be whole numbers; choose labels, not an image."
            )
        return cls(settings, folded)

    def for_any_image(self) -> Self:
        """Return the source without the superpixels that were given for one image."""
        return type(self)(self.mean_shift)

    def __call__(self, block: Block) -> tuple[Array, int] | None:
        """Return the block's superpixels. An unlabelled pixel becomes a superpixel by itself."""
        if self.given is None:
            return mode_regions(block, *self.mean_shift)[:2] if self.mean_shift else None
        labels = self.given[block.frame][block.box]
        pieces, count = connected_pieces(labels, block.inside & (labels != 0))
        alone = np.flatnonzero(block.inside & (pieces == 0))
        pieces.flat[alone] = count + 1 + np.arange(len(alone))
        return pieces, count + len(alone)
