"""The buttons that save, load and reset the pixel classifier."""

from collections.abc import Callable
from pathlib import Path

from qtpy.QtCore import Qt

from napari_segscope import io
from napari_segscope.segment.classifier.storage import SUFFIX
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.parts import allow_shrinking, button, row
from napari_segscope.widgets.base.paths import ask_to_open, ask_to_save


class ModelButtons:
    """A row of buttons for the classifier.

    `changed` is called whenever the classifier has changed and the labels need an update.
    """

    def __init__(self, workspace: Workspace, changed: Callable[[], object]) -> None:
        self._session = workspace.session
        self._note = workspace.note
        self._changed = changed
        buttons = [
            button(text, workspace.attempt(action), tooltip)
            for text, action, tooltip in (
                ("Save model…", self.ask_to_save, "For Batch, or to go on teaching another day."),
                ("Load model…", self._ask_to_load, "Label with a saved model, and add to it."),
                ("Forget others", self.forget, "Drop the loaded model and other images' strokes."),
            )
        ]
        for each in buttons:
            each.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            allow_shrinking(each)
        self.native = row(*buttons)

    def save(self, path: Path) -> None:
        """Save a classifier that is trained on all the strokes so far."""
        train = self._session.model()
        model = train()
        io.write_classifier(path, model)
        self._note.say(f"Saved {path.name}, learnt from {len(model.labels):,} painted pixels.")

    def load(self, path: Path) -> None:
        """Label the image with a saved model."""
        self._session.load_model(path)
        self._changed()

    def forget(self) -> None:
        """Drop the loaded model and the strokes of other images from the training data."""
        self._session.training.forget_others(self._session.in_hand)
        self._changed()

    def ask_to_save(self) -> None:
        """Ask where to write the model."""
        loaded = self._session.training.loaded.get(self._session.study)
        proposed = (loaded and loaded.path) or f"model{SUFFIX}"
        path = ask_to_save(self.native, "Save model", str(proposed))
        if path:
            self.save(path)

    def _ask_to_load(self) -> None:
        path = ask_to_open(self.native, "Load model", f"*{SUFFIX};;*")
        if path:
            self.load(path)
