"""The list of a review's images, and the bar that shows the review's progress."""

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


class ReviewProgress:
    """The number of images with each verdict, above a thin progress bar."""

    def __init__(self) -> None:
        self.note = Note()
        self._bar = QProgressBar()
        self._bar.setTextVisible(False)
        self._bar.setFixedHeight(6)
        self.native = column(self.note, self._bar)

    def show(self, review: Review) -> None:
        """Show the current progress of a review."""
        self.note.say(review.progress)
        self._bar.setRange(0, len(review.items))
        self._bar.setValue(sum(item.status in JUDGED for item in review.items.values()))


class CaseList(QTreeWidget):
    """A row for each image, with its status, its note and any warnings."""

    chosen = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self._rows: dict[str, QTreeWidgetItem] = {}
        self.setHeaderLabels(["Image", "Status", "Note", "By"])
        # The column of reviewers is shown next to the statuses. It stays hidden until a verdict has
        # a name.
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
        """Return the minimum size, so that the list takes only the room that the table leaves."""
        return self.minimumSize()

    def fill(self, session: ReviewSession) -> None:
        """List a session's images in the session's order."""
        self.clear()
        self.setColumnHidden(_REVIEWER, True)
        self._rows = {name: QTreeWidgetItem([name]) for name in session.names}
        for name in session.names:
            self.mark(session, name)
        self.addTopLevelItems(list(self._rows.values()))
        self.point_at(session.at)

    def mark(self, session: ReviewSession, name: str) -> None:
        """Update the row of one image."""
        row = self._rows.get(name)
        item = session.review.items.get(name)
        if row is None or item is None:
            return
        row.setText(_STATUS, "" if item.status == "open" else item.status)
        row.setForeground(_STATUS, QBrush(QColor(_COLOURS.get(item.status, "gray"))))
        remarks = [*_remarks(item), session.suspicions.get(name)]
        row.setText(_NOTE, "; ".join(remark for remark in remarks if remark))
        reviewer = item.verdict.reviewer
        row.setText(_REVIEWER, reviewer)
        if reviewer:
            # The column cuts a long name short, so the tooltip shows all of it.
            row.setToolTip(_REVIEWER, f"<p>{html.escape(reviewer)}</p>")
        if reviewer and self.isColumnHidden(_REVIEWER):
            self.setColumnHidden(_REVIEWER, False)
            self.setColumnWidth(_REVIEWER, _SHORT_COLUMN_WIDTH)

    def point_at(self, name: str | None) -> None:
        """Scroll to an image's row and highlight it."""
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
