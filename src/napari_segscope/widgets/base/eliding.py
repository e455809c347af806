"""Shorten a drop-down list's text in the middle, since names often differ only at their ends.

Qt cuts off the end of a text that does not fit, and shows no sign of having done so.
"""

import html
from typing import Any

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QComboBox, QStyle, QStyleOptionComboBox, QStylePainter, QToolTip

# The open list is this many pixels wider than its longest text, for its margins and scroll bar.
_LIST_MARGIN = 40


def elide_in_middle(combo: QComboBox) -> None:
    """Shorten the chosen text to fit. The tooltip and the open list show whole texts."""
    _Elider(combo)


def shown_text(combo: QComboBox) -> str:
    """Return the chosen text, shortened in the middle if it does not fit."""
    style: Any = combo.style()
    field = style.subControlRect(
        QStyle.ComplexControl.CC_ComboBox,
        _style_option(combo),
        QStyle.SubControl.SC_ComboBoxEditField,
        combo,
    )
    middle = Qt.TextElideMode.ElideMiddle
    return combo.fontMetrics().elidedText(combo.currentText(), middle, field.width())


def plain_tooltip(text: str) -> str:
    """Return a tooltip that shows a user's text as it is. Qt would read tags in it as markup."""
    return f"<p style='white-space: pre'>{html.escape(text)}</p>"


class _Elider(QObject):
    def __init__(self, combo: QComboBox) -> None:
        super().__init__(combo)
        combo.installEventFilter(self)

    def eventFilter(self, combo: Any, event: Any) -> bool:
        kind = event.type()
        if kind in (QEvent.Type.MouseButtonPress, QEvent.Type.KeyPress):
            _widen_list(combo)
        elif kind == QEvent.Type.Paint and _is_shortened(combo):
            _paint(combo)
            return True
        elif kind == QEvent.Type.ToolTip and _is_shortened(combo):
            tooltip = plain_tooltip(combo.currentText()) + html.escape(combo.toolTip())
            QToolTip.showText(event.globalPos(), tooltip, combo)
            return True
        return False


def _is_shortened(combo: QComboBox) -> bool:
    return not combo.isEditable() and shown_text(combo) != combo.currentText()


def _style_option(combo: QComboBox) -> QStyleOptionComboBox:
    option = QStyleOptionComboBox()
    combo.initStyleOption(option)
    return option


def _paint(combo: QComboBox) -> None:
    option = _style_option(combo)
    option.currentText = shown_text(combo)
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
