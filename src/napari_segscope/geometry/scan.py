"""An image with its place in the world."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import channels_first
from napari_segscope.core.kinds import Kind, LabelClass
from napari_segscope.core.lazy import is_large
from napari_segscope.core.masks import non_zero
from napari_segscope.core.parameters import Array
from napari_segscope.core.result import Result
from napari_segscope.ndimage.label_kinds import judge_kind

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""From the patient axes of DICOM and ITK to those of NIfTI, and back."""


class StoredPlane(NamedTuple):
    """Where a slice lies in the stack that ImageJ makes of a series' files."""

    image: int
    """The place of its image in that stack, from 0."""
    top: int = 0
    """With `left`, its corner in that image, which may be a mosaic of slices."""
    left: int = 0


class PendingOutlines(NamedTuple):
    """The outlines behind labels that were read without their image, whose size they lack."""

    data: Array
    """The pixels that stand in for them. Labels with any others no longer come from them."""
    fill_on: Callable[[Scan], Scan]


class SeriesLink:
    """A blank token, for which `io.dicom.links` knows the files of a series, in this process."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self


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
    label_kind: Kind | None = None
    """Whether its labels are classes, objects, superpixels or a mask, where the file says."""
    channel_names: tuple[str, ...] = ()
    is_placed: bool = False
    """For a picture: its affine says where it lies among others, as a layer's does."""
    covered: Array | None = field(default=None, repr=False)
    """After resampling: true on the part of the grid that the original reached, if not all."""
    is_slice_first: bool = False
    """Its axes are DICOM's (slice, row, column), which NIfTI and NRRD store in reverse."""
    file_units: tuple[str, ...] = ()
    """The unit in which a picture's file gave each step, such as "micrometer"."""
    levels: tuple[Array, ...] = field(default=(), repr=False)
    """The coarser copies of `data` in a pyramid, for display."""
    stored_planes: tuple[StoredPlane, ...] = field(default=(), repr=False)
    """For DICOM, whose slices are sorted on reading: where each came from, volume by volume."""
    exif_orientation: int = 1
    """The camera's note by which a photograph was turned upright on reading."""
    window: tuple[float, float] | None = None
    """The values of `data` that a DICOM header asks to have shown as black and as white."""
    value_unit: str = ""
    """The unit of the values, such as "HU" or "Bq/mL". It is never free text from a header."""
    frame_seconds: float | None = None
    """The time from one frame of a series to the next, where the file gives an even step."""
    series_link: SeriesLink | None = field(default=None, repr=False)
    """For DICOM and what is made on it: the way to the headers that a DICOM SEG needs."""
    outlined: PendingOutlines | None = field(default=None, repr=False)
    """For labels from QuPath's or ImageJ's outlines: the way to fill them on an image's grid."""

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
    def sides(self) -> tuple[int, ...]:
        """The lengths of the three axes that the affine maps; the last is 1 in 2D."""
        return (*self.grid_shape, 1)[:3]

    @property
    def stack_axis(self) -> int | None:
        """What to pass to a method: 0 for a time series."""
        return 0 if len(self.shape) > len(self.spacing) else None

    @property
    def n_channels(self) -> int:
        """How many channels a method sees; alpha is none."""
        return len(channels_first(np.broadcast_to(False, self.data.shape), self.channel_axis)[0])

    @property
    def layout(self) -> dict[str, Any]:
        """What it tells an operation about its pixels, by the names of the parameters."""
        is_plain = self.unit is None and self.stack_axis is None and set(self.spacing) == {1}
        return {
            "spacing": None if is_plain else self.spacing,
            "channel_axis": self.channel_axis,
            "stack_axis": self.stack_axis,
            "affine": self.affine if self.kind == "scan" else None,
        }

    @property
    def display_fields(self) -> dict[str, Any]:
        """The fields that describe its values, which stay true on any other grid."""
        return {name: getattr(self, name) for name in ("window", "value_unit", "frame_seconds")}

    @property
    def non_zero(self) -> Array:
        """A mask of the pixels that are not zero in every channel."""
        mask: Array = non_zero(self.data, self.channel_axis)
        return mask

    @property
    def needs_image(self) -> bool:
        """Whether it is outlines that have not yet been filled on the grid of their image."""
        return self.outlined is not None and self.outlined.data is self.data

    def drawn_on(self, image: Scan) -> Scan:
        """Such outlines as labels on the grid of an image. Any other scan stays as it is."""
        if self.outlined is None or not self.needs_image or image.data is self.data:
            return self
        return self.outlined.fill_on(image)

    def with_labels(
        self,
        labels: Array,
        kind: Kind | None = None,
        classes: Mapping[int, LabelClass] | None = None,
    ) -> Self:
        """Labels on this grid."""
        bare = self.with_data(labels)
        return replace(bare, is_labels=True, label_kind=kind, classes=classes or {})

    def with_data(self, data: Array, channel_axis: int | Literal["auto"] | None = None) -> Self:
        """Another image on this grid."""
        blank: Any = {"classes": {}, "label_kind": None, "channel_names": (), "covered": None}
        blank |= {"levels": (), "window": None, "value_unit": "", "outlined": None}
        return replace(self, data=data, channel_axis=channel_axis, is_labels=False, **blank)

    def channels(self, wanted: Sequence[int | str]) -> Self:
        """The image with only these channels, each given by its name or its number from 0."""
        planes, is_colour = channels_first(self.data, self.channel_axis)
        names = self.channel_names or ("red", "green", "blue") * is_colour
        numbers = {str(number): number for number in range(len(planes))}
        numbers |= {name.casefold(): number for number, name in enumerate(names)}
        for each in wanted:
            if str(each).casefold() not in numbers:
                known = ", ".join([*map(str, range(len(planes))), *names])
                raise SegscopeError(f"{self.name} has no channel {each!r}; choose from {known}.")
        chosen = [numbers[str(each).casefold()] for each in wanted]
        index = chosen if chosen[1:] else chosen[0]
        part = self.with_data(planes[index], 0 if chosen[1:] else None)
        levels = tuple(channels_first(each, self.channel_axis)[0][index] for each in self.levels)
        kept = tuple(names[number] for number in chosen) if names else ()
        return replace(part, channel_names=kept, covered=self.covered, levels=levels)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.data, dtype, copy=copy)

    @property
    def labels_suffix(self) -> str:
        """The file type that suits its labels. Only OME-Zarr is written tile by tile."""
        return ".nii.gz" if self.kind == "scan" else ".zarr" if is_large(self.data) else ".tif"


def as_scan(image: Any, channel_axis: int | Literal["auto"] | None = "auto") -> Scan:
    """Any image or labels as a `Scan`.

    Parameters
    ----------
    image
        A `Scan`, a method's result, or an array, which becomes a picture of plain pixels.
    channel_axis
        That of an array, as for any method.

    Returns
    -------
    Scan
        The same pixels, not copied.
    """
    if isinstance(image, Result):
        grid = image.like or as_scan(image.labels, None)
        return grid.with_labels(image.labels, image.kind, image.named_classes)
    if isinstance(image, Scan):
        return image
    data = image if hasattr(image, "shape") else np.asarray(image)
    n_axes = channels_first(np.broadcast_to(False, data.shape), channel_axis)[0].ndim - 1
    channel_axis = None if n_axes == len(data.shape) else channel_axis
    return Scan.picture(data, (1.0,) * min(n_axes, 3), channel_axis=channel_axis)


def kind_of(labels: Scan) -> Kind:
    """What the file says that its labels are, or else what they look like."""
    if labels.label_kind or labels.classes:
        return labels.label_kind or Kind.CLASSES
    frame = labels.data if labels.stack_axis is None else labels.data[0]
    return judge_kind(frame, is_anatomy=labels.kind == "scan")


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
