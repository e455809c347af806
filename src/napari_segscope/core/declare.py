"""An operation is declared once, as a typed and documented function; this is how it is called."""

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
    """Arguments that hold plain arrays, and the `Scan` on whose grid those lie, if any."""

    arguments: dict[str, Any]
    like: Any = None


@functools.singledispatch
def unpack(lead: Any, parameters: Mapping[str, Parameter], given: dict[str, Any]) -> Bound | None:
    """Bind the arguments on the grid of `lead`, if it has one. `geometry` registers `Scan`."""
    return None


def bind(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Bound:
    """All of a function's arguments, checked. Scans become arrays on the grid of the first."""
    parameters = parameters_of(function)
    given = dict(_signature(inspect.unwrap(function)).bind(*args, **kwargs).arguments)
    arrays = [name for name, each in parameters.items() if each.pixels and name in given]
    given |= {name: _labels_of(given[name]) for name in arrays}
    leads = (each for name in arrays for each in _listed(given[name]))
    given, like = next(filter(None, (unpack(e, parameters, given) for e in leads)), Bound(given))
    return Bound(given | {n: p.check(given.get(n, p.default)) for n, p in parameters.items()}, like)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _labels_of(value: Any) -> Any:
    """A result stands for its labels."""
    if not isinstance(value, Result):
        return value
    if value.like is None:
        return value.labels
    return value.like.with_labels(value.labels, value.kind, value.named_classes)


def fit(function: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
    """Call a declared function, but leave what its result works out lazily undone.

    For a method with classes this fits them and labels nothing, which is where preview starts.
    """
    bare = inspect.unwrap(function)
    parameters = parameters_of(function)
    with noting() as notes:
        values, like = bind(function, *args, **kwargs)
        result: R = bare(**values)
    for sentence in notes:
        note(sentence)
    if isinstance(result, Result):
        used = {name: values[name] for name, each in parameters.items() if _is_reported(each)}
        used |= result.report.pop("parameters", {})
        stamp = {"method": bare.__name__, "version": __version__, "parameters": used}
        result.report = stamp | result.report
        result.like = like
        add_notes(result, notes)
    return result


def _is_reported(parameter: Parameter) -> bool:
    return not parameter.pixels and not isinstance(parameter.geometry, Pyramid)


def add_notes(result: Result, notes: list[str]) -> None:
    """Have a result tell of these too."""
    if notes:
        result.report["notes"] = list(dict.fromkeys([*notes, *result.report.get("notes", ())]))


def pass_on_notes(made: object, notes: list[str]) -> None:
    """Pass on the notes of a run: in its result or, if it made something else, as they came."""
    if isinstance(made, Result):
        add_notes(made, notes)
    else:
        for sentence in notes:
            note(sentence)


def declared(function: Callable[P, R]) -> Callable[P, R]:
    """Make a public function take scans, check its arguments, and stamp its report."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        result = fit(run, *args, **kwargs)
        if isinstance(result, Result):
            _ = result.labels  # now, while the caller is watching the progress
        return result

    # The annotations carry bounds and texts, which would fill `help()`. The docstring has them.
    plain = (p.replace(annotation=p.empty) for p in _signature(function).parameters.values())
    run.__signature__ = inspect.Signature(list(plain))  # type: ignore[attr-defined]
    run.__doc__ = docstrings.completed(function)
    return run
