"""The buttons that Start offers."""

from collections.abc import Callable, Iterable
from typing import Any

from qtpy.QtCore import QSize, Qt
from qtpy.QtWidgets import QPushButton, QSizePolicy, QVBoxLayout, QWidget
from superqt import QFlowLayout

from napari_segscope.widgets.base.parts import Note

_FOCUSED = (
    "QPushButton { border: 1px solid transparent } QPushButton:focus { border-color: #5aa9e6 }"
)
LIKELIEST = (
    "QPushButton { background: #0d6eb8; color: white } QPushButton:hover { background: #1a80d0 }"
)


class Card(QPushButton):
    """A title over a line that says what it gives."""

    def __init__(
        self, title: str, detail: str, action: Callable[[], object], *, is_likeliest: bool = False
    ) -> None:
        super().__init__()
        self.setAccessibleName(title)
        self.setAutoDefault(True)  # so that Enter presses it
        self.setStyleSheet(_FOCUSED + LIKELIEST * is_likeliest)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Preferred)
        self._lines = QVBoxLayout(self)
        self._lines.setContentsMargins(9, 5, 9, 6)
        self._lines.setSpacing(0)
        for text, style in ((title, "font-weight: bold;"), (detail, "")):
            line = Note(text)
            line.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
            line.setStyleSheet(f"background: transparent; {style}" + "color: white" * is_likeliest)
            self._lines.addWidget(line)
        self.clicked.connect(lambda: action())

    def sizeHint(self) -> QSize:
        """That of its lines."""
        return self._lines.sizeHint()


class Shelf(QWidget):
    """Buttons that change: one above the other or, `in_rows`, as many abreast as fit."""

    def __init__(self, heading: str = "", *, in_rows: bool = False) -> None:
        super().__init__()
        self.buttons: dict[str, QPushButton] = {}
        self._places: Any = QFlowLayout() if in_rows else QVBoxLayout()
        if in_rows:
            self._places.setHorizontalSpacing(4)
            self._places.setVerticalSpacing(4)
        else:
            self._places.setSpacing(4)
        self._places.setContentsMargins(0, 0, 0, 0)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 4, 0, 0)
        column.setSpacing(4)
        self.heading = Note(heading)
        column.addWidget(self.heading)
        column.addLayout(self._places)

    def fill(self, buttons: Iterable[QPushButton]) -> None:
        """Show these in place of the last."""
        for each in self.buttons.values():
            self._places.removeWidget(each)
            each.hide()
            each.deleteLater()
        self.buttons = {each.accessibleName() or each.text(): each for each in buttons}
        for each in self.buttons.values():
            self._places.addWidget(each)
            each.show()
        self.setVisible(bool(self.buttons))
