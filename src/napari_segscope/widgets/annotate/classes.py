"""The list of classes: pick one to paint with, name it, colour it, or make it the background."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from napari.layers import Labels
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QColorDialog, QComboBox, QHeaderView, QTableWidget, QTableWidgetItem

from napari_segscope.core.kinds import Kind, LabelClass
from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.autosave import protect
from napari_segscope.widgets.adapters.class_style import classes_of, style_of
from napari_segscope.widgets.adapters.edits import require_fit
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.parts import button, column, row
from napari_segscope.widgets.edits import take_new_label

LABEL, NAME, IS_BACKGROUND = range(3)
_ROW_HEIGHT, _ROWS_SHOWN = 22, 6
_Flag = Qt.ItemFlag


class ClassEditor:
    """Names live in the layers' features and colours in their colormaps, so they save with them."""

    def __init__(self, workspace: Workspace, background_changed: Callable[[], object]) -> None:
        self._workspace, self._background_changed = workspace, background_changed
        self._classes: dict[int, LabelClass] = {}
        self._watch = ExitStack()
        self.table: Any = QTableWidget(0, 3)
        self.table.setHorizontalHeaderLabels(["Label", "Name", "Background"])
        self.table.setToolTip("Click a class to paint with it; double-click a name or a colour.")
        self.table.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        self.table.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        self.table.setEditTriggers(QTableWidget.EditTrigger.DoubleClicked)
        self.table.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # the shortcuts must keep working
        self.table.setShowGrid(False)
        rows: Any = self.table.verticalHeader()
        rows.hide()
        rows.setDefaultSectionSize(_ROW_HEIGHT)
        header: Any = self.table.horizontalHeader()
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(NAME, QHeaderView.ResizeMode.Stretch)
        self.add_button = button("Add class", workspace.attempt(self.add))
        self.add_button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.kind: Any = QComboBox()
        for kind in (Kind.CLASSES, Kind.OBJECTS):
            self.kind.addItem(f"Labels are {kind}", kind.value)
        self.kind.setToolTip("A class may lie in many places. Each object has a label of its own.")
        self.kind.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.kind.activated.connect(workspace.attempt(self._on_kind))
        self.native = column(self.table, row(self.kind, self.add_button))

        self.table.cellClicked.connect(self._on_click)
        self.table.cellDoubleClicked.connect(self._on_double_click)
        self.table.itemChanged.connect(self._on_item)
        workspace.layers_changed.connect(self._watch_layers)
        workspace.result_changed.connect(self._name_new_classes)
        workspace.dock.on_close(self._watch.close)
        self._watch_layers()

    def classes(self) -> dict[int, LabelClass]:
        """The named classes, and those of the result behind the labels, by rising label."""
        found: dict[int, LabelClass] = {}
        for layer in reversed(self._workspace.class_layers()):
            result = record_of(layer).result
            found = {k: _unnamed(layer, k) for k in getattr(result, "classes", ())} | found
            found |= classes_of(layer)
        return {label: found[label] for label in sorted(found) if label > 0}

    def add(self) -> None:
        """Name the selected label or, if that has a name, the next one, and paint with it."""
        fresh = not self._workspace.class_layers()
        layer = self._workspace.need_labels() if fresh else self._workspace.class_layers()[0]
        if self._workspace.holds_objects(layer):
            take_new_label(layer)
        elif not fresh:
            label = layer.selected_label
            if label <= 0 or label in self._classes:
                label = max(self._classes, default=0) + 1
            require_fit(layer, label)
            self._store(self._classes | {label: _unnamed(layer, label)})
            self.choose(label)

    def choose(self, label: int) -> None:
        """Paint with a class."""
        for layer in self._workspace.class_layers():
            require_fit(layer, label)
            layer.selected_label = label

    def rename(self, label: int, name: str) -> None:
        """Give a class another name."""
        self._store(self._classes | {label: self._classes[label]._replace(name=name)})

    def recolour(self, label: int, colour: tuple[int, int, int]) -> None:
        """Give a class another red, green and blue."""
        self._store(self._classes | {label: self._classes[label]._replace(colour=colour)})

    def set_background(self, label: int | None) -> None:
        """Have the scribbles of a class come out as 0."""
        scribbles, _ = self._workspace.need_pair()
        record_of(scribbles).edits.background = label
        protect(self._workspace.viewer).mark_edited(scribbles)
        self._show()
        self._background_changed()

    def _store(self, classes: dict[int, LabelClass], *, by_user: bool = True) -> None:
        for layer in self._workspace.class_layers():
            style = style_of(classes)
            layer.features = style["features"]
            if classes_of(layer) != classes:
                layer.colormap = style["colormap"]
            if by_user:
                protect(self._workspace.viewer).mark_edited(layer)

    def _name_new_classes(self) -> None:
        classes, layers = self.classes(), self._workspace.class_layers()
        ours = any(map(lineage.is_live, layers))
        if ours and classes and any(classes_of(each) != classes for each in layers):
            self._store(classes, by_user=False)
        self._show()

    def _watch_layers(self) -> None:
        self._watch.close()
        for layer in self._workspace.class_layers():
            for emitter, callback in (
                (layer.events.features, self._show),
                (layer.events.colormap, self._show),
                (layer.events.selected_label, self._on_selected_label),
            ):
                emitter.connect(callback)
                self._watch.callback(emitter.disconnect, callback)
        self._show()

    def _show(self, _: Any = None) -> None:
        self._classes, layers = self.classes(), self._workspace.class_layers()
        self.table.blockSignals(True)
        self.table.setRowCount(len(self._classes))
        for position, (label, (name, colour)) in enumerate(self._classes.items()):
            swatch, text, tick = (self._cell(position, each) for each in range(3))
            swatch.setText(str(label))
            swatch.setData(Qt.ItemDataRole.DecorationRole, QColor(*colour or ()))
            text.setText(name)
            marked = label == self._workspace.background
            tick.setCheckState(Qt.CheckState.Checked if marked else Qt.CheckState.Unchecked)
        self.table.blockSignals(False)
        self.table.setColumnHidden(IS_BACKGROUND, not any(map(lineage.is_live, layers)))
        rows = min(len(self._classes), _ROWS_SHOWN) * _ROW_HEIGHT
        self.table.setFixedHeight(rows + self.table.horizontalHeader().sizeHint().height() + 4)
        self.table.setVisible(bool(self._classes))
        objects = any(map(self._workspace.holds_objects, layers))
        self.add_button.setText("New object" if objects else "Add class")
        self.kind.setCurrentIndex(int(objects))
        self.kind.setEnabled(bool(layers) and not any(map(lineage.is_live, layers)))
        if layers:
            self._highlight(layers[0].selected_label)

    def _cell(self, position: int, place: int) -> Any:
        if self.table.item(position, place) is None:
            item = QTableWidgetItem()
            more = _Flag.NoItemFlags, _Flag.ItemIsEditable, _Flag.ItemIsUserCheckable
            item.setFlags(_Flag.ItemIsEnabled | _Flag.ItemIsSelectable | more[place])
            self.table.setItem(position, place, item)
        return self.table.item(position, place)

    def _highlight(self, label: int) -> None:
        if label in self._classes:
            self.table.selectRow(list(self._classes).index(label))
        else:
            self.table.clearSelection()

    def _on_kind(self) -> None:
        record_of(self._workspace.need_labels()).kind = Kind(self.kind.currentData())
        self._show()

    def _on_selected_label(self, event: Any) -> None:
        label = event.source.selected_label
        self._workspace.attempt(lambda: self.choose(label))()
        self._highlight(label)

    def _on_click(self, position: int, _: int) -> None:
        self._workspace.attempt(lambda: self.choose(list(self._classes)[position]))()

    def _on_double_click(self, position: int, place: int) -> None:
        label, (_, before) = list(self._classes.items())[position]
        if place == LABEL:
            colour = QColorDialog.getColor(QColor(*before or ()), self.table)
            if colour.isValid():
                self.recolour(label, (colour.red(), colour.green(), colour.blue()))

    def _on_item(self, item: QTableWidgetItem) -> None:
        label = list(self._classes)[item.row()]
        if item.column() == NAME:
            self.rename(label, item.text())
        else:
            marked = item.checkState() == Qt.CheckState.Checked
            self._workspace.attempt(lambda: self.set_background(label if marked else None))()


def _unnamed(layer: Labels, label: int) -> LabelClass:
    colours = layer.colormap.model_copy(update={"use_selection": False})
    red, green, blue = (round(255 * float(each)) for each in colours.map(label)[:3])
    return LabelClass(f"Class {label}", (red, green, blue))
