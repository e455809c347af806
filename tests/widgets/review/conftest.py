import errno
import os
from contextlib import contextmanager

import pytest
from napari.layers._layer_actions import _duplicate_layer

from napari_segscope.io.autosave import AutosaveStore
from napari_segscope.widgets.adapters.autosave import enable_autosave
from napari_segscope.widgets.base.dock import find_widget
from support.hands import Hands
from tests.study.folders import exported_pairs


class Reviewer(Hands):
    """Waits for the widgets after everything it does."""

    def __init__(self, viewer, dock, qtbot, folder):
        super().__init__(viewer)
        self.dock, self.qtbot = dock, qtbot
        self.images, self.out = folder / "images", folder / "labels"

    def open(self, recipe=None):
        self.widget = self.dock("review")
        self.widget.images.paths, self.widget.folder.paths = [self.images], [self.out]
        self.widget.recipe.paths = [recipe] if recipe else []
        self.widget.run_bar.button.click()
        self.wait()

    def wait(self):
        self.qtbot.wait(5)
        # Both must rest at once, since an edit that Annotate finishes gives Review a save to do.
        self.qtbot.waitUntil(lambda: not (self.widget.busy or self.annotate.busy), timeout=300_000)

    def press(self, key):
        self.key(key)
        self.wait()

    def go_to(self, name):
        self.widget.case_list.chosen.emit(name)
        self.wait()

    def export(self, *, accepted_only=True):
        """The image and the mask of each pair that Export writes, by its name."""
        folder = self.out.with_name(f"set{len(list(self.out.parent.glob('set*')))}")
        exporting = self.widget.export_panel
        exporting.accepted_only.value, exporting.folder.paths = accepted_only, [folder]
        exporting.run_bar.button.click()
        self.wait()
        return exported_pairs(folder)

    def add_new_labels(self):
        """Press napari's button for a new Labels layer."""
        self.viewer.layers.selection.active = self.image
        self.viewer._new_labels()
        return self.viewer.layers.selection.active

    def duplicate(self, layer):
        self.viewer.layers.selection.active = layer
        _duplicate_layer(self.viewer.layers)
        copy = self.viewer.layers[self.viewer.layers.index(layer) + 1]
        self.viewer.layers.selection.active = copy
        return copy

    @property
    def image(self):
        return self.annotate.workspace.image.value

    @property
    def message(self):
        return self.widget.note.text()

    def close(self):
        self.viewer.window.remove_dock_widget(self.widget.native)

    @property
    def annotate(self):
        return find_widget(self.viewer, "annotate")

    @property
    def labels(self):
        return self.annotate.workspace.labels.value

    @property
    def names(self):
        return [layer.name for layer in self.viewer.layers]

    @property
    def rows(self):
        listing = self.widget.case_list
        rows = map(listing.topLevelItem, range(listing.topLevelItemCount()))
        return {row.text(0): (row.text(1), row.text(2)) for row in rows}


@pytest.fixture
def reviewer(viewer, dock, qtbot, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    keeper = enable_autosave(viewer)
    keeper.flush()
    monkeypatch.setattr(keeper, "store", AutosaveStore(tmp_path / "autosave"))
    reviewer = Reviewer(viewer, dock, qtbot, tmp_path)
    reviewer.canvas.setUpdatesEnabled(False)  # drawing without a GPU would take most of the time
    yield reviewer
    reviewer.canvas.setUpdatesEnabled(True)


@pytest.fixture
def full_disk(monkeypatch):
    """Makes every write fail for as long as a block lasts."""

    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    @contextmanager
    def filled():
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fail)
            yield

    return filled
