"""The field for a setting, chosen from its declared type."""

import ast
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, LineEdit, SpinBox
from qtpy.QtWidgets import QLineEdit, QStyle

from napari_segscope.core.signature import Parameter
from napari_segscope.widgets.base.parts import allow_shrinking, signal_none
from napari_segscope.widgets.base.paths import ask_to_open

_LARGEST = 2**31 - 1
_LABELS = {
    "n_segments": "Superpixels",
    "truth": "Reference",
    "stack_axis": "Slice by slice",
    "like": "Onto",
}


class LiteralEdit(LineEdit):
    """A typed number or list of numbers, which arrives exactly as typed; empty is None."""

    def get_value(self) -> Any:
        """The typed value; the text itself if it is none, for the parameter's check to refuse."""
        text = super().get_value().strip()
        try:
            return ast.literal_eval(text) if text else None
        except (SyntaxError, ValueError):
            return text

    @property
    def value(self) -> Any:
        """The typed value."""
        return self.get_value()

    @value.setter
    def value(self, value: Any) -> None:
        text = ", ".join(map(repr, value)) if isinstance(value, tuple | list) else value
        self.native.setText("" if value is None else str(text))


class Choice(ComboBox):
    """A list of the usual values that also takes any other that a recipe brings."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        signal_none(self)

    @property
    def value(self) -> Any:
        """The chosen value."""
        return self.get_value()

    @value.setter
    def value(self, value: Any) -> None:
        if value not in self.choices:
            self.set_choice(str(value), value)
        self.native.setCurrentIndex(self.choices.index(value))


class StoredEdit(LineEdit):
    """The file of a setting such as a model. It is read anew for each run, in case it changed."""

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
        if path := ask_to_open(self, self._title, "*"):
            self.value = path

    def get_value(self) -> Any:
        """The path, without the quotes that Windows puts around a copied one; empty is None."""
        text = super().get_value().strip().strip('"')
        return self._unsaved if text == self._IN_MEMORY else text or None

    @property
    def value(self) -> Any:
        """The path, or a value that has no file."""
        return self.get_value()

    @value.setter
    def value(self, value: Any) -> None:
        path = getattr(value, "path", value)
        self._unsaved = None if path else value
        self.native.setText(str(path) if path else self._IN_MEMORY if value else "")


def label_of(name: str) -> str:
    """A parameter's name as a form shows it."""
    return _LABELS.get(name) or name.removeprefix("n_").replace("_", " ").capitalize()


def setting_field(parameter: Parameter) -> Any:
    """A magicgui widget for the parameter, at its default."""
    schema = parameter.schema
    kinds = schema.get("anyOf", [schema])
    nullable = any(kind.get("type") == "null" for kind in kinds)
    field: Any
    if parameter.name == "stack_axis":
        field = Choice(choices=[("no", None), *((f"along axis {a}", a) for a in range(3))])
    elif parameter.stored:
        field = StoredEdit(label_of(parameter.name))
        if not parameter.required:
            field.native.setPlaceholderText("optional: a saved file")
    elif words := parameter.words:
        choices = [(str(word).replace("_", " "), word) for word in words]
        nothing = "not set" if parameter.name == "background" else "automatic"
        field = Choice(choices=[(nothing, None)] * nullable + choices)
    elif schema.get("type") == "boolean":
        field = CheckBox(text=label_of(parameter.name))
    elif schema.get("type") == "integer":
        least = schema.get("minimum", schema.get("exclusiveMinimum", -_LARGEST) + 1)
        most = schema.get("maximum", schema.get("exclusiveMaximum", _LARGEST + 1) - 1)
        field = SpinBox(value=least, min=least, max=min(most, _LARGEST), step=None)
    else:
        field = LiteralEdit()
        field.native.setPlaceholderText("automatic" if nullable else "")
    if not parameter.required:
        field.value = parameter.default
    field.name = parameter.name
    field.tooltip = parameter.description
    allow_shrinking(field)
    return field
