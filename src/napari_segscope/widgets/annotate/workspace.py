"""What the annotation tools share: the chosen layers, the superpixels and the status line."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image, Labels
from psygnal import Signal

from napari_segscope import catalog
from napari_segscope.annotation import Mosaic
from napari_segscope.core.errors import SegscopeError, require_memory
from napari_segscope.core.kinds import Kind
from napari_segscope.widgets.adapters import layers, lineage
from napari_segscope.widgets.adapters.call import NON_ZERO, Call
from napari_segscope.widgets.adapters.class_style import class_names, classes_of, style_of
from napari_segscope.widgets.adapters.edits import watch_edits
from napari_segscope.widgets.adapters.origin import source_file, study_of
from napari_segscope.widgets.adapters.output import Output
from napari_segscope.widgets.adapters.record import LayerRecord, record_of
from napari_segscope.widgets.adapters.resuming import start_corrections
from napari_segscope.widgets.adapters.stacking import bring_forward, uncover
from napari_segscope.widgets.annotate import palette
from napari_segscope.widgets.base.aids import keeping_selection
from napari_segscope.widgets.base.dock import DockWidget, reporting
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.parts import Note, column
from napari_segscope.widgets.base.pickers import LayerPicker
from napari_segscope.widgets.base.roles import are_one_file, is_given, is_opened
from napari_segscope.widgets.base.worker import RunBar

_PATIENCE_MS = 300


class Task(RunBar):
    """A background job, whose progress and Cancel show only if it takes a while."""

    def __init__(self, note: Note) -> None:
        super().__init__()
        self._reveal = single_shot(self, self.show)
        self.worker.failed.connect(note.explain)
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
        self.image = LayerPicker(dock, "image", name="image", tooltip="The image to annotate.")
        self.labels = LayerPicker(
            dock, "labels", name="labels", nothing="New layer", tooltip="What to correct."
        )
        self.scribbles = LayerPicker(dock, "labels", nothing="New layer", tooltip="The strokes.")
        self.mask = LayerPicker(
            dock, "labels", nothing="None", also=(NON_ZERO,), tooltip="Label only inside this."
        )
        self._carried: dict[Path | None, palette.ClassSet] = {}
        self._selecting = False
        self._mosaic: Mosaic | None = None
        self._waiting: list[Callable[[Mosaic], object]] = []
        self._mosaic_task = self.new_task()
        self._result_due = single_shot(self.status, self.result_changed.emit)
        dock.on_close(self._result_due.stop)
        self._input_watch, self._labels_watch = ExitStack(), ExitStack()
        dock.on_close(self._input_watch.close)
        dock.on_close(self._labels_watch.close)

        self.image.changed.connect(self._on_image)
        self.mask.changed.connect(self._watch_input)
        for picker in (self.labels, self.scribbles):
            picker.changed.connect(self._on_layers)
        dock.listen(self.viewer.layers.selection.events.active, self._on_selection)
        dock.listen(self.viewer.layers.events.inserted, self._on_inserted)
        self._on_image()
        self._on_selection()

    @property
    def study(self) -> Path | None:
        """That of the image. Classes, strokes and models carry over within it, and no further."""
        image = self.image.value
        return study_of(self.viewer, image and source_file(image, self.viewer.layers))

    @property
    def carried(self) -> palette.ClassSet:
        """The classes that the study's next image starts with."""
        return self._carried.get(self.study, palette.FIRST)

    @carried.setter
    def carried(self, classes: palette.ClassSet) -> None:
        self._carried[self.study] = classes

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
        layer = self.labels.value or self._new_labels()
        if not isinstance(layer.data, np.ndarray) or not layer.data.flags.writeable:
            raise SegscopeError(
                f"{layer.name!r} is read-only or not in memory; edit a copy that is in memory."
            )
        return layer

    def need_pair(self) -> tuple[Labels, Labels]:
        """The scribbles, and labels that they may update: only ones that Annotate made for them."""
        image, scribbles, labels = self.need_image(), self.scribbles.value, self.labels.value
        if scribbles is not None and scribbles is labels:
            raise SegscopeError("The scribbles and the labels must be two different layers.")
        if labels is None or not lineage.may_update(labels, image, scribbles):
            labels = self._own(lambda each: lineage.may_update(each, image, scribbles))
            labels = self.labels.value = labels or self._new_labels()
        if scribbles is None:
            background = self.background
            scribbles = self._new_layer("scribbles", labels, opacity=1)
            record_of(scribbles).edits.background = background
            scribbles.brush_size, scribbles.selected_label = 3, labels.selected_label or 1
            self.scribbles.value = scribbles
        lineage.pair(labels, scribbles)
        for layer in (labels, scribbles):
            lineage.move_to_twin(layer, image)
        return scribbles, labels

    def holds_objects(self, layer: Labels) -> bool:
        """Whether each thing in the layer has a label of its own."""
        return lineage.kind_of(layer) in (Kind.OBJECTS, Kind.SUPERPIXELS)

    def class_layers(self) -> list[Labels]:
        """The chosen layers that share their classes."""
        labels, scribbles = self.labels.value, self.scribbles.value
        paired = labels is None or lineage.is_live(labels)
        return [each for each in (labels, scribbles if paired else None) if each is not None]

    @property
    def background(self) -> int | None:
        """The class that comes out as 0."""
        scribbles, labels = self.scribbles.value, self.labels.value
        if scribbles in self.class_layers():
            return record_of(scribbles).edits.background
        if labels is None or not lineage.is_live(labels):
            return None
        return self.carried.background if self.carried.background in class_names(labels) else None

    def _new_labels(self) -> Labels:
        layer = self._new_layer("labels", self.scribbles.value, opacity=0.4)
        layer.selected_label = min(set(class_names(layer)) - {self.carried.background}, default=1)
        start_corrections(layer, self.scribbles.value)
        self.labels.value = layer
        return layer

    def _new_layer(self, role: str, styled_as: Labels | None, **options: Any) -> Labels:
        image = self.need_image()
        require_memory(8 * math.prod(shape := layers.shape_of(image)), "crop the image")
        style = style_of((styled_as and classes_of(styled_as)) or self.carried.classes)
        options["record"] = LayerRecord(Kind.CLASSES)
        with self.keeping_selection():
            name, blank = f"{image.name} {role}", np.zeros(shape, np.uint16)
            return Output(self.viewer).labels(blank, image, name, **style, **options)

    def _own(self, fits: Callable[[Labels], bool]) -> Labels | None:
        """The top layer that fits and was made for the image, perhaps in an earlier session."""
        image = self.image.value
        stack = (each for each in reversed(self.viewer.layers) if isinstance(each, Labels))
        own = (each for each in stack if lineage.is_for(each, image))
        return next(filter(fits, own), None)

    def bring_into_view(self, layer: Labels) -> None:
        """Select and show a layer on its image, with no other image in the way."""
        with self.keeping_selection():
            for each in sorted({layer, *self.class_layers()}, key=self.viewer.layers.index):
                uncover(self.viewer, each)
        if (labels := self.labels.value) is not None and not labels.visible:
            with self.keeping_selection():
                bring_forward(self.viewer, labels)
        layer.visible = True
        self.viewer.layers.selection.active = layer

    @contextmanager
    def keeping_selection(self) -> Iterator[None]:
        """Add or remove layers without taking the tool out of the user's hand."""
        outer, self._selecting = self._selecting, True
        try:
            with keeping_selection(self.viewer):
                yield
        finally:
            self._selecting = outer

    def _on_inserted(self) -> None:
        layer = self.viewer.layers[-1]
        is_further_channel = (channel := record_of(layer).channel) and channel.number
        if layer in self.image.choices and is_opened(layer) and not is_further_channel:
            self.image.value = layer

    def _on_selection(self) -> None:
        if self._selecting:
            return
        self.selection_moved.emit()
        layer = self.viewer.layers.selection.active
        taken = self.scribbles.value, self.mask.value, self.labels.value
        if not isinstance(layer, Labels) or layer in taken:
            return
        if not layer.visible and is_given(layer):  # a result may be hidden by a later one
            return
        picker = self.scribbles if lineage.is_scribbles(layer) else self.labels
        if layer in picker.choices:
            image = lineage.image_of(layer, self.viewer.layers)
            is_known = record_of(layer).image_mark is not None
            if image in self.image.choices and (
                is_known or not are_one_file(image, self.image.value)
            ):
                self.image.value = image
            picker.value = layer
            self._choose_partner(layer)

    def _choose_partner(self, layer: Labels) -> None:
        """Choose the scribbles that go with labels, or the reverse."""
        picker, fits = self.scribbles, lineage.is_scribbles
        if lineage.is_scribbles(layer):
            picker, fits = self.labels, lineage.is_live
        if picker.value is not None and lineage.are_paired(layer, picker.value):
            return
        partner = self._own(lambda each: fits(each) and lineage.are_paired(layer, each))
        if partner is not None and partner in picker.choices:
            picker.value = partner

    def _on_layers(self) -> None:
        self._labels_watch.close()
        if layer := self.labels.value:
            lineage.settle_kind(layer)
            layer.events.data.connect(self._on_new_data)
            self._labels_watch.callback(layer.events.data.disconnect, self._on_new_data)
        self.layers_changed.emit()
        self._on_new_data()

    def _on_new_data(self, _: Any = None) -> None:
        self._result_due.start()  # a method's widget notes its result next

    def _on_image(self) -> None:
        image, stack = self.image.value, self.viewer.layers
        self.note.say("")
        given = (
            each
            for each in self.labels.choices
            if each not in (None, self.mask.value)
            and each.visible
            and not lineage.is_scribbles(each)
            if image is not None
            and lineage.bears_name(each, image)
            and lineage.image_of(each, stack) is image
        )
        for picker, layer in (
            (self.labels, self._own(lineage.is_live) or next(given, None)),
            (self.scribbles, self._own(lineage.is_scribbles)),
        ):
            picker.value = layer if layer in picker.choices else None
        if self.labels.value is not None:
            self._choose_partner(self.labels.value)
        mask = self.mask.value
        if isinstance(mask, Labels) and lineage.image_of(mask, stack) not in (None, image):
            self.mask.value = None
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
            call, self._waiting = Call(catalog.method("slic"), inputs, {}, as_shown=True), [use]
            self._mosaic_task.start(lambda: Mosaic(**call.arguments()), self._take_mosaic)

    def _take_mosaic(self, mosaic: Mosaic) -> None:
        self._mosaic = mosaic
        for use in self._waiting:
            use(mosaic)
