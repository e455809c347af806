"""The part of Review that trains the network on the corrected labels.

The network learns from the accepted images and from drawn parts. A part is a shape that the
reviewer draws around an area in which every object is labelled rightly.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from qtpy.QtCore import Qt

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.result import Result
from napari_segscope.segment.objects.nuclei import storage
from napari_segscope.segment.objects.training.method import require_pytorch
from napari_segscope.study.review.relabelling import recipe_with
from napari_segscope.study.review.training import can_train_on, latest_model, train
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.base.dock import DockWidget, reporting
from napari_segscope.widgets.base.parts import button, column
from napari_segscope.widgets.model.case_editor import CaseEditor
from napari_segscope.widgets.model.review_session import ReviewSession

_HOW_TO_BEGIN = (
    "To teach: press A, and draw a loop around each object of two images or of a part. Accept "
    "the images, or draw the part."
)


class TrainingPanel:
    """The buttons that train the network and apply the new model.

    `session` returns the open review session. `on_model` is called with the file of each new model.
    """

    def __init__(
        self,
        dock: DockWidget,
        session: Callable[[], ReviewSession],
        on_model: Callable[[Path], object],
    ) -> None:
        self._session = session
        self._on_model = on_model
        self._new_models: list[Path] = []
        self._is_training = False
        self._has_model = False
        self.run_bar = dock.add_run_bar("Teach the network", self.run)
        self.run_bar.button.setToolTip(
            "Learn from the accepted images and the drawn parts, and label anew the images that "
            "nobody has opened."
        )
        self.draw_button = button(
            "Draw a part",
            partial(self._attempt, self.draw),
            "Drag around a part in which every object is labelled rightly. The network learns "
            "only that part of this image.",
        )
        self.anew_button = button(
            "Label this image anew",
            partial(self._attempt, self.label_anew),
            "Put the model's labels into the layer, outside any drawn part. It can be undone.",
        )
        for each in (self.run_bar.button, self.draw_button, self.anew_button):
            each.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.run_bar.row.addWidget(self.draw_button)
        self.run_bar.worker.stopped.connect(self._on_stopped)
        self.native = column(self.run_bar, self.anew_button)

    def begin(self) -> None:
        """Set the panel up for a review that has just been opened."""
        session = self._session()
        review = session.review
        self._has_model = latest_model(review.folder) is not None
        is_blank = review.recipe is None and not any(
            item.has_labels for item in review.items.values()
        )
        self.run_bar.note.say(_HOW_TO_BEGIN if is_blank and session.bookmark.is_of_objects else "")

    def finish(self) -> None:
        """Stop any training, because the review is being closed."""
        self._is_training = False
        self.run_bar.worker.cancel()
        self.native.hide()

    def follow_case(self) -> None:
        """Show only the buttons that apply to the current image."""
        editor = self._session().editor
        self.draw_button.setEnabled(editor is not None)
        if editor is None:
            return
        can_train = can_train_on(editor.case, record_of(editor.labels).batch_steps)
        self.native.setVisible(can_train or self.run_bar.worker.busy)
        is_not_accepted = editor.case.verdict.status != "accepted"
        is_idle = not self.run_bar.worker.busy
        self.anew_button.setVisible(self._has_model and is_not_accepted and is_idle)

    def run(self) -> None:
        """Train and label in the background, while the review goes on."""
        require_pytorch()
        session = self._session()
        session.save()
        # The worker thread fills this list, and it is read only after the worker has stopped.
        self._new_models = []
        self.run_bar.start(
            partial(train, session.review, self._new_models.append), self._show_summary
        )
        self._is_training = True
        self.follow_case()

    def draw(self) -> None:
        """Let the next drag mark a part of the current image as fully labelled."""
        self._editor().parts.draw()
        if not self.run_bar.worker.busy:
            self.run_bar.note.say("Drag around a part in which every object is labelled rightly.")

    def label_anew(self) -> None:
        """Run the latest model on the current image, which training does not relabel."""
        editor = self._editor()
        review = self._session().review
        path = latest_model(review.folder)
        if path is None:
            raise SegscopeError("There is no model in the labels' folder; teach the network first.")
        case = editor.case

        def work() -> tuple[io.Recipe, Result]:
            recipe = recipe_with(storage.load(path), review.recipe_of(case))
            return recipe, recipe.run(case.image, mask=case.mask())

        def show(outcome: tuple[io.Recipe, Result]) -> None:
            recipe, result = outcome
            if self._session().editor is editor:
                editor.apply_found_objects(result.labels, recipe.steps)
                self.run_bar.note.say(result.summary)

        self.run_bar.start(work, show)

    def _editor(self) -> CaseEditor:
        editor = self._session().editor
        if editor is None:
            raise SegscopeError("Open an image first.")
        return editor

    def _attempt(self, action: Callable[[], object]) -> None:
        with reporting(self.run_bar.note):
            action()

    def _show_summary(self, sentences: str) -> None:
        self.run_bar.note.say(sentences)

    def _on_stopped(self) -> None:
        """Load what training produced. Even a cancelled run may have saved a model and labels."""
        if not self._is_training:
            return
        self._is_training = False
        if self._new_models:
            self._has_model = True
            self._on_model(self._new_models[-1])
        self._session().take_up_new_labels()
        self.follow_case()
