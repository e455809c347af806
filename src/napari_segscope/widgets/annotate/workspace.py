"""What the annotation tools share: the chosen layers, the superpixels and the status line."""

import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer
from psygnal import Signal
from qtpy.QtCore import QTimer

from napari_segscope import catalog
from napari_segscope.annotation import Corrections, Mosaic
from napari_segscope.core.errors import SegscopeError, require_memory
from napari_segscope.io.scan import LabelClass
from napari_segscope.widgets import layers
from napari_segscope.widgets.call import Call
from napari_segscope.widgets.class_style import classes_of, style_of
from napari_segscope.widgets.dock import DockWidget, reporting
from napari_segscope.widgets.edits import BACKGROUND, corrections, watch_edits
from napari_segscope.widgets.output import TRANSIENT, Output, origins
from napari_segscope.widgets.parts import Note, column
from napari_segscope.widgets.pickers import NON_ZERO, LayerPicker
from napari_segscope.widgets.worker import RunBar

_FIRST_CLASSES = {1: LabelClass("Class 1", (230, 159, 0)), 2: LabelClass("Class 2", (86, 180, 233))}
_PATIENCE_MS = 300


class Task(RunBar):
    """A background job, whose progress and Cancel show only if it takes a while."""

    def __init__(self, note: Note) -> None:
        super().__init__()
        self._reveal = QTimer(self)
        self._reveal.setSingleShot(True)
        self._reveal.timeout.connect(self.show)
        self.worker.failed.connect(note.warn)
        self.worker.stopped.connect(self._conceal)
        self.hide()

    def start(self, work: Callable[[], Any], done: Callable[[Any], object]) -> None:
        """Run `work` in place of any earlier job, and pass its result to `done`."""
        super().start(work, done)
        self._reveal.start(_PATIENCE_MS)

    def _conceal(self) -> None:
        self._reveal.stop()
        self.hide()


