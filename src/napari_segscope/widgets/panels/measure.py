"""The Measure dock: the table of any labels, which follows their edits."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, get_args

import pandas as pd
from magicgui.widgets import CheckBox
from napari.layers import Labels

from napari_segscope.measure import regions
from napari_segscope.measure.columns import Topic, topic_of
from napari_segscope.widgets.adapters import layers, scans
from napari_segscope.widgets.adapters.channels import channel_names, channels_of
from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.base.dock import DockWidget, reporting
from napari_segscope.widgets.base.following import LabelsTable
from napari_segscope.widgets.base.form import Fields
from napari_segscope.widgets.base.parts import Note, row
from napari_segscope.widgets.base.pickers import LayerPicker, LayersPicker
from napari_segscope.widgets.base.table import in_units_of, label_of_row
from napari_segscope.widgets.model.links import connected


class MeasureWidget(DockWidget):
    """A row a label. Clicking one selects its label and goes there."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.layer = LayerPicker(self, "labels", name="labels", tooltip="What to measure.")
        self.images = LayersPicker(self, "image", tooltip="The channels to measure intensity in.")
        self.topics = {
            topic: CheckBox(text=topic.capitalize(), value=topic in ("size", "intensity"))
            for topic in get_args(Topic)
        }
        self.add(Fields(labels=self.layer, images=self.images))
        self.add(row(*self.topics.values()))
        self.table, self.note = self.add(LabelsTable(self)), self.add(Note())
        self._links = ExitStack()
        self.on_close(self._links.close)
        self.layer.changed.connect(self._on_labels)
        for field in (self.images, *self.topics.values()):
            field.changed.connect(self._follow)
        self.table.row_chosen.connect(self._go_to)
        self.table.note.changed.connect(self._show_fault)
        self._on_labels()

    def _on_labels(self) -> None:
        layer = self.layer.value
        with self.images.changed.blocked():
            self.images.refresh()
            self.images.value = [] if layer is None else channels_of(layer, self.viewer.layers)
        self._follow()

    def _follow(self, _: Any = None) -> None:
        self._links.close()
        self.table.clear()
        self.note.say("")
        if (layer := self.layer.value) is None:
            return
        for image in self.images.value:
            tracker = tracker_of(image)
            for signal in (tracker.edited, tracker.moved, tracker.restyled):
                self._links.enter_context(connected(signal, self._follow))
        self.table.more.setChecked(self.topics["position"].value or self.topics["shape"].value)
        with reporting(self.note):
            self.table.follow(layer, self._measure)

    def _measure(self, layer: Labels) -> Callable[[], pd.DataFrame]:
        read, convert = scans.snapshot(layer), in_units_of(layer)
        chosen = sorted(self.images.value, key=self.viewer.layers.index)
        channels, names = [scans.snapshot(each, layer) for each in chosen], channel_names(chosen)
        topics = {None, *(topic for topic, box in self.topics.items() if box.value)}

        def work() -> pd.DataFrame:
            wanted = zip(channels, names, strict=True) if "intensity" in topics else ()
            images: Any = [replace(each(), name=name) for each, name in wanted]
            table = regions(read(), images if images[1:] else next(iter(images), None))
            return convert(table[[name for name in table if topic_of(str(name)) in topics]])

        return work

    def _show_fault(self) -> None:
        """A table that has had no rows yet is hidden, and its note with it."""
        if self.table.isHidden() and self.table.note.is_warning:
            self.note.warn(self.table.note.text())

    def _go_to(self, values: dict[str, Any]) -> None:
        frame = [int(values["frame"])] if "frame" in values else []
        if (label := label_of_row(values)) is not None:
            layers.go_to_label(self.viewer, self.layer.value, label, frame)
