import gc

import napari
import pytest
from npe2 import PluginManager

from napari_segscope.widgets.base.dock import open_widget


@pytest.fixture(scope="session", autouse=True)
def _plugins():
    """A window finds the plugins, but some tests have only a `ViewerModel`."""
    PluginManager.instance().discover()


@pytest.fixture(scope="session")
def _window(qapp, tmp_path_factory):
    """One real window for all tests, since each costs seconds to make."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        viewer = napari.Viewer(show=False)
        viewer.show()
        viewer.window.resize(1200, 800)
        yield viewer
        gc.unfreeze()
        viewer.close()


def remove_docks(viewer):
    for widget in list(viewer.window.dock_widgets.values()):
        viewer.window.remove_dock_widget(getattr(widget, "native", widget))


@pytest.fixture
def viewer(_window, qtbot):
    """An empty viewer in a real window."""
    # napari collects garbage for each layer that is removed, which took half of these tests' time.
    # The collector passes over frozen objects.
    gc.collect()
    gc.freeze()
    # A test that asks for no window may still have opened a scan's dock in this one.
    remove_docks(_window)
    yield _window
    remove_docks(_window)
    _window.layers.clear()
    _window.dims.ndisplay = 2
    _window.dims.order = tuple(range(_window.dims.ndim))
    qtbot.wait(1)


@pytest.fixture
def dock(viewer):
    """Opens the widget of a catalog name from the installed manifest."""
    return lambda name: open_widget(viewer, name)


@pytest.fixture
def run(qtbot):
    """Presses a widget's Run, waits for the outcome and returns the message under the button."""

    def press(widget, fails=False):
        bar = widget.run_bar
        bar.button.click()
        qtbot.waitUntil(lambda: not bar.worker.busy, timeout=300_000)
        assert bar.note.is_warning == fails, bar.note.text()
        return bar.note.text()

    return press
