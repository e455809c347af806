"""Provide a matplotlib plot that follows napari's theme."""

from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
from matplotlib.figure import Figure
from napari.utils.theme import get_theme
from psygnal import Signal
from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_segscope.widgets.base.dock import DockWidget

_FOREGROUND_SETTINGS = (
    "text.color",
    "axes.labelcolor",
    "axes.edgecolor",
    "xtick.color",
    "ytick.color",
    "grid.color",
)


class _Canvas(FigureCanvasQTAgg):
    def wheelEvent(self, event: Any) -> None:
        # The event is passed on, so that the dock scrolls.
        event.ignore()


class Plot(QWidget):
    """A plot has one set of axes, and is hidden until something is drawn."""

    clicked = Signal(float, float)
    """This signal carries the x and y of a click, in the data's units."""

    def __init__(self, dock: DockWidget, height: int = 170) -> None:
        super().__init__()
        self._viewer = dock.viewer
        self._paint: Callable[[Axes], object] | None = None
        self.figure = Figure(layout="constrained")
        self.canvas: Any = _Canvas(self.figure)  # type: ignore[no-untyped-call]
        self.canvas.setFixedHeight(height)
        self.canvas.mpl_connect("button_press_event", self._on_click)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.addWidget(self.canvas)
        dock.listen(dock.viewer.events.theme, self._redraw)
        self.hide()

    def draw(self, paint: Callable[[Axes], object] | None) -> None:
        """Call `paint` with new axes, now and at each change of theme. None hides the plot."""
        self._paint = paint
        self.setVisible(paint is not None)
        self._redraw()

    def _redraw(self) -> None:
        if self._paint is None:
            return
        theme = get_theme(self._viewer.theme)
        foreground = theme.text.as_hex()
        background = theme.background.as_hex()
        style: Any = dict.fromkeys(_FOREGROUND_SETTINGS, foreground) | {
            "axes.facecolor": background,
            "axes.spines.right": False,
            "axes.spines.top": False,
            "font.size": 8,
            "legend.frameon": False,
            # A "$" in a class name must not start a formula.
            "text.parse_math": False,
        }
        with matplotlib.rc_context(style):
            self.figure.clear()
            self.figure.set_facecolor(background)
            axes = self.figure.add_subplot()
            axes.tick_params(colors=foreground, labelsize=8)
            self._paint(axes)
            self.canvas.draw()

    def _on_click(self, event: Any) -> None:
        if event.xdata is not None:
            self.clicked.emit(float(event.xdata), float(event.ydata))
