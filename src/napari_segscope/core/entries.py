"""What a row of the catalog says. Its function is imported only when it is asked for."""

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
    """What an operation's first parameter gets, in a recipe."""

    IMAGE = auto()
    """The image, with all its channels."""
    BRIGHTNESS = auto()
    """The image, of which it sees one channel, or the luminance of colours."""
    LABELS = auto()
    """The labels so far."""
    FURTHER_IMAGES = auto()
    """Each further channel in turn, with the first as `like`."""
    FURTHER_ARRAYS = auto()
    """The same, and each mask, reference or the like."""


@dataclass(frozen=True)
class Entry:
    """Anything with a dock widget."""

    name: str
    title: str
    group: str
    """The submenu it is listed in."""
    widget: str
    """Its class under `napari_segscope.widgets`, as "module:Class"."""


@dataclass(frozen=True)
class Panel(Entry):
    """A widget that stands for no one function."""

    summary: str
    stands_alone: bool = False
    """Whether it is used beside every step, and so keeps a dock of its own."""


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
    """None for what is of the kind that it took."""
    has_model: bool = False
    """Whether it fits a model, which can then label any part of the image, or another image."""
    result_name: str = ""
    """The name under which a recipe keeps its labels, unless the step gives another."""
    input_name: str = ""
    """The same for the labels that it takes, if they have no name yet."""

    @property
    def result_type(self) -> Any:
        """The class of what the function returns; of several, that for an ordinary image."""
        returned = get_type_hints(self.function)["return"]
        return get_args(returned)[0] if isinstance(returned, UnionType) else returned

    @property
    def gives_labels(self) -> bool:
        """Whether what it gives is labels, whatever it is given."""
        return self.gives in LABEL_KINDS or (self.takes is Takes.LABELS and self.gives is None)

    @property
    def sees_the_image(self) -> bool:
        """Whether a recipe hands it the image, or the channel of it that the step names."""
        is_further = self.takes in (Takes.FURTHER_IMAGES, Takes.FURTHER_ARRAYS)
        return not is_further and "image" in self.parameters

    @property
    def first(self) -> str:
        """The name of the parameter that gets what it `takes`."""
        return next(iter(self.parameters))

    def check_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Settings from a file or a form as their declared types, or an error naming the fault."""
        known = {name: each for name, each in self.parameters.items() if each.is_setting}
        kind = f"a setting of {self.name}"
        checked = {name: lookup(known, name, kind).check(value) for name, value in settings.items()}
        # An empty field for a model is the same as no field.
        return {
            n: value for n, value in checked.items() if value is not None or not known[n].stored
        }


@dataclass(frozen=True)
class Method(Operation):
    """Takes an image; returns labels, a table and a report."""

    widget: str = "methods.method:MethodWidget"
    package: str = "segment"
    takes: Takes = Takes.IMAGE
    gives: Kind = Kind.CLASSES
    has_model: bool = True
    blockwise: bool = False
    """Whether it can run on an image larger than memory."""


@dataclass(frozen=True)
class Metric(Operation):
    """Takes labels; returns a score, or one for each class."""

    widget: str = "methods.metric:MetricWidget"
    package: str = "metrics"
    takes: Takes = Takes.LABELS
    gives: Kind = Kind.TABLE
    bounds: tuple[float, float] = (0, 1)
    higher_is_better: bool = True


def lookup(known: Mapping[str, T], name: str, kind: str) -> T:
    """`known[name]`, or an error that suggests the nearest name."""
    if name in known:
        return known[name]
    nearest = difflib.get_close_matches(name.lower(), known, n=1)
    advice = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known)}."
    raise SegscopeError(f"{name!r} is not {kind}; {advice}")
