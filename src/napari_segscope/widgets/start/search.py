"""The search field and its list, which need no mouse."""

from typing import Any

from psygnal import Signal
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLineEdit, QListWidget, QListWidgetItem

from napari_segscope.widgets.base.parts import Note, column
from napari_segscope.widgets.start.offers import Offer
from napari_segscope.widgets.start.search_index import find

_NOTHING = "No tool fits that. Clear the field and press All to see every one."
_Key = Qt.Key
_MOVES = _Key.Key_Up, _Key.Key_Down, _Key.Key_PageUp, _Key.Key_PageDown


class SearchField(QLineEdit):
    """The arrows go through what it finds, Enter takes that, and Escape clears it."""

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
        """List what fits the text, or put the list away."""
        self.list.clear()
        self.is_open, self.found = is_open, find(self.text()) if is_open else []
        for each in self.found:
            QListWidgetItem(each.title, self.list)
        self.list.setCurrentRow(0)
        self._describe()
        self.results.setVisible(is_open)
        self.toggled.emit()

    def keyPressEvent(self, event: Any) -> None:
        """Steer the list."""
        key = event.key()
        if key in _MOVES and self.is_open:
            self.list.keyPressEvent(event)
        elif key == _Key.Key_Down:
            self.set_open(True)
        elif key in (_Key.Key_Return, _Key.Key_Enter):
            self._choose()
        elif key == _Key.Key_Escape:
            self._put_away()
        else:
            super().keyPressEvent(event)
        event.accept()  # or napari would take it for one of its own

    def _describe(self) -> None:
        self.about.say(self.found[self.list.currentRow()].detail if self.list.count() else _NOTHING)

    def _put_away(self) -> None:
        self.clear()
        self.set_open(False)

    def _choose(self) -> None:
        if self.found:
            offer = self.found[self.list.currentRow()]
            self._put_away()
            self.chosen.emit(offer)
