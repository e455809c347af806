"""Hold the current image of Annotate, with its labels, scribbles, mask and model.

The scribbles are a Labels layer of rough strokes, a few in each class. Labels "follow" scribbles if
they are computed again after every stroke, and the two layers are then a "pair". A study is a
folder of images that are annotated with the same classes and the same model.

Annotate and Review share one session for each viewer.
"""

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
    return_to_image,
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
"""This is the name of the only tool that changes labels just by being chosen."""

# Annotating needs about this much memory for each pixel of the image.
_BYTES_PER_PIXEL = 8
_PAINTING_MODES = "paint", "polygon", "fill"

_sessions: "dict[Any, AnnotationSession]" = {}


@contextmanager
def annotation_session(viewer: Any) -> Iterator["AnnotationSession"]:
    """Yield a viewer's session, which is shared, and closed when its last user exits."""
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
    """A session follows the viewer's selection, and makes missing layers on demand."""

    choice_changed = Signal()
    """The image, labels, scribbles or mask was replaced. This precedes the specific signals."""
    layers_changed = Signal()
    """Another layer was chosen as the labels or as the scribbles."""
    input_changed = Signal()
    """The image or the mask has changed, so superpixels and results are out of date."""
    mask_chosen = Signal()
    """The user has chosen another mask for the same image."""
    labels_replaced = Signal()
    """A method has written another result into the labels."""
    selection_moved = Signal()
    """The user has selected another layer."""
    tool_requested = Signal(str)
    """The tool with this name should become active. An empty name means no tool."""

    def __init__(self, viewer: Any) -> None:
        self.viewer = viewer
        self.n_users = 0
        self.image: Image | None = None
        self.labels: Labels | None = None
        self.scribbles: Labels | None = None
        self.mask: Labels | str | None = None
        self.tool = ""
        """This is the name of the active tool, or empty if there is none."""
        self.training = Training(viewer)
        self.pending = pending_work(viewer)
        self._class_sets: dict[Path | None, palette.ClassSet] = {}
        self._masks = Companions()
        # `prepare_to_paint` leaves the selected label of these layers alone.
        self._painted_before: weakref.WeakSet[Labels] = weakref.WeakSet()
        # This is true inside `not_following`.
        self._ignores_selection = False
        self._viewer_connections = ExitStack()
        self._layer_connections = ExitStack()
        track_edits(viewer)
        events = viewer.layers.events
        for emitter, callback in (
            (events.inserted, self._on_inserted),
            (events.removing, self._on_removing),
            (events.removed, self._on_removed),
            (viewer.layers.selection.events.active, self._on_selection),
        ):
            self._viewer_connections.enter_context(connected(emitter, callback))
        self.choose_image(layer_lookup.likeliest_image(self.viewer))
        self._on_selection()

    def close(self) -> None:
        """Stop following the viewer."""
        self._viewer_connections.close()
        self._layer_connections.close()

    @property
    def study(self) -> Path | None:
        """Return the image's study. Classes, strokes and models carry over only within a study."""
        file = None if self.image is None else source_file(self.image, self.viewer.layers)
        return study_of(self.viewer, file)

    @property
    def study_classes(self) -> palette.ClassSet:
        """Return the classes that the study's next image starts with."""
        return self._class_sets.get(self.study, palette.DEFAULT_CLASSES)

    @study_classes.setter
    def study_classes(self, classes: palette.ClassSet) -> None:
        self._class_sets[self.study] = classes

    @property
    def in_hand(self) -> TrainingInputs:
        """Return the current image, scribbles, mask and study, which are the inputs of training."""
        return TrainingInputs(self.image, self.scribbles, self.mask, self.study)

    @property
    def class_layers(self) -> list[Labels]:
        """Return the chosen labels and, if they follow scribbles, those scribbles.

        These layers share one set of classes.
        """
        are_paired = self.labels is None or lineage.follows_scribbles(self.labels)
        chosen = self.labels, self.scribbles if are_paired else None
        return [layer for layer in chosen if layer is not None]

    @property
    def background(self) -> int | None:
        """Return the class whose scribbles become label 0, if there is one."""
        if self.scribbles is not None and self.scribbles in self.class_layers:
            return record_of(self.scribbles).edits.background
        if self.labels is None or not lineage.follows_scribbles(self.labels):
            return None
        background = self.study_classes.background
        return background if background in class_names(self.labels) else None

    def choose_image(self, image: Image | None, labels: Labels | None = None) -> None:
        """Work on an image, with these labels or else with the labels that belong to the image."""
        if image is self.image:
            self.choose_labels(labels or self.labels)
            return
        mask = self._masks.for_image(image, self.mask, self.viewer.layers)
        self.image = image
        if self.mask != NON_ZERO:
            self.mask = mask if isinstance(mask, Labels) else None
        labels = labels or self._find_layer(lineage.follows_scribbles)
        self.labels = labels or layer_lookup.named_after(image, self.viewer.layers, self.mask)
        self.scribbles = self._partner_of(self.labels) or self._find_layer(lineage.is_scribbles)
        self._announce(self.layers_changed, self.input_changed)

    def choose_labels(self, labels: Labels | None) -> None:
        """Edit this layer. With None, a new layer is made when one is needed."""
        if labels is not self.labels:
            self.labels = labels
            self._announce(self.layers_changed)

    def choose_scribbles(self, scribbles: Labels | None) -> None:
        """Scribble on this layer. With None, a new layer is made when one is needed."""
        if scribbles is not self.scribbles:
            self.scribbles = scribbles
            self._announce(self.layers_changed)

    def choose_mask(self, mask: Labels | str | None, *, is_by_user: bool = True) -> None:
        """Label only inside this mask. The choice applies to the current image alone."""
        self._masks.note(self.image, mask)
        if mask != self.mask:
            self.mask = mask
            self._announce(self.input_changed)
            if is_by_user:
                self.mask_chosen.emit()

    @property
    def needs_region(self) -> bool:
        """Return whether the image is too large to annotate whole, and has no labels in memory."""
        has_labels = self.labels is not None and isinstance(self.labels.data, np.ndarray)
        return self.image is not None and layers.is_large(self.image) and not has_labels

    def require_image(self) -> Image:
        """Return the chosen image. Raise an error if there is none, or if it is too large."""
        if self.image is None:
            raise SegscopeError("Open an image to annotate first.")
        if self.needs_region:
            raise _too_large(self.image)
        return self.image

    def ensure_labels(self) -> Labels:
        """Return the labels to edit, and make a new layer if none is chosen."""
        layer = self.labels or self._new_labels()
        require_editable(layer)
        return layer

    def ensure_pair(self) -> tuple[Labels, Labels]:
        """Return the scribbles and labels that they may update, and make either if missing."""
        image = self.require_image()
        scribbles = self.scribbles
        labels = self.labels
        if scribbles is not None and scribbles is labels:
            raise SegscopeError("The scribbles and the labels must be two different layers.")
        if labels is None or not lineage.may_update(labels, image, scribbles):
            earlier = self._find_layer(lambda each: lineage.may_update(each, image, scribbles))
            labels = earlier or self._adopt_blank_labels(labels) or self._new_labels()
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
        """Select an unused label before a layer of objects is first painted on.

        napari starts with label 1, so the first stroke would otherwise add to object 1.
        """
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
        """Make the scribbles of this class become label 0 in the result."""
        scribbles, _ = self.ensure_pair()
        record_of(scribbles).edits.background = label
        tracker_of(scribbles).note(Cause.DESCRIBED)

    def model(self) -> Callable[[], Classifier]:
        """Read the layers now, and return a function that fits the model on any thread."""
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
        """Start from a saved model and its classes. Any existing strokes add to the model."""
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
            default = palette.new_class(
                label, [label_class.colour for label_class in classes.values()]
            )
            classes[label] = model.classes.get(label, default)
        self.set_background(model.background)
        self.store_classes(classes)
        self.training.loaded[self.study] = model

    def bring_into_view(self, layer: Labels) -> None:
        """Select and show a layer on its image, with no other image in the way."""
        with self.keeping_selection():
            return_to_image(self.viewer, layer)
            for other in sorted({layer, *self.class_layers}, key=self.viewer.layers.index):
                move_to_top(self.viewer, other)
            if self.labels is not None and not self.labels.visible:
                bring_forward(self.viewer, self.labels)
        layer.visible = True
        self.viewer.layers.selection.active = layer

    @contextmanager
    def keeping_selection(self) -> Iterator[None]:
        """Keep the selected layer and the active tool while the `with` block changes layers."""
        with self.not_following(), keeping_selection(self.viewer):
            yield

    @contextmanager
    def not_following(self) -> Iterator[None]:
        """Ignore changes of the viewer's selection inside the `with` block."""
        outer = self._ignores_selection
        self._ignores_selection = True
        try:
            yield
        finally:
            self._ignores_selection = outer

    def _announce(self, *signals: Any) -> None:
        """React to a new choice of layers, and emit `choice_changed` and then `signals`."""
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
        self._layer_connections.close()
        handlers: list[tuple[Any, Callable[..., None]]] = []
        if self.image is not None:
            tracker = tracker_of(self.image)
            handlers += [(tracker.edited, self._on_input), (tracker.moved, self._on_input)]
        if isinstance(self.mask, Labels):
            handlers.append((tracker_of(self.mask).edited, self._on_input))
        if self.labels is not None:
            handlers.append((tracker_of(self.labels).edited, self._on_labels_edited))
            handlers.append((self.labels.events.mode, self._on_mode))
        for signal, callback in handlers:
            self._layer_connections.enter_context(connected(signal, callback))

    def _on_input(self) -> None:
        self.training.forget_image()
        self.input_changed.emit()

    def _on_labels_edited(self, _: Labels, cause: Cause) -> None:
        if cause is Cause.REPLACED:
            self.labels_replaced.emit()

    def _adopt_blank_labels(self, labels: Labels | None) -> Labels | None:
        """Make the blank labels that Review opened follow scribbles.

        Return None for other labels.
        """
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
        """Select the first foreground class, and let the scribbles update the labels."""
        labels.selected_label = min(
            set(class_names(labels)) - {self.study_classes.background}, default=1
        )
        start_corrections(labels, self.scribbles)

    def _new_layer(self, role: str, styled_as: Labels | None, **options: Any) -> Labels:
        """Add blank labels on the image. Their name ends with `role`, such as "scribbles"."""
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
        classes = {} if styled_as is None else classes_of(styled_as)
        return classes or self.study_classes.classes

    def _find_layer(self, fits: Callable[[Labels], bool]) -> Labels | None:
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
        """Keep the strokes for training, since their layer or their image may be about to go."""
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
            self.choose_mask(None, is_by_user=not self._ignores_selection)

    def _on_selection(self, _: Any = None) -> None:
        """Switch to the Labels layer that the user has selected, and to its image and partner."""
        if self._ignores_selection:
            return
        self.selection_moved.emit()
        layer = self.viewer.layers.selection.active
        is_chosen = layer in (self.scribbles, self.mask, self.labels)
        if is_chosen or layer not in layer_lookup.label_layers(self.viewer.layers):
            return
        # A hidden result of Segscope is chosen, since a later result may have hidden it. Hidden
        # labels from another program are ignored.
        if not layer.visible and is_external(layer):
            return
        image = lineage.image_of(layer, self.viewer.layers)
        is_image_recorded = record_of(layer).image_mark is not None
        if image is not None and (is_image_recorded or not are_same_file(image, self.image)):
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
    """Return whether each object in the layer has a label of its own."""
    return lineage.kind_of(layer) in NUMBERING_KINDS
