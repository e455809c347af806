"""The base widget for a catalog function: a form, a Run button and a More menu."""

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
    """A dock that runs one function. A subclass displays the result in `show_result`."""

    # This signal is emitted after a result has been displayed.
    finished = Signal()

    entry: catalog.Operation
    # The form leaves out these parameters, and the subclass supplies them in `call`.
    without: Collection[str] = ()

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.about = self.add(Note(self.entry.summary))
        self.form = self.add(Form(self, self.entry, self.without))
        self.run_bar = self.add_run_bar("Run", self.run)
        self.note = self.run_bar.note
        # This is the input layer of the run in progress.
        self._running_source: Layer | None = None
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
        """Add an item to the More menu. Any error from the action is shown in the dock."""

        def run() -> None:
            with reporting(self.note):
                action()

        self.menu.addAction(text, run)

    def call(self) -> Call:
        """Return the call that Run would make."""
        return self.form.call()

    def run(self) -> None:
        """Start the function in the background."""
        with reporting(self.note):
            call = self.call()
            self.start_on(call.source, partial(self.compute, call), partial(self._finish, call))

    def start_on(
        self, source: Layer, work: Callable[[], Any], done: Callable[[Any], object]
    ) -> None:
        """Start background work, which is cancelled if the `source` layer is removed."""

        def finish(outcome: Any) -> None:
            self._running_source = None
            done(outcome)

        self.run_bar.start(work, finish)
        self._running_source = source

    def compute(self, call: Call) -> Any:
        """Run the call. This runs on a worker thread, so it must not touch widgets or layers."""
        return call.run()

    def show_result(self, call: Call, result: Any) -> None:
        """Display what `compute` returned."""
        raise NotImplementedError

    def _finish(self, call: Call, result: Any) -> None:
        self.show_result(call, result)
        self.finished.emit()

    def _stop_if_input_is_gone(self) -> None:
        if self._running_source is not None and self._running_source not in self.viewer.layers:
            self.run_bar.cancel(f"Stopped, because {self._running_source.name!r} was removed.")
            self._running_source = None

    def copy_as_python(self) -> None:
        """Put the call on the clipboard."""
        clipboard: Any = QApplication.clipboard()
        clipboard.setText(self.call().python())
        self.note.say("Copied. Paste it into napari's console.")

    def recipe(self) -> Recipe:
        """Return the steps that would reproduce the result of Run."""
        return self.form.recipe()

    def save_recipe(self, path: Path) -> None:
        """Save the recipe, and tell the user which inputs the file does not hold."""
        recipe = self.recipe()
        write_recipe(path, recipe)
        steps = ", then ".join(step.entry.title for step in recipe.steps)
        not_saved = ["the layers", *self.form.left_out()]
        self.note.say(
            f"Saved {path.name}: {steps}. It holds the settings, not {' or '.join(not_saved)}."
        )

    def load_recipe(self, path: Path) -> None:
        """Open each step of a recipe in its own widget, with the first step in front."""
        steps = read_recipe(path).steps
        order = ", then ".join(step.entry.title for step in steps)
        for step in reversed(steps):
            is_own_step = len(steps) == 1 and step.method == self.entry.name
            widget = self if is_own_step else open_widget(self.viewer, step.method)
            widget.show_step(step)
            sentences = [f"Loaded {path.name}."]
            if len(steps) > 1:
                sentences.append(f"Run {order}; Batch runs them all at once.")
            if step.channel is not None:
                sentences.append(f"Choose channel {step.channel} as the image.")
            widget.note.say(" ".join(sentences))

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
        path = ask_to_save(self, "Save recipe", f"{self.entry.name}.toml")
        if path:
            self.save_recipe(path)

    def _ask_to_load_recipe(self) -> None:
        path = ask_to_open(self, "Load recipe", "*.toml")
        if path:
            self.load_recipe(path)
