"""Define the record in which Segscope keeps all that it knows about a layer."""

import copy
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from napari.layers import Layer

from napari_segscope.annotation.box_edits import BoxCopy
from napari_segscope.annotation.corrections import Corrections
from napari_segscope.annotation.object_classes import ObjectClasses
from napari_segscope.core.grid import Box
from napari_segscope.core.kinds import Kind
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.regions import Regions
from napari_segscope.geometry.scan import Scan
from napari_segscope.geometry.view import ScanView
from napari_segscope.pipeline.provenance import Provenance
from napari_segscope.pipeline.step import Step
from napari_segscope.widgets.adapters.display_window import Window

# The record is stored under this metadata key, because readers and writers can pass on only
# metadata.
RECORD = "segscope_record"
# This key holds a plain copy of the report for the user's own code. Segscope never reads it.
REPORT = "segscope"
# This key holds a plain copy of a scan's geometry for the user's own code. Segscope never reads it.
GEOMETRY = "segscope_geometry"


class ChannelOf(NamedTuple):
    """The tuple says which channel of which file a layer shows."""

    file: str
    """This identifier is shared by all the layers of one file. It need not be a path."""
    number: int
    n_channels: int
    name: str = ""
    """This is the channel's name in the file, or empty if the file's names are not unique."""
    stains_dna: bool = False
    """This is true if the channel's name makes `nuclei` take it for the DNA stain."""


class PartOf(NamedTuple):
    """The tuple says where a cropped image, or a partial copy of labels, was taken from."""

    whole: "weakref.ref[Layer]"
    box: Box
    revision: int
    """This was the revision of the whole layer when the part was read."""


@dataclass
class Edits:
    """The record holds what a person has done to a Labels layer.

    Labels "follow" scribbles if they are computed again from those scribbles after every stroke.
    """

    corrections: Corrections | None = None
    """On labels that follow scribbles, this records which pixels were corrected by hand."""
    pair: str | None = None
    """Labels share this identifier with the scribbles that they follow."""
    up_to: int | None = None
    """This is the checksum that the scribbles had when the labels were last computed."""
    is_scribbles: bool = False
    background: int | None = None
    """On scribbles, this is the class that becomes label 0 in the result."""
    painted_tiles: frozenset[tuple[int, ...]] = frozenset()
    """On labels larger than memory, these are the corners of the tiles that were painted on."""
    painted_over: str | None = None
    """On such labels restored by an autosave, this is the file that holds the other tiles."""
    pending: tuple[Array, Array] | None = None
    """On reopened scribbles, these are the flat indices and labels of the saved corrections."""
    object_classes: ObjectClasses | None = None
    """On objects, these are the examples and the threshold that decide the objects' classes."""
    copied: BoxCopy | None = None
    """On a partial copy of larger labels, this is the copy's state when the two last agreed."""


@dataclass(eq=False)
class LayerRecord:
    """A record holds all that Segscope knows about a layer beyond napari's own attributes."""

    kind: Kind | None = None
    """This is None if the kind is unknown, in which case `lineage.kind_of` infers it."""
    is_overlay: bool = False
    """This is true for a preview or another visual aid, which is never an input or saved."""
    describes: "tuple[weakref.ref[Layer], ...]" = ()
    """On a map of errors or of disagreement, these are the labels that it is shown in place of."""
    is_from_study: bool = False
    """This is true if Evaluate opened the layer as part of a case of a scored study."""

    file: Path | None = None
    """The layer was opened from this file, or last saved to it. An autosave does not store it."""
    image: "weakref.ref[Layer] | None" = None
    """The layer was made on this image."""
    image_mark: str | None = None
    """This is the fingerprint of `image`, by which a later session recognises that image."""
    fingerprint: tuple[int, str] | None = None
    """On an image, this caches the `id` of its data and the fingerprint of that data."""
    channel: ChannelOf | None = None
    part_of: PartOf | None = None
    regions: Regions = ()
    """The layer was labelled in these regions, or cropped for them. They are in its pixels."""
    run: object = None
    """The layers that one run made for distant regions share this token."""
    is_upright: bool = False
    """This is true once a photograph from napari's reader is known to need no rotation."""

    view: ScanView | None = None
    """On a patient's scan, this holds the true geometry and how the scan is displayed."""
    stored_grid: Scan | None = None
    """On an image, this is the file's grid, in which QuPath and ImageJ give coordinates."""
    file_pixels: Array | None = None
    """If the layer is resampled for display, these are the pixels on the file's grid."""
    covered: Array | None = None
    """If the layer holds a resampled scan, this is the mask of the voxels that have data."""
    stated_window: Window | None = None
    """This is the display window that the scan's header asks for."""
    value_unit: str = ""
    frame_seconds: float | None = None

    provenance: Provenance | None = None
    refinements: list[tuple[int, Step]] = field(default_factory=list)
    """These are the steps that Refine applied, as pairs of (number in the undo history, step)."""
    judged_kind: tuple[int, Kind] | None = None
    """This caches a revision, and the kind that was inferred from the labels at that revision."""
    report: dict[str, Any] | None = None
    result: Any = None
    """This is the result that a method or scribbles gave in this session, on the layer's axes."""
    remake: Callable[[], Any] | None = None
    """On labels from a file, this function computes `result` again, on any thread."""
    batch_steps: tuple[Step, ...] = ()
    """On labels under review, these are the steps of the recipe that made them."""
    edits: Edits = field(default_factory=Edits)

    @property
    def linked_image(self) -> Layer | None:
        """Return the layer that `image` refers to, or None if there is none or it was freed."""
        return None if self.image is None else self.image()

    def metadata(self) -> dict[str, Any]:
        """Return the metadata of a layer with this record."""
        metadata: dict[str, Any] = {RECORD: self}
        if self.report:
            metadata[REPORT] = self.report
        if self.view is not None:
            metadata[GEOMETRY] = self.view.plain()
        return metadata

    def __deepcopy__(self, memo: Any) -> Self:
        # A duplicated layer is independent. No scribbles update it, and it is merged into no other
        # layer.
        edits = replace(self.edits, corrections=None, pair=None, up_to=None, copied=None)
        return replace(self, file=None, run=None, refinements=[], judged_kind=None, edits=edits)


def record_of(layer: Layer) -> LayerRecord:
    """Return the layer's record. A layer that has none is given a blank record."""
    if RECORD not in layer.metadata:
        layer.metadata[RECORD] = LayerRecord()
    record: LayerRecord = layer.metadata[RECORD]
    return record


def separate_record(layer: Layer, layer_list: Iterable[Layer]) -> None:
    """Give a duplicated layer its own record, since napari shares the original's record with it."""
    record = layer.metadata.get(RECORD)
    others = (other for other in layer_list if other is not layer)
    if record is not None and any(other.metadata.get(RECORD) is record for other in others):
        layer.metadata[RECORD] = copy.deepcopy(record)
