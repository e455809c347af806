"""The buttons that choose a region of a large image, and train the network on regions."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from napari.layers import Image, Labels
from qtpy.QtCore import Qt

from napari_segscope import io, segment
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import noting
from napari_segscope.segment.model_file import SUFFIX
from napari_segscope.segment.objects.training.method import require_pytorch
from napari_segscope.widgets.adapters import layers, lineage, scans
from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.region_copies import whole_labels
from napari_segscope.widgets.adapters.shape_regions import IN_VIEW, begin_drawing
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.dock import open_widget
from napari_segscope.widgets.base.parts import allow_shrinking, button, column, row
from napari_segscope.widgets.base.paths import ask_to_save
from napari_segscope.widgets.base.regions import put_back
from napari_segscope.widgets.base.worker import Task
from napari_segscope.widgets.model.annotation_session import holds_objects
from napari_segscope.widgets.model.layer_lookup import label_layers


class RegionBar:
    """Two rows of buttons, shown while the current image is large or is a region of one."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._session = workspace.session
        # The workspace cancels its own tasks when the region changes, and training must outlast
        # that.
        self.task = Task(workspace.note)
        workspace.dock.on_close(self.task.worker.cancel)
        actions: dict[str, tuple[Callable[[], object], str]] = {
            "Draw a region": (self._draw, "Drag a rectangle on the whole image."),
            "Work on a region": (
                workspace.enter_region,
                "The selected shape, or else the last one drawn in view, or else what is in view.",
            ),
            "Put back": (self._put_back, "Bring the corrections into the labels of all of it."),
            "Teach the network…": (
                self._ask_to_train,
                "Learn from these objects, and from those of each other region that you corrected.",
            ),
        }
        self.buttons = {
            text: button(text, workspace.attempt(action), tooltip)
            for text, (action, tooltip) in actions.items()
        }
        for each in self.buttons.values():
            each.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            allow_shrinking(each)
        draw = self.buttons["Draw a region"]
        enter = self.buttons["Work on a region"]
        self._back_button = self.buttons["Put back"]
        self._train_button = self.buttons["Teach the network…"]
        self.native = column(
            row(draw, enter), row(self._back_button, self._train_button), self.task
        )
        workspace.dock.listen(self._session.choice_changed, self._update_visibility)
        self._update_visibility()

    def teach(self, path: Path) -> None:
        """Train in the background, save the model, and open it in "Find objects"."""
        examples = self._examples()
        readers = [_readers(labels, image) for labels, image in examples.items()]
        labels, image = next(iter(examples.items()))
        steps = [*record_of(labels).batch_steps, *lineage.steps_behind(labels)]
        models = (step.parameters.get("model") for step in steps)
        earlier_model = next(
            (each for each in models if isinstance(each, segment.ObjectModel)), None
        )

        def work() -> str:
            images = [read_image() for read_image, _, _ in readers]
            objects = [read_labels() for _, read_labels, _ in readers]
            masks = [read_mask() if read_mask else None for _, _, read_mask in readers]
            with noting() as notes:
                model = segment.train_objects(images, objects, masks, model=earlier_model)
            io.write_model(path, model)
            regions = "1 region" if len(images) == 1 else f"{len(images)} regions"
            return " ".join([f"It learnt from {regions}.", *notes, f"The model is {path.name}."])

        self.task.start(
            work, partial(self._open_in_find_objects, path, lineage.uncropped_image(image))
        )

    def _examples(self) -> dict[Labels, Image]:
        """Return the labels to train on, each with its image.

        The current objects come first, followed by the corrected objects of other regions.
        """
        current = self._session.labels
        if current is None or not holds_objects(current):
            raise SegscopeError("Find or draw every object of the region first.")
        examples = {current: self._session.require_image()}
        layer_list = self._workspace.viewer.layers
        channel = _channel_of(examples[current])
        for labels in label_layers(layer_list):
            image = lineage.image_of(labels, layer_list)
            if (
                image is None
                or lineage.uncropped_image(image) is image
                or image in examples.values()
            ):
                continue
            is_comparable = _channel_of(image) == channel and holds_objects(labels)
            if is_comparable and tracker_of(labels).is_edited:
                examples[labels] = image
        return examples

    def _open_in_find_objects(self, path: Path, image: Image, message: str) -> None:
        self._workspace.note.say(message)
        widget = open_widget(self._workspace.viewer, "objects")
        widget.choose_layers(image=image, mask=IN_VIEW)
        widget.form["model"].value = path
        widget.note.say(f"{message} Try it on what is in view, or choose no mask for all of it.")

    def _ask_to_train(self) -> None:
        require_pytorch()
        # This raises an error before the dialog opens, if there is nothing to train on.
        self._examples()
        path = ask_to_save(self.native, "Save the model", f"objects{SUFFIX}")
        if path:
            self.teach(path)

    def _draw(self) -> None:
        assert self._session.image is not None
        begin_drawing(self._workspace.viewer, lineage.uncropped_image(self._session.image))
        self._workspace.note.say('Drag a rectangle, and then press "Work on a region".')

    def _put_back(self) -> None:
        self._session.tool_requested.emit("")
        self._workspace.note.say(put_back(self._workspace.viewer, self._session.labels))

    def _update_visibility(self) -> None:
        image = self._session.image
        is_region = image is not None and lineage.uncropped_image(image) is not image
        self.native.setVisible(is_region or (image is not None and layers.is_large(image)))
        self._back_button.setVisible(whole_labels(self._session.labels) is not None)
        self._train_button.setVisible(is_region)


def _channel_of(image: Image) -> object:
    """Return a value that is equal for images of the same channel."""
    channel = record_of(image).channel
    return image.rgb, channel and channel.number


def _readers(labels: Labels, image: Image) -> list[Any]:
    """Return functions that read the image, the labels and the mask on any thread.

    The mask shows where the labels are complete. Its reader is None if they are complete
    everywhere.
    """
    regions = record_of(labels).regions
    mask = scans.mask_snapshot(regions, image) if regions else None
    return [scans.snapshot(image), scans.snapshot(labels, image), mask]
