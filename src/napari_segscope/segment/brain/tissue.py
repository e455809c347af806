"""Brain tissue from a noisy, unevenly lit MR scan."""

import math
from collections.abc import Callable
from functools import cached_property
from types import MappingProxyType
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from annotated_types import Ge, Le

from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import box_shape
from napari_segscope.core.parameters import (
    Array,
    Background,
    Basic,
    ChannelAxis,
    ClassCount,
    Image,
    Mask,
    MaxIterations,
    Scribbles,
    SpacingInMm,
    StackAxis,
    Tolerance,
)
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.segment.brain.estimation import fit_tissue
from napari_segscope.segment.brain.model import TissueModel
from napari_segscope.segment.brain.surround import without_surround
from napari_segscope.segment.result import Segmentation

_TISSUES = ("CSF", "Grey matter", "White matter")
_NAMES_BY_BRIGHTNESS = {"T1": _TISSUES, "T2": _TISSUES[::-1], "PD": _TISSUES[::-1]}

_LARGEST_BRAIN_LITRES = 2.5
_LARGEST_SECTION_CM2 = 260


class TissueSegmentation(Segmentation):
    """A `Segmentation` with the bias `field`, the `corrected` image and volumes in millilitres."""

    extras = MappingProxyType(
        {**Segmentation.extras, "corrected": "Corrected image", "field": "Bias field"}
    )
    block_model: TissueModel

    @cached_property
    def field(self) -> Array:
        """The float32 gain, 1 on average and outside the mask. Several channels come first."""
        return self._per_channel("Working out the field", self._excess) + np.float32(1)

    @cached_property
    def corrected(self) -> Array:
        """The float32 image over the field, 0 outside the mask. Several channels come first."""
        zero = np.minimum(self.picture.low, 0).reshape(-1, 1, 1, 1)

        def correct(block: Block) -> Array:
            even = (self.picture.original(block) - zero) / (1 + self._excess(block)) + zero
            return np.where(block.inside, even, 0).astype(np.float32)

        return self._per_channel("Correcting the image", correct)

    @property
    def outcome(self) -> str:
        """One sentence on the run, and how to get tissue names if there are none."""
        unnamed = not self.names and len(self.classes) == len(_TISSUES)
        return super().outcome + " Set the contrast to name the tissues." * unnamed

    def _table(self, *arguments: Any, **options: Any) -> pd.DataFrame:
        """A row a class, with its `volume_ml` where that is known."""
        table = super()._table(*arguments, **options)
        in_millimetres = self.picture.has_spacing and (self.like is None or self.like.unit)
        if in_millimetres and "volume" in table:
            table.insert(list(table).index("count"), "volume_ml", table["volume"] / 1000)
        return table

    def _excess(self, block: Block) -> Array:
        return np.asarray(self.block_model.field.excess_in(block.frame, block.box) * block.inside)

    def _per_channel(self, stage: str, work: Callable[[Block], Array]) -> Array:
        channels = self._apply(stage, work)
        return channels[0] if len(channels) == 1 else channels


@declared
def tissue(
    image: Image,
    n_classes: ClassCount = 3,
    *,
    contrast: Annotated[Literal["T1", "T2", "PD"] | None, Basic()] = None,
    mask: Mask = None,
    spacing: SpacingInMm = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
    scribbles: Scribbles = None,
    background: Background = None,
    denoising: Annotated[float, Ge(0), Le(10)] = 1.0,
    smoothness: Annotated[float, Ge(0), Le(50)] = 1.5,
    field_degree: Annotated[int, Ge(0), Le(6)] = 3,
    tolerance: Tolerance = 3e-4,
    max_iterations: MaxIterations = 100,
) -> TissueSegmentation:
    """Find CSF, grey and white matter in a skull-stripped MR scan.

    The scan is denoised as strongly as its estimated noise calls for. A mixture of Student t
    distributions is fitted together with a polynomial bias field, and each voxel is labelled
    under a Potts prior that favours its neighbours' classes. Co-registered contrasts go in as
    channels. The method is our own: Wang and Chen name a spatial prior and a bias field as the
    next step for their mixture, and give no equations for either.

    Parameters
    ----------
    contrast
        The kind of scan (of the first channel). It gives three classes their tissue names.
    mask
        The brain. Without one, a surround of zeros, or of one negative value, is left out.
    denoising
        Scales the estimated noise that the filter removes; 0 turns the filter off.
    smoothness
        How strongly a voxel follows its neighbours' classes; 0 turns the prior off.
    field_degree
        The degree of the bias field's polynomial; 0 fits no field.
    tolerance
        Stop once neither a mean nor the field moves by more than this share of the range.

    References
    ----------
    Van Leemput, Maes, Vandermeulen and Suetens, "Automated model-based bias field correction of
    MR images of the brain", 1999.

    Examples
    --------
    >>> from napari_segscope.samples import brain_phantom
    >>> scan = brain_phantom((56, 72, 60))
    >>> tissue(scan.image, contrast="T1", spacing=scan.spacing).table["name"].tolist()
    ['CSF', 'Grey matter', 'White matter']
    """
    if mask is None:
        mask = without_surround(image, channel_axis)
    picture = PreparedImage(
        image, mask, spacing, channel_axis, stack_axis, scribbles, blockwise=True
    )
    if contrast:
        _require_brain(picture, n_classes, in_millimetres=spacing is not None)
    model, report = fit_tissue(
        picture,
        n_classes,
        denoising=denoising,
        smoothness=smoothness,
        field_degree=field_degree,
        tolerance=tolerance,
        max_iterations=max_iterations,
    )
    result = TissueSegmentation(picture, model, background, report)
    result.names = _NAMES_BY_BRIGHTNESS[contrast] if contrast else ()
    return result


def _require_brain(picture: PreparedImage, n_classes: int, *, in_millimetres: bool) -> None:
    """Refuse to give tissue names to what cannot be three tissues of one brain."""
    grid, lengths = picture.grid, box_shape(picture.box)
    first = 1 if grid.is_series else 0
    count = picture.count / math.prod(lengths[:first])
    sides = [
        (length, grid.steps[axis])
        for length, axis in zip(lengths[first:], grid.axes[first:], strict=True)
        if axis is not None and grid.shape[axis] > 1
    ]
    size = count * math.prod(step for _, step in sides)
    # A single slice or a thin slab of a head is small in litres, but too wide for a brain.
    section = size / (min(n * step for n, step in sides) if len(sides) == 3 else 1) / 100
    excess = None
    if len(sides) == 3 and size / 1e6 > _LARGEST_BRAIN_LITRES:
        excess = f"{size / 1e6:.1f} litres" + ("" if in_millimetres else " (at 1 mm a voxel)")
    elif in_millimetres and section > _LARGEST_SECTION_CM2:
        excess = f"{section:.0f} square centimetres a slice"
    if excess:
        raise SegscopeError(
            f"There are {excess} to label, more than a brain, so scalp and skull would be named "
            "as brain tissue; give a brain mask or a skull-stripped scan."
        )
    if n_classes != len(_TISSUES):
        raise SegscopeError(
            f"contrast names three tissues but n_classes is {n_classes}; "
            "set n_classes to 3 or leave contrast unset."
        )
