"""The `declared` decorator, which turns a typed and documented function into an operation.

An operation accepts scans as well as arrays, checks its arguments against their annotations, and
records its name and settings in the report of its result.

A `Scan` is an array with its geometry. `like` is the scan on whose grid a result lies. A note is a
sentence for the user about a step that the run took by itself, such as resampling.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any, NamedTuple, ParamSpec, TypeVar

from napari_segscope.core import docstrings
from napari_segscope.core.notes import note, noting
from napari_segscope.core.parameters import Pyramid
from napari_segscope.core.result import Result
from napari_segscope.core.signature import Parameter, parameters_of

__version__ = version("napari-segscope")

P = ParamSpec("P")
R = TypeVar("R")

_signature = functools.cache(inspect.signature)


class Bound(NamedTuple):
    """A function's arguments with plain arrays for scans, and the `Scan` whose grid they share."""

    arguments: dict[str, Any]
    like: Any = None


@functools.singledispatch
def unpack(
    first_array: Any, parameters: Mapping[str, Parameter], given: dict[str, Any]
) -> Bound | None:
    """Bind the arguments on the grid of `first_array`, or return None if that has no grid.

    `geometry.binding` registers the implementation for a `Scan`.
    """
    return None


def bind(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Bound:
    """Return a function's checked arguments. Scans become arrays on the first scan's grid."""
    parameters = parameters_of(function)
    given = dict(_signature(inspect.unwrap(function)).bind(*args, **kwargs).arguments)
    array_names = [name for name, each in parameters.items() if each.pixels and name in given]
    for name in array_names:
        given[name] = _labels_of(given[name])
    arrays = [array for name in array_names for array in _as_sequence(given[name])]
    like = None
    for array in arrays:
        bound = unpack(array, parameters, given)
        if bound is not None:
            given, like = bound
            break
    checked = {
        name: parameter.check(given.get(name, parameter.default))
        for name, parameter in parameters.items()
    }
    return Bound(given | checked, like)


def _as_sequence(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _labels_of(value: Any) -> Any:
    """Return the labels of a `Result`, and any other value unchanged."""
    if not isinstance(value, Result):
        return value
    if value.like is None:
        return value.labels
    return value.like.with_labels(value.labels, value.kind, value.named_classes)


def fit(function: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
    """Call a declared function without computing the lazy parts of its result.

    A method with classes then fits its model and labels no pixel. The live preview uses this.
    """
    undecorated = inspect.unwrap(function)
    parameters = parameters_of(function)
    with noting() as notes:
        values, like = bind(function, *args, **kwargs)
        result: R = undecorated(**values)
    for sentence in notes:
        note(sentence)
    if isinstance(result, Result):
        used = {name: values[name] for name, each in parameters.items() if _is_reported(each)}
        used |= result.report.pop("parameters", {})
        provenance = {"method": undecorated.__name__, "version": __version__, "parameters": used}
        result.report = provenance | result.report
        result.like = like
        add_notes(result, notes)
    return result


def _is_reported(parameter: Parameter) -> bool:
    return not parameter.pixels and not isinstance(parameter.geometry, Pyramid)


def add_notes(result: Result, notes: list[str]) -> None:
    """Put notes in front of those in a result's report, without repeating any."""
    if notes:
        result.report["notes"] = list(dict.fromkeys([*notes, *result.report.get("notes", ())]))


def pass_on_notes(output: object, notes: list[str]) -> None:
    """Add notes to `output` if that is a `Result`. Otherwise send them to the enclosing run."""
    if isinstance(output, Result):
        add_notes(output, notes)
    else:
        for sentence in notes:
            note(sentence)


def declared(function: Callable[P, R]) -> Callable[P, R]:
    """Make a public function take scans, check its arguments, and report its settings."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        result = fit(run, *args, **kwargs)
        if isinstance(result, Result):
            # Compute the labels now, while the caller is still watching the progress.
            _ = result.labels
        return result

    # The annotations carry bounds and texts, which would fill `help()`. The docstring has them.
    plain = (p.replace(annotation=p.empty) for p in _signature(function).parameters.values())
    run.__signature__ = inspect.Signature(list(plain))  # type: ignore[attr-defined]
    run.__doc__ = docstrings.completed(function)
    return run
