"""Reads a file of outlines, and rasterises them as labels on the grid of an image.

The "stored" image is the image as QuPath and ImageJ show it: see `planes`. The "stack" is its shape
without the rows and columns. Detections and annotations are QuPath's words for objects that were
computed and that were drawn.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_segscope.core import lazy
from napari_segscope.core.errors import SegscopeError, require_memory, shape_text
from napari_segscope.core.grid import Box, box_shape, whole_box
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import PendingOutlines, Scan
from napari_segscope.io import formats
from napari_segscope.io.errors import explain_errors, require_present
from napari_segscope.io.label_values import smallest_type_for
from napari_segscope.io.outlines import geojson, imagej, numbering, planes
from napari_segscope.io.outlines.model import Outline, OutlineFile
from napari_segscope.io.outlines.numbering import NumberedOutlines
from napari_segscope.ndimage.polygons import LabelledPolygons, Polygon, as_one_path, bounds_of

# Labels stay lazy if a plane has more pixels than this, even if their image is in memory. Smaller
# planes take at most 256 MB, and can be painted on.
_MAX_PLANE_PIXELS = 2**26
# Lazy labels are filled in tiles of this many pixels per side, which is about what a window shows.
_TILE_SIDE = 1024
# No image has a longer side than this, in pixels. Larger coordinates come from a geographic map.
_LONGEST_SIDE = 2**21
# No image has more planes than this.
_MAX_PLANES = 2**16

# This type maps the index of a plane in the stored stack to the polygons of that plane.
Planes = dict[tuple[int, ...], LabelledPolygons]


class DrawnRegion(NamedTuple):
    """One polygon of an outline, with its name or else its class."""

    corners: Array
    """A row of pixel indices for each corner."""
    name: str
    colour: tuple[int, int, int] | None


def read_outline_file(path: Path, name: str) -> OutlineFile:
    """Read the outlines of a file. Lines and points are left out, with a note."""
    require_present(path)
    read = imagej.read if formats.outline_format(path) == "imagej" else geojson.read
    with explain_errors(path):
        outline_file = read(path)
    if outline_file.n_without_area and not outline_file.outlines:
        raise SegscopeError(
            f"{path.name} holds only lines or points, which go around no pixels; draw closed "
            "outlines, or in ImageJ use Edit > Selection > Line to Area."
        )
    if outline_file.n_without_area:
        note(f"Lines and points of {name} that were left out: {outline_file.n_without_area:,}.")
    return outline_file


def read_layers(path: Path, name: str) -> list[Scan]:
    """Read a file's detections, their nuclei and its annotations, without their image."""
    outline_file = read_outline_file(path, name)
    return [each.alone() for each in layers_in(outline_file, name)]


def layers_in(outline_file: OutlineFile, name: str) -> list["OutlineLabels"]:
    """Return a file's layers, not yet rasterised. All but the first get their title as a suffix."""
    return [
        OutlineLabels(f"{name}_{title}" if index else name, title, numbered, outline_file)
        for index, (title, numbered) in enumerate(numbering.layers_of(outline_file).items())
    ]


def read_layer(path: Path, name: str, wanted: str | None, like: Scan | None) -> Scan:
    """Read one layer, by default the first. "objects" and "classes" renumber the first layer."""
    outline_file = read_outline_file(path, name)
    layers = numbering.layers_of(outline_file)
    first = next(iter(layers.values()))
    if wanted is None and len(layers) > 1 and numbering.ANNOTATIONS in layers:
        note(f"The detections of {name} were read, and not its annotations.")
    if wanted == numbering.OBJECTS:
        chosen = numbering.as_objects(first.outlines)
    elif wanted == numbering.CLASSES:
        chosen = numbering.as_classes(first.outlines)
    elif wanted is None or wanted in layers:
        chosen = layers[wanted] if wanted else first
    else:
        choices = ", ".join([*layers, numbering.OBJECTS, numbering.CLASSES])
        raise SegscopeError(f"{path.name} has no {wanted!r}; choose from {choices}.")
    labels = OutlineLabels(name, wanted or next(iter(layers)), chosen, outline_file)
    return labels.alone() if like is None else labels.on(like)


