"""Save the edits to the labels and the scribbles of the case under review."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from functools import partial

from napari.layers import Image, Labels, Layer
from psygnal import Signal

from napari_segscope.geometry.scan import Scan
from napari_segscope.io import label_store
from napari_segscope.study.review.case import Case, OutdatedError
from napari_segscope.widgets.adapters import lineage, scans
from napari_segscope.widgets.adapters.class_style import custom_colours
from napari_segscope.widgets.adapters.edit_tracker import Cause, tracker_of
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.saved_corrections import corrections_of
from napari_segscope.widgets.model.object_class_tracker import finish_classifying

# A save starts this long after the first unsaved change. The value was chosen by hand.
_DELAY_SECONDS = 0.5


@dataclass(frozen=True)
class _Write:
    """The record describes one save that is in progress."""

    future: Future[None]
    revision: int
    is_correction: bool
    """This is true if the labels were only edited, and false if new labels replaced them."""
    keeps_earlier: bool
    """If this is true, an earlier file with corrections is first copied to the folder `kept/`."""


class LayerSaver:
    """A saver keeps one layer's file up to date. At most one write is in progress at a time."""

    saved = Signal()

    def __init__(
        self,
        case: Case,
        layer: Labels,
        image: Image,
        layer_list: Sequence[Layer],
        *,
        is_saved: bool = True,
    ) -> None:
        """Start watching the layer for edits.

        With `is_saved`, the file holds the layer already. Otherwise the layer will replace the
        file.
        """
        self.layer = layer
        self._case = case
        self._image = image
        self._layer_list = layer_list
        self._tracker = tracker_of(layer)
        self._saved_revision = self._tracker.verify() if is_saved else None
        self._is_correction = is_saved
        self._keeps_earlier = not is_saved
        # While the layer still has this colormap, its colours need not be saved again.
        self._saved_colormap = layer.colormap if is_saved else None
        # This is the time at which the next save starts, or None if none is planned.
        self._due = None if is_saved else time.monotonic() + _DELAY_SECONDS
        self._write: _Write | None = None
        # This is true once another program has changed the file.
        self._is_outdated = False
        self._tracker.has_own_saver = True
        self._tracker.edited.connect(self._on_edit)

    @property
    def busy(self) -> bool:
        """Return whether a save is due or in progress."""
        return self._due is not None or self._write is not None

    def poll(self) -> None:
        """Start a save if one is due. Raise the error of an earlier save that has failed."""
        if self._write is not None and self._write.future.done():
            self._collect(self._write)
        if self._write is None and self._due is not None and time.monotonic() >= self._due:
            self._start()

    def flush(self) -> None:
        """Return once the file holds the layer as it is now, or else raise an error."""
        finish_classifying(self.layer)
        if self._write is not None:
            wait([self._write.future])
            try:
                self._collect(self._write)
            except OutdatedError:
                if self._saved_revision == self._tracker.verify():
                    raise
            except Exception:
                # The save is tried once more below, which raises the error if it fails again.
                pass
        self._start()
        if self._write is not None:
            wait([self._write.future])
            self._collect(self._write)

    def replace_wholly(self) -> None:
        """Treat the last change as new labels, which void the verdict. The earlier file is kept."""
        self._is_correction = False
        self._keeps_earlier = True

    def close(self) -> None:
        """Stop saving the layer, and let the autosave protect it again."""
        self._tracker.has_own_saver = False
        self._tracker.edited.disconnect(self._on_edit)

    def _on_edit(self, _: Labels, cause: Cause) -> None:
        if cause in (Cause.RELABELLED, Cause.REPLACED):
            self._is_correction = False
        # Once another program has changed the file, each save would make a further copy in `kept/`.
        if self._due is None and not self._is_outdated:
            self._due = time.monotonic() + _DELAY_SECONDS

    def _start(self) -> None:
        """Start saving in the background, unless the file already holds this revision."""
        revision = self._tracker.verify()
        self._due = None
        if revision == self._saved_revision:
            return
        is_scribbles = lineage.is_scribbles(self.layer)
        has_file = (
            self._case.scribbles_path.exists() if is_scribbles else self._case.item.has_labels
        )
        if not has_file and not self.layer.data.any():
            self._tracker.mark_saved(revision)
            return
        has_new_colours = self.layer.colormap is not self._saved_colormap
        read = snapshot_on_image(self.layer, self._image, with_colours=has_new_colours)
        corrections = corrections_of(self.layer, self._layer_list)
        save = partial(
            self._case.save, is_correction=self._is_correction, keep_earlier=self._keeps_earlier
        )
        if is_scribbles:
            save = partial(self._case.save_scribbles)
        future = label_store.enqueue(lambda: save(read(), corrections))
        self._write = _Write(future, revision, self._is_correction, self._keeps_earlier)
        self._is_correction = True
        self._keeps_earlier = False

    def _collect(self, write: _Write) -> None:
        """Note the outcome of a finished save, and raise its error if it failed."""
        self._write = None
        error = write.future.exception()
        self._is_outdated |= isinstance(error, OutdatedError)
        self._tracker.has_own_saver = error is None
        # If the file was changed by another program, the labels were saved in `kept/` instead.
        if error is None or isinstance(error, OutdatedError):
            self._saved_revision = write.revision
            self._tracker.mark_saved(write.revision)
        else:
            # The save failed, so the next save must do what this one was meant to do.
            self._is_correction &= write.is_correction
            self._keeps_earlier |= write.keeps_earlier
        if error is not None:
            raise error
        self.saved.emit()


def snapshot_on_image(
    layer: Labels, image: Image, *, with_colours: bool = True
) -> Callable[[], Scan]:
    """Read a layer now, and return a function that makes its scan, with classes, on any thread."""
    record = record_of(layer)
    read = scans.snapshot(layer, None if record.image else image)
    kind = record.kind and lineage.kind_of(layer)
    colours = custom_colours(layer) if with_colours else {}

    def finish() -> Scan:
        labels = read()
        return replace(labels, label_kind=kind, classes={**colours, **labels.classes})

    return finish
