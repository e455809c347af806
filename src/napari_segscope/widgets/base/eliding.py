"""Shorten a drop-down list's text with an ellipsis, and show it whole on request.

Qt cuts off the end of a text that does not fit, and shows no sign of having done so.
"""

import html
from typing import Any

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QComboBox, QStyle, QStyleOptionComboBox, QStylePainter, QToolTip

# The open list is this many pixels wider than its longest text, for its margins and scroll bar.
_LIST_MARGIN = 40


def elide(combo: QComboBox, mode: Qt.TextElideMode) -> None:
    """Shorten the chosen text to fit. The tooltip and the open list show whole texts."""
    _Elider(combo, mode)


def plain_tooltip(text: str) -> str:
    """Return a tooltip that shows a user's text as it is. Qt would read tags in it as markup."""
    return f"<p style='white-space: pre'>{html.escape(text)}</p>"


class _Elider(QObject):
    def __init__(self, combo: QComboBox, mode: Qt.TextElideMode) -> None:
        super().__init__(combo)
        self._mode = mode
        combo.installEventFilter(self)

    def eventFilter(self, combo: Any, event: Any) -> bool:
        kind = event.type()
        if kind in (QEvent.Type.MouseButtonPress, QEvent.Type.KeyPress):
            _widen_list(combo)
        if kind not in (QEvent.Type.Paint, QEvent.Type.ToolTip) or combo.isEditable():
            return False
        shown = _shortened_text(combo, self._mode)
        if shown == combo.currentText():
            return False
        if kind == QEvent.Type.Paint:
            _paint(combo, shown)
        else:
            tooltip = plain_tooltip(combo.currentText()) + html.escape(combo.toolTip())
            QToolTip.showText(event.globalPos(), tooltip, combo)
        return True


def _shortened_text(combo: QComboBox, mode: Qt.TextElideMode) -> str:
    style: Any = combo.style()
    field = style.subControlRect(
        QStyle.ComplexControl.CC_ComboBox,
        _style_option(combo),
        QStyle.SubControl.SC_ComboBoxEditField,
        combo,
    )
    return combo.fontMetrics().elidedText(combo.currentText(), mode, field.width())


def _style_option(combo: QComboBox) -> QStyleOptionComboBox:
    option = QStyleOptionComboBox()
    combo.initStyleOption(option)
    return option


def _paint(combo: QComboBox, text: str) -> None:
    option = _style_option(combo)
    option.currentText = text
    painter = QStylePainter(combo)
    painter.drawComplexControl(QStyle.ComplexControl.CC_ComboBox, option)
    painter.drawControl(QStyle.ControlElement.CE_ComboBoxLabel, option)
    painter.end()


def _widen_list(combo: Any) -> None:
    """Make room in the open list for its longest text, as far as the window's width allows."""
    metrics = combo.fontMetrics()
    widths = (metrics.horizontalAdvance(combo.itemText(row)) for row in range(combo.count()))
    wanted = max(widths, default=0) + _LIST_MARGIN
    combo.view().setMinimumWidth(min(wanted, combo.window().width()))
