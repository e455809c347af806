"""The search field of Start and its list of results, which work from the keyboard."""

from typing import Any

from psygnal import Signal
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLineEdit, QListWidget, QListWidgetItem

from napari_segscope.widgets.base.parts import Note, column
from napari_segscope.widgets.start.offers import Offer
from napari_segscope.widgets.start.search_index import find

_NO_MATCH_MESSAGE = "No tool fits that. Clear the field and press All to see every one."
_Key = Qt.Key
_NAVIGATION_KEYS = _Key.Key_Up, _Key.Key_Down, _Key.Key_PageUp, _Key.Key_PageDown


class SearchField(QLineEdit):
    """A field that lists the matching tools as the user types.

    The arrow keys move through the list, Enter opens the selected tool, and Escape clears the
    field.
    """

    chosen = Signal(Offer)
    toggled = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setPlaceholderText("Find a tool: Otsu, skull strip, Dice…")
        self.setClearButtonEnabled(True)
        self.setStyleSheet("QLineEdit { padding: 4px }")
        self.found: list[Offer] = []
        self.is_open = False
        self.list = QListWidget()
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.list.setStyleSheet(
            "QListWidget::item { padding: 3px 4px }"
            "QListWidget::item:selected { background: #0d6eb8; color: white }"
        )
        self.about = Note()
        self.about.setMinimumHeight(3 * self.fontMetrics().lineSpacing())
        self.results = column(self.about, self.list)
        self.results.hide()
        self.textChanged.connect(lambda text: self.set_open(bool(text.strip())))
        self.list.itemClicked.connect(lambda _: self._choose())
        self.list.currentRowChanged.connect(lambda _: self._describe())
        self.list.setMouseTracking(True)
        self.list.itemEntered.connect(self.list.setCurrentItem)

    def set_open(self, is_open: bool) -> None:
        """Show the tools that match the text, or hide the list."""
        self.list.clear()
        self.is_open = is_open
        self.found = find(self.text()) if is_open else []
        for each in self.found:
            QListWidgetItem(each.title, self.list)
        self.list.setCurrentRow(0)
        self._describe()
        self.results.setVisible(is_open)
        self.toggled.emit()

    def keyPressEvent(self, event: Any) -> None:
        """Handle the keys that control the list."""
        key = event.key()
        if key in _NAVIGATION_KEYS and self.is_open:
            self.list.keyPressEvent(event)
        elif key == _Key.Key_Down:
            self.set_open(True)
        elif key in (_Key.Key_Return, _Key.Key_Enter):
            self._choose()
        elif key == _Key.Key_Escape:
            self._clear_and_close()
        else:
            super().keyPressEvent(event)
        # napari would otherwise treat the key as one of its own shortcuts.
        event.accept()

    def _describe(self) -> None:
        self.about.say(
            self.found[self.list.currentRow()].detail if self.list.count() else _NO_MATCH_MESSAGE
        )

    def _clear_and_close(self) -> None:
        self.clear()
        self.set_open(False)

    def _choose(self) -> None:
        if self.found:
            offer = self.found[self.list.currentRow()]
            self._clear_and_close()
            self.chosen.emit(offer)
