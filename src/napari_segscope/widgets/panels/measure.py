"""The Measure dock, which shows a table of any labels and updates it after each edit."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, get_args

import pandas as pd
from magicgui.widgets import CheckBox
from napari.layers import Labels

from napari_segscope.core.kinds import NUMBERING_KINDS, Kind
from napari_segscope.core.notes import noting
from napari_segscope.measure import class_counts, regions
from napari_segscope.measure.columns import AXIAL_DIAMETERS, Topic, topic_of
from napari_segscope.widgets.adapters import layers, lineage, scans
from napari_segscope.widgets.adapters.channels import channels_of, read_channels
from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.base.columns import FIRST_COLUMNS
from napari_segscope.widgets.base.dock import DockWidget, reporting
from napari_segscope.widgets.base.form import Fields
from napari_segscope.widgets.base.labels_table import LabelsTable
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.parts import Note, row
from napari_segscope.widgets.base.pickers import LayerPicker, LayersPicker
from napari_segscope.widgets.base.region_table import RegionTable
from napari_segscope.widgets.base.table import Table, in_units_of, label_of_row
from napari_segscope.widgets.model.connections import connected
from napari_segscope.widgets.model.object_class_tracker import dab_threshold
from napari_segscope.widgets.panels.diameter_lines import DiameterLines
from napari_segscope.widgets.panels.stain_scoring import StainScoring


class MeasureWidget(DockWidget):
    """A table with a row for each label.

    A click on a row selects the label, and moves the view to the label or to its diameters.
    """

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.layer = LayerPicker(self, "labels", name="labels", tooltip="What to measure.")
        self.images = LayersPicker(self, "image", tooltip="The channels to measure intensity in.")
        self.topics = {
            topic: CheckBox(text=topic.capitalize(), value=topic in ("size", "intensity"))
            for topic in get_args(Topic)
        }
        self.shapes = LayerPicker(
            self, "shapes", nothing="None", tooltip="Add a row for each shape of this layer."
        )
        self._fields = self.add(Fields(labels=self.layer, images=self.images, regions=self.shapes))
        self.add(row(*self.topics.values()))
        self.stain = self.add(StainScoring(self))
        self.region_table = self.add(RegionTable(self))
        self.counts = self.add(Table("counts.csv"))
        self.table = self.add(LabelsTable(self))
        self.lines = DiameterLines(self)
        column: Any = self.table.layout()
        column.insertWidget(column.indexOf(self.table.view) + 1, self.lines.note)
        self.note = self.add(Note())
        self._connections = ExitStack()
        self.on_close(self._connections.close)
        self.layer.changed.connect(self._on_labels)
        for field in (self.images, *self.topics.values()):
            field.changed.connect(self._follow)
        self.table.row_chosen.connect(self._go_to)
        self.table.blanked.connect(self.lines.clear)
        self.table.blanked.connect(self.counts.blank)
        self.counts.about_to_export.connect(self.table.about_to_export)
        self.table.shown.connect(self._show_notes)
        self.table.shown.connect(self._show_counts)
        self.table.note.changed.connect(self._show_warning)
        self.table.progressed.connect(self._show_progress)
        self.shapes.changed.connect(self._follow_regions)
        self.region_table.labels_chosen.connect(self._choose_labels)
        events = self.viewer.layers.events
        self.keep_open(connected(events.inserted, self._on_inserted))
        self.listen(events.removed, self._offer_regions)
        # The check is delayed, because a method selects its new labels before it hides the old
        # ones.
        self._visibility_timer = single_shot(self.native, self._leave_hidden_labels)
        self.listen(
            self.viewer.layers.selection.events.active, lambda: self._visibility_timer.start()
        )
        self._offer_regions()
        self._on_labels()

    def begin_with(self, _: str) -> None:
        """Start scoring the stain, which is the only tool of this dock."""
        self.stain.set_scoring(True)

    def _offer_regions(self) -> None:
        """Show the field for regions only while there is a Shapes layer besides "None"."""
        self._fields.set_shown(self.shapes, len(self.shapes.choices) > 1)

    def _on_inserted(self, event: Any) -> None:
        """Choose the images again if a region's image is added after its labels."""
        self._offer_regions()
        layer = self.layer.value
        layer_list = self.viewer.layers
        is_part = layer in layer_list and record_of(event.value).part_of is not None
        if is_part and event.value in channels_of(layer, layer_list):
            self._on_labels()

    def _leave_hidden_labels(self) -> None:
        """Switch from hidden labels to the selected ones, so that the table matches the screen."""
        layer = self.layer.value
        active = self.viewer.layers.selection.active
        is_on_screen = active in self.layer.choices and active.visible
        if layer is not None and not layer.visible and is_on_screen:
            self.layer.value = active

    def _choose_labels(self, layer: Labels) -> None:
        self.layer.value = layer

    def _follow_regions(self) -> None:
        self.region_table.follow(self.layer.value, self.shapes.value)

    def _show_progress(self, stage: str, fraction: float) -> None:
        if self.layer.value is not None and layers.is_large(self.layer.value):
            self.note.say(f"{stage}: {fraction:.0%}…")

    def _on_labels(self) -> None:
        layer = self.layer.value
        self._follow_regions()
        with self.images.changed.blocked():
            self.images.refresh()
            self.images.value = [] if layer is None else channels_of(layer, self.viewer.layers)
        self._follow()

    def _follow(self, _: Any = None) -> None:
        """Measure the chosen layer anew, and again whenever it or one of its images changes."""
        self._connections.close()
        self.table.clear()
        self.counts.clear()
        self.lines.clear()
        self.note.say("")
        self.stain.follow(self.layer.value)
        layer = self.layer.value
        if layer is None:
            return
        for image in self.images.value:
            tracker = tracker_of(image)
            for signal in (tracker.edited, tracker.moved, tracker.restyled):
                self._connections.enter_context(connected(signal, self._follow))
        self.table.n_first_columns = FIRST_COLUMNS
        if _is_sized_by_diameters(layer):
            self.table.n_first_columns += len(AXIAL_DIAMETERS)
        self.table.more.setChecked(self.topics["position"].value or self.topics["shape"].value)
        with reporting(self.note):
            self.table.follow(layer, self._measure)

    def _measure(self, layer: Labels) -> Callable[[], pd.DataFrame]:
        read = scans.snapshot(layer)
        convert = in_units_of(layer)
        chosen = sorted(self.images.value, key=self.viewer.layers.index)
        # None is the topic of the columns that are always shown, such as the label.
        topics = {None, *(topic for topic, box in self.topics.items() if box.value)}
        if layers.is_large(layer):
            # A click on a row needs the position, because a slide is too large to search.
            topics.add("position")
        threshold = dab_threshold(layer)
        # The DAB threshold applies only if the measured image is the one the objects came from.
        is_scored = threshold is not None and chosen == channels_of(layer, self.viewer.layers)
        stains: dict[str, Any] = {"stains": "auto", "dab_threshold": threshold} if is_scored else {}
        image = read_channels(chosen if is_scored or "intensity" in topics else [], layer)
        has_lesion_sizes = "size" in topics and _is_sized_by_diameters(layer)

        def work() -> pd.DataFrame:
            with noting() as notes:
                table = regions(read(), image(), **stains)
            columns = [str(name) for name in table if topic_of(str(name)) in topics]
            if has_lesion_sizes:
                first = [name for name in columns if topic_of(name) in (None, "size")]
                columns = list(dict.fromkeys([*first, *AXIAL_DIAMETERS, *columns]))
            table = convert(table[columns])
            table.attrs["notes"] = " ".join(notes)
            return table

        return work

    def _show_notes(self) -> None:
        self.note.say(self.table.frame.attrs.get("notes", ""))

    def _show_counts(self) -> None:
        objects = self.table.frame
        layer = self.layer.value
        has_classes = "name" in objects or "positive" in objects
        if not has_classes or layer is None or lineage.kind_of(layer) not in NUMBERING_KINDS:
            self.counts.clear()
            return
        counts = class_counts(objects)
        self.counts.file_name = f"{layer.name} counts.csv"
        self.counts.show_frame(counts)

    def _show_warning(self) -> None:
        """Show the table's warning in the dock, because a table without rows is hidden."""
        if self.table.isHidden() and self.table.note.is_warning:
            self.note.warn(self.table.note.text())

    def _go_to(self, values: dict[str, Any]) -> None:
        frame = [int(values["frame"])] if "frame" in values else []
        label = label_of_row(values)
        if label is None:
            return
        if layers.is_large(self.layer.value):
            position = [value for name, value in values.items() if name.startswith("position_")]
            layers.go_to(self.viewer, self.layer.value, [*frame, *position])
        elif any(name.startswith(AXIAL_DIAMETERS) for name in values):
            with reporting(self.note):
                self.lines.show(self.layer.value, label, *frame)
        else:
            layers.go_to_label(self.viewer, self.layer.value, label, frame)


def _is_sized_by_diameters(layer: Labels) -> bool:
    """Return whether to measure diameters: for labels on a scan or outlines, but not cells."""
    if scans.is_scan(layer) or layers.length_unit(layer) == "mm":
        return True
    return lineage.follows_scribbles(layer) and lineage.kind_of(layer) is not Kind.OBJECTS
