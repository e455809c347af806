"""Provide the base class of every dock, and functions that open and find docks."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from magicgui.widgets import Container
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QDockWidget,
    QFrame,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from napari_segscope import catalog
from napari_segscope.warm_up import warm_up
from napari_segscope.widgets import docks
from napari_segscope.widgets.adapters.autosave import enable_autosave
from napari_segscope.widgets.base.class_polling import start_class_polling
from napari_segscope.widgets.base.lifetime import Lifetime, single_shot
from napari_segscope.widgets.base.parts import LAYOUT_MS, Note, native
from napari_segscope.widgets.base.region_labels import watch_for_region_labels
from napari_segscope.widgets.base.worker import RunBar
from napari_segscope.widgets.compat.no_qt import unwrapped
from napari_segscope.widgets.compat.qt import guard_canvas, keep_tab_titles_whole
from napari_segscope.widgets.model.pending_work import pending_work

PLUGIN = "napari-segscope"

W = TypeVar("W")


class DockWidget(Container):  # type: ignore[type-arg]
    """The is the base class of all our docks. It shows a scrolling column of widgets.

    The module `docks` makes a subclass for each catalog entry, with `entry` set.
    """

    entry: Any

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(labels=False)
        self.viewer = unwrapped(napari_viewer)
        warm_up(self.entry.name)
        self.autosave = enable_autosave(self.viewer)
        start_class_polling(self.viewer)
        watch_for_region_labels(self.viewer)
        self.pickers: dict[str, Any] = {}
        """These are the layer fields by their role, such as "image", "labels" or "truth"."""
        self.below: str | None = None
        """This is the name of the catalog entry whose widget Start shows under this one."""
        self.offered_by_start: list[QWidget] = []
        """These buttons are hidden inside Start, because they would repeat Start's next steps."""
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
        guard_canvas(self.native, self.viewer)
        single_shot(self.native, self._after_docking).start()

    def _after_docking(self) -> None:
        """Move into Start if Start is open, and keep the titles of napari's dock tabs readable."""
        start = find_widget(self.viewer, "start")
        if start is not None and self.entry.name in start.steps.gather():
            open_widget(self.viewer, self.entry.name)
        keep_tab_titles_whole(self.native)

    def choose_layers(self, **layers: Any) -> None:
        """Choose layers by their roles. A role that this dock has no field for is ignored."""
        for role, layer in layers.items():
            if layer is not None and role in self.pickers and layer in self.pickers[role].choices:
                self.pickers[role].value = layer

    def step_aside(self) -> None:
        """React to being replaced by another step in Start. Subclasses may override this."""

    def take_keyboard(self) -> None:
        """Let Enter press the Run button, if there is one."""
        for bar in self.native.findChildren(RunBar):
            if bar.button.isVisible():
                bar.button.setFocus()
                return

    def scroll_to(self, part: QWidget) -> None:
        """Scroll a child widget into view, once Qt has laid it out."""
        single_shot(part, lambda: self.scroller.ensureWidgetVisible(part, 0, 0), LAYOUT_MS).start()

    def add(self, widget: W, stretch: int = 0) -> W:
        """Put a Qt or magicgui widget at the end of the column."""
        self._column.insertWidget(self._column.count() - 1, native(widget), stretch)
        return widget

    def add_run_bar(self, text: str, action: Callable[[], object]) -> RunBar:
        """Add a Run button for `action`. Errors show under it, and closing the dock cancels it."""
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
        """Call `callback` at each napari event or signal, until this widget is closed."""

        def relay(_: Any = None) -> None:
            callback()

        emitter.connect(relay)
        self.on_close(lambda: emitter.disconnect(relay))

    def keep_open(self, context: AbstractContextManager[W]) -> W:
        """Enter a context manager, and exit it when this widget is closed."""
        exit_stack = ExitStack()
        self.on_close(exit_stack.close)
        return exit_stack.enter_context(context)

    def changes_labels(self, title: str, is_busy: Callable[[], bool]) -> None:
        """Keep Review from accepting any labels while `is_busy` returns true."""
        self.keep_open(pending_work(self.viewer).listing(title, is_busy))

    def on_close(self, action: Callable[[], object]) -> None:
        """Call `action` when the dock is removed or its window is destroyed."""

        def close() -> None:
            # Qt raises RuntimeError if it has deleted the child widgets already.
            with suppress(RuntimeError):
                action()

        self._closing.callback(close)


@contextmanager
def reporting(note: Note) -> Iterator[None]:
    """Show any error from the `with` block as a sentence in `note`."""
    try:
        yield
    except Exception as error:
        note.explain(error)


def dock_title(name: str) -> str:
    """Return a dock's title as napari's menus give it. Another title would open a second copy."""
    return f"{catalog.entry(name).title} (Segscope)"


def stands_alone(entry: catalog.Entry) -> bool:
    """Return whether an entry's widget keeps a dock of its own while Start is open."""
    return isinstance(entry, catalog.Panel) and entry.stands_alone


def docked_widgets(viewer: Any) -> dict[str, DockWidget]:
    """Return our widgets that have a dock of their own, by the dock's title."""
    window = getattr(viewer, "window", None)
    docked = {} if window is None else window.dock_widgets
    return {title: widget for title, widget in docked.items() if isinstance(widget, DockWidget)}


def find_widget(viewer: Any, name: str) -> Any:
    """Return the open widget of a catalog entry, in Start or in its own dock, or else None."""
    docked: dict[str, Any] = {
        widget.entry.name: widget for widget in docked_widgets(viewer).values()
    }
    if "start" in docked:
        docked.update(docked["start"].steps.widgets)
    return docked.get(name)


def open_widget(viewer: Any, name: str, *, tabify: bool = True) -> Any:
    """Show the widget of a catalog entry, and return it.

    The widget opens inside Start or, while Start is closed, as a tab beside the other docks.
    """
    widget = find_widget(viewer, name)
    start = find_widget(viewer, "start")
    is_step = start is not None and not stands_alone(catalog.entry(name))
    if widget is None:
        widget = getattr(docks, name)(viewer)
        if is_step:
            start.steps.add(widget)
        else:
            viewer.window.add_dock_widget(widget, name=dock_title(name), tabify=tabify)
    if is_step and name in start.steps.widgets:
        start.steps.show_step(name)
    dock = _dock_of(widget)
    dock.show()
    dock.raise_()
    return widget


def open_below(upper: DockWidget, name: str) -> None:
    """Keep an entry's widget in view below another widget, since the two are used together."""
    viewer = upper.viewer
    start = find_widget(upper.viewer, "start")
    lower = find_widget(viewer, name)
    upper.below = name
    if start is not None and upper.entry.name in start.steps.widgets:
        if lower is None:
            start.steps.add(getattr(docks, name)(viewer))
        start.steps.arrange()
    elif lower is None:
        lower = open_widget(viewer, name, tabify=False)
        frames = [_dock_of(upper), _dock_of(lower)]
        window = frames[0].parentWidget()
        window.resizeDocks(frames, [window.height() // 2] * 2, Qt.Orientation.Vertical)


def _dock_of(widget: DockWidget) -> Any:
    frame = widget.native
    while not isinstance(frame, QDockWidget):
        frame = frame.parentWidget()
    return frame
