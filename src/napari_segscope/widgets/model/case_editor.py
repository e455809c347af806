"""Show one case of a review, and save its labels and the verdict on them.

A case is one image of the review, with its labels. A verdict is the reviewer's decision: accepted,
flagged or rejected. A case without a verdict has the status "open".

The reviewer may run a method on the image, and so have several Labels layers. Only one of them is
the case's labels. If another layer takes that place, earlier labels that were corrected or accepted
are copied to the folder `kept/`.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import cycle
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer
from psygnal import Signal

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import NUMBERING_KINDS, Kind
from napari_segscope.core.parameters import Array
from napari_segscope.io.label_store import KEPT
from napari_segscope.pipeline.step import Step
from napari_segscope.study.batch.verdicts import Status
from napari_segscope.study.review.checked_regions import with_checked_objects
from napari_segscope.widgets.adapters import layers, lineage, scans
from napari_segscope.widgets.adapters.channels import channels_of
from napari_segscope.widgets.adapters.class_style import opacity_for, tint_options
from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.adapters.edits import write_into
from napari_segscope.widgets.adapters.layer_order import bring_forward, return_to_image
from napari_segscope.widgets.adapters.line_colours import colours_under_labels
from napari_segscope.widgets.adapters.record import RECORD, record_of
from napari_segscope.widgets.adapters.roles import is_external
from napari_segscope.widgets.adapters.scan_layers import LayerData, as_layer
from napari_segscope.widgets.model import palette
from napari_segscope.widgets.model.annotation_session import (
    SCRIBBLE,
    AnnotationSession,
    holds_objects,
)
from napari_segscope.widgets.model.case_loader import LoadedCase
from napari_segscope.widgets.model.connections import connected
from napari_segscope.widgets.model.drawn_parts import DrawnParts
from napari_segscope.widgets.model.layer_saver import LayerSaver, snapshot_on_image
from napari_segscope.widgets.model.object_class_tracker import object_class_tracker
from napari_segscope.widgets.model.on_screen import OnScreen, on_screen

_BRUSH_SETTINGS = "brush_size", "opacity", "contour", "preserve_labels", "mode"


@dataclass
class ReviewPreferences:
    """These are the settings that a reviewer keeps from one image of a review to the next."""

    brush: dict[str, Any] = field(default_factory=dict)
    tool: str = ""
    selected_class: int | None = None
    kind: Kind | None = None
    """This is the kind of the last labels, which blank labels are given."""


class CaseEditor:
    """An editor puts a case into the viewer, and saves what is done to the case's labels.

    No other layer is ever written to the labels' file, unless `use` makes that layer the labels.
    """

    saved = Signal()
    """The labels or the verdict have been written to disk."""
    screen_changed = Signal()
    """The set of the case's visible layers may have changed."""

    def __init__(
        self, annotation: AnnotationSession, loaded: LoadedCase, preferences: ReviewPreferences
    ) -> None:
        self.case = loaded.case
        self.note = self.case.verdict.note
        """This is the reviewer's note, which is saved with the verdict or on leaving the case."""
        self._annotation = annotation
        viewer = annotation.viewer
        self._viewer = viewer
        self._preferences = preferences
        self._earlier_layers = set(viewer.layers)
        # This is true if the reviewer's last tool was not activated for this case. That tool is
        # still remembered for the next case.
        self._is_tool_withheld = False
        self._is_screen_changed = False
        with annotation.not_following():
            image_data, image_options, _ = loaded.image
            added = viewer.add_image(image_data, **image_options)
            self.images: list[Image] = added if isinstance(added, list) else [added]
            self._add_outlines(loaded.kept)
            mask = self._add(loaded.mask, visible=False) if loaded.mask else None
            labels = self._add(loaded.labels)
            scribbles = self._add(loaded.scribbles) if loaded.scribbles else None
            self.parts = DrawnParts(viewer, self.case, self.images[0])
        self._hide_scans_in_other_coordinates()
        self._labels_saver = self._saver_for(labels)
        self._scribbles_saver = self._saver_for(scribbles) if scribbles else None
        self._prepare_labels()
        layers.go_to(viewer, labels, loaded.middle)
        # The whole image is shown, so that no part of it is accepted unseen.
        layers.fill_canvas(viewer, self.images[0])
        self._start_annotation(mask)

        self._connections = ExitStack()
        self._layer_connections = ExitStack()
        for name in ("inserted", "removed", "reordered"):
            self._connections.enter_context(
                connected(viewer.layers.events[name], self._follow_layers)
            )
        self._connections.enter_context(connected(annotation.layers_changed, self._follow_layers))
        self._follow_layers()

    @property
    def labels(self) -> Labels:
        """Return the layer that is saved to the case's file, even if the user has deleted it."""
        return self._labels_saver.layer

    @property
    def busy(self) -> bool:
        """Return whether an edit is still to be saved."""
        return self._is_screen_changed or any(saver.busy for saver in self._savers)

    @property
    def layers(self) -> list[Layer]:
        """Return the case's images, and all the layers that were made on them."""
        return [layer for layer in self._viewer.layers if self._belongs_to_case(layer)]

    @property
    def screen(self) -> OnScreen:
        """Return which of the case's Labels layers the reviewer can see."""
        return on_screen(self._viewer, self.labels, self.images[0], self._annotation.mask)

    def obstacle(self, screen: OnScreen) -> str:
        """Return why the labels on screen cannot be accepted, or an empty text if they can."""
        if screen.previews:
            return f"{screen.previews[0].name!r} is on screen but is not the labels; hide it."
        if not screen.others:
            return ""
        other = screen.others[-1]
        has_several = len(screen.others) > 1
        if has_several or (screen.shows_own and self._has_any_label()):
            rival = screen.others[0] if has_several else self.labels
            return f"Both {rival.name!r} and {other.name!r} are on screen; hide or delete one."
        verdict = self.case.verdict
        has_human_work = (
            verdict.status == "accepted" or verdict.is_edited or tracker_of(self.labels).is_painted
        )
        if (
            has_human_work
            and self._has_any_label()
            and holds_objects(self.labels)
            and not holds_objects(other)
        ):
            return (
                f"{other.name!r} holds classes, and would replace objects that were corrected or "
                "accepted; delete it or, if you mean that, press Use below."
            )
        return ""

    def poll(self) -> None:
        """Continue saving in the background. Raise the error of any save that has failed."""
        if self._is_screen_changed:
            self._is_screen_changed = False
            self._follow_scribbles()
            self.screen_changed.emit()
        for saver in self._savers:
            saver.poll()

    def save(self) -> None:
        """Return once every edit is on disk, or else raise an error."""
        self._follow_scribbles()
        for saver in self._savers:
            saver.flush()
        self.parts.save()

    def save_note(self) -> None:
        """Save the note, if it has changed."""
        if self.note.strip() != self.case.verdict.note:
            self.save()
            self.case.judge(None, self.note.strip())
            self.saved.emit()

    def judge(self, status: Status, reviewer: str = "") -> None:
        """Save the labels and then the verdict on them, or else raise an error."""
        self._require_case_on_screen()
        if status == "accepted":
            self._use_labels_on_screen()
        else:
            self._use_edited_result()
        self.save()
        self.case.judge(status, self.note.strip(), reviewer)
        # The parts are saved again, because labels that came from another folder get a file in this
        # review only with the verdict.
        self.parts.save()
        self.saved.emit()

    def use(self, layer: Labels) -> None:
        """Make another layer the case's labels, with no verdict. The earlier labels are kept."""
        self.save()
        earlier = self._labels_saver
        earlier.close()
        self._labels_saver = self._saver_for(layer, is_saved=False)
        for other in (earlier.layer, *self.screen.others):
            other.visible = False
        self._follow_layers()
        self.save()

    def start_again(self) -> None:
        """Restore the labels as they were first made, as an edit that can be undone."""
        if layers.is_unloadable(self.labels):
            raise SegscopeError("A slide's labels cannot be edited, so they are as first made.")
        self.save()
        self._show_labels()
        layer = self.labels
        first = self.case.first_labels()
        # Objects and classes need layers of their own, whose names and colours suit them.
        if first.data.any() and (first.label_kind in NUMBERING_KINDS) != holds_objects(layer):
            self.use(self._add(as_layer(first, scans.shared_to_patient(self.images))))
            return
        self._replace_labels(np.asarray(first.data))

    def apply_found_objects(self, found: Array, steps: Sequence[Step]) -> None:
        """Put the objects that some steps found into the layer, as an edit that can be undone.

        The objects in the drawn parts are the reviewer's work, and stay.
        """
        self.save()
        self._show_labels()
        objects = with_checked_objects(found, self.case.labels, self.parts.mask)
        if objects.max() > np.iinfo(self.labels.data.dtype).max:
            # The layer's type cannot hold so many labels, so a new layer replaces it.
            scan = replace(self.case.labels, data=objects.astype(np.uint32))
            self.use(self._add(as_layer(scan, scans.shared_to_patient(self.images))))
            self._show_labels()
        else:
            self._replace_labels(objects)
        record_of(self.labels).batch_steps = tuple(steps)
        self._annotation.set_kind(Kind.OBJECTS)
        # Annotate forgets how the earlier labels were found, so that a click asks the model.
        self._annotation.layers_changed.emit()

    def save_all_work(self) -> list[str]:
        """Save all that the reviewer has done on this case, or else raise an error.

        Any other layer that was painted on is saved in `kept/`. A message is returned for each.
        """
        self._use_edited_result()
        self.save()
        self.save_note()
        messages = []
        for layer in self._unsaved_layers():
            revision = tracker_of(layer).verify()
            kept = self.case.keep(snapshot_on_image(layer, self.images[0])())
            tracker_of(layer).mark_saved(revision)
            messages.append(
                f"{layer.name!r} was not the labels, and is saved as {KEPT}/{kept.name}."
            )
        return messages

    def close(self, *, clear: bool = True) -> None:
        """Stop saving. With `clear`, remove the case's layers, so call `save_all_work` first."""
        self._connections.close()
        self._layer_connections.close()
        for saver in self._savers:
            saver.close()
        if not clear:
            return
        annotation = self._annotation
        preferences = self._preferences
        labels = self.labels
        case_layers = self.layers
        if annotation.tool or not self._is_tool_withheld:
            preferences.tool = annotation.tool
        annotation.tool_requested.emit("")
        preferences.brush = {name: getattr(labels, name) for name in _BRUSH_SETTINGS}
        preferences.kind = record_of(labels).kind
        preferences.selected_class = None if holds_objects(labels) else labels.selected_label
        with annotation.not_following():
            # Otherwise each removal would select another layer.
            self._viewer.layers.selection.clear()
            for layer in reversed(case_layers):
                self._viewer.layers.remove(layer)
            # Other layers are hidden, because they would show around the next image.
            for layer in self._viewer.layers:
                if isinstance(layer, Image | Labels):
                    layer.visible = False

    @property
    def _savers(self) -> list[LayerSaver]:
        return [saver for saver in (self._labels_saver, self._scribbles_saver) if saver is not None]

    def _replace_labels(self, in_file: Array) -> None:
        """Overwrite the layer as one undo step, with labels that are on the grid of the file."""
        layer = self.labels
        pixels = scans.view_of(layer).show(in_file)
        changed = np.nonzero(pixels != layer.data)
        if len(changed[0]):
            write_into(layer, changed, pixels[changed])
            self._labels_saver.replace_wholly()

    def _saver_for(self, layer: Labels, *, is_saved: bool = True) -> LayerSaver:
        saver = LayerSaver(self.case, layer, self.images[0], self._viewer.layers, is_saved=is_saved)
        saver.saved.connect(self._on_saved)
        return saver

    def _on_saved(self) -> None:
        self.parts.save()
        self.saved.emit()

    def _add(self, layer_data: LayerData, **options: Any) -> Labels:
        data, own_options, _ = layer_data
        lineage.link_to_image(own_options["metadata"][RECORD], self.images[0])
        layer: Labels = self._viewer.add_labels(data, **own_options, **options)
        return layer

    def _add_outlines(self, outlines: Sequence[LayerData]) -> None:
        """Add the outlines of the recipe's other results, each in a colour of its own."""
        colours = cycle(colours_under_labels(self.images[0]))
        for pixels, options, _ in outlines:
            lineage.link_to_image(options["metadata"][RECORD], self.images[0])
            style = tint_options(next(colours)) | {"opacity": 1}
            self._viewer.add_image(pixels, **options | style)

    def _hide_scans_in_other_coordinates(self) -> None:
        """Hide the scans in other coordinates, which would wrongly seem to overlay the case."""
        place = scans.shared_to_patient(self.images)
        for layer in self._earlier_layers:
            other = scans.shared_to_patient([layer])
            if place is not None and other is not None and not np.allclose(place, other):
                layer.visible = False

    def _prepare_labels(self) -> None:
        """Give the labels the kind, the brush and the selected class of the previous case."""
        labels = self.labels
        preferences = self._preferences
        if not self.case.item.has_labels and not self.case.labels.classes:
            record_of(labels).kind = preferences.kind
        if not isinstance(labels.data, np.ndarray):
            # No edit of labels larger than memory could be saved.
            labels.editable = False
            return
        for name, value in preferences.brush.items():
            if getattr(labels, name) != value:
                setattr(labels, name, value)
        fits = (preferences.selected_class or 0) <= np.iinfo(labels.data.dtype).max
        if preferences.selected_class is not None and fits and not holds_objects(labels):
            labels.selected_label = preferences.selected_class

    def _start_annotation(self, mask: Labels | None) -> None:
        """Give the case's layers to the annotation session, and choose the reviewer's last tool."""
        annotation = self._annotation
        case = self.case
        is_blank = not case.item.has_labels
        annotation.choose_image(self.images[0], self.labels)
        if self._scribbles_saver is not None:
            annotation.choose_scribbles(self._scribbles_saver.layer)
        if mask is not None:
            annotation.choose_mask(mask, is_by_user=False)
        if annotation.study_classes is palette.DEFAULT_CLASSES and is_blank and case.labels.classes:
            annotation.study_classes = palette.class_set_of(case.labels.classes)
        self._viewer.layers.selection.active = self.labels
        is_judged = case.verdict.status != "open"
        class_tracker = object_class_tracker(self._viewer)
        class_tracker.open_for_review(self.labels, case.path.parent, is_judged=is_judged)
        # The Scribble tool would start other labels, or change labels that have been judged.
        may_scribble = (
            is_blank or lineage.follows_scribbles(self.labels)
        ) and case.verdict.status == "open"
        self._is_tool_withheld = self._preferences.tool == SCRIBBLE and not may_scribble
        if self._preferences.tool and not self._is_tool_withheld:
            annotation.tool_requested.emit(self._preferences.tool)

    def _belongs_to_case(self, layer: Layer) -> bool:
        if layer in self.images or layer is self.labels:
            return True
        made_on = record_of(layer).image
        if made_on is not None:
            return made_on() in self.images
        is_drawn_here = isinstance(layer, Labels) and layer not in self._earlier_layers
        if not is_drawn_here or layer.source.path:
            return False
        return lineage.image_of(layer, self._viewer.layers) in self.images

    def _has_any_label(self) -> bool:
        return not isinstance(self.labels.data, np.ndarray) or bool(self.labels.data.any())

    def _require_case_on_screen(self) -> None:
        """If Evaluate has put another case on screen, bring this one back and raise an error."""
        from_study = [each for each in self._viewer.layers if record_of(each).is_from_study]
        shows_image = any(each.visible for each in self.images)
        is_displaced = not shows_image or any(each.visible for each in from_study)
        if from_study and is_displaced and not self.screen.shows_own:
            for layer in from_study:
                layer.visible = False
            self._show_labels()
            raise SegscopeError(f"No verdict: {self.case.name} was out of sight. Look at it first.")

    def _use_labels_on_screen(self) -> None:
        """Make the visible labels the case's labels, or raise an error if they are ambiguous."""
        busy_titles = self._annotation.pending.titles
        if busy_titles:
            raise SegscopeError(
                f"Not accepted: {busy_titles[0]} is still at work; wait for its result."
            )
        if not lineage.shares_grid(self.labels, self.images[0]):
            for name in layers.PLACEMENT:
                setattr(self.labels, name, getattr(self.images[0], name))
            raise SegscopeError(
                "Not accepted: the labels had been moved off the image, which is never saved. "
                "Look at them in their place."
            )
        screen = self.screen
        obstacle = self.obstacle(screen)
        if obstacle:
            raise SegscopeError(f"Not accepted. {obstacle}")
        if screen.others:
            self.use(screen.others[0])
        elif not screen.shows_own:
            self._show_labels()
            raise SegscopeError("Not accepted: the labels were out of sight. Look at them first.")

    def _use_edited_result(self) -> None:
        """If the case has no verdict, make a scribbled or corrected result its labels."""
        screen = self.screen
        if self.case.verdict.status != "open" or not screen.others or self.obstacle(screen):
            return
        [result] = screen.others
        scribbles = self._annotation.scribbles
        is_scribbled = (
            scribbles is not None and lineage.are_paired(result, scribbles) and scribbles.data.any()
        )
        tracker = tracker_of(result)
        is_corrected = (
            tracker.is_painted if lineage.follows_scribbles(result) else tracker.is_edited
        )
        if not is_external(result) and (is_scribbled or is_corrected):
            self.use(result)

    def _show_labels(self) -> None:
        """Bring the case's images and labels back on screen, even if they were deleted."""
        layer_list = self._viewer.layers
        with self._annotation.not_following():
            for layer in (*self.images, self.labels):
                if layer not in layer_list:
                    layer_list.append(layer)
            self.labels.opacity = self.labels.opacity or opacity_for(None)
            return_to_image(self._viewer, self.labels)
            for channel in channels_of(self.labels, layer_list):
                channel.visible = True
            bring_forward(self._viewer, self.labels)
        self._annotation.choose_image(self.images[0], self.labels)
        layer_list.selection.active = self.labels

    def _unsaved_layers(self) -> list[Labels]:
        """Return the case's other Labels layers that hold painting which is in no file."""
        saved = [saver.layer for saver in self._savers]
        others = (
            other for other in self.layers if isinstance(other, Labels) and other not in saved
        )
        unsaved = []
        for layer in others:
            tracker = tracker_of(layer)
            has_work = tracker.verify() != tracker.saved_revision and tracker.is_painted
            if has_work and isinstance(layer.data, np.ndarray) and layer.data.any():
                unsaved.append(layer)
        return unsaved

    def _follow_scribbles(self) -> None:
        """Start saving the session's scribbles, if they belong to the case and have no saver."""
        scribbles = self._annotation.scribbles
        saver = self._scribbles_saver
        if (
            scribbles is None
            or not self._belongs_to_case(scribbles)
            or not lineage.is_scribbles(scribbles)
        ):
            return
        if saver is None or saver.layer is not scribbles:
            if saver is not None:
                saver.flush()
                saver.close()
            self._scribbles_saver = self._saver_for(scribbles, is_saved=False)

    def _follow_layers(self) -> None:
        self._layer_connections.close()
        for layer in self._viewer.layers:
            signals = [layer.events.visible, layer.events.opacity, layer.events.name]
            if isinstance(layer, Labels):
                signals.append(tracker_of(layer).edited)
            for signal in signals:
                self._layer_connections.enter_context(connected(signal, self._on_screen_change))
        self._on_screen_change()

    def _on_screen_change(self) -> None:
        self._is_screen_changed = True
