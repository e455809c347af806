"""Bringing labels, their references, an image and a mask onto one grid for scoring."""

from collections.abc import Sequence
from dataclasses import dataclass

from napari_segscope import io
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.binding import labels_on
from napari_segscope.geometry.crops import enclosing_grid
from napari_segscope.metrics.scoring import Scoring
from napari_segscope.metrics.wording import length_unit


@dataclass(frozen=True)
class ScoringGrid:
    """The grid on which labels are scored, with all that they are scored against."""

    scan: io.Scan
    """The image if there is one, and else any scan of the grid."""
    references: list[Array]
    mask: Array | None
    has_image: bool
    spacing: tuple[float, ...]
    unit: str
    """The unit of distances, in words."""

    @classmethod
    def of(
        cls,
        labels: Sequence[io.Scan],
        references: Sequence[io.Scan],
        image: io.Scan | None,
        mask: io.Scan | None,
    ) -> "ScoringGrid":
        """Take the grid of the image, or else of the first of `labels`, widened to hold all."""
        given = [*labels, *references]
        scan = enclosing_grid(given) if image is None else image
        # A PNG has no pixel size, but another of the files may.
        with_pixel_size = [
            each for each in (scan, *given) if each.unit and each.grid_shape == scan.grid_shape
        ]
        measured = with_pixel_size[0] if with_pixel_size else scan
        return cls(
            scan,
            [labels_on(each, scan) for each in references],
            None if mask is None else labels_on(mask, scan),
            image is not None,
            measured.spacing,
            length_unit(measured.spacing, measured.unit),
        )

    def scoring(self, labels: Array) -> Scoring:
        """Prepare labels that are on this grid for the metrics."""
        return Scoring(
            labels,
            self.references or None,
            image=self.scan.data if self.has_image else None,
            channel_axis=self.scan.channel_axis,
            mask=self.mask,
            spacing=self.spacing,
            stack_axis=self.scan.stack_axis,
        )
