"""Wrap the text of tables and lists, so that names and notes are readable in a narrow dock."""

import re
from typing import Any

from qtpy.QtCore import QRect, QSize, Qt
from qtpy.QtGui import QPalette
from qtpy.QtWidgets import QStyle, QStyledItemDelegate, QStyleOptionViewItem

_ZERO_WIDTH_SPACE = "\N{ZERO WIDTH SPACE}"
# File names have no spaces. They may break after a separator, or after 16 other characters.
_BREAK_AFTER = re.compile(r"[_-]|[^\s_-]{16}")
# A note is indented by this many pixels on the left, which shows the row that it belongs to.
_NOTE_INDENT = 14
# A note has this many pixels of space on its right and below it.
_NOTE_MARGIN = 4
# A row with a note is this many pixels higher, which sets it apart from its neighbours.
_ROW_GAP = 6
# A note is drawn with this opacity, so that the rows themselves stand out.
_NOTE_OPACITY = 0.8
_NOTE_FLAGS = Qt.TextFlag.TextWordWrap


def unbreakable_parts(text: str) -> list[str]:
    """Return the pieces of a text that always stay on one line."""
    return _breakable(text).replace(_ZERO_WIDTH_SPACE, " ").split()


def _breakable(text: str) -> str:
    return _BREAK_AFTER.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text)


class WrappingDelegate(QStyledItemDelegate):
    """The delegate wraps each cell's text, and draws a row's note under the whole row.

    A column beside the others would leave a note only a few letters. The view must hide the
    `note_column`, and must lay its rows out again when its width changes.
    """

    def __init__(self, view: Any, note_column: int | None = None) -> None:
        super().__init__(view)
        self.note_column = note_column
        view.setWordWrap(True)
        view.setItemDelegate(self)

    def displayText(self, value: Any, locale: Any) -> str:
        """Return a cell's text with the places marked at which a line may break."""
        return _breakable(super().displayText(value, locale))

    def sizeHint(self, option: Any, index: Any) -> QSize:
        """Return the cell's width on one line, and its height when wrapped, with the row's note."""
        view: Any = self.parent()
        sized = QStyleOptionViewItem(option)
        sized.rect = QRect()
        width = super().sizeHint(sized, index).width()
        sized.rect = QRect(0, 0, view.columnWidth(index.column()), 1)
        height = super().sizeHint(sized, index).height()
        note_height = self._note_size(index).height()
        if note_height:
            height += _ROW_GAP + note_height
        return QSize(width, height)

    def paint(self, painter: Any, option: Any, index: Any) -> None:
        """Draw a cell, and the piece of the row's note that lies under that cell."""
        note_size = self._note_size(index)
        cell = QStyleOptionViewItem(option)
        cell.rect = option.rect.adjusted(0, 0, 0, -note_size.height())
        super().paint(painter, cell, index)
        if note_size.isEmpty():
            return
        below = QStyleOptionViewItem(option)
        below.rect = option.rect.adjusted(0, cell.rect.height(), 0, 0)
        view: Any = self.parent()
        view.style().drawPrimitive(
            QStyle.PrimitiveElement.PE_PanelItemViewItem, below, painter, view
        )
        is_selected = option.state & QStyle.StateFlag.State_Selected
        role = QPalette.ColorRole.HighlightedText if is_selected else QPalette.ColorRole.Text
        painter.save()
        painter.setClipRect(below.rect)
        painter.setPen(option.palette.color(role))
        painter.setOpacity(_NOTE_OPACITY)
        place = QRect(_NOTE_INDENT, below.rect.top(), note_size.width(), note_size.height())
        painter.drawText(place, _NOTE_FLAGS, self._note(index))
        painter.restore()

    def _note(self, index: Any) -> str:
        if self.note_column is None:
            return ""
        return _breakable(index.siblingAtColumn(self.note_column).data() or "")

    def _note_size(self, index: Any) -> QSize:
        """Return the space that the row's note takes, which is empty if it has no note."""
        note = self._note(index)
        if not note:
            return QSize(0, 0)
        view: Any = self.parent()
        width = max(view.viewport().width() - _NOTE_INDENT - _NOTE_MARGIN, 1)
        bounds = view.fontMetrics().boundingRect(QRect(0, 0, width, 0), _NOTE_FLAGS, note)
        return QSize(width, bounds.height() + _NOTE_MARGIN)
