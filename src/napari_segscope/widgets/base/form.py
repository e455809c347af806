"""The one generic form: a field for each parameter of a catalog function."""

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
    """Labelled fields in two aligned columns."""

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
    """The basic fields, and the rest under "Advanced". `form[name]` is a parameter's field.

    Parameters named in `without` get no field; pass their values to `call`.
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
        shown = [p for p in entry.parameters.values() if not p.geometry and p.name not in without]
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
            self._keep_like_apart()
            dock.listen(dock.viewer.layers.events.inserted, self._keep_like_apart)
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
        # Without a mask `tissue` still leaves out a surround of zeros, so not "Whole image".
        also = (NON_ZERO,) if name == "mask" else ()
        # A method's second image, such as a T1, is of one subject just as a mask is.
        is_companion = kind == "labels" or isinstance(self.entry, catalog.Method)
        if is_companion and not parameter.required and lead is not None:
            return CompanionPicker(dock, lead, kind, also=also, **options)
        nothing = None if parameter.required else "None"
        return LayerPicker(
            dock, kind, nothing=nothing, also=also, made_here=name == "labels", **options
        )

    def _drop_channels(self) -> None:
        """The further channels of one image are not those of the next."""
        image = self["image"].value
        earlier = self._image_of_channels()
        if earlier is not None and not are_same_file(earlier, image):
            self["more_channels"].value = []
        self._image_of_channels = weakref.ref(image) if image else lambda: None

    def _keep_like_apart(self) -> None:
        """What is opened later is usually to be brought onto what was opened first."""
        moving = self[self.entry.first]
        like = self["like"]
        if moving.value is like.value and len(like.choices) > 1:
            moving.value = moving.choices[0]
            like.value = like.choices[-1]

    def add(self, name: str, field: Any, *, basic: bool = False) -> None:
        """Add a field, whose changes count as the form's."""
        self.fields[name] = field
        (self.basic if basic else self.advanced).add(label_of(name), field)
        field.changed.connect(self._on_change)

    def _on_change(self) -> None:
        self.changed.emit()

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    def _parameters(self) -> list[Parameter]:
        return [each for each in self.entry.parameters.values() if each.name in self.fields]

    def settings(self) -> dict[str, Any]:
        """The checked value of every setting."""
        chosen = {p.name: self[p.name].value for p in self._parameters() if p.is_setting}
        return self.entry.check_settings(chosen)

    def set_settings(self, settings: Mapping[str, Any]) -> None:
        """Show these settings, and the default for each that is not among them."""
        with self.changed.paused(lambda *_: ()):
            for each in self._parameters():
                if each.is_setting and (each.name in settings or not each.required):
                    self[each.name].value = settings.get(each.name, each.default)

    def recipe(self) -> Recipe:
        """The steps that lead to the form's result: those that made its inputs, then its own."""
        if self._source() is None:
            non_zero = "mask" in self.fields and self["mask"].value == NON_ZERO
            return Recipe(self.entry.name, self.settings(), non_zero)
        return self.call(complete=False).provenance.recipe()

    def left_out(self) -> list[str]:
        """What went into the inputs that the recipe cannot hold."""
        return [] if self._source() is None else self.call(complete=False).provenance.left_out()

    def companions(self) -> list[str]:
        """The further layers that are chosen, by parameter, which the recipe does not make."""
        return [] if self._source() is None else self.call(complete=False).provenance.companions()

    def set_step(self, step: Step) -> None:
        """Show a step of this form's operation."""
        settings = step.parameters
        source = self._source()
        if source is not None:
            settings = stored_settings(self.entry, settings, source, view_of(source), back=True)
        self.set_settings(settings)
        if "mask" in self.fields and step.non_zero_mask != (self["mask"].value == NON_ZERO):
            self["mask"].value = NON_ZERO if step.non_zero_mask else None

    def _source(self) -> Any:
        field = self.fields.get(self.entry.first)
        return None if field is None else field.value

    def call(self, *, complete: bool = True, as_shown: bool = False, **given: Any) -> Call:
        """The call that the form describes. `given` layers and settings override its fields."""
        inputs = {}
        for name, parameter in self.entry.parameters.items():
            if parameter.pixels:
                field = self.fields.get(name)
                inputs[name] = given.pop(name, None if field is None else field.value)
                if complete and parameter.required and not inputs[name]:
                    raise SegscopeError(f"Choose a layer for {label_of(name)!r} first.")
        if is_region(inputs.get("mask")):
            # A recipe holds no region, so a faulty one must not keep it from being saved.
            mask = inputs["mask"]
            inputs["mask"] = regions_on(self._viewer, mask, inputs["image"]) if complete else None
        more = self["more_channels"].value if "more_channels" in self.fields else []
        channels = [layer for layer in more if layer is not inputs["image"]]
        if all(are_same_file(inputs["image"], layer) for layer in channels):
            channels.sort(key=lambda layer: record_of(layer).channel or ())
        return Call(self.entry, inputs, self.settings() | given, channels, as_shown=as_shown)
