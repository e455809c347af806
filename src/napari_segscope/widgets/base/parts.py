"""Provide the small controls and layouts that many widgets are made of."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from psygnal import Signal
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QComboBox,
    QHBoxLayout,
    QLabel,
    QListWidget,
    QListWidgetItem,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QToolButton,
    QVBoxLayout,
    QWidget,
)

from napari_segscope.core.text import error_message
from napari_segscope.widgets.base.eliding import elide
from napari_segscope.widgets.base.lifetime import single_shot

# Qt is given this many milliseconds to lay a widget out before the dock scrolls to it.
LAYOUT_MS = 50
_WARNING_STYLE = "border-left: 3px solid #e0662b; padding-left: 4px"


class Note(QLabel):
    """A note is a wrapping line of plain text, never markup. It is hidden while it is empty."""

    changed = Signal()

    def __init__(self, text: str = "") -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setWordWrap(True)
        # A long file name must not widen the dock.
        self.setMinimumWidth(1)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.is_warning = False
        self.error: Exception | None = None
        """This is the error that the note shows, if it shows one."""
        self.setText(text)
        if not text:
            self.hide()

    def say(self, text: str) -> None:
        """Show ordinary text."""
        self._show(text, warning=False)

    def warn(self, text: str) -> None:
        """Show an error, marked in a colour that reads in both themes."""
        self._show(text, warning=True)

    def explain(self, error: Exception) -> None:
        """Show an error as a sentence."""
        self._show(error_message(error), warning=True, error=error)

    def _show(self, text: str, *, warning: bool, error: Exception | None = None) -> None:
        # The traceback is dropped, because its frames would keep images in memory.
        self.error = error and error.with_traceback(None)
        if warning != self.is_warning:
            self.is_warning = warning
            self.setStyleSheet(_WARNING_STYLE if warning else "")
        self.setText(text)
        self.setVisible(bool(text))
        self.changed.emit()


class CollapsibleSection(QWidget):
    """The section shows its content only while its heading is opened."""

    def __init__(self, title: str, *content: Any) -> None:
        super().__init__()
        self._title = title
        self.heading = QToolButton()
        self.heading.setCheckable(True)
        self.heading.setStyleSheet("border: none; background: transparent; padding: 2px 0")
        self.body = column(*content)
        _fill(QVBoxLayout(self), (self.heading, self.body))
        self.heading.toggled.connect(self.set_open)
        self._scroll_timer = single_shot(self, self._scroll_into_view, LAYOUT_MS)
        self.heading.clicked.connect(lambda: self._scroll_timer.start())
        self.set_open(False)

    def set_open(self, is_open: bool) -> None:
        """Show or hide what is under the heading."""
        self.heading.setChecked(is_open)
        self.heading.setText(f"{'▾' if is_open else '▸'} {self._title}")
        self.body.setVisible(is_open)

    def _scroll_into_view(self) -> None:
        """Show as much of the section as fits, or a click at the dock's end would seem to fail."""
        scroller = self.parentWidget()
        while scroller is not None and not isinstance(scroller, QScrollArea):
            scroller = scroller.parentWidget()
        if scroller is not None:
            scroller.ensureWidgetVisible(self, 0, 0)
            scroller.ensureWidgetVisible(self.heading, 0, 0)


class CheckList(QListWidget):
    """The list shows titles with check boxes. Each title stands for a name."""

    def __init__(self, titles: Mapping[str, str], ticked: Collection[str] = ()) -> None:
        super().__init__()
        self._items = {name: QListWidgetItem(title, self) for name, title in titles.items()}
        self.setSelectionMode(QListWidget.SelectionMode.NoSelection)
        self.setFixedHeight(140)
        self.ticked = list(ticked)

    @property
    def ticked(self) -> list[str]:
        """Return the names that are ticked."""
        checked = Qt.CheckState.Checked
        return [name for name, item in self._items.items() if item.checkState() == checked]

    @ticked.setter
    def ticked(self, names: list[str]) -> None:
        for name, item in self._items.items():
            item.setCheckState(Qt.CheckState.Checked if name in names else Qt.CheckState.Unchecked)


def native(widget: Any) -> QWidget:
    """Return the Qt widget of a magicgui or Qt widget."""
    found: QWidget = getattr(widget, "native", widget)
    return found


def _fill(layout: QHBoxLayout | QVBoxLayout, widgets: tuple[Any, ...]) -> None:
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for widget in widgets:
        layout.addWidget(native(widget))


def row(*widgets: Any) -> QWidget:
    """Return a widget that holds these widgets side by side."""
    box = QWidget()
    _fill(QHBoxLayout(box), widgets)
    return box


def column(*widgets: Any) -> QWidget:
    """Return a widget that holds these widgets one above the other."""
    box = QWidget()
    _fill(QVBoxLayout(box), widgets)
    return box


def button(text: str, action: Callable[[], object], tooltip: str = "") -> QPushButton:
    """Return a push button that calls `action` with no arguments."""
    push_button = QPushButton(text)
    push_button.setToolTip(tooltip)
    push_button.clicked.connect(lambda: action())
    return push_button


def allow_shrinking(widget: Any, *, lists_names: bool = False) -> None:
    """Keep a field's content, such as a long layer name, from widening the dock.

    A drop-down list that `lists_names` shortens them in the middle, because the names of layers
    often differ only at their ends.
    """
    field = native(widget)
    field.setMinimumWidth(60)
    field.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    if isinstance(field, QComboBox):
        mode = Qt.TextElideMode.ElideMiddle if lists_names else Qt.TextElideMode.ElideRight
        elide(field, mode)
