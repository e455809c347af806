"""The case in view: its layers, and the saving of what is done to them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import BaseFileLock
from napari.layers import Image, Labels, Layer
from psygnal import Signal

from napari_segscope.core.kinds import Kind
from napari_segscope.io.classes import write_colours
from napari_segscope.study.batch.verdicts import Status
from napari_segscope.study.review.case import Case
from napari_segscope.widgets.adapters import layers, lineage, scans
from napari_segscope.widgets.adapters.class_style import recoloured
from napari_segscope.widgets.adapters.edits import checksum, is_edited, write_into
from napari_segscope.widgets.adapters.origin import lead_save_dialog
from napari_segscope.widgets.adapters.record import RECORD, record_of
from napari_segscope.widgets.adapters.resuming import session_saver
from napari_segscope.widgets.annotate import palette
from napari_segscope.widgets.base.dock import DockWidget, find_widget
from napari_segscope.widgets.base.following import EditWatch
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.placing import fill_canvas
from napari_segscope.widgets.panels.orientation import show_orientation
from napari_segscope.widgets.review.reading import Ready
from napari_segscope.widgets.review.saving import Saver

_SAVE_AFTER_MS = 500
_BRUSH = "brush_size", "opacity", "contour", "preserve_labels", "mode"
"""What a person sets once for all images."""


class Desk:
    """One layer at a time stands for the case's file. Another takes over once it is edited."""

    changed = Signal()
    """Another layer would be accepted."""

    def __init__(self, dock: DockWidget, saver: Saver) -> None:
        self._dock, self._viewer, self._saver = dock, dock.viewer, saver
        lead_save_dialog(dock.viewer)
        self.case: Case | None = None
        self.images: list[Image] = []
        self.labels: Labels | None = None
        self._lock: BaseFileLock | None = None
        self._saved: dict[Labels, object] = {}
        """The checksum of each layer as its file has it, or soon will."""
        self._others: set[Layer] = set()
        """What was in the viewer before the case."""
        self._watched: set[int] = set()
        self._brush: dict[str, Any] = {}
        self._tool = ""
        self._kind: Kind | None = None
        """That of the last labels, for blank ones."""
        self._due = single_shot(dock.native, self.save, _SAVE_AFTER_MS)
        self._watch = EditWatch(dock, self._due.stop, self._due.start)
        events = self._viewer.layers.events
        dock.listen(events.inserted, self._watch_layers)
        dock.listen(events.removed, self._on_removed)
        dock.listen(self._viewer.layers.selection.events.active, self._on_selection)

    @property
    def busy(self) -> bool:
        """Whether an edit is still to be saved."""
        return self._watch.busy or self._due.isActive()

    @property
    def layers(self) -> list[Layer]:
        """The case's images, and all that was made on them."""
        stack = self._viewer.layers

        def is_own(layer: Layer) -> bool:
            if layer in self.images or layer is self.labels:
                return True
            if (made_on := record_of(layer).image) is not None:
                return made_on() in self.images
            is_drawn_here = isinstance(layer, Labels) and layer not in self._others
            return (
                is_drawn_here
                and not layer.source.path
                and lineage.image_of(layer, stack) in self.images
            )

        return list(filter(is_own, stack)) if self.images else []

    @property
    def chosen(self) -> Labels | None:
        """The labels that Accept would save: Annotate's, if they are of this image."""
        annotate = find_widget(self._viewer, "annotate")
        layer = (
            self._viewer.layers.selection.active
            if annotate is None
            else annotate.workspace.labels.value
        )
        if layer is self.labels or not isinstance(layer, Labels) or layer not in self.layers:
            return self.labels
        is_other_kind = lineage.is_scribbles(layer) or record_of(layer).kind is Kind.SUPERPIXELS
        fits = isinstance(layer.data, np.ndarray) and lineage.shares_grid(layer, self.images[0])
        return layer if fits and not is_other_kind and layer.data.any() else self.labels

    def show(self, ready: Ready, lock: BaseFileLock) -> None:
        """Add a case's layers, and hand them to Annotate with the tool that was in hand."""
        viewer, self._lock = self._viewer, lock
        self._others = set(viewer.layers)
        if ready.case.image.kind == "scan":
            show_orientation(viewer)
        added = viewer.add_image(ready.image[0], **ready.image[1])
        images = added if isinstance(added, list) else [added]
        drawn = [self._add(each, images[0]) for each in (ready.labels, ready.scribbles) if each]
        self.case, self.images, self.labels = ready.case, images, drawn[0]
        self._saved = {layer: checksum(layer) for layer in drawn}
        self._watch_layers()
        layers.go_to(viewer, self.labels, ready.middle)
        fill_canvas(viewer, images[0])  # or a part might be accepted unseen
        viewer.layers.selection.active = self.labels
        if not isinstance(self.labels.data, np.ndarray):
            self.labels.editable = False  # no edit of labels larger than memory could be saved
        for name, value in self._brush.items():
            if getattr(self.labels, name) != value:
                setattr(self.labels, name, value)
        if not ready.case.item.has_labels and not ready.case.labels.classes:
            record_of(self.labels).kind = self._kind
        if (annotate := find_widget(viewer, "annotate")) is not None:
            self._hand_over(annotate, ready.case)

    def _hand_over(self, annotate: Any, case: Case) -> None:
        workspace, is_blank = annotate.workspace, not case.item.has_labels
        if workspace.carried is palette.FIRST and is_blank and (classes := case.labels.classes):
            grounds = (k for k, each in classes.items() if each.name.casefold() == "background")
            workspace.carried = palette.ClassSet(classes, next(grounds, None))
        workspace.image.value, workspace.labels.value = self.images[0], self.labels
        tools = {tool.name: tool for tool in annotate.toolbox.tools}
        if not (is_blank or lineage.is_live(workspace.labels.value)):
            del tools[annotate.scribble.name]  # it would start other labels
        if self._tool in tools:
            workspace.attempt(partial(annotate.toolbox.switch, tools[self._tool]))()

    def save(self, *, is_accepted: bool = False) -> None:
        """Start saving whatever has changed."""
        self._due.stop()
        if (case := self.case) is None:
            return
        chosen, earlier = self.chosen, self.labels
        if chosen is not None and (is_accepted or is_edited(chosen)):
            self.labels = chosen
        if self.labels is not None:
            is_another = self.labels is not earlier
            if is_another:
                self._saved.pop(self.labels, None)
            self._write(self.labels, partial(case.save, keep_earlier=is_another), case.path)
        for strokes in [each for each in self.layers if lineage.is_scribbles(each)][-1:]:
            if strokes in self._saved or strokes.data.any():
                self._write(strokes, case.save_scribbles, case.scribbles_path)

    def judge(self, status: Status | None, note: str) -> None:
        """Save the labels, and then the verdict on them, or with no `status` just the note."""
        assert self.case is not None
        self.save(is_accepted=status == "accepted")
        case, layer, saved = self.case, self.labels, self._saved

        def write() -> None:
            if status == "accepted" and layer is not None and layer not in saved:
                return  # its save has failed, and has said so
            case.judge(status, note)

        self._saver.submit(case.item.name, write)

    def start_again(self) -> None:
        """Put the labels as first made into the layer, as an edit that can be undone."""
        if self.case is None or (layer := self.labels) is None:
            return
        first = scans.view_of(layer).show(np.asarray(self.case.first_labels().data))
        changed = np.nonzero(first != layer.data)
        write_into(layer, changed, first[changed])

    def leave(self, *, clear: bool = True) -> None:
        """Save the case and let others have it. With `clear`, its layers go."""
        if self.case is None or self._lock is None:
            return
        self.save()
        self._saver.afterwards(self._lock.release)
        own, labels = self.layers, self.labels
        self.case, self.labels, self.images, self._saved, self._lock = None, None, [], {}, None
        self._others = set()
        self._watch.watch(())
        if not clear:
            return
        if (annotate := find_widget(self._viewer, "annotate")) is not None:
            self._tool = getattr(annotate.toolbox.current, "name", "")
            annotate.toolbox.put_down()
        if labels is not None:
            self._brush = {name: getattr(labels, name) for name in _BRUSH}
            self._kind = record_of(labels).kind
        self._viewer.layers.selection.clear()  # or else each removal selects another layer
        for layer in reversed(own):
            self._viewer.layers.remove(layer)

    def _add(self, layer_data: Any, image: Image) -> Labels:
        data, options, _ = layer_data
        vars(options["metadata"][RECORD]).update(lineage.made_on(image))
        layer: Labels = self._viewer.add_labels(data, **options)
        return layer

    def _write(self, layer: Labels, save: Callable[[Any], None], path: Path) -> None:
        if (state := checksum(layer)) == self._saved.get(layer):
            return
        saved = self._saved
        saved[layer] = state
        pixels = scans.snapshot(layer, None if record_of(layer).image else self.images[0])
        save_session, colours = session_saver(layer, self._viewer.layers), recoloured(layer)

        def write() -> None:
            try:
                save(pixels())
                write_colours(path, colours)
                save_session(path)
            except Exception:
                saved.pop(layer, None)  # so that it is tried again
                raise

        def done() -> None:
            if checksum(layer) == state:
                self._dock.autosave.forget(layer)

        assert self.case is not None
        self._saver.submit(self.case.item.name, write, done)

    def _watch_layers(self) -> None:
        if self.case is not None:
            was_due = self._watch.busy
            self._watched = {id(each) for each in self.layers}
            self._watch.watch(each for each in self.layers if isinstance(each, Labels))
            if was_due:
                self._due.start()

    def _on_selection(self) -> None:
        if set(map(id, self.layers)) - self._watched:  # Scribble has taken up earlier strokes
            self._watch_layers()
        self.changed.emit()

    def _on_removed(self) -> None:
        if self.labels is not None and self.labels not in self._viewer.layers:
            self.save()
            if self.labels not in self._viewer.layers:
                self.labels = None
        self._watch_layers()
        self.changed.emit()
