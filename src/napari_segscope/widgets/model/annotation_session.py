"""The image in hand with its labels, strokes, mask, classes and model, which docks only show."""

import math
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image, Labels
from psygnal import Signal

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError, require_memory
from napari_segscope.core.kinds import NUMBERING_KINDS, Kind, LabelClass
from napari_segscope.segment.classifier.model import Classifier
from napari_segscope.widgets.adapters import layers, lineage
from napari_segscope.widgets.adapters.call import NON_ZERO
from napari_segscope.widgets.adapters.class_style import (
    class_names,
    classes_of,
    set_classes,
    style_of,
)
from napari_segscope.widgets.adapters.edit_tracker import Cause, track_edits, tracker_of
from napari_segscope.widgets.adapters.edits import require_editable, take_new_label
from napari_segscope.widgets.adapters.layer_order import (
    bring_forward,
    keeping_selection,
    move_to_top,
)
from napari_segscope.widgets.adapters.output import Output
from napari_segscope.widgets.adapters.record import LayerRecord, record_of
from napari_segscope.widgets.adapters.roles import are_same_file, is_external, is_source_image
from napari_segscope.widgets.adapters.saved_corrections import start_corrections
from napari_segscope.widgets.adapters.source_files import source_file, study_of
from napari_segscope.widgets.model import layer_lookup, palette
from napari_segscope.widgets.model.companions import Companions
from napari_segscope.widgets.model.connections import connected
from napari_segscope.widgets.model.pending_work import pending_work
from napari_segscope.widgets.model.training import Training, TrainingInputs

SCRIBBLE = "Scribble"
"""The name of the one tool that changes labels just by being picked up."""

_BYTES_PER_PIXEL = 8
_PAINTING_MODES = "paint", "polygon", "fill"

_sessions: "dict[Any, AnnotationSession]" = {}


@contextmanager
def annotation_session(viewer: Any) -> Iterator["AnnotationSession"]:
    """A viewer's session, which lasts for as long as anything uses it."""
    if viewer not in _sessions:
        _sessions[viewer] = AnnotationSession(viewer)
    session = _sessions[viewer]
    session.n_users += 1
    try:
        yield session
    finally:
        session.n_users -= 1
        if not session.n_users:
            _sessions.pop(viewer).close()


