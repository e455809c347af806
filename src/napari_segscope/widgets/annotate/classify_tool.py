"""The Classify tool: the user clicks example objects, and a classifier labels the rest."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import count
from typing import Any

import numpy as np
from napari.layers import Labels, Points
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QColorDialog, QHeaderView, QTableWidget, QTableWidgetItem

from napari_segscope.annotation.object_classes import ObjectClasses
from napari_segscope.annotation.strokes import trace
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.object_names import class_of
from napari_segscope.widgets.adapters.class_style import class_names
from napari_segscope.widgets.annotate.pointer import capture_mouse
from napari_segscope.widgets.annotate.toolbox import Tool
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.dock import reporting
from napari_segscope.widgets.base.overlay_layer import OverlayLayer
from napari_segscope.widgets.base.parts import button, column, row
from napari_segscope.widgets.model.connections import connected
from napari_segscope.widgets.model.object_class_tracker import (
    can_have_classes,
    object_class_tracker,
)

# These are the columns of the table.
COLOUR, NAME, CLICKS, OBJECTS = range(4)
_DEFAULT_NAMES = "Class 1", "Class 2"
# A row is this many screen pixels high.
_ROW_HEIGHT = 22
# The table scrolls if it has more rows than this.
_ROWS_SHOWN = 6
_MARK_STYLE = {"size": 5, "face_color": "white", "border_color": "black"}


class ClassifyTool(Tool):
    """A tool that lists the object classes, and turns each click into a training example."""

    name = "Classify"
    # napari and the other tools have taken every letter.
    key = "8"
    hint = (
        "Choose a class and click a few of its objects; the others follow. "
        "Shift-click takes a click back."
    )

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._classifying = object_class_tracker(workspace.viewer)
        self._layer: Labels | None = None
        self._names: list[str] = []
        self._marks = OverlayLayer(workspace.dock, workspace.session.keeping_selection)
        self.table: Any = QTableWidget(0, 4)
        self.table.setHorizontalHeaderLabels(["", "Class", "Clicks", "Objects"])
        self.table.setToolTip("Double-click a name or a colour. Clicks count on all images.")
        self.table.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        self.table.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        self.table.setEditTriggers(QTableWidget.EditTrigger.DoubleClicked)
        self.table.setShowGrid(False)
        rows: Any = self.table.verticalHeader()
        rows.hide()
        rows.setDefaultSectionSize(_ROW_HEIGHT)
        header: Any = self.table.horizontalHeader()
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(NAME, QHeaderView.ResizeMode.Stretch)
        add = button("Add class", workspace.attempt(self.add_class))
        remove = button("Remove class", workspace.attempt(self.remove_class), "With its clicks.")
        # The keyboard focus stays on the canvas, so that the shortcuts keep working.
        for part in (self.table, add, remove):
            part.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.options = column(self.table, row(add, remove))
        self.table.itemChanged.connect(self._on_renamed)
        self.table.cellDoubleClicked.connect(self._on_double_click)

    @property
    def chosen(self) -> str:
        """The name of the class that a clicked object is put in."""
        return self._names[max(self.table.currentRow(), 0)]

    def layer(self) -> Labels:
        """Return the layer of objects. No layer is created, since a new one would be empty."""
        layer = self.session.labels
        if layer is None or not can_have_classes(layer):
            raise SegscopeError(
                "Classify needs numbered objects; find some first, or choose 'Labels are objects'."
            )
        return layer

    def activate(self, layer: Labels, cleanup: ExitStack) -> None:
        """Capture the mouse, and classify the objects with the examples from other images."""
        self._layer = layer
        cleanup.callback(setattr, self, "_layer", None)
        cleanup.callback(self._marks.remove)
        cleanup.enter_context(connected(self._classifying.updated, self._refresh))
        cleanup.enter_context(connected(self._classifying.failed, self.workspace.note.explain))
        self._classifying.carry_to(layer)
        self._refresh()
        cleanup.enter_context(capture_mouse(self.workspace.viewer, layer, self._on_press))

    def choose(self, name: str) -> None:
        """Select the class for the next clicks."""
        self.table.selectRow(self._names.index(name))

    def add_class(self) -> None:
        """Add a class, and choose it."""
        name = next(f"Class {n}" for n in count(1) if f"Class {n}" not in self._names)
        self._change(lambda classes: classes.with_class(name))
        self.choose(name)

    def remove_class(self) -> None:
        """Remove the chosen class with its examples."""
        self._change(lambda classes: classes.without_class(self.chosen))

    def rename(self, old: str, new: str) -> None:
        """Give a class another name."""
        new = " ".join(new.split())
        if not new or class_of(new) != new:
            self._refresh()
            raise SegscopeError(
                "A class needs a name other than Positive or Negative, which are kept for the "
                "threshold of a stain; try 'positive cells'."
            )
        self._change(lambda classes: classes.renamed(old, new))

    def _change(self, change: Callable[[ObjectClasses], ObjectClasses]) -> None:
        self._classifying.change(self.layer(), lambda classes: change(_with_two_classes(classes)))
        self._refresh()

    def _on_press(self, layer: Labels, event: Any) -> Iterator[None]:
        with reporting(self.workspace.note):
            pixel = trace([layer.world_to_data(event.position)], layer.data.shape)
            if not layer.data[pixel].any():
                raise SegscopeError("There is no object here; click inside one.")
            label = int(layer.data[pixel][0])
            name = None if "Shift" in event.modifiers else self.chosen
            self.workspace.note.say("")
            self._classifying.click(
                layer, lambda classes: _with_two_classes(classes).clicked(layer.data, label, name)
            )
            self._refresh()
        yield

    def _refresh(self) -> None:
        layer = self._layer
        if layer is None:
            return
        classes = _with_two_classes(self._classifying.classes_for(layer))
        clicks = Counter(each.name for each in classes.examples)
        objects = Counter(map(class_of, class_names(layer).values()))
        selected_row = min(max(self.table.currentRow(), 0), len(classes.colours) - 1)
        self._names = list(classes.colours)
        self.table.blockSignals(True)
        self.table.setRowCount(len(self._names))
        for position, (name, colour) in enumerate(classes.colours.items()):
            self._cell(position, COLOUR).setData(Qt.ItemDataRole.DecorationRole, QColor(*colour))
            self._cell(position, NAME).setText(name)
            self._cell(position, CLICKS).setText(str(clicks[name]))
            self._cell(position, OBJECTS).setText(f"{objects[name]:,}")
        self.table.blockSignals(False)
        self.table.selectRow(selected_row)
        rows = min(len(self._names), _ROWS_SHOWN) * _ROW_HEIGHT
        self.table.setFixedHeight(rows + self.table.horizontalHeader().sizeHint().height() + 4)
        self._mark_examples(layer, classes)

    def _mark_examples(self, layer: Labels, classes: ObjectClasses) -> None:
        """Draw a dot at the centre of each object that was clicked in this image."""
        clicked = [each for each in classes.own_examples if each.labels_in(layer.data)]
        centres = []
        for example in clicked:
            coordinates = np.unravel_index(example.pixels, layer.data.shape)
            centres.append(np.mean(coordinates, axis=1))
        points = np.rint(centres).reshape(-1, layer.ndim)
        self._marks.show(Points, points, layer, "clicked objects", **_MARK_STYLE)

    def _cell(self, position: int, column_index: int) -> Any:
        """Return the table's item at a row and a column, and create the item if it is missing."""
        if self.table.item(position, column_index) is None:
            item = QTableWidgetItem()
            if column_index != NAME:
                item.setFlags(item.flags() & ~Qt.ItemFlag.ItemIsEditable)
            self.table.setItem(position, column_index, item)
        return self.table.item(position, column_index)

    def _on_renamed(self, item: QTableWidgetItem) -> None:
        with reporting(self.workspace.note):
            self.rename(self._names[item.row()], item.text())

    def _on_double_click(self, position: int, column_index: int) -> None:
        if column_index != COLOUR:
            return
        name = self._names[position]
        before = self._cell(position, COLOUR).data(Qt.ItemDataRole.DecorationRole)
        picked = QColorDialog.getColor(before, self.table)
        if picked.isValid():
            colour = picked.red(), picked.green(), picked.blue()
            with reporting(self.workspace.note):
                self._change(lambda classes: classes.with_class(name, colour))


def _with_two_classes(classes: ObjectClasses) -> ObjectClasses:
    """Add default classes until there are two, which is the fewest that a classifier needs."""
    for name in _DEFAULT_NAMES:
        if len(classes.colours) < len(_DEFAULT_NAMES):
            classes = classes.with_class(name)
    return classes