class Workspace:
    """The image, the labels being finished and the scribbles. Missing layers are made on demand."""

    layers_changed = Signal()
    """Other labels or scribbles were chosen."""
    input_changed = Signal()
    """The image or the mask is another, so superpixels and results are out of date."""
    result_changed = Signal()
    selection_moved = Signal()
    """The user has selected another layer."""

    def __init__(self, dock: DockWidget) -> None:
        self.dock, self.viewer = dock, dock.viewer
        self.note = Note()
        self.status = column(self.note)
        self.tasks: list[Task] = []
        self.results: weakref.WeakKeyDictionary[Labels, Any] = weakref.WeakKeyDictionary()
        """What the scribbles last gave for each layer."""
        self.image = LayerPicker(dock, "image", tooltip="The image to annotate.")
        self.labels = LayerPicker(dock, "labels", nothing="New layer", tooltip="What to correct.")
        self.scribbles = LayerPicker(dock, "labels", nothing="New layer", tooltip="The strokes.")
        self.mask = LayerPicker(
            dock, "labels", nothing="None", also=(NON_ZERO,), tooltip="Label only inside this."
        )
        self._selecting = False
        self._mosaic: Mosaic | None = None
        self._waiting: list[Callable[[Mosaic], object]] = []
        self._mosaic_task = self.new_task()
        self._input_watch, self._labels_watch = ExitStack(), ExitStack()
        dock.on_close(self._input_watch.close)
        dock.on_close(self._labels_watch.close)

        self.image.changed.connect(self._on_image)
        self.mask.changed.connect(self._watch_input)
        for picker in (self.labels, self.scribbles):
            picker.changed.connect(self._on_layers)
        dock.listen(self.viewer.layers.selection.events.active, self._on_selection)
        self._on_image()
        self._on_selection()

    def new_task(self) -> Task:
        """A slot for one background job at a time, which ends with the dock."""
        task = Task(self.note)
        self.tasks.append(task)
        self.status.layout().addWidget(task)  # type: ignore[union-attr]
        self.dock.on_close(task.worker.cancel)
        return task

    def attempt(self, action: Callable[[], object]) -> Callable[..., None]:
        """`action` as a callback whose errors show in the status line."""

        def run(*_: Any) -> None:
            with reporting(self.note):
                action()

        return run

    def need_image(self) -> Image:
        """The chosen image."""
        if self.image.value is None:
            raise SegscopeError("Open an image to annotate first.")
        return self.image.value

    def need_labels(self) -> Labels:
        """The labels to edit."""
        layer = self.labels.value or self.need_live_labels()
        if not isinstance(layer.data, np.ndarray) or not layer.data.flags.writeable:
            raise SegscopeError(
                f"{layer.name!r} is read-only or not in memory; edit a copy that is in memory."
            )
        return layer

    def need_live_labels(self) -> Labels:
        """Labels that scribbles may update: never a layer that Annotate did not make."""
        if self.labels.value is None or self.labels.value not in corrections:
            layer = self._named("labels", corrections.__contains__)
            if layer is None:
                layer = self._new_layer("labels", self.scribbles.value, opacity=0.4)
                corrections[layer] = Corrections(np.zeros_like(layer.data))
            self.labels.value = layer
        return self.labels.value

    def need_scribbles(self) -> Labels:
        """The scribbles, above the labels that they lead to."""
        labels = self.need_live_labels()
        while self.scribbles.value is None and corrections[labels].automatic.any():
            del corrections[labels]  # its scribbles are gone, and new ones would wipe it
            labels = self.need_live_labels()
        if self.scribbles.value is None:
            layer = self._new_layer("scribbles", labels, opacity=1, metadata={BACKGROUND: None})
            layer.brush_size, layer.selected_label = 3, labels.selected_label or 1
            self.scribbles.value = layer
        if self.scribbles.value is labels:
            raise SegscopeError("The scribbles and the labels must be two different layers.")
        return self.scribbles.value

    def result_of(self, layer: Labels) -> Any:
        """The result of a method or of scribbles that a layer shows, if any."""
        return origins[layer].result if layer in origins else self.results.get(layer)

    def class_layers(self) -> list[Labels]:
        """The chosen layers that share their classes."""
        labels, scribbles = self.labels.value, self.scribbles.value
        paired = labels is None or labels in corrections
        return [each for each in (labels, scribbles if paired else None) if each is not None]

    @property
    def background(self) -> int | None:
        """The class that comes out as 0."""
        scribbles = self.scribbles.value
        paired = scribbles in self.class_layers()
        return scribbles.metadata.get(BACKGROUND) if paired else None

    def _new_layer(self, role: str, styled_as: Labels | None, **options: Any) -> Labels:
        image = self.need_image()
        require_memory(8 * math.prod(shape := layers.shape_of(image)), "crop the image")
        style = style_of((styled_as and classes_of(styled_as)) or _FIRST_CLASSES)
        with self.keeping_selection():
            name, blank = f"{image.name} {role}", np.zeros(shape, np.uint16)
            return Output(self.viewer).labels(blank, image, name, **style, **options)

    def _named(self, role: str, fits: Callable[[Layer], bool]) -> Labels | None:
        """The top layer that was made for the image, perhaps in an earlier session."""
        image = self.image.value
        own = (each for each in reversed(self.viewer.layers) if _is_named(each, image, role))
        return next(filter(fits, own), None)

    def bring_into_view(self, layer: Labels) -> None:
        """Select and show a layer. An image that was opened after it goes beneath."""
        stack, image = self.viewer.layers, self.image.value
        lowest = min(map(stack.index, [layer, *self.class_layers()]))
        if image is not None and stack.index(image) > lowest:
            stack.move(stack.index(image), lowest)
        layer.visible = True
        stack.selection.active = layer

    @contextmanager
    def keeping_selection(self) -> Iterator[None]:
        """Add or remove layers without taking the tool out of the user's hand."""
        active, outer, self._selecting = self.viewer.layers.selection.active, self._selecting, True
        try:
            yield
        finally:
            if active in self.viewer.layers:
                self.viewer.layers.selection.active = active
            self._selecting = outer

    def _on_selection(self) -> None:
        if self._selecting:
            return
        self.selection_moved.emit()
        layer = self.viewer.layers.selection.active
        taken = self.scribbles.value, self.mask.value
        if isinstance(layer, Labels) and layer.visible and layer not in taken:
            role = "scribbles" if BACKGROUND in layer.metadata else "labels"
            for image in self.image.choices:
                if _is_named(layer, image, role):
                    self.image.value = image
            if layer in (picker := getattr(self, role)).choices:
                picker.value = layer

    def _on_layers(self) -> None:
        self._labels_watch.close()
        if layer := self.labels.value:
            layer.events.data.connect(self._on_new_data)
            self._labels_watch.callback(layer.events.data.disconnect, self._on_new_data)
        self.layers_changed.emit()

    def _on_new_data(self, _: Any) -> None:
        QTimer.singleShot(0, self.result_changed.emit)  # a method's widget notes its result next

    def _on_image(self) -> None:
        self.labels.value = self._named("labels", corrections.__contains__)
        self.scribbles.value = self._named("scribbles", lambda each: BACKGROUND in each.metadata)
        self._watch_input()

    def _watch_input(self) -> None:
        self._input_watch.close()
        if image := self.image.value:
            for emitter in (image.events.data, image.events.scale):
                emitter.connect(self._forget_mosaic)
                self._input_watch.callback(emitter.disconnect, self._forget_mosaic)
        if isinstance(mask := self.mask.value, Labels):
            self._input_watch.callback(watch_edits(self.viewer, mask, self._forget_mosaic))
        self._forget_mosaic()

    def _forget_mosaic(self, _: Any = None) -> None:
        for task in self.tasks:
            task.worker.cancel()
        self._mosaic = None
        self.input_changed.emit()

    def with_mosaic(self, use: Callable[[Mosaic], object]) -> None:
        """Call `use` with the image's superpixels: at once, or when they have been made."""
        if self._mosaic is not None:
            use(self._mosaic)
        elif self._mosaic_task.worker.busy:
            self._waiting.append(use)
        else:
            inputs = {"image": self.need_image(), "mask": self.mask.value}
            call, self._waiting = Call(catalog.method("slic"), inputs, {}), [use]
            self._mosaic_task.start(lambda: Mosaic(**call.arguments()), self._take_mosaic)

    def _take_mosaic(self, mosaic: Mosaic) -> None:
        self._mosaic = mosaic
        for use in self._waiting:
            use(mosaic)


def _is_named(layer: Layer, image: Image | None, role: str) -> bool:
    return image is not None and layer.name.startswith(f"{image.name} {role}")


class Aid:
    """A layer that helps the eye. No form offers it, and it goes when the dock does."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.layer: Any = None
        workspace.dock.on_close(self.remove)

    def show(self, kind: type[Layer], data: Any, like: Layer, name: str, **style: Any) -> Any:
        """Show `data` on the grid of `like`, in the same layer as before if that is still there."""
        viewer = self._workspace.viewer
        if self.layer in viewer.layers:
            self.layer.data = data
        else:
            self.layer = kind(
                data, name=name, metadata={TRANSIENT: True}, **layers.placement(like), **style
            )
            with self._workspace.keeping_selection():
                viewer.add_layer(self.layer)
        self.layer.editable = False
        return self.layer

    def remove(self) -> None:
        """Take the layer away."""
        layer, self.layer = self.layer, None
        if layer in self._workspace.viewer.layers:
            with self._workspace.keeping_selection():
                self._workspace.viewer.layers.remove(layer)
