"""Converts between the voxel grid of a file and the array that a napari layer shows.

napari can slice only along its own axes. So the array is reoriented to run towards inferior,
posterior and left. The first scan is shown without rotation, centred on its true centre. This fixes
how the viewer's coordinates relate to the patient's. Later scans are placed relative to the first,
and are resampled for display if their axes are not parallel to its axes.

In this module, "shown" means on the grid of the layer. `blend` asks for linear interpolation, and
is false for labels. RAS are the patient's axes towards right, anterior and superior.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from napari_segscope.core.grid import Box
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.grids import corners_of, same_place
from napari_segscope.geometry.orientation import UPRIGHT, Reorientation
from napari_segscope.geometry.resampling import resample_volume
from napari_segscope.geometry.scan import Scan, SeriesLink, spacing_of


class View:
    """The conversion between a file's array and a layer's. This base class changes nothing.

    The spatial axes of an array come last, except that RGB samples follow them if `colour` is set.
    """

    is_resampled = False

    def show(self, array: Any, *, blend: bool = False, colour: bool = False) -> Any:
        """Convert an array on the file's grid to the array that a layer holds."""
        return array

    def to_file(self, array: Any, original: Array | None = None, **options: bool) -> Any:
        """Convert a layer's array to the file's grid.

        Unedited voxels keep their `original` value.
        """
        return array

    def box_in_file(self, box: Box) -> Box:
        """Convert a box of the layer to a box of the file. The view must not be resampled."""
        return box

    def index_shown(self, index: Any) -> Array:
        """Convert the index of a pixel in the file to its index in the layer."""
        return np.asarray(index, float)

    def index_in_file(self, index: Any) -> Array:
        """Convert the index of a pixel in one volume of the layer to its index in the file."""
        return np.asarray(index, float)

    def axes_in_file(self, n_axes: int) -> list[int]:
        """Return, for each axis of the layer, the file's axis that is most nearly parallel."""
        return list(range(n_axes))


