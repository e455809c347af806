"""What every dock widget has: its catalog row, the viewer, a scrolling column and a clean end."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from magicgui.widgets import Container
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFrame, QScrollArea, QSizePolicy, QVBoxLayout, QWidget

from napari_segscope import catalog
from napari_segscope.widgets import docks
from napari_segscope.widgets.adapters.autosave import protect
from napari_segscope.widgets.base.canvas import CanvasWatch
from napari_segscope.widgets.base.lifetime import Lifetime
from napari_segscope.widgets.base.parts import Note, native
from napari_segscope.widgets.base.worker import RunBar

PLUGIN = "napari-segscope"

W = TypeVar("W")


class DockWidget(Container):  # type: ignore[type-arg]
    """The base of all our widgets. `docks` makes a subclass with `entry` set for each row."""

    entry: Any

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(labels=False)
        # napari's proxy wraps every layer anew, which breaks identity and is slow per event.
        self.viewer = inspect.unwrap(napari_viewer)
        self.autosave = protect(self.viewer)
        self._closing = ExitStack()
        body = QWidget()
        self._column = QVBoxLayout(body)
        self._column.setContentsMargins(6, 4, 6, 4)
        self._column.setSpacing(6)
        self._column.addStretch(1)
        self.scroller = QScrollArea()
        self.scroller.setWidget(body)
        self.scroller.setWidgetResizable(True)
        self.scroller.setFrameShape(QFrame.Shape.NoFrame)
        self.scroller.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.scroller.setMinimumWidth(330)
        self.margins = (0, 0, 0, 0)
        self.native.layout().addWidget(self.scroller)
        self.native.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        Lifetime(self.native, self._closing.close)
        CanvasWatch(self.native, self.viewer)

    def add(self, widget: W, stretch: int = 0) -> W:
        """Put a Qt or magicgui widget at the end of the column."""
        self._column.insertWidget(self._column.count() - 1, native(widget), stretch)
        return widget

    def add_run_bar(self, text: str, action: Callable[[], object]) -> RunBar:
        """Add a Run button for `action`, whose errors show under it and whose job ends with us."""
        bar = self.add(RunBar(text))

        def run() -> None:
            with reporting(bar.note):
                action()

        bar.button.clicked.connect(run)
        self.on_close(bar.worker.cancel)
        bar.resample_button.clicked.connect(lambda: self._offer_resample(bar.note.error))
        return bar

    def _offer_resample(self, error: Any) -> None:
        form = open_widget(self.viewer, "resample").form
        for field, name in zip(("image", "like"), error.names, strict=True):
            if name in self.viewer.layers:
                form[field].value = self.viewer.layers[name]

    def listen(self, emitter: Any, callback: Callable[[], object]) -> None:
        """Call `callback` at each napari event, until this widget is closed."""

        def relay(_: Any) -> None:
            callback()

        emitter.connect(relay)
        self.on_close(lambda: emitter.disconnect(relay))

    def on_close(self, action: Callable[[], object]) -> None:
        """Call `action` when the dock is removed or its window is destroyed."""

        def close() -> None:
            with suppress(RuntimeError):  # Qt may have deleted the parts already
                action()

        self._closing.callback(close)


@contextmanager
def reporting(note: Note) -> Iterator[None]:
    """Show any error of the block as a sentence in `note`."""
    try:
        yield
    except Exception as error:
        note.explain(error)


def _title(name: str) -> str:
    """As the menus name a dock; add_plugin_dock_widget differs, and would open a second copy."""
    return f"{catalog.entry(name).title} (Segscope)"


def find_widget(viewer: Any, name: str) -> Any:
    """The widget of a catalog row, if it is open."""
    window = getattr(viewer, "window", None)
    return window and window.dock_widgets.get(_title(name))


def open_widget(viewer: Any, name: str, *, tabify: bool = True) -> Any:
    """Bring up the widget of a catalog row, as a tab beside the other docks, and return it."""
    widget = find_widget(viewer, name)
    if widget is None:
        widget = getattr(docks, name)(viewer)
        viewer.window.add_dock_widget(widget, name=_title(name), area="right", tabify=tabify)
    dock = widget.native.parentWidget()
    dock.show()
    dock.raise_()
    return widget


def share_height(*widgets: DockWidget) -> None:
    """Give docks that lie one above the other the same height."""
    frames: list[Any] = [each.native.parentWidget() for each in widgets]
    window = frames[0].parentWidget()
    heights = [window.height() // len(frames)] * len(frames)
    window.resizeDocks(frames, heights, Qt.Orientation.Vertical)
