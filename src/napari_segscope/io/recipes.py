"""Saves and loads recipes as TOML files.

A recipe is a sequence of steps, each a method with its settings. Format 1 held a single method,
format 2 a list of steps, and format 3 adds the step keys `name`, `uses` and `aside`.
"""

import os
import re
import tomllib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import tomli_w

from napari_segscope import catalog
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Stored
from napari_segscope.io import migrations
from napari_segscope.io.atomic import atomic_path
from napari_segscope.io.errors import read_text, require_present
from napari_segscope.pipeline.recipe import Recipe
from napari_segscope.pipeline.step import Step

__all__ = ["Recipe", "Step", "read_recipe", "write_recipe"]

FORMAT = 3
# A recipe that needs no key of format 3 is written as format 2, because a batch recognises its
# recipe by the text.
_PLAIN_FORMAT = 2

# TOML has no null, so None is written as this word.
_NONE = "none"
_NON_ZERO = "non-zero"
_SHARED_KEYS = ("mask", "channel")
_STEP_KEYS = ("method", *_SHARED_KEYS, "labels_as", "name", "uses", "aside", "parameters")


def write_recipe(
    path: str | os.PathLike[str], recipe: Recipe, *, copy_models: bool = False
) -> None:
    """Save a recipe. Defaults are written out, so that later releases give the same.

    Parameters
    ----------
    path
        The TOML file.
    recipe
        The steps. A model is named by its file, relative to the recipe's. One that has no file, or
        whose file has changed since it was read, is saved beside the recipe.
    copy_models
        Save every model beside the recipe, so that it holds no path and needs no other file.
    """
    text = recipe_text(recipe, partial(_file_of, Path(path).expanduser().resolve(), copy_models))
    with atomic_path(Path(path)) as temporary:
        temporary.write_text(text, encoding="utf-8")


def _file_of(recipe: Path, copy: bool, stored: Stored, value: Any) -> str:
    """Return the relative path of a model, after saving it beside the recipe if necessary.

    `value` is the model, and `stored` knows how to load, save and hash models of its kind.
    """
    digest = stored.digest(value)
    # ValueError means that the model's file is gone, damaged, or on another drive.
    with suppress(ValueError):
        if not copy and value.path and stored.digest(stored.load(value.path)) == digest:
            return Path(os.path.relpath(value.path, recipe.parent)).as_posix()
    name = f"{recipe.stem}_{digest[-8:]}{stored.suffix}"
    with atomic_path(recipe.with_name(name)) as temporary:
        temporary.write_bytes(stored.to_bytes(value))
    return name


def _digest_of(stored: Stored, value: Any) -> str:
    return stored.digest(value)


def recipe_text(recipe: Recipe, name_of: Callable[[Stored, Any], str] = _digest_of) -> str:
    """Return a recipe as TOML. By default, a model is written as its digest and not as a path."""

    def settings(step: Step) -> dict[str, Any]:
        """Return a step's settings, with each model replaced by its name."""
        storage = {name: step.entry.parameters[name].stored for name in step.settings}
        models = {name: name_of(how, step.settings[name]) for name, how in storage.items() if how}
        return step.settings | models

    # Each step is dumped separately, since tomli-w would put a list of short tables on one line.
    tables = []
    for step in recipe.steps:
        text = "[[steps]]\n" + tomli_w.dumps(_table(step, settings(step)))
        tables.append(re.sub(r"\n\[(?=parameters|uses)", "\n[steps.", text))
    has_names = any(step.name or step.uses or step.aside for step in recipe.steps)
    return "\n".join([f"format = {FORMAT if has_names else _PLAIN_FORMAT}\n", *tables])


def _table(step: Step, settings: dict[str, Any]) -> dict[str, Any]:
    table: dict[str, Any] = {"method": step.method}
    if step.non_zero_mask:
        table["mask"] = _NON_ZERO
    if step.channel is not None:
        table["channel"] = step.channel
    if step.labels_as:
        table["labels_as"] = step.labels_as
    if step.name:
        table["name"] = step.name
    if step.aside:
        table["aside"] = True
    if step.uses:
        table["uses"] = dict(step.uses)
    return table | {"parameters": {name: _encode(value) for name, value in settings.items()}}


