"""The list of classes: pick one to paint with, name it, colour it, or make it the background."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from napari.layers import Labels
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QColorDialog, QComboBox, QHeaderView, QTableWidget, QTableWidgetItem

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind, LabelClass
from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.autosave import protect
from napari_segscope.widgets.adapters.class_style import (
    classes_of,
    colormap_of,
    colour_of,
    features_of,
    recoloured,
    set_colours,
)
from napari_segscope.widgets.adapters.edits import require_fit
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.annotate import palette
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.parts import button, column, row
from napari_segscope.widgets.base.paths import ask_to_open
from napari_segscope.widgets.edits import take_new_label

LABEL, NAME, IS_BACKGROUND = range(3)
_ROW_HEIGHT, _ROWS_SHOWN = 22, 6
_Flag = Qt.ItemFlag
# napari's themes leave those of a table black, and these colours show in both.
_TICK_BOXES = """
QTableView::indicator { width: 11px; height: 11px; border: 2px solid #8a929c; border-radius: 3px }
QTableView::indicator:checked { background: #2f9bf4; border-color: #c4e2fc }
"""


class ClassEditor:
    """Names live in the layers' features and colours in their colormaps, so they save with them."""

    def __init__(self, workspace: Workspace, background_changed: Callable[[], object]) -> None:
        self._workspace, self._background_changed = workspace, background_changed
        self._classes: dict[int, LabelClass] = {}
        self._choosing = False
        self._watch = ExitStack()
        self.table: Any = QTableWidget(0, 3)
        self.table.setHorizontalHeaderLabels(["Label", "Name", "Background"])
        self.table.setToolTip("Click a class to paint with it; double-click a name or a colour.")
        self.table.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        self.table.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        self.table.setEditTriggers(QTableWidget.EditTrigger.DoubleClicked)
        self.table.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # the shortcuts must keep working
        self.table.setShowGrid(False)
        self.table.setStyleSheet(_TICK_BOXES)
        rows: Any = self.table.verticalHeader()
        rows.hide()
        rows.setDefaultSectionSize(_ROW_HEIGHT)
        header: Any = self.table.horizontalHeader()
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(NAME, QHeaderView.ResizeMode.Stretch)
        self.add_button = button("Add class", workspace.attempt(self.add))
        self.add_button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        hint = "Take names and colours from an ITK-SNAP label description file."
        self.import_button = button("Import…", workspace.attempt(self._ask_to_import), hint)
        self.import_button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.kind: Any = QComboBox()
        for kind in (Kind.CLASSES, Kind.OBJECTS):
            self.kind.addItem(f"Labels are {kind}", kind.value)
        self.kind.setToolTip("A class may lie in many places. Each object has a label of its own.")
        self.kind.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.kind.activated.connect(workspace.attempt(self._on_kind))
        self.native = column(self.table, row(self.kind, self.add_button, self.import_button))

        self.table.cellClicked.connect(self._on_click)
        self.table.cellDoubleClicked.connect(self._on_double_click)
        self.table.itemChanged.connect(self._on_item)
        workspace.layers_changed.connect(self._watch_layers)
        workspace.result_changed.connect(self._name_new_classes)
        workspace.dock.on_close(self._watch.close)
        self._watch_layers()

    def classes(self) -> dict[int, LabelClass]:
        """The named classes, and those of the result behind the labels, by rising label."""
        layers, found = self._workspace.class_layers(), dict[int, LabelClass]()
        for layer in reversed(layers):
            found |= classes_of(layer)
        for layer in layers:
            for label in sorted(set(getattr(record_of(layer).result, "classes", ())) - {0, *found}):
                found[label] = _unnamed(layer, label, found)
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
            store_classes(
                self._workspace, self._classes | {label: _unnamed(layer, label, self._classes)}
            )
            self.choose(label)

    def import_descriptions(self, path: Path) -> None:
        """Name and colour the classes as an ITK-SNAP label description file does."""
        described = io.read_label_descriptions(path)
        if not described:
            raise SegscopeError(f"{path.name} describes no label; choose another file.")
        workspace = self._workspace
        if not workspace.class_layers():
            workspace.need_labels()
        if workspace.background in described:  # ITK-SNAP's background is 0, so this is a structure
            workspace.carried = workspace.carried._replace(background=None)
            if workspace.scribbles.value is not None:
                self.set_background(None)
        store_classes(workspace, self._classes | described)

    def _ask_to_import(self) -> None:
        if path := ask_to_open(self.table, "Import label descriptions", "*.label *.txt"):
            self.import_descriptions(path)

    def choose(self, label: int, but: Labels | None = None) -> None:
        """Paint with a class. In the labels, the background is painted as the 0 that it is."""
        workspace, self._choosing = self._workspace, True
        try:
            for layer in (each for each in workspace.class_layers() if each is not but):
                require_fit(layer, label)
                is_zero = label == workspace.background and layer is not workspace.scribbles.value
                layer.selected_label = 0 if is_zero else label
        finally:
            self._choosing = False
        self._highlight(label)

    def rename(self, label: int, name: str) -> None:
        """Give a class another name."""
        store_classes(
            self._workspace, self._classes | {label: self._classes[label]._replace(name=name)}
        )

    def recolour(self, label: int, colour: tuple[int, int, int]) -> None:
        """Give a class another red, green and blue."""
        store_classes(
            self._workspace, self._classes | {label: self._classes[label]._replace(colour=colour)}
        )

    def set_background(self, label: int | None) -> None:
        """Have the scribbles of a class come out as 0."""
        scribbles, _ = self._workspace.need_pair()
        record_of(scribbles).edits.background = label
        protect(self._workspace.viewer).mark_edited(scribbles)
        self.choose(scribbles.selected_label)
        self._show()
        self._background_changed()

    def _name_new_classes(self) -> None:
        classes, layers = self.classes(), self._workspace.class_layers()
        ours = any(map(lineage.is_live, layers))
        if ours and classes and any(classes_of(each) != classes for each in layers):
            store_classes(self._workspace, classes, by_user=False)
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
            self._highlight(self._class_in_hand(layers[0]))
        if not layers or not lineage.is_for(layers[0], self._workspace.image.value):
            return  # the image has changed before the layers, perhaps to another study's
        if self._classes and self._workspace.scribbles.value in layers:
            self._workspace.carried = palette.ClassSet(self._classes, self._workspace.background)
        elif self._classes and any(map(lineage.is_live, layers)):
            self._workspace.carried = self._workspace.carried._replace(classes=self._classes)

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
        if not self._choosing:
            layer = event.source
            self._workspace.attempt(lambda: self.choose(self._class_in_hand(layer), but=layer))()

    def _class_in_hand(self, layer: Labels) -> int:
        background = (
            None if layer is self._workspace.scribbles.value else self._workspace.background
        )
        return int(layer.selected_label or background or 0)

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


def store_classes(
    workspace: Workspace, classes: Mapping[int, LabelClass], *, by_user: bool = True
) -> None:
    """Give the chosen layers these names and colours."""
    for layer in workspace.class_layers():
        layer.features = features_of({label: each.name for label, each in classes.items()})
        if classes_of(layer) != classes:
            set_colours(layer, colormap_of(recoloured(layer) | dict(classes)))
        if by_user:
            protect(workspace.viewer).mark_edited(layer)


def _unnamed(layer: Labels, label: int, others: Mapping[int, LabelClass]) -> LabelClass:
    """In Annotate's own layers with a colour of the palette; elsewhere as it is shown already."""
    made = palette.new_class(label, [each.colour for each in others.values()])
    if made.colour and (lineage.is_live(layer) or lineage.is_scribbles(layer)):
        return made
    return made._replace(colour=colour_of(layer, label))
