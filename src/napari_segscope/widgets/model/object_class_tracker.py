"""Keep the classes of objects up to date with their examples, threshold and labels.

Each numbered object of a layer can have a class, such as a cell type. An example is an object that
the user has clicked to give it a class, and a classifier labels the other objects from their
measurements. The threshold is on the brown stain DAB, and makes each object positive or negative.
Examples carry over between the images of a study, which is a folder of images.

Every dock imports this module, so the classifier is imported only when it is first needed.
"""

import weakref
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from napari.layers import Labels, Layer
from psygnal import Signal

from napari_segscope.annotation.object_classes import ObjectClasses
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import NUMBERING_KINDS, LabelClass
from napari_segscope.core.object_names import class_of
from napari_segscope.core.stain_names import are_colours
from napari_segscope.io.corrections import object_classes_in
from napari_segscope.pipeline.dab_scoring import dab_threshold_of
from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.channels import channel_names, channels_of, read_channels
from napari_segscope.widgets.adapters.class_style import classes_of, colormap_of, features_of
from napari_segscope.widgets.adapters.edit_tracker import Cause, tracker_of
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.scans import snapshot
from napari_segscope.widgets.adapters.source_files import source_file, study_of
from napari_segscope.widgets.compat.no_qt import set_colours
from napari_segscope.widgets.model.background import BackgroundJob
from napari_segscope.widgets.model.pending_work import pending_work

_trackers: "weakref.WeakKeyDictionary[Any, ObjectClassTracker]" = weakref.WeakKeyDictionary()


class _Study(NamedTuple):
    """Examples carry over between layers with the same study folder and the same type of object."""

    folder: Path | None
    objects: str


class _MeasurementJob(NamedTuple):
    """The job measures the objects, for one state of a layer and of its image."""

    state: object
    job: BackgroundJob[pd.DataFrame]


def object_class_tracker(viewer: Any) -> "ObjectClassTracker":
    """Return the viewer's tracker, and make it on the first call."""
    if viewer not in _trackers:
        _trackers[viewer] = ObjectClassTracker(viewer)
    return _trackers[viewer]


def finish_classifying(layer: Layer) -> None:
    """Wait until the layer's classes have caught up with its edits, as a save requires."""
    for tracker in _trackers.values():
        if isinstance(layer, Labels):
            tracker.finish(layer)


def dab_threshold(layer: Labels) -> float | None:
    """Return the DAB threshold at which the layer's objects are scored, or None if they are not."""
    record = record_of(layer)
    if record.edits.object_classes is not None:
        return record.edits.object_classes.dab_threshold
    return dab_threshold_of([*record.batch_steps, *lineage.steps_behind(layer)])


def follows_classes(layer: Labels) -> bool:
    """Return whether the names of the layer's objects are computed, and not typed one by one."""
    return record_of(layer).edits.object_classes is not None or dab_threshold(layer) is not None


def can_have_classes(layer: Labels) -> bool:
    """Return whether the layer holds numbered objects, in memory."""
    return isinstance(layer.data, np.ndarray) and lineage.kind_of(layer) in NUMBERING_KINDS


