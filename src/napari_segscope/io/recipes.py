"""Recipes: a method and its settings as a small TOML file. A recipe is data and runs no code."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli_w

from napari_segscope import catalog
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.masks import non_zero
from napari_segscope.geometry.scan import Scan
from napari_segscope.io.atomic import atomic_path

FORMAT = 1

_NONE = "none"  # TOML has no null
_NON_ZERO = "non-zero"
_KEYS = dict.fromkeys(("format", "method", "mask", "parameters"))


@dataclass(frozen=True)
class Recipe:
    """A catalog function with its settings, checked against the catalog when it is made."""

    method: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    non_zero_mask: bool = False
    """Use the image's non-zero pixels where no mask is given."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "parameters", self.entry.check_settings(self.parameters))

    @property
    def entry(self) -> catalog.Function:
        """The method's catalog row."""
        return catalog.function(self.method)

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting: those given, and the defaults of the rest."""
        declared = self.entry.parameters.values()
        defaults = {p.name: p.default for p in declared if p.is_setting and not p.required}
        return defaults | dict(self.parameters)

    def run(self, image: Any, **arguments: Any) -> Any:
        """Run the method on an array or a `Scan`, with `mask`, `spacing` and the like as given."""
        if isinstance(image, Scan):
            given = scan_arguments(self.entry, image)
            chosen = {name for name, value in self.parameters.items() if value is not None}
            arguments = {name: given[name] for name in given.keys() - chosen} | arguments
            image = image.data
        if self.non_zero_mask and arguments.get("mask") is None:
            arguments["mask"] = non_zero(image, arguments.get("channel_axis", "auto"))
        return self.entry.function(image, **{**self.parameters, **arguments})

    def to_toml(self) -> str:
        """The file's text. Defaults are written out, so that later releases give the same."""
        settings = {name: _encode(value) for name, value in self.settings.items()}
        mask = {"mask": _NON_ZERO} if self.non_zero_mask else {}
        return tomli_w.dumps(
            {"format": FORMAT, "method": self.method, **mask, "parameters": settings}
        )


def scan_arguments(entry: catalog.Function, scan: Scan) -> dict[str, Any]:
    """What a file tells a function about its pixels: spacing, channel axis and time axis."""
    plain = scan.unit is None and scan.stack_axis is None and set(scan.spacing) == {1}
    known = {
        "spacing": None if plain else scan.spacing,
        "channel_axis": scan.channel_axis,
        "stack_axis": scan.stack_axis,
    }
    return {name: value for name, value in known.items() if name in entry.parameters}


def write_recipe(path: str | os.PathLike[str], recipe: Recipe) -> None:
    """Save a recipe."""
    with atomic_path(Path(path)) as temporary:
        temporary.write_text(recipe.to_toml(), encoding="utf-8")


def read_recipe(path: str | os.PathLike[str]) -> Recipe:
    """Load a recipe, or say in a sentence what is wrong with the file."""
    path = Path(path)
    try:
        return _parse(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise SegscopeError(f"Cannot read {path.name}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SegscopeError(f"{path.name} is not UTF-8 text; save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise SegscopeError(f"{path.name} is not valid TOML: {error}.") from None
    except SegscopeError as error:
        raise SegscopeError(f"{path.name}: {error}") from None


def _parse(content: dict[str, Any]) -> Recipe:
    if content.get("format", FORMAT) != FORMAT:
        raise SegscopeError(
            f"format is {content['format']!r} but this release reads format = {FORMAT}; "
            "correct it, or upgrade napari-segscope."
        )
    method, parameters = content.get("method"), content.get("parameters", {})
    for key in content:
        if (
            key not in _KEYS
            and isinstance(method, str)
            and key in catalog.function(method).parameters
        ):
            raise SegscopeError(f"{key} belongs under the line [parameters].")
        catalog.lookup(_KEYS, key, "a key of a recipe")
    if not isinstance(method, str):
        raise SegscopeError('a recipe needs a line such as method = "tissue".')
    if not isinstance(parameters, dict):
        raise SegscopeError("the settings belong under a line [parameters].")
    if content.get("mask", _NON_ZERO) != _NON_ZERO:
        raise SegscopeError(f'mask can only be "{_NON_ZERO}"; give mask files when you run it.')
    settings = {name: _decode(catalog.function(method), name, v) for name, v in parameters.items()}
    return Recipe(method, settings, "mask" in content)


def _encode(value: Any) -> Any:
    if isinstance(value, dict):  # TOML's keys are text
        return {str(key): each for key, each in value.items()}
    return _NONE if value is None else value


def _decode(entry: catalog.Function, name: str, value: Any) -> Any:
    parameter = entry.parameters.get(name)
    is_none = value == _NONE and parameter is not None and parameter.is_setting
    return None if is_none and parameter and _NONE not in parameter.words else value
