"""Build the form of an operation, with a field for each of its parameters."""

import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any

from magicgui.widgets import CheckBox
from psygnal import Signal
from qtpy.QtWidgets import QFormLayout, QLabel, QVBoxLayout, QWidget

from napari_segscope import catalog
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.signature import Parameter
from napari_segscope.io.recipes import Recipe
from napari_segscope.pipeline.step import Step
from napari_segscope.widgets.adapters.call import NON_ZERO, Call, stored_settings
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.roles import are_same_file
from napari_segscope.widgets.adapters.scans import view_of
from napari_segscope.widgets.adapters.shape_regions import is_region, regions_on
from napari_segscope.widgets.base.dock import DockWidget
from napari_segscope.widgets.base.fields import label_of, setting_field
from napari_segscope.widgets.base.parts import CollapsibleSection, native
from napari_segscope.widgets.base.pickers import (
    CompanionPicker,
    LayerPicker,
    LayersPicker,
    MaskPicker,
)


class Fields(QWidget):
    """The widget shows labelled fields in two aligned columns."""

    def __init__(self, **fields: Any) -> None:
        super().__init__()
        self._rows = QFormLayout(self)
        self._rows.setContentsMargins(0, 0, 0, 0)
        self._rows.setVerticalSpacing(4)
        self._rows.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        for name, field in fields.items():
            self.add(label_of(name), field)

    def add(self, text: str, field: Any) -> None:
        """Add a row. A check box carries its own text."""
        if isinstance(field, CheckBox):
            self._rows.addRow(field.native)
            return
        label = QLabel(text)
        label.setMinimumWidth(96)
        label.setToolTip(native(field).toolTip())
        self._rows.addRow(label, native(field))

    def set_shown(self, field: Any, shown: bool) -> None:
        """Show or hide a field with its label."""
        for part in (self._rows.labelForField(native(field)), native(field)):
            if part is not None:
                part.setVisible(shown)


