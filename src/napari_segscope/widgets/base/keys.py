"""Bind a dock's keys, which work anywhere in the window except in a text field."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

from qtpy import QtWidgets
from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import QApplication, QWidget

from napari_segscope.widgets.compat.no_qt import bound_key

_KEY_EVENTS = QEvent.Type.KeyPress, QEvent.Type.KeyRelease
# Qt and napari have different names for these keys.
_QT_NAMES = {"PageUp": "PgUp", "PageDown": "PgDown"}


def once_per_press(action: Callable[[], object]) -> Callable[[Any], Iterator[None]]:
    """Return `action` as a key binding that does not repeat while the key is held down."""

    def binding(_: Any) -> Iterator[None]:
        action()
        yield

    return binding


def is_mouse_up() -> bool:
    """Return whether no mouse button is down. A change of layer in mid-stroke loses its undo."""
    return QApplication.mouseButtons() == Qt.MouseButton.NoButton


class DockKeys(QObject):
    """The object binds keys on the viewer, and forwards them from lists that would swallow them."""

    def __init__(self, dock: QWidget, viewer: Any) -> None:
        super().__init__(dock)
        self._dock = dock
        self._viewer = viewer
        self._bindings = ExitStack()
        self._keys: set[str] = set()
        self._lists: weakref.WeakSet[QWidget] = weakref.WeakSet()
        application: Any = QApplication.instance()
        application.focusChanged.connect(self._on_focus)

    def bind(self, key: str, binding: Callable[[Any], object]) -> None:
        """Bind a key until `unbind`."""
        self._bindings.enter_context(bound_key(self._viewer, key, binding))
        self._keys.add(_QT_NAMES.get(key, key))
        self._on_focus(None, QApplication.focusWidget())

    def unbind(self) -> None:
        """Restore the earlier bindings of all the keys."""
        self._bindings.close()
        self._keys.clear()

    def eventFilter(self, watched: Any, event: Any) -> bool:
        """Hand one of our keys to napari's window, which looks it up as it does for the canvas."""
        if event.type() not in _KEY_EVENTS or event.modifiers() != Qt.KeyboardModifier.NoModifier:
            return False
        if QKeySequence(event.key()).toString() not in self._keys or _takes_text(watched):
            return False
        is_in_popup = QApplication.activePopupWidget() or isinstance(
            watched.window(), QtWidgets.QDialog
        )
        window = _main_window_of(self._dock)
        if is_in_popup or window is watched or window is not _main_window_of(watched):
            return False
        if event.type() == QEvent.Type.KeyPress:
            window.keyPressEvent(event)
        else:
            window.keyReleaseEvent(event)
        return True

    def _on_focus(self, _: QWidget | None, focused: QWidget | None) -> None:
        # A filter on the whole application would slow down every event.
        is_canvas = isinstance(focused, QtWidgets.QOpenGLWidget)  # type: ignore[attr-defined]
        if self._keys and focused is not None and not is_canvas:
            focused.installEventFilter(self)
            is_list = isinstance(focused, QtWidgets.QComboBox) and not focused.isEditable()
            if is_list and focused not in self._lists:
                # After a choice the list loses the focus, so that napari's keys do not choose
                # further items.
                self._lists.add(focused)
                focused.textActivated.connect(self._on_chosen)  # type: ignore[attr-defined]

    def _on_chosen(self) -> None:
        box: Any = self.sender()
        if self._keys:
            box.clearFocus()


def _takes_text(widget: QWidget) -> bool:
    if isinstance(widget, QtWidgets.QComboBox):
        return widget.isEditable()
    fields = (
        QtWidgets.QLineEdit,
        QtWidgets.QAbstractSpinBox,
        QtWidgets.QTextEdit,
        QtWidgets.QPlainTextEdit,
    )
    return isinstance(widget, (*fields, QtWidgets.QKeySequenceEdit))


def _main_window_of(widget: QWidget) -> QWidget:
    """Return the top parent of a widget. Even a floating dock has napari's window as its parent."""
    parent = widget.parentWidget()
    return widget if parent is None else _main_window_of(parent)
