"""What a file of outlines holds, whichever program wrote it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core.kinds import Kind, LabelClass, label_kind
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.polygons import Polygon

# A closed ring needs this many points to go around anything.
_LEAST_POINTS = 4


class Outline(NamedTuple):
    """One drawn thing, in the image as it is stored."""

    polygons: list[Polygon]
    label: int | None = None
    """The id that Segscope's export gave it."""
    label_class: LabelClass | None = None
    time: int | None = 0
    """Its frame, from 0. None is every frame."""
    z: int | None = 0
    """Its slice, from 0. None is every slice."""
    position: int | None = None
    """In place of those two, its image in ImageJ's stack, which counts the channels too."""
    name: str = ""
    is_detection: bool = False
    """QuPath calls what it has found a detection, and what a person has drawn an annotation."""
    nucleus: list[Polygon] | None = None


class ExportMetadata(NamedTuple):
    """What Segscope adds to its own files. Other programs drop it when they save one."""

    kind: Kind | None
    plane_shape: tuple[int, ...]
    """The rows and columns of the image as it is stored."""
    stack_shape: tuple[int, ...]
    """Its frames and slices, where it has them."""
    unused_classes: Mapping[int, LabelClass]
    """Those that no outline has."""

    def as_json(self) -> dict[str, Any]:
        """What `json.dumps` can write."""
        return self._asdict() | {"unused_classes": list(self.unused_classes.items())}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "ExportMetadata":
        """The reverse of `as_json`."""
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
    """How many lines, points and texts it also holds."""
    stamp: ExportMetadata | None = None
    kind: Kind | None = None
    """What the outlines themselves say that they are, if anything."""
    has_exported_rois: bool = False
    """Some of its ROIs are Segscope's, whose positions count planes and never channels."""

    def add(self, outline: Outline) -> None:
        """Keep an outline, or count it if it goes around nothing."""
        if outline.polygons:
            self.outlines.append(outline)
        else:
            self.n_without_area += 1


def closed_rings(paths: Iterable[ArrayLike]) -> list[Array]:
    """Lists of (x, y) as rings that end where they start, without those that are too short."""
    rings = []
    for path in paths:
        ring = np.asarray(path, np.float64)
        if len(ring) < _LEAST_POINTS - 1:
            continue
        if ring.ndim != 2 or ring.shape[1] < 2 or not np.isfinite(ring).all():
            raise ValueError("A ring must be a list of points.")
        ring = ring[:, :2]
        if ring[0].tolist() != ring[-1].tolist():
            ring = np.concatenate([ring, ring[:1]])
        if len(ring) >= _LEAST_POINTS:
            rings.append(ring)
    return rings


def colour_of(stored: object) -> tuple[int, int, int] | None:
    """Red, green and blue from a list of them, or packed into one number as in Java."""
    if isinstance(stored, int):
        stored = [stored >> 16, stored >> 8, stored]
    if not isinstance(stored, list) or len(stored) < 3:
        return None
    red, green, blue = (int(each) & 255 for each in stored[:3])
    return red, green, blue
