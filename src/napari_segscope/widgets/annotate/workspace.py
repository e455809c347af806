"""What the annotation tools share: the layer pickers, the superpixels and the status line.

The mosaic holds the finest superpixels of the image, and the order in which they merge into coarser
ones. It is computed once for each image, and shared by Fill, Snap to edges and Scribble.
"""

from collections.abc import Callable
from typing import Any

from napari.layers import Labels
from psygnal import Signal

from napari_segscope import catalog
from napari_segscope.annotation import Mosaic
from napari_segscope.annotation.lesions import LesionSource
from napari_segscope.annotation.object_source import ObjectSource
from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.call import NON_ZERO, Call
from napari_segscope.widgets.adapters.region_copies import whole_labels
from napari_segscope.widgets.base.dock import DockWidget, reporting
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.parts import Note, column
from napari_segscope.widgets.base.pickers import LayerPicker
from napari_segscope.widgets.base.regions import open_region
from napari_segscope.widgets.base.worker import Task
from napari_segscope.widgets.model.annotation_session import annotation_session, holds_objects
from napari_segscope.widgets.model.object_source import source_of


class Workspace:
    """The link between the tools and the annotation session.

    The session decides which layers are being annotated. The pickers show the session's choice, and
    pass the user's choice on to it.
    """

    # This signal is emitted when the result behind the labels has changed.
    result_changed = Signal()

    def __init__(self, dock: DockWidget) -> None:
        self.dock = dock
        self.viewer = dock.viewer
        session = dock.keep_open(annotation_session(dock.viewer))
        self.session = session
        self.note = Note()
        self.status = column(self.note)
        self.tasks: list[Task] = []
        self.image = LayerPicker(dock, "image", name="image", tooltip="The image to annotate.")
        self.labels = LayerPicker(
            dock, "labels", name="labels", nothing="New layer", tooltip="What to correct."
        )
        self.scribbles = LayerPicker(dock, "labels", nothing="New layer", tooltip="The strokes.")
        self.mask = LayerPicker(
            dock, "labels", nothing="None", also=(NON_ZERO,), tooltip="Label only inside this."
        )
        self._mosaic: Mosaic | None = None
        self._source: tuple[object, ObjectSource | LesionSource] | None = None
        self._mosaic_callbacks: list[Callable[[Mosaic], object]] = []
        self.mosaic_task = self.new_task()
        # The signal is delayed, because a method's widget stores its result after it writes labels.
        self._result_timer = single_shot(self.status, self.result_changed.emit)
        dock.on_close(self._result_timer.stop)

        self._show_choice()
        self.image.changed.connect(lambda: session.choose_image(self.image.value))
        self.labels.changed.connect(lambda: session.choose_labels(self.labels.value))
        self.scribbles.changed.connect(lambda: session.choose_scribbles(self.scribbles.value))
        self.mask.changed.connect(lambda: session.choose_mask(self.mask.value))
        dock.listen(session.choice_changed, self._show_choice)
        dock.listen(session.input_changed, self._forget_image)
        for signal in (session.layers_changed, session.labels_replaced):
            dock.listen(signal, self._result_timer.start)
        self._result_timer.start()

    def new_task(self, changes_labels_as: str = "") -> Task:
        """Return a task that runs one background job at a time, and is cancelled with the dock.

        If the jobs write labels, `changes_labels_as` is the name that Review shows while it waits
        for them.
        """
        task = Task(self.note)
        self.tasks.append(task)
        self.status.layout().addWidget(task)  # type: ignore[union-attr]
        self.dock.on_close(task.worker.cancel)
        if changes_labels_as:
            self.dock.changes_labels(changes_labels_as, lambda: task.worker.busy)
        return task

    def attempt(self, action: Callable[[], object]) -> Callable[..., None]:
        """Wrap `action` in a callback that shows any error in the status line."""

        def run(*_: Any) -> None:
            with reporting(self.note):
                action()

        return run

    def enter_region(self) -> None:
        """Switch to the drawn region, or else to what is in view.

        If the whole image has labels, the region gets a copy of that part of them.
        """
        session = self.session
        assert session.image is not None
        whole = lineage.uncropped_image(session.image)
        labels = session.labels
        if labels is not None and session.image is not whole:
            labels = whole_labels(labels)
        if labels not in self.viewer.layers:
            labels = None
        with session.not_following():
            image, copy = open_region(self.viewer, whole, labels)
        session.choose_image(image, copy)
        copy_message = f" {copy.name!r} is a copy of that part of the labels." if copy else ""
        self.note.say(f"Working on {image.name!r}.{copy_message}")

    def with_mosaic(self, use: Callable[[Mosaic], object]) -> None:
        """Call `use` with the image's superpixels, after computing them if they are missing."""
        if self._mosaic is not None:
            use(self._mosaic)
        elif self.mosaic_task.worker.busy:
            self._mosaic_callbacks.append(use)
        else:
            inputs = {"image": self.session.require_image(), "mask": self.session.mask}
            call = Call(catalog.method("slic"), inputs, {}, as_shown=True)
            self._mosaic_callbacks = [use]
            self.mosaic_task.start(lambda: Mosaic(**call.arguments()), self._on_mosaic_ready)

    def source_of(self, layer: Labels) -> ObjectSource | LesionSource:
        """Return the helper that finds and splits objects in the way that the layer was made.

        The helper is cached, because it keeps its model's output for the image.
        """
        cache_key = layer, id(layer.data), holds_objects(layer)
        if self._source is None or self._source[0] != cache_key:
            self._source = (
                cache_key,
                source_of(layer, self.session.require_image(), self.viewer.layers),
            )
        return self._source[1]

    def _show_choice(self) -> None:
        session = self.session
        self._source = None
        if self.image.value is not session.image:
            self.note.say("")
        self.image.show_choice(session.image)
        self.labels.show_choice(session.labels)
        self.scribbles.show_choice(session.scribbles)
        self.mask.show_choice(session.mask)

    def _forget_image(self) -> None:
        for task in self.tasks:
            task.worker.cancel()
        self._mosaic = None
        self._source = None

    def _on_mosaic_ready(self, mosaic: Mosaic) -> None:
        self._mosaic = mosaic
        for use in self._mosaic_callbacks:
            use(mosaic)
