"""How a scan's grid is laid out in a viewer that can slice only along its own axes.

The array is turned to run towards inferior, posterior and left. The first scan is shown straight,
about its true centre, which fixes the viewer's place in the patient. Later ones are placed against
it, and resampled for display where they are not parallel to it.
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
    """The way from a file's arrays to a layer's and back. Pictures are shown as they are.

    The spatial axes of an array are its last ones, but for any `colour`.
    """

    is_resampled = False

    def show(self, array: Any, *, blend: bool = False, colour: bool = False) -> Any:
        """An array of the file's grid, as a layer holds it."""
        return array

    def to_file(self, array: Any, original: Array | None = None, **options: bool) -> Any:
        """The reverse of `show`. Where the array still shows an `original`, that is returned."""
        return array

    def box_in_file(self, box: Box) -> Box:
        """The pixels of a box with plain bounds, unless the view `is_resampled`."""
        return box

    def index_shown(self, index: Any) -> Array:
        """Where a pixel of the file is shown."""
        return np.asarray(index, float)

    def index_in_file(self, index: Any) -> Array:
        """The reverse of `index_shown`, for a pixel of one volume."""
        return np.asarray(index, float)

    def axes_in_file(self, n_axes: int) -> list[int]:
        """For each of a layer's axes, the file's that runs most nearly along it."""
        return list(range(n_axes))


