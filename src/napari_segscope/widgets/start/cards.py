"""The buttons and button lists of the Start dock."""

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

# Buttons are this many screen pixels apart.
_GAP = 4
_FOCUS_STYLE = (
    "QPushButton { border: 1px solid transparent } QPushButton:focus { border-color: #5aa9e6 }"
)
HIGHLIGHT_STYLE = (
    "QPushButton { background: #0d6eb8; color: white } QPushButton:hover { background: #1a80d0 }"
)


class Card(QPushButton):
    """A large button with a bold title above a line of description."""

    def __init__(
        self, title: str, detail: str, action: Callable[[], object], *, is_highlighted: bool = False
    ) -> None:
        super().__init__()
        self.setAccessibleName(title)
        # This lets Enter press the button while it has the focus.
        self.setAutoDefault(True)
        self.setStyleSheet(_FOCUS_STYLE + HIGHLIGHT_STYLE if is_highlighted else _FOCUS_STYLE)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Preferred)
        self._lines = QVBoxLayout(self)
        self._lines.setContentsMargins(9, 5, 9, 6)
        self._lines.setSpacing(0)
        colour = "color: white" if is_highlighted else ""
        for text, style in ((title, "font-weight: bold;"), (detail, "")):
            line = Note(text)
            line.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
            line.setStyleSheet(f"background: transparent; {style}{colour}")
            self._lines.addWidget(line)
        self.clicked.connect(lambda: action())

    def add_button(self, extra_button: QPushButton) -> None:
        """Add a small button below the text, for another way to start the same job."""
        extra_button.setStyleSheet("QPushButton { border: 1px solid gray; padding: 2px 8px }")
        self._lines.addSpacing(_GAP)
        self._lines.addWidget(extra_button, alignment=Qt.AlignmentFlag.AlignLeft)

    def sizeHint(self) -> QSize:
        """Return the size that the text needs."""
        return self._lines.sizeHint()

    def minimumSizeHint(self) -> QSize:
        """Return the smallest size of the text, which wraps when the card is narrow."""
        return self._lines.minimumSize()


class ButtonList(QWidget):
    """An optional heading followed by buttons that can be replaced, in a given layout."""

    def __init__(self, button_layout: QLayout, heading: str = "") -> None:
        super().__init__()
        self.buttons: dict[str, QPushButton] = {}
        self._button_layout = button_layout
        is_horizontal = isinstance(button_layout, QHBoxLayout)
        outer = QHBoxLayout(self) if is_horizontal else QVBoxLayout(self)
        for layout in (outer, button_layout):
            layout.setContentsMargins(0, 0, 0, 0)
            layout.setSpacing(_GAP)
        outer.setContentsMargins(0, _GAP, 0, 0)
        if heading:
            outer.addWidget(QLabel(heading))
        outer.addLayout(button_layout, 1 if is_horizontal else 0)

    def fill(self, buttons: Iterable[QPushButton]) -> None:
        """Replace the buttons. The list is hidden while it is empty."""
        for each in self.buttons.values():
            self._button_layout.removeWidget(each)
            each.hide()
            each.deleteLater()
        self.buttons = {each.accessibleName() or each.text(): each for each in buttons}
        for each in self.buttons.values():
            self._button_layout.addWidget(each)
            each.show()
        self.setVisible(bool(self.buttons))


def flow_layout() -> QLayout:
    """Return a layout that puts as many buttons in each row as fit."""
    layout = QFlowLayout()
    layout.setHorizontalSpacing(_GAP)
    layout.setVerticalSpacing(_GAP)
    return layout
