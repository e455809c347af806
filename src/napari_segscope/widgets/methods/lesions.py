"""The "Brain lesions" widget, with a sensitivity slider and totals that follow edits."""

from typing import Any

from napari.layers import Labels
from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QSlider

from napari_segscope.core.result import Result
from napari_segscope.io.inference import contrast_named
from napari_segscope.segment.brain.lesions.method import Lesions
from napari_segscope.widgets.adapters.roles import is_flair
from napari_segscope.widgets.base.lesion_table import LesionTable
from napari_segscope.widgets.methods.method import MethodWidget
from napari_segscope.widgets.methods.preview import VolumePreview

# The slider divides the sensitivities from 0 to 1 into this many steps.
_SLIDER_STEPS = 100


class LesionsWidget(MethodWidget):
    """Finds the lesions of a FLAIR. Moving the slider starts the live preview."""

    preview_type = VolumePreview
    table_type = LesionTable
    table: LesionTable

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.run_bar.layout().addWidget(self.table.totals)  # type: ignore[union-attr]
        self.preview.switch.changed.connect(self._hide_table_under_preview)
        self._place_slider()
        self._choose_flair()

    def add_fields(self) -> None:
        """Add the slider."""
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setRange(0, _SLIDER_STEPS)
        self.slider.setToolTip("Drag to preview a lower or a higher sensitivity.")
        self.slider.valueChanged.connect(self._on_slide)
        self.form.basic.add("Fewer or more", self.slider)
        self.form["sensitivity"].changed.connect(self._place_slider)

    def choose_layers(self, **layers: Any) -> None:
        """Choose these layers, but prefer an open FLAIR to a scan of another contrast."""
        super().choose_layers(**layers)
        self._choose_flair()

    def summary_of(self, result: Result) -> str:
        """Return only the result's notes, since the totals are shown on their own line."""
        return " ".join(result.report.get("notes", ()))

    def show_table(self, layer: Labels, result: Result) -> None:
        """Show the table of lesions and their totals."""
        assert isinstance(result, Lesions)
        self.table.follow_lesions(layer, lambda: result)

    def _choose_flair(self) -> None:
        picker = self.form["image"]
        if picker.value is not None and contrast_named(picker.value.name) not in ("", "FLAIR"):
            picker.value = next(filter(is_flair, picker.choices), picker.value)

    def _on_slide(self, position: int) -> None:
        self.form["sensitivity"].value = position / _SLIDER_STEPS
        self.preview.switch.value = True

    def _place_slider(self) -> None:
        sensitivity = self.form["sensitivity"].value
        if isinstance(sensitivity, int | float) and 0 <= sensitivity <= 1:
            with QSignalBlocker(self.slider):
                self.slider.setValue(round(sensitivity * _SLIDER_STEPS))

    def _hide_table_under_preview(self, is_previewing: bool) -> None:
        """Clear the table during a preview, because the preview hides the table's layer."""
        layer = self.output.layer
        self.table.clear()
        if not is_previewing and layer is not None and self.result is not None:
            self.show_table(layer, self.result)