@dataclass(frozen=True, eq=False)
class OutlineLabels:
    """Numbered outlines, which can be rasterised as labels once their image is known."""

    name: str
    title: str
    """The name of the layer within its file, such as "detections"."""
    numbered: NumberedOutlines
    outline_file: OutlineFile

    def alone(self) -> Scan:
        """Rasterise without an image, on the grid that `least_grid` gives.

        An operation later rasterises the outlines again, on the grid of its image.
        """
        labels = self.on(self.least_grid())
        if isinstance(labels.data, np.ndarray):
            # A change to these pixels would be lost when they are filled again.
            labels.data.flags.writeable = False
        return replace(labels, outlined=PendingOutlines(labels.data, self.on))

    def on(self, image: Scan) -> Scan:
        """Rasterise on the grid of an image. The labels of a slide are lazy, and have levels."""
        metadata = self.outline_file.metadata
        if metadata is not None and not self.fits(image):
            raise SegscopeError(
                f"{self.name} was made on an image of {shape_text(metadata.plane_shape)} pixels, "
                f"and {image.name} has {shape_text(planes.stored_shape(image)[-2:])}; choose the "
                "image that it belongs to."
            )
        by_plane = _planes_of(
            self.numbered, image, _stack_channels(self.outline_file, image), self.name
        )
        shape = planes.stored_shape(image)
        self._report_outside(by_plane, shape, image.name)
        dtype = smallest_type_for(self.numbered.ids)
        levels = []
        if _is_lazy(image):
            data = planes.from_stored(_lazy_level(by_plane, shape, dtype, 1), image)
            if planes.is_stored_as_read(image):
                steps = lazy.pyramid_steps(shape[-2:])
                levels = [_lazy_level(by_plane, shape, dtype, step) for step in steps]
        else:
            require_memory(2 * math.prod(shape) * dtype.itemsize, f"check {self.name}")
            stored = _fill(by_plane, dtype, 1, whole_box(shape))
            data = np.ascontiguousarray(planes.from_stored(stored, image))
        classes = dict(sorted(self.numbered.classes.items()))
        labels = image.with_labels(data, self.numbered.kind, classes)
        return replace(labels, name=self.name, levels=tuple(levels))

    def fits(self, image: Scan) -> bool:
        """Return whether the image has the size for which Segscope exported the outlines.

        Outlines from other programs state no size, and so fit any image.
        """
        metadata = self.outline_file.metadata
        return metadata is None or metadata.plane_shape == planes.stored_shape(image)[-2:]

    def regions_on(self, image: Scan) -> list[DrawnRegion]:
        """Return each polygon as a region of a picture, if a person drew them all in one plane.

        Exported labels give no regions. Nor do outlines in several planes, since a region extends
        through all the planes.
        """
        outlines = self.numbered.outlines
        places = {(each.time, each.z, each.position) for each in outlines}
        is_drawn = any(each.label is None for each in outlines)
        if not is_drawn or len(places) > 1 or image.kind != "picture" or image.stored_planes:
            return []
        n_channels = _stack_channels(self.outline_file, image)
        plane = _indices_of(outlines[0], image.shape[:-2], image, n_channels)[0]
        regions = []
        for outline in outlines:
            class_name, colour = outline.label_class or LabelClass("")
            for polygon in outline.polygons:
                flat = planes.pixel_indices(as_one_path(polygon), image)
                corners = np.hstack([np.tile(plane, (len(flat), 1)), flat])
                regions.append(DrawnRegion(corners, outline.name or class_name, colour))
        return regions

    def least_grid(self) -> Scan:
        """Return the grid that the outlines were exported for, or the smallest that holds them."""
        metadata = self.outline_file.metadata
        if metadata is not None:
            shape = (*metadata.stack_shape, *metadata.plane_shape)
        else:
            outlines = self.outline_file.outlines
            bounds = bounds_of([polygon for each in outlines for polygon in each.polygons])
            width, height = map(math.ceil, bounds[:, 2:].max(axis=0, initial=1))
            n_frames = 1 + max([0, *(each.time or 0 for each in outlines)])
            n_slices = 1 + max([0, *(each.z or each.position or 0 for each in outlines)])
            stack = []
            if n_frames > 1:
                stack = [n_frames, n_slices]
            elif n_slices > 1:
                stack = [n_slices]
            shape = (*stack, height, width)
        if max(shape) > _LONGEST_SIDE or math.prod(shape[:-2]) > _MAX_PLANES:
            raise SegscopeError(
                f"The outlines of {self.name} spread over {shape_text(shape)}, which no image "
                "does; export them in pixels."
            )
        blank = np.broadcast_to(np.uint8(0), shape)
        return Scan.picture(blank, (1.0,) * min(len(shape), 3), name="any image")

    def _report_outside(self, by_plane: Planes, shape: Sequence[int], image: str) -> None:
        """Note how many outlines lie outside the image, and raise if all of them do."""
        bounds = np.concatenate([np.empty((0, 4)), *(each.bounds for each in by_plane.values())])
        left, top, right, bottom = bounds.T
        is_outside = (right <= 0) | (bottom <= 0) | (left >= shape[-1]) | (top >= shape[-2])
        if is_outside.size and is_outside.all():
            raise SegscopeError(
                f"All the outlines of {self.name} lie outside {image}; choose those that were "
                "drawn on it."
            )
        if is_outside.any():
            note(f"Outlines of {self.name} that lie outside {image}: {is_outside.sum():,}.")


