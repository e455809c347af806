"""The contents of a file of outlines, in a form that is common to QuPath and ImageJ."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core.kinds import Kind, LabelClass, label_kind
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.polygons import Polygon

# A closed ring, whose last point repeats its first, needs this many points to enclose an area.
_MIN_RING_POINTS = 4


class Outline(NamedTuple):
    """One drawn or detected object, in the coordinates of the image as its file stores it."""

    polygons: list[Polygon]
    label: int | None = None
    """The label id, if Segscope exported the outline."""
    label_class: LabelClass | None = None
    time: int | None = 0
    """The frame, from 0. None means every frame."""
    z: int | None = 0
    """The slice, from 0. None means every slice."""
    position: int | None = None
    """An index into ImageJ's stack, which includes the channels. It replaces `time` and `z`."""
    name: str = ""
    is_detection: bool = False
    """Whether the outline is what QuPath calls a detection, and not a drawn annotation."""
    nucleus: list[Polygon] | None = None


class ExportMetadata(NamedTuple):
    """The metadata that Segscope adds to its own files. Other programs drop it when they save."""

    kind: Kind | None
    plane_shape: tuple[int, ...]
    """The rows and columns of the image as it is stored."""
    stack_shape: tuple[int, ...]
    """The numbers of frames and slices, where the image has them."""
    unused_classes: Mapping[int, LabelClass]
    """The classes that no outline belongs to."""

    def as_json(self) -> dict[str, Any]:
        """Return the metadata in a form that `json.dumps` accepts."""
        return self._asdict() | {"unused_classes": list(self.unused_classes.items())}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "ExportMetadata":
        """Restore the metadata from the result of `as_json`."""
        classes = {
            int(label): LabelClass(str(name), colour_of(colour))
            for label, (name, colour) in stored["unused_classes"]
        }
        plane_shape = tuple(map(int, stored["plane_shape"]))
        stack_shape = tuple(map(int, stored["stack_shape"]))
        return cls(label_kind(stored["kind"]), plane_shape, stack_shape, classes)


@dataclass
class OutlineFile:
    """The outlines of a file."""

    outlines: list[Outline] = field(default_factory=list)
    n_without_area: int = 0
    """The number of lines, points and texts, which are not among the outlines."""
    metadata: ExportMetadata | None = None
    kind: Kind | None = None
    """The kind of labels that the outlines themselves state, if they state one."""
    has_exported_rois: bool = False
    """Whether Segscope wrote some of the ROIs. Their positions count planes, never channels."""

    def add(self, outline: Outline) -> None:
        """Keep an outline, or only count it if it encloses no area."""
        if outline.polygons:
            self.outlines.append(outline)
        else:
            self.n_without_area += 1


def closed_rings(paths: Iterable[ArrayLike]) -> list[Array]:
    """Convert lists of (x, y) points to closed rings, and drop those with too few points."""
    rings = []
    for path in paths:
        ring = np.asarray(path, np.float64)
        if len(ring) < _MIN_RING_POINTS - 1:
            continue
        if ring.ndim != 2 or ring.shape[1] < 2 or not np.isfinite(ring).all():
            raise ValueError("A ring must be a list of points.")
        ring = ring[:, :2]
        if ring[0].tolist() != ring[-1].tolist():
            ring = np.concatenate([ring, ring[:1]])
        if len(ring) >= _MIN_RING_POINTS:
            rings.append(ring)
    return rings


def colour_of(stored: object) -> tuple[int, int, int] | None:
    """Return (red, green, blue) from a list, or from one integer packed as in Java."""
    if isinstance(stored, int):
        stored = [stored >> 16, stored >> 8, stored]
    if not isinstance(stored, list) or len(stored) < 3:
        return None
    red, green, blue = (int(each) & 255 for each in stored[:3])
    return red, green, blue