class ObjectClassTracker:
    """A tracker classifies a viewer's objects again whenever they change.

    The owner must call `poll` regularly while `is_waiting` is true.
    """

    began_waiting = Signal()
    updated = Signal()
    """A layer's classes or its measurements have changed."""
    failed = Signal(Exception)

    def __init__(self, viewer: Any) -> None:
        self._viewer_reference = weakref.ref(viewer)
        self._pending = ExitStack()
        self._pending.enter_context(pending_work(viewer).listing("Classify", lambda: self.busy))
        # Each of these layers waits for its classes, and the change will be recorded with this
        # cause. With None, the layer waits only for its measurements.
        self._due: weakref.WeakKeyDictionary[Labels, Cause | None] = weakref.WeakKeyDictionary()
        self._measurements: weakref.WeakKeyDictionary[Labels, _MeasurementJob] = (
            weakref.WeakKeyDictionary()
        )
        self._under_review: weakref.WeakSet[Labels] = weakref.WeakSet()
        # For each study, these are the classes and examples that were last changed.
        self._latest_classes: dict[_Study, ObjectClasses] = {}
        # This is true while the tracker changes a layer, so that it ignores its own edit.
        self._is_writing = False
        viewer.layers.events.inserted.connect(self._on_inserted)
        for layer in viewer.layers:
            self._watch(layer)

    @property
    def _viewer(self) -> Any:
        return self._viewer_reference()

    @property
    def busy(self) -> bool:
        """Return whether the classes of any layer are still to come."""
        return any(cause is not None for cause in self._due.values())

    @property
    def is_waiting(self) -> bool:
        """Return whether any classes or measurements are still to come."""
        return bool(self._due)

    def classes_for(self, layer: Labels) -> ObjectClasses:
        """Return the layer's own examples and threshold, with the examples of its study added."""
        own = record_of(layer).edits.object_classes or _initial_classes(layer)
        latest = self._latest_classes.get(self._study_of(layer))
        return own if latest is None else own.with_examples_of(latest)

    def usual_threshold(self, layer: Labels) -> float | None:
        """Return the DAB threshold that was last used in the layer's study, if any."""
        latest = self._latest_classes.get(self._study_of(layer))
        return None if latest is None else latest.dab_threshold

    def change(self, layer: Labels, change: Callable[[ObjectClasses], ObjectClasses]) -> None:
        """Change a layer's examples, classes or threshold, and classify its objects again."""
        if not can_have_classes(layer):
            raise SegscopeError(
                f"{layer.name!r} does not hold numbered objects in memory; find some first, or "
                "choose 'Labels are objects' in Annotate."
            )
        self._require_image(layer)
        self._adopt(layer, change(self.classes_for(layer)))
        self._latest_classes[self._study_of(layer)] = self._own_classes(layer)

    def click(self, layer: Labels, change: Callable[[ObjectClasses], ObjectClasses]) -> None:
        """Apply a click on an object as `change` does, and make it a step in the undo history."""
        before = self.classes_for(layer)
        self.change(layer, change)
        after = self._own_classes(layer)
        if not after.has_examples_of(before):
            tracker_of(layer).add_step(
                partial(self._restore_examples, before), partial(self._restore_examples, after)
            )

    def carry_to(self, layer: Labels) -> None:
        """Classify a layer with the examples from other images, unless Review manages the layer."""
        if layer not in self._under_review:
            self._carry(layer, None)

    def open_for_review(self, layer: Labels, folder: Path, *, is_judged: bool) -> None:
        """Load the study's examples, also saved ones, and apply them unless the case is judged."""
        self._under_review.add(layer)
        study = self._study_of(layer)
        if not can_have_classes(layer):
            return
        latest = self._latest_classes.get(study) or object_classes_in(folder)
        if latest is not None:
            self._latest_classes[study] = latest
            if not is_judged:
                self._carry(layer, latest.dab_threshold)

    def features(self, layer: Labels) -> pd.DataFrame | None:
        """Return the measurements of the layer's objects, or None until `updated` is sent."""
        future = self._job_for(layer).future
        if future.done():
            return future.result()
        # Asking for measurements must not classify the layer.
        self._request(layer, None)
        return None

    def poll(self) -> None:
        """Classify the layers whose measurements are ready."""
        for layer in list(self._due):
            if self._viewer is None or layer not in self._viewer.layers:
                del self._due[layer]
                continue
            measurement = self._measurements.get(layer)
            if measurement is None or measurement.job.future.done():
                self._try_to_classify(layer)

    def finish(self, layer: Labels) -> None:
        """Classify a layer now if that is due.

        Nobody has seen the new classes, so they count as new labels, and cancel any verdict that a
        reviewer gave.
        """
        if self._due.get(layer) is not None:
            self._due[layer] = Cause.RELABELLED
            with suppress(SegscopeError):
                wait([self._job_for(layer).future])
            self._try_to_classify(layer)

    def _restore_examples(self, earlier: ObjectClasses, layer: Labels) -> None:
        try:
            self.change(layer, lambda classes: classes.with_clicks_as_in(earlier))
        except SegscopeError as error:
            self.failed.emit(error)

    def _carry(self, layer: Labels, usual_threshold: float | None) -> None:
        """Give a layer the examples of its study, and classify it again if they are new.

        A layer that has no classes yet also takes `usual_threshold`, if its image is in colour.
        """
        if not can_have_classes(layer) or not channels_of(layer, self._viewer.layers):
            return
        before = record_of(layer).edits.object_classes
        carried = self.classes_for(layer)
        takes_threshold = before is None and carried.dab_threshold is None
        if takes_threshold and usual_threshold is not None and has_colours(layer, self._viewer):
            carried = carried.changed(dab_threshold=usual_threshold)
        has_new_examples = not carried.has_examples_of(before or ObjectClasses())
        shown = {class_of(label_class.name) for label_class in classes_of(layer).values()}
        has_lost_a_class = not shown <= {"", *carried.colours}
        if has_new_examples or has_lost_a_class or carried.dab_threshold != dab_threshold(layer):
            self._adopt(layer, carried)

    def _adopt(self, layer: Labels, classes: ObjectClasses) -> None:
        """Store new examples and a new threshold in the layer, and classify its objects again."""
        # Labels with names would otherwise be taken for classes.
        record_of(layer).kind = lineage.kind_of(layer)
        record_of(layer).edits.object_classes = classes
        tracker_of(layer).note(Cause.DESCRIBED)
        self._request(layer, Cause.RELABELLED)
        self._try_to_classify(layer)

    def _request(self, layer: Labels, cause: Cause | None) -> None:
        """Put the layer on the waiting list. With no `cause`, it waits only for measurements."""
        earlier = self._due.get(layer)
        # RELABELLED voids a verdict, so no later cause may replace it.
        if earlier is Cause.RELABELLED or cause is None:
            cause = earlier
        self._due[layer] = cause
        self.began_waiting.emit()

    def _try_to_classify(self, layer: Labels) -> None:
        """Classify a waiting layer if its measurements are ready, and otherwise leave it."""
        try:
            future = self._job_for(layer).future
            if not future.done():
                return
            cause = self._due.pop(layer)
            if cause is not None:
                self._classify(layer, future.result(), cause)
        except Exception as error:
            self._due.pop(layer, None)
            self.failed.emit(error)
        else:
            self.updated.emit()

    def _classify(self, layer: Labels, features: pd.DataFrame, cause: Cause) -> None:
        from napari_segscope.annotation.object_classifier import (
            assign_classes,
            with_measured_examples,
        )

        before = self._own_classes(layer)
        measured = with_measured_examples(before, layer.data, features)
        record_of(layer).edits.object_classes = measured
        study = self._study_of(layer)
        if study in self._latest_classes and self._latest_classes[study].mark == measured.mark:
            self._latest_classes[study] = measured
        self._write(layer, assign_classes(measured, layer.data, features), cause)
        if measured is not before:
            tracker_of(layer).note(Cause.DESCRIBED)

    def _write(self, layer: Labels, classes: dict[int, LabelClass], cause: Cause) -> None:
        shown = classes_of(layer)
        if classes == shown:
            return
        names = {label: label_class.name for label, label_class in classes.items()}
        is_renamed = names != {label: label_class.name for label, label_class in shown.items()}
        self._is_writing = True
        try:
            set_colours(layer, colormap_of(classes))
            if is_renamed:
                with tracker_of(layer).changing(cause):
                    layer.features = features_of(names)
            else:
                tracker_of(layer).note(Cause.DESCRIBED)
        finally:
            self._is_writing = False

    def _own_classes(self, layer: Labels) -> ObjectClasses:
        edits = record_of(layer).edits
        edits.object_classes = edits.object_classes or _initial_classes(layer)
        return edits.object_classes

    def _job_for(self, layer: Labels) -> BackgroundJob[pd.DataFrame]:
        """Return the job that measures the layer as it is now, and start it if there is none."""
        from napari_segscope.annotation.object_classifier import object_features

        images = self._require_image(layer)
        revisions = [(id(other), tracker_of(other).revision) for other in images]
        state = tracker_of(layer).checksum(), tuple(layer.scale), revisions
        earlier = self._measurements.get(layer)
        if earlier is None or earlier.state != state:
            if earlier is not None:
                earlier.job.cancel()
            labels = snapshot(layer)
            image = read_channels(images, layer)
            job = BackgroundJob(lambda: object_features(labels(), image()))
            self._measurements[layer] = _MeasurementJob(state, job)
        return self._measurements[layer].job

    def _require_image(self, layer: Labels) -> list[Any]:
        layer_list = self._viewer.layers
        images = channels_of(layer, layer_list) if layer in layer_list else []
        if not images:
            raise SegscopeError(f"The objects of {layer.name!r} need their image; open it.")
        return images

    def _study_of(self, layer: Labels) -> _Study:
        layer_list = self._viewer.layers
        folder = study_of(
            self._viewer, source_file(layer, layer_list) if layer in layer_list else None
        )
        return _Study(folder, _object_type(layer))

    def _on_inserted(self, event: Any) -> None:
        self._watch(event.value)

    def _watch(self, layer: Any) -> None:
        if isinstance(layer, Labels):
            tracker_of(layer).edited.connect(self._on_edit, unique=True)

    def _on_edit(self, layer: Labels, cause: Cause) -> None:
        if cause is Cause.DESCRIBED or self._is_writing:
            return
        if follows_classes(layer) and can_have_classes(layer):
            self._request(layer, Cause.DESCRIBED)


def has_colours(layer: Labels, viewer: Any) -> bool:
    """Return whether the labels lie on a colour image, in which a stain can be scored."""
    images = channels_of(layer, viewer.layers)
    return any(image.rgb for image in images) or are_colours(channel_names(images))


def _object_type(layer: Labels) -> str:
    """Return "cells" or "spots", which measure differently from nuclei, or else an empty text."""
    steps = [*record_of(layer).batch_steps, *lineage.steps_behind(layer)]
    names = [step.entry.result_name for step in steps if not step.aside]
    # The files of a batch's further results have no recipe, and have names like `a_spots`.
    name = layer.name.rpartition("_")[2]
    if steps:
        name = next(filter(None, reversed(names)), "")
    return name if name in ("cells", "spots") else ""


def _initial_classes(layer: Labels) -> ObjectClasses:
    return ObjectClasses.of_names(classes_of(layer), dab_threshold(layer))
