"""The widgets that are open inside Start, which are called steps.

One step is visible. The others keep their state, and their jobs keep running.
"""

from functools import partial
from typing import Any

from psygnal import Signal
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QMenu, QPushButton, QSplitter, QVBoxLayout, QWidget

from napari_segscope.widgets import key_names
from napari_segscope.widgets.base.dock import DockWidget, dock_title, docked_widgets, stands_alone
from napari_segscope.widgets.base.parts import allow_shrinking, button, row
from napari_segscope.widgets.base.worker import RunBar

_BACK_TOOLTIP = f"Next steps and search ({key_names.FIND}). This step stays open."


class OpenSteps(QWidget):
    """A header with a back button and a menu of the open steps, above the visible step."""

    # This signal is emitted when another step is shown, or when a step's job has ended.
    changed = Signal()

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._viewer = viewer
        self.widgets: dict[str, DockWidget] = {}
        self.current: str | None = None
        self.back = button("◂ Start", partial(self.show_step, None), _BACK_TOOLTIP)
        self.chooser = QPushButton()
        self.chooser.setToolTip("The steps that are open")
        self.chooser.setStyleSheet("font-weight: bold")
        self.menu = QMenu(self.chooser)
        self.menu.aboutToShow.connect(self._fill_menu)
        self.chooser.setMenu(self.menu)
        allow_shrinking(self.chooser)
        self.close_button = button("✕", self._close_current, "Close this step, and stop its work.")
        self.close_button.setFixedWidth(26)
        header: Any = row(self.back, self.chooser, self.close_button)
        header.layout().setStretch(1, 1)
        header.layout().setContentsMargins(6, 2, 6, 0)
        self._splitter = QSplitter(Qt.Orientation.Vertical)
        self._splitter.setChildrenCollapsible(False)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(2)
        column.addWidget(header)
        column.addWidget(self._splitter, 1)
        self.hide()

    def add(self, widget: DockWidget) -> None:
        """Add a widget as a step, without showing it."""
        self.widgets[widget.entry.name] = widget
        self._splitter.addWidget(widget.native)
        for part in widget.offered_by_start:
            part.hide()
        widget.native.hide()
        for bar in widget.native.findChildren(RunBar):
            bar.worker.stopped.connect(self.changed.emit)

    def gather(self) -> list[str]:
        """Move in the widgets that were docked from napari's menu, and return their names."""
        names = []
        for title, widget in docked_widgets(self._viewer).items():
            name = widget.entry.name
            dock = widget.native.parentWidget()
            if title == dock_title(name) and not (stands_alone(widget.entry) or dock.isFloating()):
                if name not in self.widgets:
                    self.add(widget)
                self._viewer.window.remove_dock_widget(dock)
                names.append(name)
        self.changed.emit()
        return names

    def show_step(self, name: str | None) -> None:
        """Show an open step. None hides all steps."""
        self.current = name
        self.arrange()

    def arrange(self) -> None:
        """Show the current step, above the step that it is used together with, if any."""
        upper = self.widgets.get(self.current or "")
        lower = None if upper is None else self.widgets.get(upper.below or "")
        shown = [each.native for each in (upper, lower) if each is not None]
        visible = {each.native for each in self.widgets.values() if not each.native.isHidden()}
        if set(shown) != visible:
            for each in self.widgets.values():
                each.native.setVisible(each.native in shown)
                if shown and each.native not in shown:
                    each.step_aside()
            for index, part in enumerate(shown):
                self._splitter.insertWidget(index, part)
            self._splitter.setSizes([self._splitter.height()] * self._splitter.count())
        if upper is not None:
            self.chooser.setText(upper.entry.title)
        self.setVisible(upper is not None)
        self.changed.emit()

    def close_step(self, name: str) -> None:
        """Close a step, in the same way as closing its own dock would."""
        self.widgets.pop(name).native.setParent(None)
        self.show_step(None if name == self.current else self.current)

    def titles(self) -> dict[str, str]:
        """Return the title of each open step, marked if the step is running."""
        titles = {}
        for name, widget in self.widgets.items():
            title = widget.entry.title
            titles[name] = f"{title} (running)" if _is_busy(widget) else title
        return titles

    def _close_current(self) -> None:
        if self.current is not None:
            self.close_step(self.current)

    def _fill_menu(self) -> None:
        self.menu.clear()
        for name, title in self.titles().items():
            self.menu.addAction(title, partial(self.show_step, name))


def _is_busy(widget: DockWidget) -> bool:
    return any(bar.worker.busy for bar in widget.native.findChildren(RunBar))
