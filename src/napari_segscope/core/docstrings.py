"""Add the shared parameters and the return value to an operation's docstring."""

import inspect
import re
import textwrap
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from typing_extensions import Doc

from napari_segscope.core.signature import Parameter, mark_of, parameters_of

_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
# The generated text is wrapped at this many characters.
_WIDTH = 96


def completed(function: Callable[..., Any]) -> str:
    """Return a function's docstring with complete Parameters and Returns sections."""
    opening, *parts = _HEADING.split(inspect.getdoc(function) or "")
    written = dict(zip(parts[::2], parts[1::2], strict=True))
    written.pop("Parameters", None)
    sections = {
        "Parameters": "\n".join(map(_parameter_entry, parameters_of(function).values())),
        "Returns": written.get("Returns") or _returns_entry(function),
    } | written
    texts = (f"{title}\n{'-' * len(title)}\n{text.rstrip()}" for title, text in sections.items())
    return "\n\n".join([opening.rstrip(), *texts])


def _parameter_entry(parameter: Parameter) -> str:
    kind = "array or Scan" if parameter.pixels else _type_text(parameter.annotation)
    default = "" if parameter.required else f", default {parameter.default!r}"
    return _entry(f"{parameter.name} : {kind}{default}", parameter.description)


def _returns_entry(function: Callable[..., Any]) -> str:
    returned = get_type_hints(function, include_extras=True)["return"]
    shared = mark_of(returned, Doc)
    text = shared.documentation if shared else (returned.__doc__ or "").partition("\n")[0]
    return _entry(_type_text(returned), text)


def _entry(heading: str, text: str) -> str:
    return heading + "\n" + textwrap.indent(textwrap.fill(text, _WIDTH - 4), "    ")


def _type_text(annotation: Any) -> str:
    origin = get_origin(annotation)
    parts = get_args(annotation)
    if origin is Annotated:
        return _type_text(parts[0])
    if origin in (Union, UnionType):
        return " or ".join(map(_type_text, parts))
    if origin is Literal:
        return "{" + ", ".join(map(repr, parts)) + "}"
    if origin is tuple:
        return f"sequence of {_type_text(parts[0])}"
    return "None" if annotation is NoneType else str((origin or annotation).__name__)
