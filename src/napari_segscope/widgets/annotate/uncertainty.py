"""The "Show doubt" overlay and the "Next doubt" key, which show where labels are uncertain.

Memberships are the probabilities of the classes at each pixel. A `Tour` lists the uncertain places,
largest first, and remembers which of them the user has seen.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Points

from napari_segscope.annotation import Spread, Tour, doubt
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind
from napari_segscope.core.parameters import Array
from napari_segscope.widgets.adapters import layers, lineage
from napari_segscope.widgets.adapters.class_style import tint_options
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.annotate.suspect_objects import RING_STYLE, SuspectObjectMarks
from napari_segscope.widgets.annotate.toolbox import toggle
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.overlay_layer import OverlayLayer

_RED = 255, 0, 0


class UncertaintyDisplay:
    """Shows the uncertainty of the result behind the current labels.

    For classes, the uncertainty comes from the memberships. For objects, the work is passed to
    `SuspectObjectMarks`. A place that was visited stays visited when the result changes.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._session = workspace.session
        tooltip = "Show where the result is least sure. (U)"
        self.switch = toggle("Show doubt", workspace.attempt(self._refresh), tooltip)
        self._overlay = OverlayLayer(workspace.dock, workspace.session.keeping_selection)
        self._ring = OverlayLayer(workspace.dock, workspace.session.keeping_selection)
        self._task = workspace.new_task()
        self._suspects = SuspectObjectMarks(workspace)
        self._result: Any = None
        self._uncertainty: Array | None = None
        self._tour: Tour | None = None
        workspace.result_changed.connect(workspace.attempt(self._refresh))
        workspace.dock.listen(workspace.session.layers_changed, self._reset)

    def go_to_next(self) -> None:
        """Move the view to the largest uncertain region that is not yet visited or corrected."""
        if self._holds_objects():
            self._suspects.go_to_next()
        else:
            self._with_tour(self._visit)

    def _holds_objects(self) -> bool:
        """Return whether the labels are numbered objects, with no memberships behind them."""
        layer = self._session.labels
        has_classes = layer is None or bool(getattr(record_of(layer).result, "classes", ()))
        return not has_classes and lineage.kind_of(layer) is Kind.OBJECTS

    def _visit(self, layer: Labels, tour: Tour) -> None:
        place = tour.next_place()
        # Places that the user has already corrected are skipped.
        while place is not None and layer.data[place] != self._result.labels[place]:
            place = tour.next_place()
        if place is None:
            self._ring.remove()
            self._workspace.note.say("No doubtful place is left to see.")
            return
        layers.reveal(self._workspace.viewer, layer, place)
        self._ring.show(Points, np.array([place]), layer, "doubtful place", **RING_STYLE)
        self._workspace.note.say(f"Doubtful place at {', '.join(map(str, place))}.")

    def _refresh(self) -> None:
        if not self.switch.isChecked():
            self._hide()
            return
        try:
            if self._holds_objects():
                self._suspects.show()
            else:
                self._with_tour(self._show)
        except SegscopeError:
            self._hide()
            raise

    def _hide(self) -> None:
        self.switch.setChecked(False)
        self._overlay.remove()
        self._ring.remove()
        self._suspects.hide()

    def _show(self, layer: Labels, _: Tour) -> None:
        if self.switch.isChecked():
            self._overlay.show(
                Image, self._uncertainty, layer, "doubt", rgb=False, **tint_options(_RED)
            )

    def _with_tour(self, use: Callable[[Labels, Tour], None]) -> None:
        """Call `use` with the tour of uncertain places, after computing it if it is outdated."""
        layer = self._session.labels
        record = layer and record_of(layer)
        # A reopened layer has no result in memory, so the result is computed again first.
        if record and record.result is None and record.remake:

            def remade(result: Any) -> None:
                record.result = result
                record.remake = None
                self._workspace.attempt(lambda: self._with_tour(use))()

            self._task.start(record.remake, remade)
            return
        result: Any = record and record.result
        if not getattr(result, "classes", ()):
            raise SegscopeError(
                "These labels have no memberships to doubt; scribble, or choose the output of a "
                "method with classes, or numbered objects."
            )
        if result is self._result and self._tour is not None:
            use(layer, self._tour)
            return
        seen = self._tour.seen if self._tour else None

        def work() -> tuple[Array, Tour]:
            uncertainty = result.doubt if isinstance(result, Spread) else doubt(result.memberships)
            return uncertainty, Tour(uncertainty, seen)

        def done(outcome: tuple[Array, Tour]) -> None:
            self._result = result
            self._uncertainty, self._tour = outcome
            if not self._uncertainty.any():
                self._workspace.note.say("This result has only hard labels, so it shows no doubt.")
                return
            self._show(layer, self._tour)
            use(layer, self._tour)

        self._task.start(work, done)

    def _reset(self) -> None:
        self._task.worker.cancel()
        self._result = None
        self._uncertainty = None
        self._tour = None
        self._suspects.forget()
        self._hide()
