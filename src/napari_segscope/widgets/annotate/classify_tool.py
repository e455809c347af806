"""The Classify tool: click a few objects into each class, and the others follow."""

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

COLOUR, NAME, CLICKS, OBJECTS = range(4)
_FIRST_NAMES = "Class 1", "Class 2"
_ROW_HEIGHT = 22
_ROWS_SHOWN = 6
_MARK = {"size": 5, "face_color": "white", "border_color": "black"}


class ClassifyTool(Tool):
    """Shows the classes of the objects in hand, and turns clicks into examples."""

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
        # The shortcuts must keep working.
        for part in (self.table, add, remove):
            part.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.options = column(self.table, row(add, remove))
        self.table.itemChanged.connect(self._on_renamed)
        self.table.cellDoubleClicked.connect(self._on_double_click)

    @property
    def chosen(self) -> str:
        """The class that a click gives."""
        return self._names[max(self.table.currentRow(), 0)]

    def layer(self) -> Labels:
        """The objects. New labels would have none to classify."""
        layer = self.session.labels
        if layer is None or not can_have_classes(layer):
            raise SegscopeError(
                "Classify needs numbered objects; find some first, or choose 'Labels are objects'."
            )
        return layer

    def pick_up(self, layer: Labels, undo: ExitStack) -> None:
        """Take the mouse, and classify the objects by what other images have taught."""
        self._layer = layer
        undo.callback(setattr, self, "_layer", None)
        undo.callback(self._marks.remove)
        undo.enter_context(connected(self._classifying.updated, self._show))
        undo.enter_context(connected(self._classifying.failed, self.workspace.note.explain))
        self._classifying.carry_to(layer)
        self._show()
        undo.enter_context(capture_mouse(self.workspace.viewer, layer, self._on_press))

    def choose(self, name: str) -> None:
        """Have the next clicks give this class."""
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
            self._show()
            raise SegscopeError(
                "A class needs a name other than Positive or Negative, which are kept for the "
                "threshold of a stain; try 'positive cells'."
            )
        self._change(lambda classes: classes.renamed(old, new))

    def _change(self, change: Callable[[ObjectClasses], ObjectClasses]) -> None:
        self._classifying.change(self.layer(), lambda classes: change(_with_two_classes(classes)))
        self._show()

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
            self._show()
        yield

    def _show(self) -> None:
        layer = self._layer
        if layer is None:
            return
        classes = _with_two_classes(self._classifying.classes_for(layer))
        clicks = Counter(each.name for each in classes.examples)
        objects = Counter(map(class_of, class_names(layer).values()))
        place = min(max(self.table.currentRow(), 0), len(classes.colours) - 1)
        self._names = list(classes.colours)
        self.table.blockSignals(True)
        self.table.setRowCount(len(self._names))
        for position, (name, colour) in enumerate(classes.colours.items()):
            self._cell(position, COLOUR).setData(Qt.ItemDataRole.DecorationRole, QColor(*colour))
            self._cell(position, NAME).setText(name)
            self._cell(position, CLICKS).setText(str(clicks[name]))
            self._cell(position, OBJECTS).setText(f"{objects[name]:,}")
        self.table.blockSignals(False)
        self.table.selectRow(place)
        rows = min(len(self._names), _ROWS_SHOWN) * _ROW_HEIGHT
        self.table.setFixedHeight(rows + self.table.horizontalHeader().sizeHint().height() + 4)
        self._mark_examples(layer, classes)

    def _mark_examples(self, layer: Labels, classes: ObjectClasses) -> None:
        clicked = [each for each in classes.own_examples if each.labels_in(layer.data)]
        middles = [np.mean(np.unravel_index(e.pixels, layer.data.shape), axis=1) for e in clicked]
        points = np.rint(middles).reshape(-1, layer.ndim)
        self._marks.show(Points, points, layer, "clicked objects", **_MARK)

    def _cell(self, position: int, place: int) -> Any:
        if self.table.item(position, place) is None:
            item = QTableWidgetItem()
            if place != NAME:
                item.setFlags(item.flags() & ~Qt.ItemFlag.ItemIsEditable)
            self.table.setItem(position, place, item)
        return self.table.item(position, place)

    def _on_renamed(self, item: QTableWidgetItem) -> None:
        with reporting(self.workspace.note):
            self.rename(self._names[item.row()], item.text())

    def _on_double_click(self, position: int, place: int) -> None:
        if place != COLOUR:
            return
        name = self._names[position]
        before = self._cell(position, COLOUR).data(Qt.ItemDataRole.DecorationRole)
        picked = QColorDialog.getColor(before, self.table)
        if picked.isValid():
            colour = picked.red(), picked.green(), picked.blue()
            with reporting(self.workspace.note):
                self._change(lambda classes: classes.with_class(name, colour))


def _with_two_classes(classes: ObjectClasses) -> ObjectClasses:
    """There must be two to tell apart."""
    for name in _FIRST_NAMES:
        if len(classes.colours) < len(_FIRST_NAMES):
            classes = classes.with_class(name)
    return classes
