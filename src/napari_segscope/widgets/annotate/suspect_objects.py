"""Doubt for objects: rings on the likeliest merges, splits and misses, and a tour of them."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from napari.layers import Labels, Points

from napari_segscope.annotation.likely_mistakes import object_doubts
from napari_segscope.core.parameters import Array
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.labels_table import EditWatch
from napari_segscope.widgets.base.overlay_layer import OverlayLayer

RING_STYLE = {"size": 24, "face_color": "transparent", "border_color": "yellow"}

_SAME_PLACE = 6
"""In pixels. A place moves a little when the labels around it are corrected."""
_QUESTIONS = {
    "merge": "Is this more than one object?",
    "split": "Are these two parts of one object?",
    "miss": "Is an object missing here?",
    "unsure": "Is this one whole nucleus?",
    "false lesion": "Is this a lesion?",
    "missed lesion": "Is a lesion missing here?",
}


class SuspectObjectMarks:
    """Judges the chosen labels as they are now, so it needs no result and follows corrections."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._session = workspace.session
        self._task = workspace.new_task()
        self._rings = OverlayLayer(workspace.dock, workspace.session.keeping_selection)
        self._ring = OverlayLayer(workspace.dock, workspace.session.keeping_selection)
        self._watch = EditWatch(
            workspace.dock, self._task.worker.cancel, workspace.attempt(self.show)
        )
        self._is_shown = False
        self._seen: list[Array] = []
        self._known: tuple[object, pd.DataFrame] | None = None

    def go_to_next(self) -> None:
        """Move to the likeliest mistake that has not been seen."""
        self._with_table(self._visit)

    def show(self) -> None:
        """Ring every doubtful place, until `hide`."""
        self._is_shown = True
        self._watch.watch(filter(None, [self._session.labels]))
        self._with_table(self._ring_all)

    def hide(self) -> None:
        """Take the rings away."""
        self._watch.watch(())
        self._is_shown = False
        self._rings.remove()
        self._ring.remove()

    def forget(self) -> None:
        """Start afresh, for other labels."""
        self._task.worker.cancel()
        self._seen = []
        self._known = None

    def _ring_all(self, layer: Labels, table: pd.DataFrame) -> None:
        if self._is_shown:
            style = RING_STYLE | {"border_color": "red"}
            self._rings.show(Points, _places(table), layer, "doubt", **style)

    def _visit(self, layer: Labels, table: pd.DataFrame) -> None:
        places = _places(table)
        unseen = np.ones(len(places), bool)
        for seen in self._seen:
            apart = np.abs(places - seen)
            in_other_frame = layers.is_series(layer) & (apart[:, 0] > 0)
            unseen &= in_other_frame | (apart.max(axis=1) > _SAME_PLACE)
        if not unseen.any():
            self._ring.remove()
            self._workspace.note.say("No doubtful place is left to see.")
            return
        place = places[unseen.argmax()]
        mistake = table["mistake"][unseen.argmax()]
        self._seen.append(place)
        layers.reveal(self._workspace.viewer, layer, tuple(place.tolist()))
        self._ring.show(Points, place[None], layer, "doubtful place", **RING_STYLE)
        self._workspace.note.say(f"{_QUESTIONS[mistake]} {unseen.sum() - 1:,} more to see.")

    def _with_table(self, use: Callable[[Labels, pd.DataFrame], None]) -> None:
        layer = self._session.labels
        image = self._session.image
        if layer is None:
            return
        state = id(image), id(layer), tracker_of(layer).verify()
        if self._known and self._known[0] == state:
            use(layer, self._known[1])
            return
        labels = np.array(layers.pixels(layer))
        source = None if image is None else self._workspace.source_of(layer)
        spacing = layers.spacing(layer)
        stack_axis = 0 if layers.is_series(layer) else None

        def work() -> pd.DataFrame:
            if source is None:
                return object_doubts(labels, spacing=spacing, stack_axis=stack_axis)
            return source.doubts(labels)

        def done(table: pd.DataFrame) -> None:
            self._known = state, table
            use(layer, table)

        self._task.start(work, done)


def _places(table: pd.DataFrame) -> Array:
    return np.asarray(table.filter(like="position_"), int)