class AnnotationSession:
    """It follows the viewer's selection. Layers that are missing are made on demand."""

    choice_changed = Signal()
    """One of the four layers is another. This comes before the signals that say which."""
    layers_changed = Signal()
    """The labels or the scribbles are others."""
    input_changed = Signal()
    """The image or the mask has changed, so superpixels and results are out of date."""
    mask_chosen = Signal()
    """The same image has another mask."""
    labels_replaced = Signal()
    """A method has written another result into the labels."""
    selection_moved = Signal()
    """The user has selected another layer."""
    tool_requested = Signal(str)
    """The tool of this name is wanted in hand, or with an empty name none."""

    def __init__(self, viewer: Any) -> None:
        self.viewer = viewer
        self.n_users = 0
        self.image: Image | None = None
        self.labels: Labels | None = None
        self.scribbles: Labels | None = None
        self.mask: Labels | str | None = None
        self.tool = ""
        """The name of the one in hand."""
        self.training = Training(viewer)
        self.pending = pending_work(viewer)
        self._class_sets: dict[Path | None, palette.ClassSet] = {}
        self._masks = Companions()
        self._painted_before: weakref.WeakSet[Labels] = weakref.WeakSet()
        self._is_selecting = False
        self._viewer_links = ExitStack()
        self._layer_links = ExitStack()
        track_edits(viewer)
        events = viewer.layers.events
        for emitter, callback in (
            (events.inserted, self._on_inserted),
            (events.removing, self._on_removing),
            (events.removed, self._on_removed),
            (viewer.layers.selection.events.active, self._on_selection),
        ):
            self._viewer_links.enter_context(connected(emitter, callback))
        self.choose_image(layer_lookup.likeliest_image(self.viewer))
        self._on_selection()

    def close(self) -> None:
        """Stop following the viewer."""
        self._viewer_links.close()
        self._layer_links.close()

    @property
    def study(self) -> Path | None:
        """That of the image. Classes, strokes and models carry over within it, and no further."""
        return study_of(self.viewer, self.image and source_file(self.image, self.viewer.layers))

    @property
    def study_classes(self) -> palette.ClassSet:
        """The classes that the study's next image starts with."""
        return self._class_sets.get(self.study, palette.DEFAULT_CLASSES)

    @study_classes.setter
    def study_classes(self, classes: palette.ClassSet) -> None:
        self._class_sets[self.study] = classes

    @property
    def in_hand(self) -> TrainingInputs:
        """What training needs to know."""
        return TrainingInputs(self.image, self.scribbles, self.mask, self.study)

    @property
    def class_layers(self) -> list[Labels]:
        """The chosen layers that share their classes."""
        are_paired = self.labels is None or lineage.follows_scribbles(self.labels)
        chosen = self.labels, self.scribbles if are_paired else None
        return [each for each in chosen if each is not None]

    @property
    def background(self) -> int | None:
        """The class that comes out as 0."""
        if self.scribbles is not None and self.scribbles in self.class_layers:
            return record_of(self.scribbles).edits.background
        if self.labels is None or not lineage.follows_scribbles(self.labels):
            return None
        background = self.study_classes.background
        return background if background in class_names(self.labels) else None

    def choose_image(self, image: Image | None, labels: Labels | None = None) -> None:
        """Work on an image, with these labels or else with those that belong to it."""
        if image is self.image:
            self.choose_labels(labels or self.labels)
            return
        mask = self._masks.for_image(image, self.mask, self.viewer.layers)
        self.image = image
        if self.mask != NON_ZERO:
            self.mask = mask if isinstance(mask, Labels) else None
        labels = labels or self._own_layer(lineage.follows_scribbles)
        self.labels = labels or layer_lookup.named_after(image, self.viewer.layers, self.mask)
        self.scribbles = self._partner_of(self.labels) or self._own_layer(lineage.is_scribbles)
        self._announce(self.layers_changed, self.input_changed)

    def choose_labels(self, labels: Labels | None) -> None:
        """Edit this layer, or with None a new one."""
        if labels is not self.labels:
            self.labels = labels
            self._announce(self.layers_changed)

    def choose_scribbles(self, scribbles: Labels | None) -> None:
        """Draw on this layer, or with None on a new one."""
        if scribbles is not self.scribbles:
            self.scribbles = scribbles
            self._announce(self.layers_changed)

    def choose_mask(self, mask: Labels | str | None, *, is_by_user: bool = True) -> None:
        """Label only inside this layer, which holds for this image alone."""
        self._masks.note(self.image, mask)
        if mask != self.mask:
            self.mask = mask
            self._announce(self.input_changed)
            if is_by_user:
                self.mask_chosen.emit()

    @property
    def needs_region(self) -> bool:
        """Whether the image is too large to annotate whole, and has no labels in memory."""
        has_labels = self.labels is not None and isinstance(self.labels.data, np.ndarray)
        return self.image is not None and layers.is_large(self.image) and not has_labels

    def require_image(self) -> Image:
        """The chosen image."""
        if self.image is None:
            raise SegscopeError("Open an image to annotate first.")
        if self.needs_region:
            raise _too_large(self.image)
        return self.image

    def ensure_labels(self) -> Labels:
        """The labels to edit."""
        layer = self.labels or self._new_labels()
        require_editable(layer)
        return layer

    def ensure_pair(self) -> tuple[Labels, Labels]:
        """The scribbles, and labels that they may update: blank ones, or those made for them."""
        image = self.require_image()
        scribbles = self.scribbles
        labels = self.labels
        if scribbles is not None and scribbles is labels:
            raise SegscopeError("The scribbles and the labels must be two different layers.")
        if labels is None or not lineage.may_update(labels, image, scribbles):
            earlier = self._own_layer(lambda each: lineage.may_update(each, image, scribbles))
            labels = earlier or self._taken_over(labels) or self._new_labels()
            self.choose_labels(labels)
        if scribbles is None:
            background = self.background
            scribbles = self._new_layer("scribbles", labels, opacity=1)
            record_of(scribbles).edits.background = background
            scribbles.brush_size = 3
            scribbles.selected_label = labels.selected_label or 1
            self.choose_scribbles(scribbles)
        lineage.pair(labels, scribbles)
        for layer in (labels, scribbles):
            lineage.relink_to_image(layer, image)
        return scribbles, labels

    def prepare_to_paint(self) -> None:
        """Take a new label among objects, or the first stroke would add to napari's label 1."""
        labels = self.labels
        if labels is None or labels in self._painted_before:
            return
        self._painted_before.add(labels)
        if labels.selected_label == 1 and holds_objects(labels):
            with suppress(SegscopeError):
                require_editable(labels)
                take_new_label(labels)

    def store_classes(self, classes: Mapping[int, LabelClass], *, is_by_user: bool = True) -> None:
        """Give the chosen layers these names and colours."""
        for layer in self.class_layers:
            set_classes(layer, classes)
            if is_by_user:
                tracker_of(layer).note(Cause.DESCRIBED)

    def set_kind(self, kind: Kind) -> None:
        """Say whether the labels are classes or objects."""
        layer = self.ensure_labels()
        if record_of(layer).kind is not kind:
            record_of(layer).kind = kind
            tracker_of(layer).note(Cause.DESCRIBED)

    def set_background(self, label: int | None) -> None:
        """Have the scribbles of a class come out as 0."""
        scribbles, _ = self.ensure_pair()
        record_of(scribbles).edits.background = label
        tracker_of(scribbles).note(Cause.DESCRIBED)

    def model(self) -> Callable[[], Classifier]:
        """Read the layers now, and leave the fit of the model, with its classes, to any thread."""
        self.ensure_pair()
        fit = self.training.job(self.in_hand, is_shown=False)
        classes = self.study_classes

        def work() -> Classifier:
            learnt = fit()
            if learnt is None:
                raise SegscopeError("There is no model yet; draw a stroke in at least two classes.")
            return learnt.classifier.with_classes(*classes)

        return work

    def load_model(self, path: Path) -> None:
        """Start from a saved model, with its classes. Strokes that are there already add to it."""
        model = io.read_classifier(path)
        scribbles, _ = self.ensure_pair()
        classes = classes_of(scribbles)
        for label in np.intersect1d(scribbles.data[scribbles.data > 0], list(model.classes)):
            ours = classes.get(label)
            theirs = model.classes.get(label)
            if ours and theirs and ours.name not in (theirs.name, f"Class {label}"):
                raise SegscopeError(
                    f"Your strokes of {label} are {ours.name!r} but in {path.name} that is "
                    f"{theirs.name!r}; rename or erase them first."
                )
        for label in model.ids:
            spare = palette.new_class(label, [each.colour for each in classes.values()])
            classes[label] = model.classes.get(label, spare)
        self.set_background(model.background)
        self.store_classes(classes)
        self.training.loaded[self.study] = model

    def bring_into_view(self, layer: Labels) -> None:
        """Select and show a layer on its image, with no other image in the way."""
        with self.keeping_selection():
            for each in sorted({layer, *self.class_layers}, key=self.viewer.layers.index):
                move_to_top(self.viewer, each)
            if self.labels is not None and not self.labels.visible:
                bring_forward(self.viewer, self.labels)
        layer.visible = True
        self.viewer.layers.selection.active = layer

    @contextmanager
    def keeping_selection(self) -> Iterator[None]:
        """Add or remove layers without taking the tool out of the user's hand."""
        with self.not_following(), keeping_selection(self.viewer):
            yield

    @contextmanager
    def not_following(self) -> Iterator[None]:
        """Let the block select layers without choosing them."""
        outer = self._is_selecting
        self._is_selecting = True
        try:
            yield
        finally:
            self._is_selecting = outer

    def _announce(self, *signals: Any) -> None:
        self._follow_layers()
        if self.labels is not None:
            lineage.settle_kind(self.labels)
            self._on_mode()
        if self.input_changed in signals:
            self.training.forget_image()
        self.choice_changed.emit()
        for signal in signals:
            signal.emit()

    def _on_mode(self, _: Any = None) -> None:
        mode = "" if self.labels is None else self.labels.mode
        if mode in _PAINTING_MODES:
            self.prepare_to_paint()
        elif mode == "pick":
            self._painted_before.add(self.labels)

    def _follow_layers(self) -> None:
        self._layer_links.close()
        links: list[tuple[Any, Callable[..., None]]] = []
        if self.image is not None:
            tracker = tracker_of(self.image)
            links += [(tracker.edited, self._on_input), (tracker.moved, self._on_input)]
        if isinstance(self.mask, Labels):
            links.append((tracker_of(self.mask).edited, self._on_input))
        if self.labels is not None:
            links.append((tracker_of(self.labels).edited, self._on_labels_edited))
            links.append((self.labels.events.mode, self._on_mode))
        for signal, callback in links:
            self._layer_links.enter_context(connected(signal, callback))

    def _on_input(self) -> None:
        self.training.forget_image()
        self.input_changed.emit()

    def _on_labels_edited(self, _: Labels, cause: Cause) -> None:
        if cause is Cause.REPLACED:
            self.labels_replaced.emit()

    def _taken_over(self, labels: Labels | None) -> Labels | None:
        """Blank labels that Review has opened on the image, made ready to follow scribbles."""
        if labels is None or not is_external(labels) or not lineage.is_made_for(labels, self.image):
            return None
        if not isinstance(labels.data, np.ndarray) or labels.data.any():
            return None
        record_of(labels).kind = Kind.CLASSES
        tracker = tracker_of(labels)
        with tracker.changing(Cause.RELABELLED):
            set_classes(labels, self._classes_for(self.scribbles))
            self._start_following(labels)
        tracker.mark_as_made()
        self._announce(self.layers_changed)
        return labels

    def _new_labels(self) -> Labels:
        layer = self._new_layer("labels", self.scribbles, opacity=0.4)
        self._start_following(layer)
        self.choose_labels(layer)
        return layer

    def _start_following(self, labels: Labels) -> None:
        labels.selected_label = min(
            set(class_names(labels)) - {self.study_classes.background}, default=1
        )
        start_corrections(labels, self.scribbles)

    def _new_layer(self, role: str, styled_as: Labels | None, **options: Any) -> Labels:
        image = self.require_image()
        shape = layers.shape_of(image)
        if layers.is_large(image):
            raise _too_large(image)
        require_memory(_BYTES_PER_PIXEL * math.prod(shape), 'zoom in, and press "Work on a region"')
        options |= style_of(self._classes_for(styled_as)) | {"record": LayerRecord(Kind.CLASSES)}
        with self.keeping_selection():
            blank = np.zeros(shape, np.uint16)
            return Output(self.viewer).labels(blank, image, f"{image.name} {role}", **options)

    def _classes_for(self, styled_as: Labels | None) -> Mapping[int, LabelClass]:
        return (styled_as and classes_of(styled_as)) or self.study_classes.classes

    def _own_layer(self, fits: Callable[[Labels], bool]) -> Labels | None:
        return layer_lookup.made_for(self.image, self.viewer.layers, fits)

    def _partner_of(self, layer: Labels | None) -> Labels | None:
        return layer_lookup.partner_of(layer, self.image, self.viewer.layers)

    def _on_inserted(self, event: Any) -> None:
        layer = event.value
        if not isinstance(layer, Image) or record_of(layer).is_overlay:
            return
        channel = record_of(layer).channel
        is_further_channel = channel is not None and channel.number > 0
        if self.image is None or (is_source_image(layer) and not is_further_channel):
            self.choose_image(layer)

    def _on_removing(self, _: Any) -> None:
        if self.training.is_used:
            self.training.gather(self.in_hand)

    def _on_removed(self, event: Any) -> None:
        layer = event.value
        if layer is self.image:
            self.choose_image(layer_lookup.likeliest_image(self.viewer))
        if layer is self.labels:
            self.choose_labels(None)
        if layer is self.scribbles:
            self.choose_scribbles(None)
        if layer is self.mask:
            self.choose_mask(None, is_by_user=not self._is_selecting)

    def _on_selection(self, _: Any = None) -> None:
        if self._is_selecting:
            return
        self.selection_moved.emit()
        layer = self.viewer.layers.selection.active
        is_chosen = layer in (self.scribbles, self.mask, self.labels)
        if is_chosen or layer not in layer_lookup.label_layers(self.viewer.layers):
            return
        # A result may be hidden by a later one, but hidden labels from elsewhere are not meant.
        if not layer.visible and is_external(layer):
            return
        image = lineage.image_of(layer, self.viewer.layers)
        is_known = record_of(layer).image_mark is not None
        if image is not None and (is_known or not are_same_file(image, self.image)):
            self.choose_image(image)
        if lineage.is_scribbles(layer):
            self.choose_scribbles(layer)
            self.choose_labels(self._partner_of(layer) or self.labels)
        else:
            self.choose_labels(layer)
            self.choose_scribbles(self._partner_of(layer) or self.scribbles)


def _too_large(image: Image) -> SegscopeError:
    return SegscopeError(
        f"{image.name!r} is too large to annotate whole; zoom in or draw a region, and press "
        '"Work on a region".'
    )


def holds_objects(layer: Labels) -> bool:
    """Whether each thing in the layer has a label of its own."""
    return lineage.kind_of(layer) in NUMBERING_KINDS