@dataclass(frozen=True, eq=False)
class ScanView(View):
    """The view of a grid in a patient's coordinates."""

    shape: tuple[int, ...]
    """The lengths of the file's two or three spatial axes."""
    affine: Array
    """The 4 x 4 matrix from the file's index to RAS mm."""
    nifti_geometry: dict[str, Any]
    to_patient: Array
    """The 4 x 4 matrix from viewer coordinates to RAS mm. All scans in a viewer share it."""
    unit: Literal["mm"] | None = "mm"
    is_slice_first: bool = False
    series_link: SeriesLink | None = None
    """The scan's link to its DICOM files. `plain` omits it, as it is valid only in this process."""

    @classmethod
    def of(cls, scan: Scan, to_patient: Array | None = None) -> Self:
        """Make the view of a scan. Without `to_patient`, the scan is the first in its viewer."""
        if to_patient is None:
            sides = scan.sides
            reorientation = Reorientation.between(scan.affine, UPRIGHT)
            # `straight` is the layer's placement: a scale, and a shift that keeps the scan's
            # centre.
            straight = np.diag([*np.take(spacing_of(scan.affine), reorientation.origins), 1])
            middle = np.array([*(np.take(sides, reorientation.origins) - 1) / 2, 1])
            reoriented = reorientation.affine(scan.affine, sides)
            shift = np.linalg.solve(UPRIGHT, reoriented @ middle) - straight @ middle
            straight[:3, 3] = shift[:3]
            to_patient = reoriented @ np.linalg.inv(straight)
        own: dict[str, Any] = _inherited_fields(vars(scan)) | {"series_link": scan.series_link}
        return cls(scan.grid_shape, scan.affine, dict(scan.nifti_geometry), to_patient, **own)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        """Restore a view from the dictionary that `plain` returned."""
        affine = np.array(plain["affine"])
        to_patient = np.array(plain["to_patient"])
        return cls(
            tuple(plain["shape"]),
            affine,
            plain["nifti_geometry"],
            to_patient,
            **_inherited_fields(plain),
        )

    def plain(self) -> dict[str, Any]:
        """Return the view as lists and numbers. `layer_affine` maps a layer's index to RAS mm."""
        return {
            "shape": list(self.shape),
            "affine": self.affine.tolist(),
            "layer_affine": self.shown_affine.tolist(),
            "to_patient": self.to_patient.tolist(),
            "nifti_geometry": self.nifti_geometry,
        } | _inherited_fields(vars(self))

    @property
    def _sides(self) -> tuple[int, ...]:
        """The file's shape with three axes; the last is 1 in 2D."""
        return (*self.shape, 1)[:3]

    @cached_property
    def _reorientation(self) -> Reorientation:
        return Reorientation.between(self.affine, self.to_patient)

    @cached_property
    def _layout(self) -> tuple[Array, tuple[int, ...], bool]:
        """The layer's placement, its shape, and whether its voxels must be resampled."""
        reoriented = np.linalg.solve(
            self.to_patient, self._reorientation.affine(self.affine, self._sides)
        )
        sides = np.take(self._sides, self._reorientation.origins)
        steps = np.linalg.norm(reoriented[:3, :3], axis=0)
        # Headers hold single precision, so the steps are rounded to seven digits.
        placement = np.diag([*(float(f"{step:.7g}") for step in steps), 1])
        placement[:3, 3] = reoriented[:3, 3]
        if same_place(placement, reoriented, tuple(sides)):
            return placement, tuple(sides.tolist()), False
        # The grid is oblique in the viewer, so the layer gets an upright grid that encloses it.
        corners = reoriented[:3] @ corners_of(tuple(sides))
        sides = np.ceil(np.ptp(corners, axis=1) / steps - 0.5).astype(int) + 1
        placement[:3, 3] = corners.mean(axis=1) - steps * (sides - 1) / 2
        return placement, tuple(sides.tolist()), True

    @property
    def placement(self) -> Array:
        """The 4 x 4 matrix from a layer's index to viewer coordinates: a scale and a shift."""
        return self._layout[0]

    @property
    def shown_shape(self) -> tuple[int, ...]:
        """The lengths of the layer's three spatial axes."""
        return self._layout[1]

    @property
    def is_resampled(self) -> bool:  # type: ignore[override]
        """Whether the layer's voxels are resampled from the file's, and not just reordered."""
        return self._layout[2]

    @property
    def shown_affine(self) -> Array:
        """The 4 x 4 matrix from a layer's index to RAS mm."""
        if self.is_resampled:
            return np.asarray(self.to_patient @ self.placement)
        return self._reorientation.affine(self.affine, self._sides)

    def scan(self, data: Array, **fields: Any) -> Scan:
        """Wrap an array on the file's grid in a `Scan` with the file's geometry."""
        fields |= {"nifti_geometry": self.nifti_geometry, "series_link": self.series_link}
        fields |= _inherited_fields(vars(self))
        return Scan.placed(data, self.affine, len(self.shape), **fields)

    def moved(self, placement: Array) -> Self:
        """Return the view after the user has moved or scaled the layer to another `placement`."""
        if same_place(self.placement, placement, self.shown_shape):
            return self
        to_patient = self.to_patient @ placement @ np.linalg.inv(self.placement)
        affine = to_patient @ np.linalg.solve(self.to_patient, self.affine)
        moved = replace(self, affine=affine, nifti_geometry={}, to_patient=to_patient)
        # The layer keeps its array, so the new view must keep the cached layout of the old one.
        vars(moved).update(_layout=self._layout, _reorientation=self._reorientation)
        return moved

    def show(self, array: Any, *, blend: bool = False, colour: bool = False) -> Any:
        """Convert an array on the file's grid, or a crop of it if the view is not resampled."""
        if colour:
            return _colours_last(self.show(np.moveaxis(array, -1, 0), blend=blend), array.dtype)
        volumes = array if len(self.shape) == 3 else array[..., None]
        if not self.is_resampled:
            return self._reorientation.array(volumes, volumes.ndim - 3)
        mapping = np.linalg.solve(self.affine, self.shown_affine)
        return _resample_volumes(volumes, mapping, self.shown_shape, blend)

    def to_file(self, array: Any, original: Array | None = None, **options: bool) -> Any:
        """Convert a layer's array to the file's grid.

        Unedited voxels keep their `original` value.
        """
        blend = options.get("blend", False)
        colour = options.get("colour", False)
        if colour:
            if original is not None and np.array_equal(self.show(original, **options), array):
                return original
            return _colours_last(self.to_file(np.moveaxis(array, -1, 0), blend=blend), array.dtype)
        frame_shape = array.shape[:-3]
        if not self.is_resampled:
            volumes = self._reorientation.back.array(array, len(frame_shape))
            return volumes if len(self.shape) == 3 else volumes[..., 0]
        file_to_layer = np.linalg.solve(self.shown_affine, self.affine)
        shown = 0 if original is None else self.show(original, blend=blend)
        # NaN differs from itself, so the second test keeps NaN from counting as an edit.
        changed = (array != shown) & (array == array)
        if original is not None and not changed.any():
            return original
        values = _resample_volumes(array, file_to_layer, self._sides, blend)
        values = values.reshape(frame_shape + self.shape)
        if blend:
            return values
        # Each edited voxel is written to the file voxel that it shows, so that the edit looks the
        # same after reopening. `sources` holds that voxel's flat index plus one, or 0 for none.
        file_indices = np.arange(1, np.prod(self.shape) + 1, dtype=np.uint32)
        sources = self.show(file_indices.reshape(self.shape))
        # File voxels that the layer does not show follow the nearest voxel of the layer.
        is_hidden = np.ones(np.prod(self.shape) + 1, bool)
        is_hidden[sources] = False
        is_hidden = is_hidden[1:].reshape(self.shape)
        changed_in_file = _resample_volumes(changed, file_to_layer, self._sides, blend=False)
        fill = is_hidden & changed_in_file.reshape(values.shape)
        result = np.where(fill, values, 0 if original is None else original).astype(array.dtype)
        *frames, z, y, x = np.nonzero(changed & (sources > 0))
        shown_there = np.unravel_index(sources[z, y, x] - 1, self.shape)
        result[*frames, *shown_there] = array[*frames, z, y, x]
        if original is not None:
            _replace_vanished(result, np.asarray(shown), array, changed)
        return result

    def box_in_file(self, box: Box) -> Box:
        """Convert a box of the layer to a box of the file. The view must not be resampled."""
        sides = []
        for (axis, direction), length in zip(self._reorientation.moves, self.shape, strict=False):
            side = box[int(axis) - 3]
            sides.append(side if direction > 0 else slice(length - side.stop, length - side.start))
        return (*box[:-3], *sides)

    def index_shown(self, index: Any) -> Array:
        """Convert the index of a pixel in the file to its index in the layer."""
        frame_index = index[: -len(self.shape)]
        in_file = (*index[-len(self.shape) :], 0)[:3]
        in_layer = np.linalg.solve(self.shown_affine, self.affine @ [*in_file, 1])[:3]
        return np.append(frame_index, in_layer)

    def index_in_file(self, index: Any) -> Array:
        """Convert the index of a pixel in one volume of the layer to its index in the file."""
        return np.linalg.solve(self.affine, self.shown_affine @ [*index, 1])[: len(self.shape)]

    def axes_in_file(self, n_axes: int) -> list[int]:
        """Return, for each axis of the layer, the file's axis that is most nearly parallel."""
        return [*range(n_axes - 3), *(self._reorientation.origins + n_axes - 3).tolist()]


def _replace_vanished(labels: Array, before: Array, after: Array, changed: Array) -> None:
    """If an edit removed all the visible voxels of a label, replace its hidden voxels too.

    `labels` is on the grid of the file, and the other arrays are on the grid of the layer. The
    hidden voxels get the value that most of the visible voxels got.
    """
    earlier = before[changed]
    later = after[changed]
    for label in np.setdiff1d(earlier[earlier != 0], after[after != 0]):
        successors, counts = np.unique(later[earlier == label], return_counts=True)
        labels[labels == label] = successors[counts.argmax()]


def _inherited_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that a view passes on unchanged from its scan to the saved labels."""
    return {name: fields[name] for name in ("unit", "is_slice_first") if name in fields}


def _resample_volumes(volumes: Array, mapping: Array, shape: tuple[int, ...], blend: bool) -> Array:
    parts = np.reshape(volumes, (-1, *volumes.shape[-3:]))
    moved = [resample_volume(each, mapping, shape, blend=blend) for each in parts]
    return np.reshape(moved, volumes.shape[:-3] + shape)


def _colours_last(planes: Array, dtype: Any) -> Array:
    """Move the colour axis from the front to the end."""
    return np.moveaxis(planes, 0, -1).astype(dtype, copy=False)
