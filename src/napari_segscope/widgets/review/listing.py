"""The list of a review's inputs, in the order in which they come, and how far it has got."""

import html

from psygnal import Signal
from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QBrush, QColor
from qtpy.QtWidgets import QHeaderView, QProgressBar, QTreeWidget, QTreeWidgetItem

from napari_segscope.study.batch.naming import new_file_name
from napari_segscope.study.batch.state import PROBLEMS
from napari_segscope.study.batch.verdicts import JUDGED
from napari_segscope.study.review import Review
from napari_segscope.study.review.items import Item
from napari_segscope.widgets.base.parts import Note, column
from napari_segscope.widgets.base.wrapping import WrappingDelegate
from napari_segscope.widgets.model.review_session import ReviewSession

# The columns of statuses and of reviewers are each this many pixels wide.
_SHORT_COLUMN_WIDTH = 70
_NAME, _STATUS, _NOTE, _REVIEWER = range(4)
_COLOURS = {
    "accepted": "#2e9e5b",
    "flagged": "#d9a21b",
    **dict.fromkeys(("rejected", *PROBLEMS), "#e0662b"),
}


class Progress:
    """The count of each verdict, over a thin bar."""

    def __init__(self) -> None:
        self.note = Note()
        self._bar = QProgressBar()
        self._bar.setTextVisible(False)
        self._bar.setFixedHeight(6)
        self.native = column(self.note, self._bar)

    def show(self, review: Review) -> None:
        """Tell how a review stands now."""
        self.note.say(review.progress)
        self._bar.setRange(0, len(review.items))
        self._bar.setValue(sum(item.status in JUDGED for item in review.items.values()))


class Listing(QTreeWidget):
    """Each input with its status, and with its note, its warnings or why it is suspect."""

    chosen = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self._rows: dict[str, QTreeWidgetItem] = {}
        self.setHeaderLabels(["Image", "Status", "Note", "By"])
        # The reviewer stands beside the status, and takes room only once somebody is named.
        header = self.header()
        assert header is not None
        header.moveSection(_REVIEWER, _NOTE)
        self.setRootIsDecorated(False)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setMinimumHeight(110)
        WrappingDelegate(self, note_column=_NOTE)
        self.hideColumn(_NOTE)
        # Scrolling by pixels would make Qt measure every row, and not only those in view.
        self.setVerticalScrollMode(QTreeWidget.ScrollMode.ScrollPerItem)
        header.setStretchLastSection(False)
        header.setSectionResizeMode(_NAME, QHeaderView.ResizeMode.Stretch)
        header.resizeSection(_STATUS, _SHORT_COLUMN_WIDTH)
        header.sectionResized.connect(self._wrap_again)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.itemClicked.connect(self._on_click)

    def sizeHint(self) -> QSize:
        """Its least size, so that it takes only spare room and never squeezes the table."""
        return self.minimumSize()

    def fill(self, session: ReviewSession) -> None:
        """List a session's inputs in its order."""
        self.clear()
        self.setColumnHidden(_REVIEWER, True)
        self._rows = {name: QTreeWidgetItem([name]) for name in session.names}
        for name in session.names:
            self.mark(session, name)
        self.addTopLevelItems(list(self._rows.values()))
        self.point_at(session.at)

    def mark(self, session: ReviewSession, name: str) -> None:
        """Show how an input stands now."""
        row = self._rows.get(name)
        item = session.review.items.get(name)
        if row is None or item is None:
            return
        row.setText(_STATUS, "" if item.status == "open" else item.status)
        row.setForeground(_STATUS, QBrush(QColor(_COLOURS.get(item.status, "gray"))))
        row.setText(_NOTE, "; ".join(filter(None, [*_remarks(item), session.suspicions.get(name)])))
        reviewer = item.verdict.reviewer
        row.setText(_REVIEWER, reviewer)
        if reviewer:
            # A single long word is cut short.
            row.setToolTip(_REVIEWER, f"<p>{html.escape(reviewer)}</p>")
        if reviewer and self.isColumnHidden(_REVIEWER):
            self.setColumnHidden(_REVIEWER, False)
            self.setColumnWidth(_REVIEWER, _SHORT_COLUMN_WIDTH)

    def point_at(self, name: str | None) -> None:
        """Highlight an input."""
        if name in self._rows:
            # Without scrolling first, Qt would measure every row on the way to a distant one.
            self.scrollToItem(self._rows[name])
            self.setCurrentItem(self._rows[name])

    def _wrap_again(self, *_: object) -> None:
        self.scheduleDelayedItemsLayout()

    def _on_click(self, row: QTreeWidgetItem) -> None:
        self.chosen.emit(row.text(_NAME))


def _remarks(item: Item) -> list[str]:
    remarks = [item.verdict.note]
    if item.verdict.is_edited:
        remarks.append("corrected")
    file = new_file_name(item.name, item.source)
    if file:
        remarks.append(f"now {file}")
    return [*remarks, *item.warnings]