class Form(QWidget):
    """A form shows an operation's basic fields, and the other fields under "Advanced".

    `form[name]` is the field of a parameter. Parameters named in `without` get no field; pass their
    values to `call`.
    """

    changed = Signal()

    def __init__(
        self, dock: DockWidget, entry: catalog.Operation, without: Collection[str] = ()
    ) -> None:
        super().__init__()
        self.entry = entry
        self._viewer = dock.viewer
        self.basic = Fields()
        self.advanced = Fields()
        self.fold = CollapsibleSection("Advanced", self.advanced)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(2)
        column.addWidget(self.basic)
        column.addWidget(self.fold)

        self.fields: dict[str, Any] = {}
        shown = [
            parameter
            for parameter in entry.parameters.values()
            if not parameter.geometry and parameter.name not in without
        ]
        for parameter in sorted(shown, key=lambda each: each.is_setting):
            field = self._picker(dock, parameter) if parameter.pixels else setting_field(parameter)
            self.add(parameter.name, field, basic=parameter.basic or parameter.required)
        if isinstance(entry, catalog.Method) and "image" in self.fields:
            tooltip = "Images of the same subject, such as other MR contrasts, as further channels."
            self.add("more_channels", LayersPicker(dock, "image", tooltip=tooltip))
            self._image_of_channels: Callable[[], Any] = lambda: None
            self._drop_channels()
            self["image"].changed.connect(self._drop_channels)
        if "like" in self.fields:
            self._choose_distinct_layers()
            dock.listen(dock.viewer.layers.events.inserted, self._choose_distinct_layers)
        if not self.advanced.findChildren(QWidget):
            self.fold.hide()

    def _picker(self, dock: DockWidget, parameter: Parameter) -> Any:
        assert parameter.pixels is not None
        kind = parameter.pixels.layer
        name = parameter.name
        options: dict[str, Any] = {"name": name, "tooltip": parameter.description}
        lead = self.fields.get(self.entry.first)
        if name == "mask" and isinstance(self.entry, catalog.Method) and "image" in self.fields:
            return MaskPicker(dock, self["image"], has_regions=True, **options)
        # The empty choice is not called "Whole image", because `tissue` leaves out a border of
        # zeros even without a mask.
        also = (NON_ZERO,) if name == "mask" else ()
        # A method's second image, such as a T1, belongs to one subject, just as a mask does.
        is_companion = kind == "labels" or isinstance(self.entry, catalog.Method)
        if is_companion and not parameter.required and lead is not None:
            return CompanionPicker(dock, lead, kind, also=also, **options)
        nothing = None if parameter.required else "None"
        return LayerPicker(
            dock, kind, nothing=nothing, also=also, made_here=name == "labels", **options
        )

    def _drop_channels(self) -> None:
        """Clear the further channels when an image from another file is chosen."""
        image = self["image"].value
        earlier = self._image_of_channels()
        if earlier is not None and not are_same_file(earlier, image):
            self["more_channels"].value = []
        self._image_of_channels = weakref.ref(image) if image else lambda: None

    def _choose_distinct_layers(self) -> None:
        """If both fields hold one layer, choose to move the newest layer onto the oldest."""
        moving = self[self.entry.first]
        like = self["like"]
        if moving.value is like.value and len(like.choices) > 1:
            moving.value = moving.choices[0]
            like.value = like.choices[-1]

    def add(self, name: str, field: Any, *, basic: bool = False) -> None:
        """Add a field. A change of the field also emits the form's `changed` signal."""
        self.fields[name] = field
        (self.basic if basic else self.advanced).add(label_of(name), field)
        field.changed.connect(self._on_change)

    def _on_change(self) -> None:
        self.changed.emit()

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    def _parameters(self) -> list[Parameter]:
        return [
            parameter
            for parameter in self.entry.parameters.values()
            if parameter.name in self.fields
        ]

    def settings(self) -> dict[str, Any]:
        """Return the validated value of every setting."""
        chosen = {
            parameter.name: self[parameter.name].value
            for parameter in self._parameters()
            if parameter.is_setting
        }
        return self.entry.check_settings(chosen)

    def set_settings(self, settings: Mapping[str, Any]) -> None:
        """Show these settings, and the default for each setting that is not among them."""
        with self.changed.paused(lambda *_: ()):
            for parameter in self._parameters():
                if parameter.is_setting and (parameter.name in settings or not parameter.required):
                    self[parameter.name].value = settings.get(parameter.name, parameter.default)

    def recipe(self) -> Recipe:
        """Return the steps that made the form's inputs, followed by the form's own step."""
        if self._source() is None:
            non_zero = "mask" in self.fields and self["mask"].value == NON_ZERO
            return Recipe(self.entry.name, self.settings(), non_zero)
        return self.call(complete=False).provenance.recipe()

    def left_out(self) -> list[str]:
        """Return the things that affected the inputs, but that a recipe cannot store."""
        return [] if self._source() is None else self.call(complete=False).provenance.left_out()

    def companions(self) -> list[str]:
        """Return the parameters whose chosen layers are not made by the recipe."""
        return [] if self._source() is None else self.call(complete=False).provenance.companions()

    def set_step(self, step: Step) -> None:
        """Show a step of this form's operation."""
        settings = step.parameters
        source = self._source()
        if source is not None:
            settings = stored_settings(self.entry, settings, source, view_of(source), inverse=True)
        self.set_settings(settings)
        if "mask" in self.fields and step.non_zero_mask != (self["mask"].value == NON_ZERO):
            self["mask"].value = NON_ZERO if step.non_zero_mask else None

    def _source(self) -> Any:
        field = self.fields.get(self.entry.first)
        return None if field is None else field.value

    def call(self, *, complete: bool = True, as_shown: bool = False, **given: Any) -> Call:
        """Return the call that the form describes.

        `given` layers and settings override its fields.
        """
        inputs = {}
        for name, parameter in self.entry.parameters.items():
            if parameter.pixels:
                field = self.fields.get(name)
                inputs[name] = given.pop(name, None if field is None else field.value)
                if complete and parameter.required and not inputs[name]:
                    raise SegscopeError(f"Choose a layer for {label_of(name)!r} first.")
        if is_region(inputs.get("mask")):
            # A recipe stores no region, so an invalid region must not keep the recipe from being
            # saved.
            mask = inputs["mask"]
            inputs["mask"] = regions_on(self._viewer, mask, inputs["image"]) if complete else None
        more = self["more_channels"].value if "more_channels" in self.fields else []
        channels = [layer for layer in more if layer is not inputs["image"]]
        if all(are_same_file(inputs["image"], layer) for layer in channels):
            channels.sort(key=lambda layer: record_of(layer).channel or ())
        return Call(self.entry, inputs, self.settings() | given, channels, as_shown=as_shown)
