"""The widget of any catalog function: its form, Run, and ways to take the settings elsewhere."""

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

from napari.layers import Layer
from psygnal import Signal
from qtpy.QtWidgets import QApplication, QMenu, QPushButton

from napari_segscope import catalog
from napari_segscope.io.recipes import read_recipe, write_recipe
from napari_segscope.pipeline.recipe import Recipe
from napari_segscope.pipeline.step import Step
from napari_segscope.widgets.adapters.call import Call
from napari_segscope.widgets.adapters.source_files import source_file
from napari_segscope.widgets.base.dock import DockWidget, open_widget, reporting
from napari_segscope.widgets.base.form import Form
from napari_segscope.widgets.base.parts import Note
from napari_segscope.widgets.base.paths import ask_to_open, ask_to_save


class FunctionWidget(DockWidget):
    """A subclass says in `show_result` what to do with the outcome."""

    finished = Signal()
    """A result is on show."""

    entry: catalog.Operation
    without: Collection[str] = ()
    """Parameters that the subclass supplies itself, by overriding `call`."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.about = self.add(Note(self.entry.summary))
        self.form = self.add(Form(self, self.entry, self.without))
        self.run_bar = self.add_run_bar("Run", self.run)
        self.note = self.run_bar.note
        self._running: Layer | None = None
        """The layer that a run is on."""
        self.listen(self.viewer.layers.events.removed, self._stop_if_input_is_gone)

        more = QPushButton("More")
        self.menu = QMenu(more)
        more.setMenu(self.menu)
        self.run_bar.row.addWidget(more)
        self.add_action("Copy as Python", self.copy_as_python)
        self.add_action("Save recipe…", self._ask_to_save_recipe)
        self.add_action("Load recipe…", self._ask_to_load_recipe)
        self.add_action("Reset to defaults", lambda: self.form.set_settings({}))
        if self.entry.gives_labels:
            self.changes_labels(self.entry.title, lambda: self.run_bar.worker.busy)
            self.add_action("Run on a folder…", self._open_batch)

    def add_action(self, text: str, action: Callable[[], object]) -> None:
        """Add an item to the More menu; its errors show as a sentence."""

        def run() -> None:
            with reporting(self.note):
                action()

        self.menu.addAction(text, run)

    def call(self) -> Call:
        """What Run would call."""
        return self.form.call()

    def run(self) -> None:
        """Start the function in the background."""
        with reporting(self.note):
            call = self.call()
            self.start_on(call.source, partial(self.compute, call), partial(self._finish, call))

    def start_on(
        self, source: Layer, work: Callable[[], Any], done: Callable[[Any], object]
    ) -> None:
        """Start work that stops if this layer is removed."""

        def finish(outcome: Any) -> None:
            self._running = None
            done(outcome)

        self.run_bar.start(work, finish)
        self._running = source

    def compute(self, call: Call) -> Any:
        """Do the work. This runs in the worker, so it must touch no widget and no layer."""
        return call.run()

    def show_result(self, call: Call, result: Any) -> None:
        """Present what `compute` returned."""
        raise NotImplementedError

    def _finish(self, call: Call, result: Any) -> None:
        self.show_result(call, result)
        self.finished.emit()

    def _stop_if_input_is_gone(self) -> None:
        if self._running is not None and self._running not in self.viewer.layers:
            self.run_bar.cancel(f"Stopped, because {self._running.name!r} was removed.")
            self._running = None

    def copy_as_python(self) -> None:
        """Put the call on the clipboard."""
        clipboard: Any = QApplication.clipboard()
        clipboard.setText(self.call().python())
        self.note.say("Copied. Paste it into napari's console.")

    def recipe(self) -> Recipe:
        """The steps that lead to what Run would give."""
        return self.form.recipe()

    def save_recipe(self, path: Path) -> None:
        """Write the steps to a file, and say what it lacks."""
        write_recipe(path, recipe := self.recipe())
        steps = ", then ".join(step.entry.title for step in recipe.steps)
        lacking = ["the layers", *self.form.left_out()]
        self.note.say(
            f"Saved {path.name}: {steps}. It holds the settings, not {' or '.join(lacking)}."
        )

    def load_recipe(self, path: Path) -> None:
        """Show each step of a recipe in the widget of its operation, the first step on top."""
        steps = read_recipe(path).steps
        order = ", then ".join(step.entry.title for step in steps)
        for step in reversed(steps):
            own = len(steps) == 1 and step.method == self.entry.name
            widget = self if own else open_widget(self.viewer, step.method)
            widget.show_step(step)
            said = f" Run {order}; Batch runs them all at once." * (len(steps) > 1)
            said += f" Choose channel {step.channel} as the image." * (step.channel is not None)
            widget.note.say(f"Loaded {path.name}.{said}")

    def show_step(self, step: Step) -> None:
        """Show the settings of a step of this operation."""
        self.form.set_step(step)

    def _open_batch(self) -> None:
        recipe = self.recipe()
        layer = self.form[self.entry.first].value
        file = layer and source_file(layer, self.viewer.layers)
        batch = open_widget(self.viewer, "batch")
        tried = self.form.call(complete=False).provenance if layer else None
        batch.take_over(
            recipe, file and file.parent, companions=self.form.companions(), tried=tried
        )

    def _ask_to_save_recipe(self) -> None:
        if path := ask_to_save(self, "Save recipe", f"{self.entry.name}.toml"):
            self.save_recipe(path)

    def _ask_to_load_recipe(self) -> None:
        if path := ask_to_open(self, "Load recipe", "*.toml"):
            self.load_recipe(path)
