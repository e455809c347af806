"""The "Pixel size" dock, for an image whose file has no pixel size or a wrong one."""

import math
from typing import Any

from magicgui.widgets import ComboBox

from napari_segscope.core.errors import SegscopeError
from napari_segscope.widgets.adapters import layers, scans
from napari_segscope.widgets.base.dock import DockWidget
from napari_segscope.widgets.base.fields import LiteralEdit
from napari_segscope.widgets.base.form import Fields
from napari_segscope.widgets.base.parts import Note
from napari_segscope.widgets.base.pickers import LayerPicker
from napari_segscope.widgets.base.pixel_size import set_pixel_size

_AXES = "slice_distance", "pixel_height", "pixel_width"
_UNITS = "mm", "µm", "nm"


class PixelSizeWidget(DockWidget):
    """Sets the scale and the unit of an image, and of every layer that belongs to it."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.image = LayerPicker(self, "image", name="image")
        self.steps = {name: LiteralEdit() for name in _AXES}
        self.unit = ComboBox(choices=_UNITS)
        self.add(Note(f"{self.entry.summary} Its labels and their tables follow."))
        self._fields = self.add(Fields(image=self.image, **self.steps, unit=self.unit))
        self.run_bar = self.add_run_bar("Set", self.run)
        for field in self.steps.values():
            field.native.returnPressed.connect(self.run_bar.button.click)
        self.image.changed.connect(self._show)
        self._show()

    def take_keyboard(self) -> None:
        """Give the keyboard focus to the first size field."""
        self.steps[self._axes()[0]].native.setFocus()

    def _axes(self) -> tuple[str, ...]:
        """Return the names of the size fields that the chosen image needs."""
        image = self.image.value
        if image is None:
            return _AXES
        n_spatial_axes = image.ndim - 1 if layers.is_series(image) else image.ndim
        return _AXES[-n_spatial_axes:]

    def _show(self) -> None:
        image = self.image.value
        axes = self._axes()
        unit = image and layers.length_unit(image)
        default_unit = "mm" if axes == _AXES else "µm"
        self.unit.value = unit if unit in _UNITS else default_unit
        known = layers.spacing(image, self.unit.value) if unit else None
        steps = dict(zip(axes[::-1], (known or ())[::-1], strict=False))
        for name, field in self.steps.items():
            field.value = steps.get(name)
            self._fields.set_shown(field, name in axes)

    def run(self) -> None:
        """Set the pixel size of the layers. The image's file is not changed."""
        image = self.image.value
        if image is None:
            raise SegscopeError("Open an image first.")
        if scans.is_scan(image):
            raise SegscopeError(f"{image.name!r} has its voxel size from its header.")
        steps = [self.steps[name].value for name in self._axes()]
        if not all(isinstance(each, int | float) and 0 < each < math.inf for each in steps):
            raise SegscopeError("Type each size as one number above 0, such as 0.5.")
        set_pixel_size(self.viewer, image, steps, self.unit.value)
        size = " by ".join(f"{each:g}" for each in steps)
        self.run_bar.note.say(
            f"Set to {size} {self.unit.value}. Labels that you save keep it. The image's file is "
            "unchanged, so Batch and Review do not see it."
        )