def _parse(content: dict[str, Any], folder: Path) -> Recipe:
    version = content.pop("format", FORMAT if "steps" in content else 1)
    if version not in (1, _PLAIN_FORMAT, FORMAT):
        raise SegscopeError(
            f"format is {version!r} but this release reads 1 to {FORMAT}; correct it, or upgrade "
            "napari-segscope."
        )
    if version == 1 and "steps" in content:
        raise SegscopeError(f"a recipe with steps needs the line format = {_PLAIN_FORMAT}.")
    if version == 1:
        return Recipe([_step(migrations.recipe_step(content), "[parameters]", folder)])
    steps = content.pop("steps", None)
    if not isinstance(steps, list) or not all(isinstance(each, dict) for each in steps):
        raise SegscopeError("each method belongs under a line [[steps]] of its own.")
    for key in content:
        # The look-up is done only for the error that it raises for an unknown key.
        catalog.lookup(dict.fromkeys(("format", "steps", *_SHARED_KEYS)), key, "a key of a recipe")
    parsed = []
    for number, table in enumerate(steps, 1):
        try:
            parsed.append(_step(table, "[steps.parameters]", folder))
        except SegscopeError as error:
            raise SegscopeError(f"in step {number}, {error}") from None
    return Recipe(parsed, None, _is_non_zero(content), content.get("channel"))


def _step(table: dict[str, Any], heading: str, folder: Path) -> Step:
    method = table.get("method")
    parameters = table.get("parameters", {})
    for key in table:
        if (
            key not in _STEP_KEYS
            and isinstance(method, str)
            and key in catalog.operation(method).parameters
        ):
            raise SegscopeError(f"{key} belongs under the line {heading}.")
        catalog.lookup(dict.fromkeys(("format", *_STEP_KEYS)), key, "a key of a recipe")
    if not isinstance(method, str):
        raise SegscopeError('a recipe needs a line such as method = "tissue".')
    if not isinstance(parameters, dict):
        raise SegscopeError(f"the settings belong under a line {heading}.")
    entry = catalog.operation(method)
    settings = {name: _decode(entry, name, value, folder) for name, value in parameters.items()}
    step = Step(
        method,
        settings,
        _is_non_zero(table),
        table.get("channel"),
        table.get("labels_as"),
        table.get("name"),
        table.get("uses", {}),
        table.get("aside", False),
    )
    step.require_settings()
    return step


def _is_non_zero(table: dict[str, Any]) -> bool:
    if table.get("mask", _NON_ZERO) != _NON_ZERO:
        raise SegscopeError(f'mask can only be "{_NON_ZERO}"; give mask files when you run it.')
    return "mask" in table


def read_recipe(path: str | os.PathLike[str]) -> Recipe:
    """Load a recipe, or say in a sentence what is wrong with the file.

    Parameters
    ----------
    path
        A TOML file of format 1, 2 or 3.

    Returns
    -------
    Recipe
        Its steps, checked against the catalog.
    """
    path = Path(path).expanduser()
    require_present(path)
    text = read_text(path)
    try:
        return _parse(tomllib.loads(text), path.resolve().parent)
    except tomllib.TOMLDecodeError as error:
        raise SegscopeError(f"{path.name} is not valid TOML: {error}.") from None
    except SegscopeError as error:
        raise SegscopeError(f"{path.name}: {error}") from None


def _encode(value: Any) -> Any:
    # The keys of a TOML table must be text.
    if isinstance(value, dict):
        return {str(key): each for key, each in value.items()}
    return _NONE if value is None else value


def _decode(entry: catalog.Operation, name: str, value: Any, folder: Path) -> Any:
    """Convert a stored value to a setting: a model's name to a path, and "none" to None."""
    parameter = entry.parameters.get(name)
    if parameter and parameter.stored and isinstance(value, str):
        return folder / Path(value).expanduser()
    if parameter is None or not parameter.is_setting or value != _NONE:
        return value
    # Some settings have "none" as one of their choices.
    return value if _NONE in parameter.words else None
