"""Option types and checks that the commands share."""

import ast
import inspect
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, Token

from napari_segscope.core import signature
from napari_segscope.core.errors import SegscopeError

# This is an option that takes several words, as in `--metrics dice recall`.
Words = Annotated[list[str] | None, Parameter(consume_multiple=True)]
# This is a switch without a `--no-` form.
Flag = Annotated[bool, Parameter(negative=())]


def names_in(words: Iterable[str] | None) -> list[str]:
    """Read names that were typed apart or with commas, and with hyphens or underscores."""
    names = ",".join(words or ()).split(",")
    return [name.replace("-", "_") for name in names if name]


def require_suffix(path: Path | None, what: str, *suffixes: str) -> None:
    """Refuse an output's name before the work, if its ending is that of another file type."""
    if path and path.suffix.lower() not in suffixes:
        raise SegscopeError(
            f"Cannot save {what} as {path.name}; end it in {' or '.join(suffixes)}."
        )


def typed_value(text: str, words: Sequence[Any] = ()) -> Any:
    """Turn typed text into a Python value, unless it is one of the parameter's own `words`."""
    if text in words:
        return text
    try:
        # Capitalising lets `true` and `none` stand for Python's constants.
        return ast.literal_eval(text.capitalize())
    except (SyntaxError, ValueError):
        return text


def option_for(parameter: signature.Parameter) -> inspect.Parameter:
    """Make a command's option from a parameter of an operation."""

    def convert(_: Any, tokens: Sequence[Token]) -> Any:
        values = [typed_value(token.value, parameter.words) for token in tokens]
        return values[0] if len(values) == 1 else values

    annotation: Any
    text = parameter.description
    if parameter.pixels:
        annotation = Annotated[list[Path] | None, Parameter(consume_multiple=True, help=text)]
    elif parameter.stored:
        annotation = Annotated[Path | None, Parameter(help=text, group="Settings")]
    elif parameter.schema.get("type") == "boolean":
        annotation = Annotated[bool, Parameter(help=text, group="Settings")]
    else:
        if parameter.words:
            text += f" Choices: {', '.join(map(str, parameter.words))}."
        options = Parameter(
            help=text,
            group="Settings",
            converter=convert,
            n_tokens=-1 if parameter.takes_list else 1,
            consume_multiple=parameter.takes_list,
            metavar="VALUE..." if parameter.takes_list else "VALUE",
        )
        annotation = Annotated[Any, options]
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(parameter.name, kind, default=parameter.default, annotation=annotation)


def with_signature(
    command: Callable[..., int], parameters: list[inspect.Parameter], summary: str
) -> Callable[..., int]:
    """Give a command the signature and the help text that cyclopts builds its options from."""
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    command.__doc__ = summary
    return command


def require_output_folder(out: Path | None, inputs: Iterable[Path | None]) -> None:
    """Refuse, before the work, a place where a study's results cannot or must not go."""
    from napari_segscope.study.batch.inputs import require_writable
    from napari_segscope.study.cases import require_outside

    if out is None:
        return
    if out.suffix.lower() in (".csv", ".tsv", ".json", ".html") and not out.is_dir():
        raise SegscopeError(
            f"For folders, --out is a folder for all the results, so it cannot be the file "
            f"{out.name}; give a name without that ending."
        )
    require_outside(out, [path for path in inputs if path])
    require_writable(out.absolute())
