"""Keeping the names and colours of objects true of their examples, threshold and labels.

Every dock imports this module, so the classifier is loaded only when it is first needed.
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
from napari_segscope.widgets.adapters.class_style import (
    classes_of,
    colormap_of,
    features_of,
    set_colours,
)
from napari_segscope.widgets.adapters.edit_tracker import Cause, tracker_of
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.scans import snapshot
from napari_segscope.widgets.adapters.source_files import source_file, study_of
from napari_segscope.widgets.model.background import BackgroundJob
from napari_segscope.widgets.model.pending_work import pending_work

_classifiers: "weakref.WeakKeyDictionary[Any, ObjectClassTracker]" = weakref.WeakKeyDictionary()


class _Study(NamedTuple):
    """Where clicks carry over: among one folder's images, and among objects of one sort."""

    folder: Path | None
    objects: str


class _Measuring(NamedTuple):
    """The measurements of one state of a layer and its image, which may still be on their way."""

    state: object
    job: BackgroundJob[pd.DataFrame]


def object_class_tracker(viewer: Any) -> "ObjectClassTracker":
    """That of a viewer."""
    if viewer not in _classifiers:
        _classifiers[viewer] = ObjectClassTracker(viewer)
    return _classifiers[viewer]


def finish_classifying(layer: Layer) -> None:
    """Return once the layer's classes have caught up with its edits, as they must to be saved."""
    for each in _classifiers.values():
        if isinstance(layer, Labels):
            each.finish(layer)


def dab_threshold(layer: Labels) -> float | None:
    """That at which the layer's objects are scored, if they are."""
    record = record_of(layer)
    if record.edits.object_classes is not None:
        return record.edits.object_classes.dab_threshold
    return dab_threshold_of([*record.batch_steps, *lineage.steps_behind(layer)])


def follows_classes(layer: Labels) -> bool:
    """Whether the names of the layer's objects are worked out, and not typed one by one."""
    return record_of(layer).edits.object_classes is not None or dab_threshold(layer) is not None


def can_have_classes(layer: Labels) -> bool:
    """Whether the layer holds numbered objects, in memory."""
    return isinstance(layer.data, np.ndarray) and lineage.kind_of(layer) in NUMBERING_KINDS


