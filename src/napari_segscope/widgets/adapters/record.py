"""The one record of what a layer is: its kind, image, true geometry, making and edits."""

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

RECORD = "segscope_record"
"""The metadata key of the record, since readers and writers can pass on nothing else."""
REPORT = "segscope"
GEOMETRY = "segscope_geometry"
"""The metadata keys of plain copies for the user's own code. Nothing here reads them."""


class ChannelOf(NamedTuple):
    """Which channel of which file a layer shows."""

    file: str
    """Any text that the layers of one file share."""
    number: int
    n_channels: int
    name: str = ""
    """As the file has it, if no other channel shares it."""
    stains_dna: bool = False
    """Whether `nuclei` would take it for its name."""


class PartOf(NamedTuple):
    """Where a region's image, or its copy of a slide's labels, was cut from."""

    whole: "weakref.ref[Layer]"
    box: Box
    revision: int
    """That of the whole layer when it was read."""


@dataclass
class Edits:
    """What a person has done to a Labels layer."""

    corrections: Corrections | None = None
    """Set on labels that scribbles may update, around these."""
    pair: str | None = None
    """A mark that labels share with the scribbles that they follow."""
    up_to: int | None = None
    """A checksum of the scribbles as the labels last followed them."""
    is_scribbles: bool = False
    background: int | None = None
    """Of scribbles: the class that comes out as 0."""
    painted_tiles: frozenset[tuple[int, ...]] = frozenset()
    """Of labels larger than memory: the corners of the tiles that have been painted on."""
    painted_over: str | None = None
    """Of such labels that an autosave brought back: the file that holds their other tiles."""
    pending: tuple[Array, Array] | None = None
    """Of reopened scribbles: the flat indices and labels of the corrections saved with them."""
    object_classes: ObjectClasses | None = None
    """Of objects: the examples and the threshold from which their names and colours follow."""
    copied: BoxCopy | None = None
    """Of a region's copy of larger labels: how it was when the two last agreed."""


@dataclass(eq=False)
class LayerRecord:
    """All that Segscope knows of a layer beyond napari's own attributes."""

    kind: Kind | None = None
    """None where nothing says; `lineage.kind_of` then judges."""
    is_overlay: bool = False
    """A preview or another help for the eye, which no form offers and nothing saves."""

    file: Path | None = None
    """What it was opened from, or last saved as. No autosave keeps this."""
    image: "weakref.ref[Layer] | None" = None
    """The image that it was made on."""
    image_mark: str | None = None
    """That image's fingerprint, by which it is known again in a later session."""
    fingerprint: tuple[int, str] | None = None
    """Of an image: its own, with the `id` of the data that it was taken of."""
    channel: ChannelOf | None = None
    part_of: PartOf | None = None
    regions: Regions = ()
    """Those that it was labelled in, or cut out for, in its own pixels."""
    run: object = None
    """A token that the labels of regions far apart share, if one run made them."""
    is_upright: bool = False
    """Of a photograph that napari's own reader opened: its file was found to need no turning."""

    view: ScanView | None = None
    """The true geometry of a scan, and how it is shown."""
    stored_grid: Scan | None = None
    """Of an image: how its file stores it, which is how QuPath and ImageJ count its pixels."""
    original: Array | None = None
    """The pixels on the file's grid, where they are resampled for display."""
    covered: Array | None = None
    """That of a resampled `Scan`."""
    stated_window: Window | None = None
    """The window that a scan's header asks for."""
    value_unit: str = ""
    frame_seconds: float | None = None

    provenance: Provenance | None = None
    refinements: list[tuple[int, Step]] = field(default_factory=list)
    """What Refine has applied to it, each with its step in the undo history."""
    judged_kind: tuple[int, Kind] | None = None
    """What its labels looked like, and at which revision."""
    report: dict[str, Any] | None = None
    result: Any = None
    """What a method or scribbles gave since napari started, on the layer's own axes."""
    remake: Callable[[], Any] | None = None
    """Of labels from a file: works their `result` out again, on any thread."""
    batch_steps: tuple[Step, ...] = ()
    """Of labels under review: the steps of the recipe that made them."""
    edits: Edits = field(default_factory=Edits)

    def metadata(self) -> dict[str, Any]:
        """The metadata of a layer with this record."""
        copies = {REPORT: self.report, GEOMETRY: self.view and self.view.plain()}
        return {RECORD: self} | {key: value for key, value in copies.items() if value}

    def __deepcopy__(self, memo: Any) -> Self:
        # A duplicate of a layer is the user's own: no scribbles write into it, and it into nothing.
        edits = replace(self.edits, corrections=None, pair=None, up_to=None, copied=None)
        return replace(self, file=None, run=None, refinements=[], judged_kind=None, edits=edits)


def record_of(layer: Layer) -> LayerRecord:
    """The layer's record. One that had none gets a blank one."""
    record: LayerRecord = layer.metadata.get(RECORD) or layer.metadata.setdefault(
        RECORD, LayerRecord()
    )
    return record


def separate_record(layer: Layer, stack: Iterable[Layer]) -> None:
    """Give a duplicate a record of its own, since napari hands it that of its original."""
    record = layer.metadata.get(RECORD)
    others = (each for each in stack if each is not layer)
    if record is not None and any(each.metadata.get(RECORD) is record for each in others):
        layer.metadata[RECORD] = copy.deepcopy(record)
