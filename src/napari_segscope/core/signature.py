"""The parameters of an operation, read from its annotations and its docstring."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

import docstring_parser
import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError
from typing_extensions import Doc

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Basic, Geometry, Length, Pixels, Stored

Mark = TypeVar("Mark")


@dataclass(frozen=True)
class Parameter:
    """One parameter of a declared function."""

    name: str
    annotation: Any
    default: Any
    description: str

    @property
    def required(self) -> bool:
        """Whether the parameter has no default."""
        return self.default is inspect.Parameter.empty

    @functools.cached_property
    def pixels(self) -> Pixels | None:
        """The `Pixels` mark if the parameter takes an array, and otherwise None."""
        return mark_of(self.annotation, Pixels)

    @functools.cached_property
    def geometry(self) -> Geometry | None:
        """The `Geometry` mark if a `Scan` supplies the value, and otherwise None."""
        return mark_of(self.annotation, Geometry)

    @property
    def is_setting(self) -> bool:
        """Whether the parameter is a plain value that the user chooses and a recipe stores."""
        return self.pixels is None and self.geometry is None

    @property
    def is_length(self) -> bool:
        """Whether the value is in the units of the spacing."""
        return mark_of(self.annotation, Length) is not None

    @functools.cached_property
    def stored(self) -> Stored | None:
        """The `Stored` mark if the value is kept in a file of its own, and otherwise None."""
        return mark_of(self.annotation, Stored)

    @property
    def basic(self) -> bool:
        """Whether a form shows the parameter outside "Advanced"."""
        return mark_of(self.annotation, Basic) is not None

    @functools.cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.annotation, config=ConfigDict(allow_inf_nan=False))

    @functools.cached_property
    def schema(self) -> dict[str, Any]:
        """The parameter's type, bounds and choices, as JSON Schema."""
        return {"type": "string"} if self.stored else self._adapter.json_schema()

    @property
    def words(self) -> list[Any]:
        """The fixed choices that the parameter offers, if any."""
        kinds = self.schema.get("anyOf", [self.schema])
        listed = (kind.get("enum", [kind.get("const")]) for kind in kinds)
        return [word for words in listed for word in words if word is not None]

    @functools.cached_property
    def takes_list(self) -> bool:
        """Whether the parameter takes several numbers."""
        return any(kind.get("type") == "array" for kind in self.schema.get("anyOf", [self.schema]))

    def check(self, value: Any) -> Any:
        """Convert a value to the declared type, or raise an error that says what is allowed."""
        if self.pixels:
            return value
        if self.stored:
            return self.stored.load(value)
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if isinstance(value, int | float) and self.takes_list:
            value = [value]
        try:
            return self._adapter.validate_python(value)
        except ValidationError as error:
            rules = dict.fromkeys(
                each["msg"].removeprefix("Input ").split(", unable")[0] for each in error.errors()
            )
            raise SegscopeError(f"{self.name} {' or '.join(rules)}, not {value!r}.") from None


def mark_of(annotation: Any, kind: type[Mark]) -> Mark | None:
    """Return the last mark of a kind on an `Annotated` type."""
    marks = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
    return next((mark for mark in reversed(marks) if isinstance(mark, kind)), None)


@functools.cache
def parameters_of(function: Callable[..., Any]) -> Mapping[str, Parameter]:
    """Return a function's parameters, described by its docstring or else by their type's `Doc`."""
    function = inspect.unwrap(function)
    hints = get_type_hints(function, include_extras=True)
    docstring = docstring_parser.parse(function.__doc__ or "", docstring_parser.Style.NUMPYDOC)
    described = {entry.arg_name: entry.description for entry in docstring.params}
    parameters = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if name == "self":
            continue
        shared = mark_of(hints[name], Doc)
        text = described.get(name) or (shared.documentation if shared else "")
        parameters[name] = Parameter(name, hints[name], parameter.default, " ".join(text.split()))
    return parameters
