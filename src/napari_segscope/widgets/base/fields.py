"""Make the form field for a setting, according to the setting's declared type."""

import ast
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, LineEdit, SpinBox
from qtpy.QtWidgets import QLineEdit, QStyle

from napari_segscope.core.signature import Parameter
from napari_segscope.widgets.base.parts import allow_shrinking
from napari_segscope.widgets.base.paths import ask_to_open
from napari_segscope.widgets.compat.qt import signal_none

# Qt's spin boxes hold a signed 32-bit integer.
_MAX_SPIN_BOX_VALUE = 2**31 - 1
# These parameters are shown under another label than their name.
_LABELS = {
    "n_segments": "Superpixels",
    "truth": "Reference",
    "stack_axis": "Slice by slice",
    "like": "Onto",
}


class LiteralEdit(LineEdit):
    """The field holds a number or a list of numbers, exactly as typed. Empty text means None."""

    def get_value(self) -> Any:
        """Return the typed value. Invalid text is returned as it is, for validation to refuse."""
        text = super().get_value().strip()
        try:
            return ast.literal_eval(text) if text else None
        except (SyntaxError, ValueError):
            return text

    @property
    def value(self) -> Any:
        """Return the typed value."""
        return self.get_value()

    @value.setter
    def value(self, value: Any) -> None:
        text = ", ".join(map(repr, value)) if isinstance(value, tuple | list) else value
        self.native.setText("" if value is None else str(text))


class Choice(ComboBox):
    """The drop-down list offers the usual values, and also accepts any value from a recipe."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        signal_none(self)

    @property
    def value(self) -> Any:
        """Return the chosen value."""
        return self.get_value()

    @value.setter
    def value(self, value: Any) -> None:
        if value not in self.choices:
            self.set_choice(str(value), value)
        self.native.setCurrentIndex(self.choices.index(value))


class StoredEdit(LineEdit):
    """The field holds the file of a setting such as a model, which every run reads again."""

    _IN_MEMORY = "(as just taught)"

    def __init__(self, title: str) -> None:
        super().__init__()
        self._title = title
        self._unsaved = None
        self.native.setPlaceholderText("a saved file")
        icon = self.native.style().standardIcon(QStyle.StandardPixmap.SP_DirOpenIcon)
        choose = self.native.addAction(icon, QLineEdit.ActionPosition.TrailingPosition)
        choose.setToolTip("Choose the file")
        choose.triggered.connect(lambda: self._choose())

    def _choose(self) -> None:
        path = ask_to_open(self, self._title, "*")
        if path is not None:
            self.value = path

    def get_value(self) -> Any:
        """Return the path, without the quotes that Windows puts around a copied path, or None."""
        text = super().get_value().strip().strip('"')
        if text == self._IN_MEMORY:
            return self._unsaved
        return text or None

    @property
    def value(self) -> Any:
        """Return the path, or a value that has no file."""
        return self.get_value()

    @value.setter
    def value(self, value: Any) -> None:
        path = getattr(value, "path", value)
        self._unsaved = None if path else value
        if path:
            self.native.setText(str(path))
        else:
            self.native.setText(self._IN_MEMORY if value else "")


def label_of(name: str) -> str:
    """Return a parameter's name as a form shows it."""
    return _LABELS.get(name) or name.removeprefix("n_").replace("_", " ").capitalize()


def setting_field(parameter: Parameter) -> Any:
    """Return a magicgui widget for the parameter, set to the parameter's default."""
    schema = parameter.schema
    kinds = schema.get("anyOf", [schema])
    nullable = any(kind.get("type") == "null" for kind in kinds)
    field: Any
    if parameter.name == "stack_axis":
        axes = [(f"along axis {axis}", axis) for axis in range(3)]
        field = Choice(choices=[("no", None), *axes])
    elif parameter.stored:
        field = StoredEdit(label_of(parameter.name))
        if not parameter.required:
            field.native.setPlaceholderText("optional: a saved file")
    elif parameter.words:
        choices: list[tuple[str, Any]] = [
            (str(word).replace("_", " "), word) for word in parameter.words
        ]
        if nullable:
            choices.insert(0, ("not set" if parameter.name == "background" else "automatic", None))
        field = Choice(choices=choices)
    elif schema.get("type") == "boolean":
        field = CheckBox(text=label_of(parameter.name))
    elif schema.get("type") == "integer":
        minimum = schema.get("minimum", schema.get("exclusiveMinimum", -_MAX_SPIN_BOX_VALUE) + 1)
        maximum = schema.get("maximum", schema.get("exclusiveMaximum", _MAX_SPIN_BOX_VALUE + 1) - 1)
        field = SpinBox(
            value=minimum, min=minimum, max=min(maximum, _MAX_SPIN_BOX_VALUE), step=None
        )
    else:
        field = LiteralEdit()
        field.native.setPlaceholderText("automatic" if nullable else "")
    if not parameter.required:
        field.value = parameter.default
    field.name = parameter.name
    field.tooltip = parameter.description
    allow_shrinking(field)
    return field