class ObjectClassTracker:
    """Follows a viewer's layers that have classes. Something must call `poll` while it waits."""

    began_waiting = Signal()
    updated = Signal()
    """A layer's classes or its measurements are others."""
    failed = Signal(Exception)

    def __init__(self, viewer: Any) -> None:
        self._viewer_reference = weakref.ref(viewer)
        self._pending = ExitStack()
        self._pending.enter_context(pending_work(viewer).listing("Classify", lambda: self.busy))
        # Each of these layers waits for its classes, which will be put down to this cause.
        # With None, it waits only for its measurements.
        self._due: weakref.WeakKeyDictionary[Labels, Cause | None] = weakref.WeakKeyDictionary()
        self._measuring: weakref.WeakKeyDictionary[Labels, _Measuring] = weakref.WeakKeyDictionary()
        self._under_review: weakref.WeakSet[Labels] = weakref.WeakSet()
        # For each study, this is what was last taught in it.
        self._taught: dict[_Study, ObjectClasses] = {}
        self._is_writing = False
        viewer.layers.events.inserted.connect(self._on_inserted)
        for layer in viewer.layers:
            self._watch(layer)

    @property
    def _viewer(self) -> Any:
        return self._viewer_reference()

    @property
    def busy(self) -> bool:
        """Whether the classes of any layer are still to come."""
        return any(cause is not None for cause in self._due.values())

    @property
    def is_waiting(self) -> bool:
        """Whether any classes or measurements are still to come."""
        return bool(self._due)

    def classes_for(self, layer: Labels) -> ObjectClasses:
        """The layer's own examples and threshold, with all that its study has been taught."""
        own = record_of(layer).edits.object_classes or _first_classes(layer)
        taught = self._taught.get(self._study_of(layer))
        return own if taught is None else own.with_examples_of(taught)

    def usual_threshold(self, layer: Labels) -> float | None:
        """The one that was last used in the layer's study, if any."""
        taught = self._taught.get(self._study_of(layer))
        return None if taught is None else taught.dab_threshold

    def change(self, layer: Labels, change: Callable[[ObjectClasses], ObjectClasses]) -> None:
        """Give a layer other examples, classes or another threshold, and classify it anew."""
        if not can_have_classes(layer):
            raise SegscopeError(
                f"{layer.name!r} does not hold numbered objects in memory; find some first, or "
                "choose 'Labels are objects' in Annotate."
            )
        self._require_image(layer)
        self._adopt(layer, change(self.classes_for(layer)))
        self._taught[self._study_of(layer)] = self._own_classes(layer)

    def click(self, layer: Labels, change: Callable[[ObjectClasses], ObjectClasses]) -> None:
        """As `change`, for one of this image's clicks, which can be undone as a stroke can."""
        before = self.classes_for(layer)
        self.change(layer, change)
        after = self._own_classes(layer)
        if not after.has_examples_of(before):
            tracker_of(layer).add_step(
                partial(self._restore_clicks, before), partial(self._restore_clicks, after)
            )

    def carry_to(self, layer: Labels) -> None:
        """Classify a layer by what was taught on other images. Review does that for its own."""
        if layer not in self._under_review:
            self._carry(layer, None)

    def open_for_review(self, layer: Labels, folder: Path, *, is_judged: bool) -> None:
        """Carry on with what was taught, also on an earlier day, unless there is a verdict."""
        self._under_review.add(layer)
        study = self._study_of(layer)
        if not can_have_classes(layer):
            return
        taught = self._taught.get(study) or object_classes_in(folder)
        if taught is not None:
            self._taught[study] = taught
            if not is_judged:
                self._carry(layer, taught.dab_threshold)

    def features(self, layer: Labels) -> pd.DataFrame | None:
        """The measurements of the layer's objects as they are. If None, `updated` will follow."""
        future = self._job_for(layer).future
        if future.done():
            return future.result()
        # A mere look must not classify the layer.
        self._request(layer, None)
        return None

    def poll(self) -> None:
        """Classify the layers whose measurements have come."""
        for layer in list(self._due):
            if self._viewer is None or layer not in self._viewer.layers:
                del self._due[layer]
                continue
            measuring = self._measuring.get(layer)
            if measuring is None or measuring.job.future.done():
                self._try_to_classify(layer)

    def finish(self, layer: Labels) -> None:
        """Classify a layer now if that is due. Nobody has seen the outcome, so a verdict lapses."""
        if self._due.get(layer) is not None:
            self._due[layer] = Cause.RELABELLED
            with suppress(SegscopeError):
                wait([self._job_for(layer).future])
            self._try_to_classify(layer)

    def _restore_clicks(self, earlier: ObjectClasses, layer: Labels) -> None:
        try:
            self.change(layer, lambda classes: classes.with_clicks_as_in(earlier))
        except SegscopeError as error:
            self.failed.emit(error)

    def _carry(self, layer: Labels, usual_threshold: float | None) -> None:
        if not can_have_classes(layer) or not channels_of(layer, self._viewer.layers):
            return
        before = record_of(layer).edits.object_classes
        carried = self.classes_for(layer)
        takes_threshold = before is None and carried.dab_threshold is None
        if takes_threshold and usual_threshold is not None and has_colours(layer, self._viewer):
            carried = carried.changed(dab_threshold=usual_threshold)
        has_news = not carried.has_examples_of(before or ObjectClasses())
        shown = {class_of(each.name) for each in classes_of(layer).values()}
        has_lost_a_class = not shown <= {"", *carried.colours}
        if has_news or has_lost_a_class or carried.dab_threshold != dab_threshold(layer):
            self._adopt(layer, carried)

    def _adopt(self, layer: Labels, classes: ObjectClasses) -> None:
        # Labels with names would otherwise be taken for classes.
        record_of(layer).kind = lineage.kind_of(layer)
        record_of(layer).edits.object_classes = classes
        tracker_of(layer).note(Cause.DESCRIBED)
        self._request(layer, Cause.RELABELLED)
        self._try_to_classify(layer)

    def _request(self, layer: Labels, cause: Cause | None) -> None:
        earlier = self._due.get(layer)
        self._due[layer] = earlier if earlier is Cause.RELABELLED else cause or earlier
        self.began_waiting.emit()

    def _try_to_classify(self, layer: Labels) -> None:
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
        if study in self._taught and self._taught[study].mark == measured.mark:
            self._taught[study] = measured
        self._write(layer, assign_classes(measured, layer.data, features), cause)
        if measured is not before:
            tracker_of(layer).note(Cause.DESCRIBED)

    def _write(self, layer: Labels, classes: dict[int, LabelClass], cause: Cause) -> None:
        shown = classes_of(layer)
        if classes == shown:
            return
        names = {label: each.name for label, each in classes.items()}
        is_renamed = names != {label: each.name for label, each in shown.items()}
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
        edits.object_classes = edits.object_classes or _first_classes(layer)
        return edits.object_classes

    def _job_for(self, layer: Labels) -> BackgroundJob[pd.DataFrame]:
        """That which measures the layer as it is now. It is started if there is none."""
        from napari_segscope.annotation.object_classifier import object_features

        images = self._require_image(layer)
        revisions = [(id(each), tracker_of(each).revision) for each in images]
        state = tracker_of(layer).checksum(), tuple(layer.scale), revisions
        earlier = self._measuring.get(layer)
        if earlier is None or earlier.state != state:
            if earlier is not None:
                earlier.job.cancel()
            labels = snapshot(layer)
            image = read_channels(images, layer)
            job = BackgroundJob(lambda: object_features(labels(), image()))
            self._measuring[layer] = _Measuring(state, job)
        return self._measuring[layer].job

    def _require_image(self, layer: Labels) -> list[Any]:
        stack = self._viewer.layers
        images = channels_of(layer, stack) if layer in stack else []
        if not images:
            raise SegscopeError(f"The objects of {layer.name!r} need their image; open it.")
        return images

    def _study_of(self, layer: Labels) -> _Study:
        stack = self._viewer.layers
        folder = study_of(self._viewer, source_file(layer, stack) if layer in stack else None)
        return _Study(folder, _sort_of_objects(layer))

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
    """Whether the labels lie on a colour image, in which a stain can be scored."""
    images = channels_of(layer, viewer.layers)
    return any(each.rgb for each in images) or are_colours(channel_names(images))


def _sort_of_objects(layer: Labels) -> str:
    """Cells or spots, whose measurements are unlike those of their nuclei; empty for any other."""
    steps = [*record_of(layer).batch_steps, *lineage.steps_behind(layer)]
    names = [step.entry.result_name for step in steps if not step.aside]
    # The files of a batch's other results have no recipe, and are named as `a_spots`.
    name = next(filter(None, reversed(names)), "") if steps else layer.name.rpartition("_")[2]
    return name if name in ("cells", "spots") else ""


def _first_classes(layer: Labels) -> ObjectClasses:
    return ObjectClasses.of_names(classes_of(layer), dab_threshold(layer))
