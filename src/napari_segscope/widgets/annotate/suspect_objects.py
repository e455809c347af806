"""Rings around the objects that are most likely to be wrongly merged, split or missed.

Such an object is called a suspect. The table of suspects has a row for each, with its position and
the kind of mistake, the likeliest first.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from napari.layers import Labels, Points

from napari_segscope.annotation.likely_mistakes import object_doubts
from napari_segscope.core.parameters import Array
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.adapters.line_colours import line_colour
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.labels_table import EditWatch
from napari_segscope.widgets.base.overlay_layer import OverlayLayer

RING_STYLE = {"size": 24, "face_color": "transparent", "border_color": "yellow"}

# Two suspects within this many pixels are the same one. A suspect moves a little when the labels
# around it are corrected.
_SAME_PLACE_DISTANCE = 6
_QUESTIONS = {
    "merge": "Is this more than one object?",
    "split": "Are these two parts of one object?",
    "miss": "Is an object missing here?",
    "unsure": "Is this one whole nucleus?",
    "false lesion": "Is this a lesion?",
    "missed lesion": "Is a lesion missing here?",
}


class SuspectObjectMarks:
    """Marks the likely mistakes in a layer of objects, and moves the view from one to the next.

    The mistakes are found from the current labels, so they follow the user's corrections.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._session = workspace.session
        self._task = workspace.new_task()
        self._all_rings = OverlayLayer(workspace.dock, workspace.session.keeping_selection)
        self._current_ring = OverlayLayer(workspace.dock, workspace.session.keeping_selection)
        self._watch = EditWatch(
            workspace.dock, self._task.worker.cancel, workspace.attempt(self.show)
        )
        self._is_shown = False
        self._question = ""
        self._visited: list[Array] = []
        self._cached_table: tuple[object, pd.DataFrame] | None = None

    def go_to_next(self) -> None:
        """Move to the likeliest mistake that has not been seen."""
        self._with_table(self._visit)

    def show(self) -> None:
        """Draw a ring around every suspect, and keep the rings up to date until `hide`."""
        self._is_shown = True
        labels = self._session.labels
        self._watch.watch([] if labels is None else [labels])
        self._with_table(self._ring_all)

    def hide(self) -> None:
        """Remove the rings."""
        self._watch.watch(())
        self._is_shown = False
        self._all_rings.remove()
        self._current_ring.remove()

    def forget(self) -> None:
        """Forget the suspects and which of them were visited, because the labels are new."""
        self._task.worker.cancel()
        self._visited = []
        self._cached_table = None
        if self._workspace.note.text() == self._question:
            self._workspace.note.say("")

    def _ring_all(self, layer: Labels, table: pd.DataFrame) -> None:
        if self._is_shown:
            style = RING_STYLE | {"border_color": "red"}
            self._all_rings.show(Points, _positions(table), layer, "doubt", **style)

    def _visit(self, layer: Labels, table: pd.DataFrame) -> None:
        positions = _positions(table)
        is_unvisited = np.ones(len(positions), bool)
        for visited in self._visited:
            distances = np.abs(positions - visited)
            in_other_frame = layers.is_series(layer) & (distances[:, 0] > 0)
            is_unvisited &= in_other_frame | (distances.max(axis=1) > _SAME_PLACE_DISTANCE)
        if not is_unvisited.any():
            self._current_ring.remove()
            self._workspace.note.say("No doubtful place is left to see.")
            return
        position = positions[is_unvisited.argmax()]
        mistake = table["mistake"][is_unvisited.argmax()]
        self._visited.append(position)
        layers.reveal(self._workspace.viewer, layer, tuple(position.tolist()))
        style = RING_STYLE | {"border_color": line_colour(self._workspace.session.image)}
        self._current_ring.show(Points, position[None], layer, "doubtful place", **style)
        self._question = f"{_QUESTIONS[mistake]} {is_unvisited.sum() - 1:,} more to see."
        self._workspace.note.say(self._question)

    def _with_table(self, use: Callable[[Labels, pd.DataFrame], None]) -> None:
        """Call `use` with the table of suspects, after computing it if the labels have changed."""
        layer = self._session.labels
        image = self._session.image
        if layer is None:
            return
        cache_key = id(image), id(layer), tracker_of(layer).verify()
        if self._cached_table and self._cached_table[0] == cache_key:
            use(layer, self._cached_table[1])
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
            self._cached_table = cache_key, table
            use(layer, table)

        self._task.start(work, done)


def _positions(table: pd.DataFrame) -> Array:
    """Return the pixel position of each row of the table."""
    return np.asarray(table.filter(like="position_"), int)
