"""Random reviews, which lose nothing painted and export as accepted only what was seen at a Y."""

import numpy as np
import pytest
import tifffile
from napari.layers import Labels

from napari_segscope import catalog, io
from napari_segscope.study.batch import Batch
from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.base.dock import open_widget
from tests.study.folders import discs, pictures

ACTIONS = {
    "accept": 4,
    "paint": 3,
    "go_somewhere": 3,
    "reject_or_flag": 1,
    "undo": 1,
    "paint_a_new_layer": 1,
    "paint_a_duplicate": 1,
    "delete_a_layer": 1,
    "hide_or_show_a_layer": 1,
    "run_a_method": 1,
    "scribble_and_accept_at_once": 1,
    "refine_and_accept_at_once": 1,
    "overwrite_an_image": 1,
    "delete_an_image_and_renumber": 1,
    "run_another_batch": 1,
    "paint_and_accept_on_a_full_disk": 1,
    "open_again": 1,
}
"""Each with how often a session takes it."""


class Session:
    """It knows the window only as a person does: by its layers, its list and its exports."""

    def __init__(self, reviewer, full_disk, seed):
        self.user, self.viewer, self.full_disk = reviewer, reviewer.viewer, full_disk
        self.random = np.random.default_rng(seed)
        self.seen = {}
        """For the bytes of an image, the only labels that may be exported with it as accepted."""
        self.accepted_layers = []
        self.marks = {}
        """Where each label was painted. No other stroke or method gives that label."""
        self.undoable = []
        self.n_images = 5
        pictures(reviewer.images, self.n_images)
        Batch(io.Recipe("objects"), reviewer.images, reviewer.out).run()
        self.others = [open_widget(self.viewer, name) for name in ("threshold", "refine")]
        self.method, self.refine = self.others
        self.refine.step.value = catalog.operation("expand")
        reviewer.open()

    def any_of(self, options):
        return options[self.random.integers(len(options))] if options else None

    @property
    def layers(self):
        stack = (each for each in self.viewer.layers if isinstance(each, Labels))
        return [
            each for each in stack if not (lineage.is_scribbles(each) or record_of(each).is_overlay)
        ]

    @property
    def image_key(self):
        return self.user.image.data.tobytes()

    def settle(self):
        def is_running():
            return any(each.run_bar.worker.busy for each in self.others)

        self.user.qtbot.waitUntil(lambda: not is_running(), timeout=300_000)
        for _ in range(2):
            self.user.wait()

    def edit(self, layer, change):
        """A change by hand to the labels that were accepted is a part of what was accepted."""
        is_the_labels = layer.name.endswith("_labels") or layer in self.accepted_layers
        was_seen = is_the_labels and np.array_equal(self.seen.get(self.image_key), layer.data)
        change()
        if was_seen:
            self.seen[self.image_key] = layer.data.copy()

    def mark(self, layer):
        label = 100 + len(self.marks)
        self.marks[label] = pixel = 47, label - 100
        self.edit(layer, lambda: layer.data_setitem(tuple(np.c_[list(pixel)]), label))
        self.undoable = [(layer, label)]

    def press_accept(self, *, is_work_pending=False):
        key = self.image_key
        shown = [each for each in self.layers if each.visible]
        shown = [each for each in shown if each.data.any()] or shown
        is_clear = shown and all(np.array_equal(each.data, shown[0].data) for each in shown)
        on_screen = shown[0].data.copy() if is_clear else None
        self.user.key("y")
        was_refused = self.user.widget.note.is_warning and "accepted" in self.user.message
        self.settle()
        if is_clear and not is_work_pending and not was_refused:
            self.seen[key] = on_screen
            self.accepted_layers = shown[:1]

    def accept(self):
        self.press_accept()

    def paint(self):
        if layer := self.any_of(self.layers):
            self.viewer.layers.selection.active = layer
            self.mark(layer)

    def undo(self):
        for layer, label in self.undoable:
            if layer in self.viewer.layers:
                self.edit(layer, layer.undo)
                self.marks[label] = None
        self.undoable = []

    def go_somewhere(self):
        rows = self.user.rows.items()
        self.user.go_to(self.any_of([name for name, row in rows if row[0] != "missing"]))

    def reject_or_flag(self):
        self.user.key(self.any_of("rt"))

    def paint_a_new_layer(self):
        self.mark(self.user.add_new_labels())

    def paint_a_duplicate(self):
        if layer := self.any_of(self.layers):
            copy = self.user.duplicate(layer)
            self.settle()
            self.mark(copy)

    def delete_a_layer(self):
        if layer := self.any_of(self.layers):
            self.viewer.layers.remove(layer)

    def hide_or_show_a_layer(self):
        if layer := self.any_of(self.layers):
            layer.visible = not layer.visible

    def run_a_method(self):
        self.method.form["image"].value = self.user.image
        self.method.run()

    def scribble_and_accept_at_once(self):
        annotate = self.user.annotate
        if annotate.toolbox.current is not annotate.scribble:
            self.user.press("q")
        strokes = annotate.workspace.scribbles.value
        strokes.paint((12, 12 + self.random.integers(-3, 4)), 2)
        strokes.paint((40, 50 + self.random.integers(10)), 1)
        self.undoable = []
        self.press_accept(is_work_pending=True)

    def refine_and_accept_at_once(self):
        if layer := self.any_of([each for each in self.layers if each.data.any()]):
            self.refine.layer.value = layer
            self.undoable = []

            def refine():
                self.refine.run()
                self.press_accept(is_work_pending=True)

            self.edit(layer, refine)

    def overwrite_an_image(self):
        self.n_images += 1
        path = self.any_of(sorted(self.user.images.iterdir()))
        tifffile.imwrite(path, discs(self.n_images)[0])

    def delete_an_image_and_renumber(self):
        paths = sorted(self.user.images.iterdir())
        if len(paths) > 3:
            at = self.random.integers(len(paths) - 1)
            for earlier, later in zip(paths[at:], paths[at + 1 :], strict=False):
                later.replace(earlier)

    def run_another_batch(self):
        recipe = io.Recipe("kmeans", {"n_classes": int(self.random.integers(2, 5))})
        Batch(recipe, self.user.images, self.user.out).run()

    def paint_and_accept_on_a_full_disk(self):
        layer = next((each for each in self.layers if each.name.endswith("_labels")), None)
        if layer is not None:
            with self.full_disk():
                self.mark(layer)
                self.user.press("y")
                assert layer in self.viewer.layers
            self.user.export()

    def open_again(self):
        self.user.open()

    def check_export(self):
        for name, (image, mask) in self.user.export().items():
            assert image.tobytes() in self.seen, f"Nobody accepted the image of {name}."
            np.testing.assert_array_equal(mask, self.seen[image.tobytes()], name)

    def check_that_nothing_is_lost(self):
        autosave = self.user.widget.autosave
        self.user.close()
        autosave.flush()
        kept = [tifffile.imread(path) for path in self.user.out.rglob("*.tif")]
        kept += [np.load(path)["labels"] for path in autosave.store.folder.glob("*.npz")]
        for label, pixel in self.marks.items():
            assert pixel is None or any(each[pixel] == label for each in kept), label


@pytest.mark.parametrize("seed", range(4))
def test_a_review_loses_nothing_and_accepts_only_what_was_seen(reviewer, full_disk, seed):
    session = Session(reviewer, full_disk, seed)
    actions = np.repeat(list(ACTIONS), list(ACTIONS.values()))
    for action in ["accept", "accept", "go_somewhere", *session.random.permutation(actions)]:
        print(action)
        if reviewer.image is None:
            session.go_somewhere()
        if reviewer.image is not None:
            getattr(session, action)()
        session.settle()
        session.check_export()
    session.check_that_nothing_is_lost()
