"""An image with its place in the world."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core.parameters import Array

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""From the patient axes of DICOM and ITK to those of NIfTI, and back."""


class LabelClass(NamedTuple):
    """What a label stands for, and its red, green and blue from 0 to 255."""

    name: str
    colour: tuple[int, int, int] | None = None


@dataclass(frozen=True, eq=False)
class Scan:
    """The pixels of a file, in the file's own voxel order, and their geometry."""

    data: Array = field(repr=False)
    """Time, where there is any, is the first axis."""
    spacing: tuple[float, ...]
    """The step along each of the two or three spatial axes, in `unit`."""
    affine: Array = field(repr=False)
    """4 x 4, from the index of the spatial axes to RAS mm. A 2D image uses the first two columns.
    A picture's world has no anatomical meaning: its axes are those of the array."""
    channel_axis: int | Literal["auto"] | None = None
    """What to pass to a method: "auto" for RGB and RGBA."""
    name: str = "image"
    """Safe in the names of outputs: it takes no text from a header."""
    unit: Literal["mm"] | None = "mm"
    """None where the file gives no physical size."""
    kind: Literal["scan", "picture"] = "scan"
    """A scan lies in a patient's coordinates; a picture, such as a micrograph, does not."""
    is_labels: bool = False
    """The file says that it holds labels."""
    classes: Mapping[int, LabelClass] = field(default_factory=dict)
    """The names and colours that were saved with the labels."""
    nifti_geometry: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The numbers in which a NIfTI header gave its geometry, so that labels can repeat them."""

    @classmethod
    def placed(cls, data: Array, affine: ArrayLike, n_axes: int = 3, **fields: Any) -> Self:
        """An image of `n_axes` spatial axes, whose spacing follows from its affine."""
        matrix = np.array(affine, float)
        return cls(data, spacing_of(matrix)[:n_axes], matrix, **fields)

    @classmethod
    def picture(
        cls,
        data: Array,
        spacing: tuple[float, ...],
        unit: Literal["mm"] | None = None,
        **fields: Any,
    ) -> Self:
        """An image that has a pixel size at most."""
        affine = np.diag([*spacing, *[1.0] * (4 - len(spacing))])
        return cls(data, spacing, affine, unit=unit, kind="picture", **fields)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape without the channels, which is that of its labels."""
        shape = list(self.data.shape)
        if self.channel_axis is not None:
            del shape[-1 if self.channel_axis == "auto" else self.channel_axis]
        return tuple(shape)

    @property
    def grid_shape(self) -> tuple[int, ...]:
        """The shape of the spatial axes alone."""
        return self.shape[-len(self.spacing) :]

    @property
    def stack_axis(self) -> int | None:
        """What to pass to a method: 0 for a time series."""
        return 0 if len(self.shape) > len(self.spacing) else None

    @property
    def labels_suffix(self) -> str:
        """The file type that suits its labels."""
        return ".nii.gz" if self.kind == "scan" else ".tif"


def spacing_of(affine: Array) -> tuple[float, ...]:
    """The three steps of an affine. Their product is a voxel's volume, also under gantry tilt."""
    steps = np.linalg.norm(affine[:3, :3], axis=0)
    if steps.all():
        directions = affine[:3, :3] / steps
        upright = abs(np.linalg.det(directions))
        if upright < 1 - 1e-5:
            leaning = np.abs(directions.T @ directions).sum(axis=0).round(4)
            steps[np.lexsort((steps, leaning))[-1]] *= upright
    return tuple(float(f"{step:.7g}") for step in steps)  # headers hold single precision