def _stack_channels(outline_file: OutlineFile, image: Scan) -> int:
    """Return how many consecutive images of ImageJ's stack make one plane."""
    has_channels = isinstance(image.channel_axis, int) and not outline_file.has_exported_rois
    return image.n_channels if has_channels else 1


def _indices_of(
    outline: Outline, stack: tuple[int, ...], image: Scan, n_channels: int
) -> list[tuple[int, ...]]:
    """Return the planes of a stored stack that an outline lies in; none if it is out of range."""
    n_planes = math.prod(stack)
    if outline.position is not None:
        plane = outline.position // n_channels
        return [tuple(map(int, np.unravel_index(plane, stack)))] if plane < n_planes else []
    places = [outline.time, outline.z]
    if len(stack) < 2:
        # The programs often disagree on whether the one axis of a stack is depth or time.
        if outline.time and outline.z:
            return []
        stack_index = outline.time if planes.has_frames(image) else outline.z
        place = outline.time or outline.z or stack_index
        if not stack:
            return [] if place else [()]
        places = [place]
    pairs = list(zip(places, stack, strict=True))
    if any(place is not None and not 0 <= place < length for place, length in pairs):
        return []
    choices = [range(length) if place is None else [place] for place, length in pairs]
    return list(product(*choices))


def _planes_of(numbered: NumberedOutlines, image: Scan, n_channels: int, name: str) -> Planes:
    """Sort the polygons into the planes of the stored image."""
    stack = planes.stored_shape(image)[:-2]
    polygons: dict[tuple[int, ...], list[Polygon]] = defaultdict(list)
    ids: dict[tuple[int, ...], list[int]] = defaultdict(list)
    indices_by_place: dict[tuple[int | None, ...], list[tuple[int, ...]]] = {}
    for outline, label in zip(numbered.outlines, numbered.ids, strict=True):
        place = outline.time, outline.z, outline.position
        if place not in indices_by_place:
            indices_by_place[place] = _indices_of(outline, stack, image, n_channels)
        indices = indices_by_place[place]
        if not indices:
            raise SegscopeError(
                f"An outline of {name} lies in a slice or a frame that {image.name} does not "
                "have; choose the image that it was drawn on."
            )
        for index in indices:
            polygons[index] += outline.polygons
            ids[index] += [label] * len(outline.polygons)
    dtype = smallest_type_for(numbered.ids)
    return {index: LabelledPolygons(polygons[index], np.array(ids[index], dtype)) for index in ids}


def _is_lazy(image: Scan) -> bool:
    if image.stored_planes:
        return False
    is_large = lazy.is_large(image.data) and math.prod(image.shape) > lazy.SLIDE_PIXELS
    return is_large or math.prod(planes.stored_shape(image)[-2:]) > _MAX_PLANE_PIXELS


def _lazy_level(
    by_plane: Planes,
    shape: tuple[int, ...],
    dtype: np.dtype[np.integer],
    step: int,
) -> Array:
    stack = shape[:-2]
    level_shape = (*stack, *(math.ceil(side / step) for side in shape[-2:]))
    sides = (*[1] * len(stack), _TILE_SIDE, _TILE_SIDE)
    return lazy.lazy_array(
        partial(_fill_lazily, by_plane, dtype, step, level_shape), level_shape, dtype, sides
    )


def _fill_lazily(
    by_plane: Planes,
    dtype: np.dtype[np.integer],
    step: int,
    shape: tuple[int, ...],
    index: tuple[int | slice, ...],
) -> Array:
    """Rasterise the part that dask asks for. Its index may have open ends, steps and integers."""
    ranges = [range(length)[each] for each, length in zip(index, shape, strict=True)]
    wanted = [range(each, each + 1) if isinstance(each, int) else each for each in ranges]
    box = tuple(slice(each.start, max(each.start, each.stop)) for each in wanted)
    rest = tuple(0 if isinstance(each, int) else slice(None, None, each.step) for each in ranges)
    return _fill(by_plane, dtype, step, box)[rest]


def _fill(
    by_plane: Planes,
    dtype: np.dtype[np.integer],
    step: int,
    box: Box,
) -> Array:
    """Rasterise a box of the pyramid level that holds every `step`-th pixel."""
    # An image of one plane needs no second array.
    if () in by_plane:
        return by_plane[()].fill(box, step)
    filled = np.zeros(box_shape(box), dtype)
    for within in np.ndindex(filled.shape[:-2]):
        index = tuple(side.start + place for side, place in zip(box, within, strict=False))
        if index in by_plane:
            filled[within] = by_plane[index].fill(box[-2:], step)
    return filled
