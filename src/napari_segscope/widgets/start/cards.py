"""The buttons that Start offers."""

from collections.abc import Callable, Iterable

from qtpy.QtCore import QSize, Qt
from qtpy.QtWidgets import (
    QHBoxLayout,
    QLabel,
    QLayout,
    QPushButton,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)
from superqt import QFlowLayout

from napari_segscope.widgets.base.parts import Note

_GAP = 4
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

    def add_button(self, other_way: QPushButton) -> None:
        """Show a small button under the lines, for another way to do the same."""
        other_way.setStyleSheet("QPushButton { border: 1px solid gray; padding: 2px 8px }")
        self._lines.addSpacing(_GAP)
        self._lines.addWidget(other_way, alignment=Qt.AlignmentFlag.AlignLeft)

    def sizeHint(self) -> QSize:
        """That of its lines."""
        return self._lines.sizeHint()

    def minimumSizeHint(self) -> QSize:
        """Its height follows its width."""
        return self._lines.minimumSize()


class ButtonList(QWidget):
    """Buttons that change, after a heading, in a layout of the caller's choice."""

    def __init__(self, places: QLayout, heading: str = "") -> None:
        super().__init__()
        self.buttons: dict[str, QPushButton] = {}
        self._places = places
        is_line = isinstance(places, QHBoxLayout)
        outer = QHBoxLayout(self) if is_line else QVBoxLayout(self)
        for layout in (outer, places):
            layout.setContentsMargins(0, 0, 0, 0)
            layout.setSpacing(_GAP)
        outer.setContentsMargins(0, _GAP, 0, 0)
        if heading:
            outer.addWidget(QLabel(heading))
        outer.addLayout(places, is_line)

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


def in_rows() -> QLayout:
    """A layout with as many abreast as fit."""
    layout = QFlowLayout()
    layout.setHorizontalSpacing(_GAP)
    layout.setVerticalSpacing(_GAP)
    return layout
