"""The table of classes in Annotate.

The user picks the class to paint with, names it, colours it, or makes it the background.
"""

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
from napari_segscope.widgets.adapters.class_style import (
    classes_of,
    colour_of,
)
from napari_segscope.widgets.adapters.edits import require_fit, take_new_label
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.parts import allow_shrinking, button, column, row
from napari_segscope.widgets.base.paths import ask_to_open
from napari_segscope.widgets.compat.qt import TICK_BOX_STYLE
from napari_segscope.widgets.model import palette
from napari_segscope.widgets.model.annotation_session import holds_objects
from napari_segscope.widgets.model.object_class_tracker import follows_classes

# These are the columns of the table.
LABEL, NAME, IS_BACKGROUND = range(3)
# A row is this many screen pixels high.
_ROW_HEIGHT = 22
# The table scrolls if it has more rows than this.
_ROWS_SHOWN = 6
_Flag = Qt.ItemFlag


class ClassEditor:
    """A table with one row for each class.

    The names are stored in the layers' features and the colours in their colormaps, so both are
    saved with the layers.
    """

    def __init__(self, workspace: Workspace, background_changed: Callable[[], object]) -> None:
        self._workspace = workspace
        self._background_changed = background_changed
        self._session = workspace.session
        self._classes: dict[int, LabelClass] = {}
        # This is true while `choose` sets the selected labels, so that their events are ignored.
        self._is_choosing = False
        self._connections = ExitStack()
        self.table: Any = QTableWidget(0, 3)
        self.table.setHorizontalHeaderLabels(["Label", "Name", "Background"])
        self.table.setToolTip("Click a class to paint with it; double-click a name or a colour.")
        self.table.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        self.table.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        self.table.setEditTriggers(QTableWidget.EditTrigger.DoubleClicked)
        # The keyboard focus stays on the canvas, so that the shortcuts keep working.
        self.table.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.table.setShowGrid(False)
        self.table.setStyleSheet(TICK_BOX_STYLE)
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
        allow_shrinking(self.kind)
        self.kind.activated.connect(workspace.attempt(self._on_kind))
        line: Any = row(self.kind, self.add_button, self.import_button)
        # The list has the longest text, so it gets all the room that the buttons do not need.
        line.layout().setStretchFactor(self.kind, 1)
        self.native = column(self.table, line)

        self.table.cellClicked.connect(self._on_click)
        self.table.cellDoubleClicked.connect(self._on_double_click)
        self.table.itemChanged.connect(self._on_item)
        workspace.dock.listen(workspace.session.layers_changed, self._watch_layers)
        workspace.result_changed.connect(self._name_new_classes)
        workspace.dock.on_close(self._connections.close)
        self._watch_layers()

    def classes(self) -> dict[int, LabelClass]:
        """Return the named classes and the classes of the labels' result, sorted by label."""
        layers = self._session.class_layers
        found = dict[int, LabelClass]()
        # Classified objects may have thousands of labels, so the Classify tool lists their classes.
        layers = [each for each in layers if not follows_classes(each)]
        for layer in reversed(layers):
            found |= classes_of(layer)
        for layer in layers:
            result_labels = getattr(record_of(layer).result, "classes", ())
            for label in sorted(set(result_labels) - {0, *found}):
                found[label] = _default_class(layer, label, found)
        return {label: found[label] for label in sorted(found) if label > 0}

    def add(self) -> None:
        """Add a class for the selected label, or for the next label if that one has a class."""
        has_no_layers = not self._session.class_layers
        layer = self._session.ensure_labels() if has_no_layers else self._session.class_layers[0]
        if holds_objects(layer):
            take_new_label(layer)
        elif not has_no_layers:
            label = layer.selected_label
            if label <= 0 or label in self._classes:
                label = max(self._classes, default=0) + 1
            require_fit(layer, label)
            self._session.store_classes(
                self._classes | {label: _default_class(layer, label, self._classes)}
            )
            self.choose(label)

    def import_descriptions(self, path: Path) -> None:
        """Name and colour the classes as an ITK-SNAP label description file does."""
        described = io.read_label_descriptions(path)
        if not described:
            raise SegscopeError(f"{path.name} describes no label; choose another file.")
        if not self._session.class_layers:
            self._session.ensure_labels()
        if self._session.background in described:
            # ITK-SNAP's background is always 0, so a described label is a structure.
            self._session.study_classes = self._session.study_classes._replace(background=None)
            if self._session.scribbles is not None:
                self.set_background(None)
        self._session.store_classes(self._classes | described)

    def _ask_to_import(self) -> None:
        path = ask_to_open(self.table, "Import label descriptions", "*.label *.txt")
        if path:
            self.import_descriptions(path)

    def choose(self, label: int, skip: Labels | None = None) -> None:
        """Select a class for painting in every layer except `skip`.

        The background class has its own label in the scribbles, and is 0 in the other layers.
        """
        self._is_choosing = True
        try:
            for layer in self._session.class_layers:
                if layer is skip:
                    continue
                require_fit(layer, label)
                is_zero = label == self._session.background and layer is not self._session.scribbles
                layer.selected_label = 0 if is_zero else label
        finally:
            self._is_choosing = False
        self._highlight(label)

    def rename(self, label: int, name: str) -> None:
        """Give a class another name."""
        self._session.store_classes(
            self._classes | {label: self._classes[label]._replace(name=name)}
        )

    def recolour(self, label: int, colour: tuple[int, int, int]) -> None:
        """Set the RGB colour of a class."""
        self._session.store_classes(
            self._classes | {label: self._classes[label]._replace(colour=colour)}
        )

    def set_background(self, label: int | None) -> None:
        """Make one class the background, which is 0 in the labels. None unsets it."""
        self._session.set_background(label)
        scribbles, _ = self._session.ensure_pair()
        self.choose(scribbles.selected_label)
        self._refresh()
        self._background_changed()

    def _name_new_classes(self) -> None:
        """Give a default name and colour to each class that a new result has added."""
        classes = self.classes()
        layers = self._session.class_layers
        is_from_scribbles = any(map(lineage.follows_scribbles, layers))
        if is_from_scribbles and classes and any(classes_of(each) != classes for each in layers):
            self._session.store_classes(classes, is_by_user=False)
        self._refresh()

    def _watch_layers(self) -> None:
        self._connections.close()
        for layer in self._session.class_layers:
            for emitter, callback in (
                (layer.events.features, self._refresh),
                (layer.events.colormap, self._refresh),
                (layer.events.selected_label, self._on_selected_label),
            ):
                emitter.connect(callback)
                self._connections.callback(emitter.disconnect, callback)
        self._refresh()

    def _refresh(self, _: Any = None) -> None:
        self._classes = self.classes()
        layers = self._session.class_layers
        self.table.blockSignals(True)
        self.table.setRowCount(len(self._classes))
        for row_index, (label, (name, colour)) in enumerate(self._classes.items()):
            swatch, text, tick = (
                self._cell(row_index, each) for each in (LABEL, NAME, IS_BACKGROUND)
            )
            swatch.setText(str(label))
            swatch.setData(Qt.ItemDataRole.DecorationRole, QColor(*colour or ()))
            text.setText(name)
            is_background = label == self._session.background
            tick.setCheckState(Qt.CheckState.Checked if is_background else Qt.CheckState.Unchecked)
        self.table.blockSignals(False)
        self.table.setColumnHidden(IS_BACKGROUND, not any(map(lineage.follows_scribbles, layers)))
        rows = min(len(self._classes), _ROWS_SHOWN) * _ROW_HEIGHT
        self.table.setFixedHeight(rows + self.table.horizontalHeader().sizeHint().height() + 4)
        self.table.setVisible(bool(self._classes))
        has_objects = any(map(holds_objects, layers))
        self.add_button.setText("New object" if has_objects else "Add class")
        self.kind.setCurrentIndex(int(has_objects))
        self.kind.setEnabled(bool(layers) and not any(map(lineage.follows_scribbles, layers)))
        if layers:
            self._highlight(self._selected_class(layers[0]))
        self._remember_classes(layers)

    def _remember_classes(self, layers: list[Labels]) -> None:
        """Store the classes in the session, which gives them to the next image."""
        if not layers or not lineage.is_made_for(layers[0], self._session.image):
            # The image has changed before the layers have, and may belong to another study.
            return
        if self._classes and self._session.scribbles in layers:
            self._session.study_classes = palette.ClassSet(self._classes, self._session.background)
        elif self._classes and any(map(lineage.follows_scribbles, layers)):
            self._session.study_classes = self._session.study_classes._replace(
                classes=self._classes
            )

    def _cell(self, row_index: int, column_index: int) -> Any:
        """Return the table's item at a row and a column, and create the item if it is missing."""
        if self.table.item(row_index, column_index) is None:
            item = QTableWidgetItem()
            extra_flags = {
                LABEL: _Flag.NoItemFlags,
                NAME: _Flag.ItemIsEditable,
                IS_BACKGROUND: _Flag.ItemIsUserCheckable,
            }
            item.setFlags(_Flag.ItemIsEnabled | _Flag.ItemIsSelectable | extra_flags[column_index])
            self.table.setItem(row_index, column_index, item)
        return self.table.item(row_index, column_index)

    def _highlight(self, label: int) -> None:
        if label in self._classes:
            self.table.selectRow(list(self._classes).index(label))
        else:
            self.table.clearSelection()

    def _on_kind(self) -> None:
        self._session.set_kind(Kind(self.kind.currentData()))
        self._refresh()

    def _on_selected_label(self, event: Any) -> None:
        if not self._is_choosing:
            layer = event.source
            self._workspace.attempt(lambda: self.choose(self._selected_class(layer), skip=layer))()

    def _selected_class(self, layer: Labels) -> int:
        """Return the class that the layer paints with. Label 0 stands for the background class."""
        background = None if layer is self._session.scribbles else self._session.background
        return int(layer.selected_label or background or 0)

    def _on_click(self, row_index: int, _: int) -> None:
        self._workspace.attempt(lambda: self.choose(list(self._classes)[row_index]))()

    def _on_double_click(self, row_index: int, column_index: int) -> None:
        label, (_, before) = list(self._classes.items())[row_index]
        if column_index == LABEL:
            colour = QColorDialog.getColor(QColor(*before or ()), self.table)
            if colour.isValid():
                self.recolour(label, (colour.red(), colour.green(), colour.blue()))

    def _on_item(self, item: QTableWidgetItem) -> None:
        label = list(self._classes)[item.row()]
        if item.column() == NAME:
            self.rename(label, item.text())
        else:
            is_background = item.checkState() == Qt.CheckState.Checked
            self._workspace.attempt(lambda: self.set_background(label if is_background else None))()


def _default_class(layer: Labels, label: int, others: Mapping[int, LabelClass]) -> LabelClass:
    """Return a class with a default name, for a label that has none.

    In Annotate's own layers the colour comes from the palette. In other layers the label keeps the
    colour that it is shown in.
    """
    default = palette.new_class(label, [each.colour for each in others.values()])
    if default.colour and (lineage.follows_scribbles(layer) or lineage.is_scribbles(layer)):
        return default
    return default._replace(colour=colour_of(layer, label))