@dataclass(frozen=True, eq=False)
class ScanView(View):
    """The view of a grid in a patient's coordinates."""

    shape: tuple[int, ...]
    """That of the file's two or three spatial axes."""
    affine: Array
    nifti_geometry: dict[str, Any]
    to_patient: Array
    """4 x 4, from the viewer's world to RAS mm. All scans in a viewer share it."""
    unit: Literal["mm"] | None = "mm"
    is_slice_first: bool = False
    series_link: SeriesLink | None = None
    """That of its scan. It means nothing to another process, so `plain` leaves it out."""

    @classmethod
    def of(cls, scan: Scan, to_patient: Array | None = None) -> Self:
        """The view among other scans or, without their `to_patient`, as the first."""
        if to_patient is None:
            sides = scan.sides
            turn = Reorientation.between(scan.affine, UPRIGHT)
            straight = np.diag([*np.take(spacing_of(scan.affine), turn.origins), 1])
            middle = np.array([*(np.take(sides, turn.origins) - 1) / 2, 1])
            turned = turn.affine(scan.affine, sides)
            straight[:3, 3] = (np.linalg.solve(UPRIGHT, turned @ middle) - straight @ middle)[:3]
            to_patient = turned @ np.linalg.inv(straight)
        own: dict[str, Any] = _own(vars(scan)) | {"series_link": scan.series_link}
        return cls(scan.grid_shape, scan.affine, dict(scan.nifti_geometry), to_patient, **own)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        """The reverse of `plain`."""
        affine = np.array(plain["affine"])
        to_patient = np.array(plain["to_patient"])
        return cls(
            tuple(plain["shape"]), affine, plain["nifti_geometry"], to_patient, **_own(plain)
        )

    def plain(self) -> dict[str, Any]:
        """All of it as lists and numbers, with `layer_affine`, from a layer's index to RAS mm."""
        return {
            "shape": list(self.shape),
            "affine": self.affine.tolist(),
            "layer_affine": self.shown_affine.tolist(),
            "to_patient": self.to_patient.tolist(),
            "nifti_geometry": self.nifti_geometry,
        } | _own(vars(self))

    @property
    def _sides(self) -> tuple[int, ...]:
        return (*self.shape, 1)[:3]

    @cached_property
    def _turn(self) -> Reorientation:
        return Reorientation.between(self.affine, self.to_patient)

    @cached_property
    def _layout(self) -> tuple[Array, tuple[int, ...], bool]:
        turned = np.linalg.solve(self.to_patient, self._turn.affine(self.affine, self._sides))
        sides = np.take(self._sides, self._turn.origins)
        steps = np.linalg.norm(turned[:3, :3], axis=0)
        placement = np.diag([*(float(f"{step:.7g}") for step in steps), 1])
        placement[:3, 3] = turned[:3, 3]
        if same_place(placement, turned, tuple(sides)):
            return placement, tuple(sides.tolist()), False
        corners = turned[:3] @ corners_of(tuple(sides))
        sides = np.ceil(np.ptp(corners, axis=1) / steps - 0.5).astype(int) + 1
        placement[:3, 3] = corners.mean(axis=1) - steps * (sides - 1) / 2
        return placement, tuple(sides.tolist()), True

    @property
    def placement(self) -> Array:
        """4 x 4, from a layer's index to the viewer's world: a positive scale and a shift."""
        return self._layout[0]

    @property
    def shown_shape(self) -> tuple[int, ...]:
        """That of a layer's three spatial axes."""
        return self._layout[1]

    @property
    def is_resampled(self) -> bool:  # type: ignore[override]
        """Whether a layer's voxels are others than the file's."""
        return self._layout[2]

    @property
    def shown_affine(self) -> Array:
        """4 x 4, from a layer's index to RAS mm."""
        if self.is_resampled:
            return np.asarray(self.to_patient @ self.placement)
        return self._turn.affine(self.affine, self._sides)

    def scan(self, data: Array, **fields: Any) -> Scan:
        """An array of the file's grid, with the file's geometry."""
        fields |= {"nifti_geometry": self.nifti_geometry, "series_link": self.series_link}
        fields |= _own(vars(self))
        return Scan.placed(data, self.affine, len(self.shape), **fields)

    def moved(self, placement: Array) -> Self:
        """The view of a layer that the user has given another `placement`."""
        if same_place(self.placement, placement, self.shown_shape):
            return self
        to_patient = self.to_patient @ placement @ np.linalg.inv(self.placement)
        affine = to_patient @ np.linalg.solve(self.to_patient, self.affine)
        moved = replace(self, affine=affine, nifti_geometry={}, to_patient=to_patient)
        vars(moved).update(_layout=self._layout, _turn=self._turn)
        return moved

    def show(self, array: Any, *, blend: bool = False, colour: bool = False) -> Any:
        """An array of the file's grid or, unless it is resampled, of a box of it."""
        if colour:
            return _by_colour(self.show(np.moveaxis(array, -1, 0), blend=blend), array.dtype)
        volumes = array if len(self.shape) == 3 else array[..., None]
        if not self.is_resampled:
            return self._turn.array(volumes, volumes.ndim - 3)
        mapping = np.linalg.solve(self.affine, self.shown_affine)
        return _read_off(volumes, mapping, self.shown_shape, blend)

    def to_file(self, array: Any, original: Array | None = None, **options: bool) -> Any:
        """The reverse of `show`, which changes an `original` only where the array was changed."""
        blend = options.get("blend", False)
        colour = options.get("colour", False)
        if colour:
            if original is not None and np.array_equal(self.show(original, **options), array):
                return original
            return _by_colour(self.to_file(np.moveaxis(array, -1, 0), blend=blend), array.dtype)
        lead = array.shape[:-3]
        if not self.is_resampled:
            volumes = self._turn.back.array(array, len(lead))
            return volumes if len(self.shape) == 3 else volumes[..., 0]
        back = np.linalg.solve(self.shown_affine, self.affine)
        shown = 0 if original is None else self.show(original, blend=blend)
        changed = (array != shown) & (array == array)  # NaN is no change
        if original is not None and not changed.any():
            return original
        values = _read_off(array, back, self._sides, blend).reshape(lead + self.shape)
        if blend:
            return values
        # Each changed voxel goes to the one that it shows, so that it comes back when reopened.
        sources = self.show(
            np.arange(1, np.prod(self.shape) + 1, dtype=np.uint32).reshape(self.shape)
        )
        unshown = np.ones(np.prod(self.shape) + 1, bool)
        unshown[sources] = False
        unshown = unshown[1:].reshape(self.shape)
        fill = unshown & _read_off(changed, back, self._sides, False).reshape(values.shape)
        result = np.where(fill, values, 0 if original is None else original).astype(array.dtype)
        *frames, z, y, x = np.nonzero(changed & (sources > 0))
        shown_there = np.unravel_index(sources[z, y, x] - 1, self.shape)
        result[*frames, *shown_there] = array[*frames, z, y, x]
        if original is not None:
            _replace_vanished(result, np.asarray(shown), array, changed)
        return result

    def box_in_file(self, box: Box) -> Box:
        """The pixels of a box with plain bounds, unless the view `is_resampled`."""
        sides = []
        for (axis, way), length in zip(self._turn.moves, self.shape, strict=False):
            side = box[int(axis) - 3]
            sides.append(side if way > 0 else slice(length - side.stop, length - side.start))
        return (*box[:-3], *sides)

    def index_shown(self, index: Any) -> Array:
        """Where a pixel of the file is shown."""
        lead = index[: -len(self.shape)]
        own = (*index[-len(self.shape) :], 0)[:3]
        return np.append(lead, np.linalg.solve(self.shown_affine, self.affine @ [*own, 1])[:3])

    def index_in_file(self, index: Any) -> Array:
        """The reverse of `index_shown`, for a pixel of one volume."""
        return np.linalg.solve(self.affine, self.shown_affine @ [*index, 1])[: len(self.shape)]

    def axes_in_file(self, n_axes: int) -> list[int]:
        """For each of a layer's axes, the file's that runs most nearly along it."""
        return [*range(n_axes - 3), *(self._turn.origins + n_axes - 3).tolist()]


def _replace_vanished(labels: Array, before: Array, after: Array, changed: Array) -> None:
    """Where an edit left nothing of a label on screen, its voxels that were never shown go too."""
    earlier = before[changed]
    later = after[changed]
    for label in np.setdiff1d(earlier[earlier != 0], after[after != 0]):
        successors, counts = np.unique(later[earlier == label], return_counts=True)
        labels[labels == label] = successors[counts.argmax()]


def _own(fields: dict[str, Any]) -> dict[str, Any]:
    """What a view passes on unchanged from its scan to the labels that are saved."""
    return {name: fields[name] for name in ("unit", "is_slice_first") if name in fields}


def _read_off(volumes: Array, mapping: Array, shape: tuple[int, ...], blend: bool) -> Array:
    parts = np.reshape(volumes, (-1, *volumes.shape[-3:]))
    moved = [resample_volume(each, mapping, shape, blend=blend) for each in parts]
    return np.reshape(moved, volumes.shape[:-3] + shape)


def _by_colour(planes: Array, dtype: Any) -> Array:
    return np.moveaxis(planes, 0, -1).astype(dtype, copy=False)
