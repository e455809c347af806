"""What the annotation tools share: the session's fields, the superpixels and the status line."""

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
    """The fields only show the session's choice of layers, and pass a user's choice on to it."""

    result_changed = Signal()
    """There is another result behind the labels."""

    def __init__(self, dock: DockWidget) -> None:
        self.dock = dock
        self.viewer = dock.viewer
        self.session = session = dock.keep_open(annotation_session(dock.viewer))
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
        self._waiting: list[Callable[[Mosaic], object]] = []
        self.mosaic_task = self.new_task()
        # A method's widget notes its result just after it has written the labels.
        self._result_due = single_shot(self.status, self.result_changed.emit)
        dock.on_close(self._result_due.stop)

        self._show_choice()
        self.image.changed.connect(lambda: session.choose_image(self.image.value))
        self.labels.changed.connect(lambda: session.choose_labels(self.labels.value))
        self.scribbles.changed.connect(lambda: session.choose_scribbles(self.scribbles.value))
        self.mask.changed.connect(lambda: session.choose_mask(self.mask.value))
        dock.listen(session.choice_changed, self._show_choice)
        dock.listen(session.input_changed, self._forget_image)
        for signal in (session.layers_changed, session.labels_replaced):
            dock.listen(signal, self._result_due.start)
        self._result_due.start()

    def new_task(self, changes_labels_as: str = "") -> Task:
        """A slot for one background job at a time, which ends with the dock.

        If its jobs write labels, `changes_labels_as` is the name by which Review tells of them.
        """
        task = Task(self.note)
        self.tasks.append(task)
        self.status.layout().addWidget(task)  # type: ignore[union-attr]
        self.dock.on_close(task.worker.cancel)
        if changes_labels_as:
            self.dock.changes_labels(changes_labels_as, lambda: task.worker.busy)
        return task

    def attempt(self, action: Callable[[], object]) -> Callable[..., None]:
        """`action` as a callback whose errors show in the status line."""

        def run(*_: Any) -> None:
            with reporting(self.note):
                action()

        return run

    def enter_region(self) -> None:
        """Go on in the drawn region or in what is in view, with a copy of any large labels."""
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
        said = f" {copy.name!r} is a copy of that part of the labels." if copy else ""
        self.note.say(f"Working on {image.name!r}.{said}")

    def with_mosaic(self, use: Callable[[Mosaic], object]) -> None:
        """Call `use` with the image's superpixels: at once, or when they have been made."""
        if self._mosaic is not None:
            use(self._mosaic)
        elif self.mosaic_task.worker.busy:
            self._waiting.append(use)
        else:
            inputs = {"image": self.session.require_image(), "mask": self.session.mask}
            call = Call(catalog.method("slic"), inputs, {}, as_shown=True)
            self._waiting = [use]
            self.mosaic_task.start(lambda: Mosaic(**call.arguments()), self._take_mosaic)

    def source_of(self, layer: Labels) -> ObjectSource | LesionSource:
        """How a layer's objects were found. It is kept, with what its model has seen."""
        state = layer, id(layer.data), holds_objects(layer)
        if self._source is None or self._source[0] != state:
            self._source = state, source_of(layer, self.session.require_image(), self.viewer.layers)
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

    def _take_mosaic(self, mosaic: Mosaic) -> None:
        self._mosaic = mosaic
        for use in self._waiting:
            use(mosaic)
