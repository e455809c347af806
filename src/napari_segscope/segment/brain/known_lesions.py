"""Lesions that the user gives, which count as white matter whatever they look like.

The constants were chosen by hand.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Doc

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import Grid, cut
from napari_segscope.core.label_table import millilitres
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array, Basic, Pixels
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.core.sampling import positions
from napari_segscope.segment.brain.voxels import folded_affine, world_points

# Labels that cover more than this share of the brain are refused. The heaviest loads of
# white-matter lesions fill about a tenth.
MAX_SHARE_OF_BRAIN = 0.25
# The user is told if more than this share of the lesions lies outside the brain. A smaller share
# may only mean that the brain was outlined a little differently.
MAX_SHARE_OUTSIDE = 0.05

LesionLabels = Annotated[
    ArrayLike | None,
    Pixels("labels"),
    Basic(),
    Doc("White-matter lesions, such as those that `lesions` finds. They count as white matter."),
]


@dataclass(frozen=True, eq=False)
class KnownLesions:
    """The voxels of the lesions within the brain."""

    voxels: Array
    """The (4, N) frame, z, y and x of the lesions' voxels."""
    grid: Grid
    volume_ml: float | None

    @classmethod
    def of(cls, prepared: PreparedImage, lesions: ArrayLike | None) -> Self | None:
        """Collect the lesions that lie within the mask, or return None if none were given."""
        if lesions is None:
            return None
        marked = prepared.on_grid("lesions", lesions)

        def find(block: Block) -> Array:
            is_lesion = np.abs(cut(marked, block.frame, *block.box)) > 0
            return positions(block, np.flatnonzero(is_lesion & block.inside))

        voxels = np.hstack(prepared.map_blocks(find))
        count = voxels.shape[1]
        if count > MAX_SHARE_OF_BRAIN * prepared.count:
            raise SegscopeError(
                f"The lesions cover {count / prepared.count:.0%} of the brain, so these labels "
                "must be something else; give a mask of the lesions alone."
            )
        if isinstance(marked, np.ndarray):
            _note_lesions_outside(count, int(np.count_nonzero(np.abs(marked) > 0)))
        is_measurable = prepared.has_spacing and not prepared.grid.is_series
        volume = float(millilitres(count * prepared.grid.pixel_size)) if is_measurable else None
        return cls(voxels, prepared.grid, volume)

    @property
    def report(self) -> dict[str, Any]:
        """The entries on the lesions in a result's report."""
        return {"lesion_ml": self.volume_ml}

    def sentence(self, tissue: str) -> str:
        """Return the sentence that tells the user which tissue the lesions count as."""
        size = "" if self.volume_ml is None else f", {self.volume_ml:.1f} mL,"
        return f"The lesions{size} count as {tissue}."

    def contains(self, points: Array) -> Array:
        """Return which of the (4, N) positions lie in a lesion."""
        own = np.ravel_multi_index(tuple(self.voxels), self.grid.folded_shape)
        asked = np.ravel_multi_index(tuple(points), self.grid.folded_shape)
        return np.isin(asked, own)

    def world_points(self, affine: Array) -> Array:
        """Return the (N, 3) world coordinates of the lesions' voxels."""
        return world_points(folded_affine(affine, self.grid), self.voxels[1:])

    def within(self, block: Block) -> tuple[Array, ...]:
        """Return the z, y and x indices, within a block, of the lesions' voxels there."""
        start = np.array([block.frame, *(side.start for side in block.box)])[:, None]
        size = np.array([1, *block.inside.shape])[:, None]
        indices = self.voxels - start
        is_within = ((indices >= 0) & (indices < size)).all(axis=0)
        return tuple(indices[1:, is_within])


def _note_lesions_outside(n_inside: int, n_given: int) -> None:
    if n_given - n_inside > MAX_SHARE_OUTSIDE * n_given:
        note(
            f"{1 - n_inside / n_given:.0%} of the lesions lie outside the brain, and are not "
            "counted; check that they belong to this scan."
        )
