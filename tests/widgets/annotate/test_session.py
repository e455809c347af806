"""Random annotation sessions, in which no painted pixel is lost and no shown number is stale."""

from dataclasses import dataclass, field

import numpy as np
import pytest

from napari_segscope import io
from napari_segscope.io.autosave import AutosaveStore
from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.autosave import enable_autosave
from napari_segscope.widgets.base.dock import PLUGIN, open_widget
from tests.annotation.scenes import twins

STEPS = 30


@dataclass
class Painting:
    """A person's strokes on one layer, each as {pixel: label}, and how many can be undone."""

    strokes: list = field(default_factory=list)
    undoable: int = 0
    saved: tuple = (None, None)
    """The last file that it was saved as, and the strokes in that."""

    @property
    def file(self):
        return self.saved[0] if self.saved[1] == self.strokes else None

    def is_in(self, data):
        pixels = {at: label for stroke in self.strokes for at, label in stroke.items()}
        return all(data[at] == label for at, label in pixels.items())


class Session:
    def __init__(self, user, folder, monkeypatch, seed):
        self.user, self.viewer, self.folder = user, user.viewer, folder
        self.monkeypatch, self.random = monkeypatch, np.random.default_rng(seed)
        self.images, self.paintings = {"twins": twins()[0]}, {}
        self.kmeans, self.dice = (open_widget(self.viewer, name) for name in ("kmeans", "dice"))
        user.widget.sizes.set_open(True)
        self.start_autosaving()

    def start_autosaving(self):
        keeper = enable_autosave(self.viewer)
        keeper.flush()
        keeper.store.close()
        self.monkeypatch.setattr(keeper, "store", AutosaveStore(self.folder / "autosave"))

    def any_of(self, options):
        return options[self.random.integers(len(options))] if options else None

    def stroke_on(self, layer):
        before, painting = layer.data.copy(), self.paintings.setdefault(layer, Painting())
        at, layer.brush_size = tuple(self.random.integers(0, layer.data.shape)), 5
        layer.paint(at, int(before[at]) % 3 + 1)
        painting.strokes.append(
            {tuple(p): layer.data[*p] for p in np.argwhere(layer.data != before)}
        )
        painting.undoable += 1

    def scribble(self):
        widget = self.user.widget
        if widget.toolbox.current is not widget.scribble:
            widget.toolbox.switch(widget.scribble)
            self.settle()
        image = widget.workspace.image.value
        others = {e: e.data.copy() for e in self.labels() if not lineage.is_made_for(e, image)}
        self.stroke_on(self.viewer.layers.selection.active)
        self.settle()
        assert all(np.array_equal(layer.data, before) for layer, before in others.items())

    def paint(self):
        if layer := self.any_of([each for each in self.labels() if not lineage.is_scribbles(each)]):
            self.viewer.layers.selection.active = layer
            self.stroke_on(layer)

    def undo(self):
        if layer := self.any_of([layer for layer, each in self.paintings.items() if each.undoable]):
            layer.undo()
            painting = self.paintings[layer]
            painting.strokes.pop()
            painting.undoable -= 1

    def run(self):
        self.kmeans.form["image"].value = self.user.widget.workspace.image.value
        self.kmeans.form["n_classes"].value = int(self.random.integers(2, 5))
        self.kmeans.run()

    def score(self):
        if labels := self.labels():
            for name in ("labels", "truth"):
                self.dice.form[name].value = self.any_of(labels)
            self.dice.scores.pairing.choose(False)
            self.dice.run()

    def open_another_image(self):
        if len(self.images) < 3:
            name = f"image{len(self.images)}"
            self.images[name] = np.roll(twins()[0], 9 * len(self.images), axis=1)
            self.viewer.add_image(self.images[name], name=name)

    def save(self):
        if layer := self.any_of(list(self.paintings)):
            path = self.folder / f"{len(list(self.folder.glob('*.tif')))}.tif"
            layer.save(str(path), plugin=PLUGIN)
            self.paintings[layer].saved = path, list(self.paintings[layer].strokes)
            assert self.paintings[layer].is_in(io.read(path).data)

    def reopen(self):
        if layer := self.any_of([layer for layer, each in self.paintings.items() if each.file]):
            self.viewer.layers.remove(layer)
            self.open_saved(self.paintings.pop(layer))

    def open_saved(self, painting):
        [layer] = self.viewer.open(painting.file, plugin=PLUGIN)
        self.paintings[layer], painting.undoable = painting, 0

    def restore(self):
        """Close everything unsaved, as a crash does, and get it back."""
        lost, self.paintings = {layer.name: each for layer, each in self.paintings.items()}, {}
        self.viewer.layers.clear()
        self.start_autosaving()
        for name, image in self.images.items():
            self.viewer.add_image(image, name=name)
        offer = self.user.widget.restore_offer
        offer.list_sessions()
        while offer.sessions.count():
            offer.restore_button.click()
        for name, painting in lost.items():
            if painting.file:
                self.open_saved(painting)
            else:
                self.paintings[self.viewer.layers[name]], painting.undoable = painting, 0

    def labels(self):
        return list(self.dice.form["labels"].choices)

    def settle(self):
        def is_busy():
            running = self.kmeans.run_bar.worker.busy or self.dice.run_bar.worker.busy
            return (
                running
                or self.kmeans.table.busy
                or self.dice.scores.watch.busy
                or self.user.widget.busy
            )

        self.user.qtbot.wait(5)
        self.user.qtbot.waitUntil(lambda: not is_busy(), timeout=300_000)

    def check(self):
        for layer, painting in self.paintings.items():
            assert layer in self.viewer.layers
            assert painting.is_in(layer.data), layer.name
        for table in (self.kmeans.table, self.user.widget.sizes.table):
            if len(table.frame):
                data, rows = table.layer.data, table.frame.query("count > 0")
                assert table.layer in self.viewer.layers
                assert rows["label"].tolist() == np.unique(data[data > 0]).tolist()
                assert rows["count"].tolist() == [(data == k).sum() for k in rows["label"]]
        for row in self.dice.table.frame.to_dict("records"):
            found, true = (
                self.dice.form[n].value.data == row["label"] for n in ("labels", "truth")
            )
            assert row["Dice"] == pytest.approx(
                2 * (found & true).sum() / (found.sum() + true.sum())
            )


@pytest.mark.parametrize("seed", range(3))
def test_a_session_loses_nothing_and_shows_nothing_stale(annotate, tmp_path, monkeypatch, seed):
    session = Session(annotate(), tmp_path, monkeypatch, seed)
    actions = ["scribble", "paint"] * 3 + ["run", "undo", "score", "save"] * 2
    actions += ["open_another_image", "reopen", "reopen", "restore"]
    for action in [*session.random.choice(actions, STEPS), "restore"]:
        getattr(session, action)()
        session.check()  # at once: a number that is out of date must be gone already
        session.settle()
        session.check()
