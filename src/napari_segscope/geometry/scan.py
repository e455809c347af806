"""`Scan`: the pixels of an image together with their geometry.

A `Scan` is of one of two kinds. A "scan", such as an MRI, lies in a patient's coordinates. A
"picture", such as a micrograph or a photograph, has at most a pixel size.
"""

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

# This affine converts the patient axes of DICOM and ITK to those of NIfTI. It is its own inverse.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


class StoredPlane(NamedTuple):
    """The position of a DICOM slice in the stack that ImageJ makes from the series' files."""

    image: int
    """The index of the slice's image in that stack, from 0."""
    top: int = 0
    """`top` and `left` give the slice's corner in that image, which may be a mosaic of slices."""
    left: int = 0


class PendingOutlines(NamedTuple):
    """Outlines that were read without their image, so the size of their labels is not yet known."""

    data: Array
    """Provisional labels. A `Scan` with any other array no longer depends on the outlines."""
    fill_on: Callable[[Scan], Scan]
    """This function rasterises the outlines on the grid of an image."""


class SeriesLink:
    """An opaque token that `io.dicom.links` maps to the files of a series, within this process."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class Scan:
    """The pixels of a file, in the file's own voxel order, and their geometry."""

    data: Array = field(repr=False)
    """The pixels. In a time series, time is the first axis."""
    spacing: tuple[float, ...]
    """The step along each of the two or three spatial axes, in `unit`."""
    affine: Array = field(repr=False)
    """The 4 x 4 matrix from spatial indices to RAS millimetres.

    A 2D image uses the first two columns. For a picture, the world axes are just the array's axes.
    """
    channel_axis: int | Literal["auto"] | None = None
    """The axis that holds the channels. It is "auto" for RGB and RGBA, whose samples come last."""
    name: str = "image"
    """A name that is safe to use in output files, because it takes no text from a header."""
    unit: Literal["mm"] | None = "mm"
    """The unit of the spacing, or None if the file gives no physical size."""
    kind: Literal["scan", "picture"] = "scan"
    """A scan lies in a patient's coordinates; a picture, such as a micrograph, does not."""
    is_labels: bool = False
    """Whether the file says that it holds labels."""
    classes: Mapping[int, LabelClass] = field(default_factory=dict)
    """The names and colours that were saved with the labels."""
    nifti_geometry: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The geometry fields of a NIfTI header, kept so that saved labels can repeat them exactly."""
    label_kind: Kind | None = None
    """Whether the labels are classes, objects, superpixels or a mask, if the file says so."""
    channel_names: tuple[str, ...] = ()
    is_placed: bool = False
    """Whether a picture's affine gives its position among other pictures, as for a napari layer."""
    covered: Array | None = field(default=None, repr=False)
    """After resampling, a mask of the voxels that have data. It is None if all of them do."""
    is_slice_first: bool = False
    """Whether the axes are DICOM's (slice, row, column), which NIfTI and NRRD store in reverse."""
    file_units: tuple[str, ...] = ()
    """The unit in which a picture's file gave each step, such as "micrometer"."""
    levels: tuple[Array, ...] = field(default=(), repr=False)
    """The coarser copies of `data` in a pyramid, for display."""
    stored_planes: tuple[StoredPlane, ...] = field(default=(), repr=False)
    """The original position of each DICOM slice, volume by volume. Slices are sorted on reading."""
    exif_orientation: int = 1
    """The EXIF orientation according to which a photograph was turned upright on reading."""
    window: tuple[float, float] | None = None
    """The values of `data` that a DICOM header asks to have shown as black and as white."""
    value_unit: str = ""
    """The unit of the values, such as "HU" or "Bq/mL". It is never free text from a header."""
    frame_seconds: float | None = None
    """The time from one frame of a series to the next, where the file gives an even step."""
    series_link: SeriesLink | None = field(default=None, repr=False)
    """For a DICOM series and its labels, the link to the headers that a DICOM SEG needs."""
    outlined: PendingOutlines | None = field(default=None, repr=False)
    """For labels from QuPath's or ImageJ's outlines, the outlines that they were made from."""

    @classmethod
    def placed(cls, data: Array, affine: ArrayLike, n_axes: int = 3, **fields: Any) -> Self:
        """Make an image with `n_axes` spatial axes, whose spacing is computed from its affine."""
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
        """Make an image that has no position in a patient, only a pixel size."""
        affine = np.diag([*spacing, *[1.0] * (4 - len(spacing))])
        return cls(data, spacing, affine, unit=unit, kind="picture", **fields)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape without the channel axis. Labels of the image have this shape."""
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
        """The time axis, which is 0 for a time series and None otherwise."""
        return 0 if len(self.shape) > len(self.spacing) else None

    @property
    def n_channels(self) -> int:
        """The number of channels, not counting alpha."""
        # A stand-in array of the same shape is used, so that no pixels are read.
        return len(channels_first(np.broadcast_to(False, self.data.shape), self.channel_axis)[0])

    @property
    def layout(self) -> dict[str, Any]:
        """The arguments that describe this image's axes to an operation, by parameter name."""
        is_plain = self.unit is None and self.stack_axis is None and set(self.spacing) == {1}
        return {
            "spacing": None if is_plain else self.spacing,
            "channel_axis": self.channel_axis,
            "stack_axis": self.stack_axis,
            "affine": self.affine if self.kind == "scan" else None,
        }

    @property
    def display_fields(self) -> dict[str, Any]:
        """The fields that describe the pixel values, and so stay valid on any other grid."""
        return {name: getattr(self, name) for name in ("window", "value_unit", "frame_seconds")}

    @property
    def non_zero(self) -> Array:
        """A mask of the pixels that are not zero in every channel."""
        mask: Array = non_zero(self.data, self.channel_axis)
        return mask

    @property
    def needs_image(self) -> bool:
        """Whether this scan is outlines that are not yet rasterised on the grid of their image."""
        return self.outlined is not None and self.outlined.data is self.data

    def drawn_on(self, image: Scan) -> Scan:
        """Rasterise pending outlines on the grid of an image. Return any other scan unchanged."""
        if self.outlined is None or not self.needs_image or image.data is self.data:
            return self
        return self.outlined.fill_on(image)

    def with_labels(
        self,
        labels: Array,
        kind: Kind | None = None,
        classes: Mapping[int, LabelClass] | None = None,
    ) -> Self:
        """Return a scan with this geometry that holds the given labels."""
        bare = self.with_data(labels)
        return replace(bare, is_labels=True, label_kind=kind, classes=classes or {})

    def with_data(self, data: Array, channel_axis: int | Literal["auto"] | None = None) -> Self:
        """Return a scan with this geometry and other pixels."""
        return replace(
            self,
            data=data,
            channel_axis=channel_axis,
            is_labels=False,
            classes={},
            label_kind=None,
            channel_names=(),
            covered=None,
            levels=(),
            window=None,
            value_unit="",
            outlined=None,
        )

    def channels(self, wanted: Sequence[int | str]) -> Self:
        """Return the image with only these channels, each given by name or by index from 0."""
        planes, is_colour = channels_first(self.data, self.channel_axis)
        names = self.channel_names
        if is_colour and not names:
            names = ("red", "green", "blue")
        numbers = {str(number): number for number in range(len(planes))}
        numbers |= {name.casefold(): number for number, name in enumerate(names)}
        for each in wanted:
            if str(each).casefold() not in numbers:
                known = ", ".join([*map(str, range(len(planes))), *names])
                raise SegscopeError(f"{self.name} has no channel {each!r}; choose from {known}.")
        chosen = [numbers[str(each).casefold()] for each in wanted]
        has_several = len(chosen) > 1
        index = chosen if has_several else chosen[0]
        part = self.with_data(planes[index], 0 if has_several else None)
        levels = tuple(channels_first(each, self.channel_axis)[0][index] for each in self.levels)
        kept = tuple(names[number] for number in chosen) if names else ()
        return replace(part, channel_names=kept, covered=self.covered, levels=levels)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.data, dtype, copy=copy)

    @property
    def labels_suffix(self) -> str:
        """The file suffix that suits labels of this image. Only OME-Zarr is written by tiles."""
        if self.kind == "scan":
            return ".nii.gz"
        return ".zarr" if is_large(self.data) else ".tif"


