"""The Scribble tool: the labels follow every stroke, around the corrections made on them."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from magicgui.widgets import ComboBox
from napari.layers import Labels

from napari_segscope import catalog
from napari_segscope.annotation import Mosaic, spread, swept
from napari_segscope.core.kinds import Kind
from napari_segscope.core.result import Result
from napari_segscope.widgets.adapters import scans
from napari_segscope.widgets.adapters.autosave import protect
from napari_segscope.widgets.adapters.edits import require_fit, watch_edits
from napari_segscope.widgets.adapters.record import REPORT, record_of
from napari_segscope.widgets.adapters.shown import ShownResult
from napari_segscope.widgets.annotate.pointer import line_through, listed, positions, shown_axes
from napari_segscope.widgets.annotate.toolbox import Tool
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.form import Fields, Form
from napari_segscope.widgets.base.lifetime import single_shot
from napari_segscope.widgets.base.parts import column, let_shrink

_WITH_CLASSES = [
    m for m in catalog.METHODS if m.gives is Kind.CLASSES and "scribbles" in m.parameters
]
_SUPPLIED = "image", "mask", "scribbles", "background"


class ScribbleTool(Tool):
    """napari's own brush on the scribbles. Any change to them, undo too, updates the labels."""

    name, key = "Scribble", "Q"
    hint = "Draw a stroke in each class, then more where the result is wrong."
    modes = "paint", "erase", "fill", "polygon", "pan_zoom"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.method = ComboBox(
            choices=[("Spread from strokes", None), *((m.title, m) for m in _WITH_CLASSES)],
            tooltip="Spreading goes by place and colour. The other methods go by colour, and "
            "also find classes that have no stroke.",
        )
        let_shrink(self.method)
        self.forms: dict[catalog.Method, Form] = {}
        self.options = column(Fields(method=self.method))
        self._task = workspace.new_task()
        self._checksum: int | None = None
        self._behind = False  # an update failed or was cancelled
        self._watched: Labels | None = None
        self._watch = ExitStack()
        self._soon = single_shot(
            self.options, workspace.attempt(self._update_if_changed)
        )  # gathers the events of one edit

        self.method.changed.connect(workspace.attempt(self._on_method))
        workspace.mask.changed.connect(workspace.attempt(self._update_if_started))
        workspace.layers_changed.connect(self._watch_scribbles)
        closing = ExitStack()
        closing.enter_context(listed(workspace.viewer.mouse_drag_callbacks, _hold_brush_strokes))
        for end in (closing.close, self._watch.close, self._soon.stop):
            workspace.dock.on_close(end)
        self._watch_scribbles()

    def layer(self) -> Labels:
        """The scribbles."""
        return self.workspace.need_pair()[0]

    def pick_up(self, layer: Labels, undo: ExitStack) -> None:
        """Hand over napari's brush, and bring the labels up to date."""
        layer.mode = "paint"
        undo.callback(setattr, layer, "mode", "pan_zoom")
        if self._behind or record_of(self.workspace.labels.value).edits.up_to != _checksum(layer):
            self.workspace.attempt(self.update)()

    def update(self) -> None:
        """Work out the labels from the scribbles, in the background."""
        workspace = self.workspace
        scribbles, labels = workspace.need_pair()
        image, background = workspace.need_image(), workspace.background
        scans.reordering(labels, image)
        checksum = self._checksum = _checksum(scribbles)
        self._behind = True

        def start(work: Callable[[], Any]) -> None:
            def labelled() -> Any:
                result = work()
                _ = result and result.labels
                return result

            self._task.start(labelled, lambda result: self._show(labels, result, checksum))

        if entry := self.method.value:
            given: Any = image, workspace.mask.value, scribbles, background
            start(
                self.forms[entry]
                .call(as_shown=True, **dict(zip(_SUPPLIED, given, strict=True)))
                .run
            )
        else:
            strokes = np.array(scans.pixels_on(scribbles, image))

            def spread_over(mosaic: Mosaic) -> None:
                if self.method.value is None:
                    start(lambda: spread(mosaic, strokes, background) if strokes.any() else None)

            workspace.with_mosaic(spread_over)

    def _show(self, layer: Labels, result: Any, checksum: int | None) -> None:
        workspace = self.workspace
        record = record_of(layer)
        if layer not in workspace.viewer.layers or record.edits.corrections is None:
            return
        require_fit(layer, result.classes if result else 0)
        # Outside the undo history, which so holds only corrections: they never meet an update.
        kept = record.edits.corrections.update(layer.data, result.labels if result else np.array(0))
        layer.refresh()
        is_method = isinstance(result, Result)
        record.result = ShownResult(result, scans.AS_IT_IS) if is_method else result
        record.report, record.edits.up_to = result.report if is_method else None, checksum
        layer.metadata.pop(REPORT, None)
        layer.metadata.update(record.metadata())
        self._behind = False
        if result:
            protect(workspace.viewer).mark_edited(layer)
            workspace.note.say("Updated." + f" Your {kept:,} corrected pixels stay." * bool(kept))
        workspace.result_changed.emit()

    def _on_method(self) -> None:
        entry = self.method.value
        if entry and entry not in self.forms:
            form = self.forms[entry] = Form(self.workspace.dock, entry, without=_SUPPLIED)
            form.changed.connect(self.workspace.attempt(self._update_if_started))
            self.options.layout().addWidget(form)  # type: ignore[union-attr]
        for each, form in self.forms.items():
            form.setVisible(each == entry)
        self._update_if_started()

    def _watch_scribbles(self) -> None:
        if (layer := self.workspace.scribbles.value) is self._watched:
            return
        self._watch.close()
        self._watched, self._behind = layer, False
        if layer is not None:
            self._checksum = _checksum(layer)
            self._watch.callback(watch_edits(self.workspace.viewer, layer, self._soon.start))

    def _update_if_started(self) -> None:
        if self.workspace.scribbles.value is not None:
            self.update()

    def _update_if_changed(self) -> None:
        layer = self.workspace.scribbles.value
        if layer is not None and _checksum(layer) != self._checksum:
            self.update()


def _checksum(layer: Labels) -> int | None:
    in_memory = isinstance(layer.data, np.ndarray)
    return zlib.crc32(layer.data.ravel(order="K").data) if in_memory else None


def _hold_brush_strokes(viewer: Any, event: Any) -> Iterator[None]:
    """Make all that napari's brush covers a correction, also what had the right label already."""
    layer = viewer.layers.selection.active
    corrections = layer and record_of(layer).edits.corrections
    if not corrections or layer.mode not in ("paint", "erase"):
        return
    label, points = layer.selected_label * (layer.mode == "paint"), []
    for point in positions(layer, event):
        points.append(point)
        yield
    axes, radii = list(shown_axes(viewer, layer, layer.n_edit_dimensions)), np.zeros(layer.ndim)
    steps = np.abs(layer.scale[axes])
    radii[axes] = (layer.brush_size // 2 + 0.5) * steps.min() / steps
    covered = swept(line_through(layer, points), radii, layer.data.shape)
    corrections.hold([covered], label)
