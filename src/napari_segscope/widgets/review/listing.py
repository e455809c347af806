"""The list of a review's inputs, in the order in which they come, and how far it has got."""

import html
import re
from collections.abc import Mapping

from psygnal import Signal
from qtpy.QtCore import Qt
from qtpy.QtGui import QBrush, QColor
from qtpy.QtWidgets import QProgressBar, QTreeWidget, QTreeWidgetItem

from napari_segscope.study.review import Review
from napari_segscope.study.review.items import Item
from napari_segscope.study.review.session import JUDGED
from napari_segscope.widgets.base.parts import Note, column

_WIDEST_NAME = 180

_COLOURS = {
    "accepted": "#2e9e5b",
    "flagged": "#d9a21b",
    "rejected": "#e0662b",
    "missing": "#e0662b",
    "broken": "#e0662b",
}


class Progress:
    """The count of each verdict, over a thin bar."""

    def __init__(self) -> None:
        self.note, self._bar = Note(), QProgressBar()
        self._bar.setTextVisible(False)
        self._bar.setFixedHeight(6)
        self.native = column(self.note, self._bar)

    def show(self, review: Review) -> None:
        """Tell how a review stands now."""
        self.note.say(review.progress)
        self._bar.setRange(0, len(review.items))
        self._bar.setValue(sum(item.status in JUDGED for item in review.items.values()))


class Listing(QTreeWidget):
    """Each input with its status, and with its note or why it is suspect."""

    chosen = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []
        self._rows: dict[str, QTreeWidgetItem] = {}
        self._reasons: Mapping[str, str] = {}
        self.setHeaderLabels(["Image", "Status", "Note"])
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # the keys stay with the canvas
        self.setMinimumHeight(110)
        for at in (1, 2):  # the last takes what is left
            self.setColumnWidth(at, 65)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.itemClicked.connect(self._on_click)

    def fill(self, items: Mapping[str, Item], reasons: Mapping[str, str]) -> None:
        """List those that have a reason in its order, and the rest by name."""
        self.clear()
        self._reasons = reasons
        by_name = sorted(items, key=_as_people_sort)
        self.names = list(dict.fromkeys([*filter(items.__contains__, reasons), *by_name]))
        self._rows = {name: QTreeWidgetItem([name]) for name in self.names}
        for item in items.values():
            self.mark(item)
        self.addTopLevelItems(list(self._rows.values()))
        self.resizeColumnToContents(0)
        self.setColumnWidth(0, min(self.columnWidth(0) + 8, _WIDEST_NAME))

    def mark(self, item: Item) -> None:
        """Show how an item stands now."""
        row, status = self._rows[item.name], item.status
        row.setText(1, status * (status != "open"))
        row.setForeground(1, QBrush(QColor(_COLOURS.get(status, "gray"))))
        corrected = "corrected" * item.verdict.is_edited
        remarks = item.verdict.note, corrected, item.fault, self._reasons.get(item.name)
        row.setText(2, "; ".join(filter(None, remarks)))
        for at in (0, 2):  # either may be cut short
            row.setToolTip(at, row.text(at) and f"<p>{html.escape(row.text(at))}</p>")

    def point_at(self, name: str) -> None:
        """Highlight an item."""
        self.setCurrentItem(self._rows[name])

    def after(self, name: str | None, step: int = 1) -> list[str]:
        """The names that follow one, or with a `step` of -1 that come before it."""
        names = self.names[::step]
        return names[names.index(name) + 1 :] if name in self._rows else names

    def _on_click(self, row: QTreeWidgetItem) -> None:
        self.chosen.emit(row.text(0))


def _as_people_sort(name: str) -> list[str | int]:
    """With 2 before 10."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]
