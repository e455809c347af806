"""The types of the catalog's rows. A row imports its function only on first use.

The catalog is the list of all the functions and panels of the plugin. Widgets, commands and recipe
steps are made from its rows.
"""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from importlib import import_module
from types import UnionType
from typing import TYPE_CHECKING, Any, TypeVar, get_args, get_type_hints

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LABEL_KINDS, Kind

if TYPE_CHECKING:
    from napari_segscope.core.signature import Parameter

T = TypeVar("T")


class Takes(Enum):
    """The input that a recipe passes to an operation's first parameter."""

    IMAGE = auto()
    """The image, with all its channels."""
    BRIGHTNESS = auto()
    """One channel of the image, or the luminance of a colour image."""
    LABELS = auto()
    """The labels that the earlier steps have made."""
    FURTHER_IMAGES = auto()
    """Each further channel in turn, with the first as `like`."""
    FURTHER_ARRAYS = auto()
    """Each further channel, mask or reference in turn, with the first channel as `like`."""


@dataclass(frozen=True)
class Entry:
    """A row of the catalog. Every row has a dock widget."""

    name: str
    title: str
    group: str
    """The submenu that lists the widget."""
    widget: str
    """The widget's class under `napari_segscope.widgets`, as "module:Class"."""


@dataclass(frozen=True)
class Panel(Entry):
    """A widget that does not belong to a single function."""

    summary: str
    stands_alone: bool = False
    """Whether the panel is used beside every step, and so keeps a dock of its own."""


@dataclass(frozen=True)
class Function(Entry):
    """A public function, with the widget that does its work."""

    package: str

    @property
    def function(self) -> Callable[..., Any]:
        """The public function."""
        found: Callable[..., Any] = getattr(
            import_module(f"napari_segscope.{self.package}"), self.name
        )
        return found

    @property
    def parameters(self) -> Mapping[str, "Parameter"]:
        """The function's parameters, with their bounds and descriptions."""
        from napari_segscope.core.signature import parameters_of

        return parameters_of(self.function)

    @property
    def summary(self) -> str:
        """The first line of the function's docs."""
        return (self.function.__doc__ or "").strip().partition("\n")[0]


@dataclass(frozen=True)
class Operation(Function):
    """A declared function, from which its widget, command and recipe step are made."""

    takes: Takes
    gives: Kind | None
    """The kind of the output. None means the same kind as the input."""
    has_model: bool = False
    """Whether the operation fits a model that can label any part of this or another image."""
    result_name: str = ""
    """The name under which a recipe keeps the output, unless the step gives another name."""
    input_name: str = ""
    """The name under which a recipe keeps the input labels, if they have no name yet."""

    @property
    def result_type(self) -> Any:
        """The class that the function returns. Of a union, this is the class for a small image."""
        returned = get_type_hints(self.function)["return"]
        return get_args(returned)[0] if isinstance(returned, UnionType) else returned

    @property
    def gives_labels(self) -> bool:
        """Whether the output is labels for every input."""
        return self.gives in LABEL_KINDS or (self.takes is Takes.LABELS and self.gives is None)

    @property
    def sees_the_image(self) -> bool:
        """Whether a recipe passes the image, or one channel of the image, to the function."""
        is_further = self.takes in (Takes.FURTHER_IMAGES, Takes.FURTHER_ARRAYS)
        return not is_further and "image" in self.parameters

    @property
    def first(self) -> str:
        """The name of the function's first parameter, which receives the input."""
        return next(iter(self.parameters))

    def check_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Convert settings from a file or a form to their declared types, or raise an error."""
        known = {name: each for name, each in self.parameters.items() if each.is_setting}
        kind = f"a setting of {self.name}"
        checked = {name: lookup(known, name, kind).check(value) for name, value in settings.items()}
        # An empty field for a model is the same as no field.
        return {
            name: value
            for name, value in checked.items()
            if value is not None or not known[name].stored
        }


@dataclass(frozen=True)
class Method(Operation):
    """An operation that takes an image and returns labels, a table and a report."""

    widget: str = "methods.method:MethodWidget"
    package: str = "segment"
    takes: Takes = Takes.IMAGE
    gives: Kind = Kind.CLASSES
    has_model: bool = True
    blockwise: bool = False
    """Whether the method can run on an image larger than memory."""


@dataclass(frozen=True)
class Metric(Operation):
    """An operation that takes labels and returns a score, or a score for each class."""

    widget: str = "methods.metric:MetricWidget"
    package: str = "metrics"
    takes: Takes = Takes.LABELS
    gives: Kind = Kind.TABLE
    bounds: tuple[float, float] = (0, 1)
    higher_is_better: bool = True


def lookup(known: Mapping[str, T], name: str, kind: str) -> T:
    """Return `known[name]`, or raise an error that suggests the nearest name."""
    if name in known:
        return known[name]
    nearest = difflib.get_close_matches(name.lower(), known, n=1)
    advice = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known)}."
    raise SegscopeError(f"{name!r} is not {kind}; {advice}")