def as_scan(image: Any, channel_axis: int | Literal["auto"] | None = "auto") -> Scan:
    """Convert any image or labels to a `Scan`.

    Parameters
    ----------
    image
        A `Scan`, a method's result, or an array, which becomes a picture of plain pixels.
    channel_axis
        The channel axis of an array, as for any method.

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
    """Return the kind of labels that the file states, or else infer the kind from the pixels."""
    if labels.label_kind or labels.classes:
        return labels.label_kind or Kind.CLASSES
    frame = labels.data if labels.stack_axis is None else labels.data[0]
    return judge_kind(frame, is_anatomy=labels.kind == "scan")


def spacing_of(affine: Array) -> tuple[float, ...]:
    """Return the three voxel sizes of an affine.

    Their product is the volume of a voxel, even if the axes are sheared by a CT gantry tilt.
    """
    steps = np.linalg.norm(affine[:3, :3], axis=0)
    if steps.all():
        directions = affine[:3, :3] / steps
        volume_ratio = abs(np.linalg.det(directions))
        # The ratio is 1 for perpendicular axes, and less for sheared ones.
        if volume_ratio < 1 - 1e-5:
            # The most oblique axis is shortened to its perpendicular height.
            obliqueness = np.abs(directions.T @ directions).sum(axis=0).round(4)
            steps[np.lexsort((steps, obliqueness))[-1]] *= volume_ratio
    # Headers hold single precision, so digits beyond the seventh are noise.
    return tuple(float(f"{step:.7g}") for step in steps)
