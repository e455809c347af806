"""`segscope segment METHOD`: a command for each catalog method, made from its parameters."""

import ast
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, Token

from napari_segscope import catalog, io
from napari_segscope.cli import batch
from napari_segscope.core import signature
from napari_segscope.core.errors import SegscopeError

NonZero = Annotated[
    bool, Parameter(negative=(), help="Take the image's non-zero pixels as the mask.")
]


def typed_value(text: str, words: Sequence[Any] = ()) -> Any:
    """What a word on the command line stands for. The parameter's own check comes after."""
    if text in words:
        return text
    try:
        return ast.literal_eval(text.capitalize())
    except (SyntaxError, ValueError):
        return text


def option_for(parameter: signature.Parameter) -> inspect.Parameter:
    """A command's option for a parameter of an operation."""

    def convert(_: Any, tokens: Sequence[Token]) -> Any:
        values = [typed_value(token.value, parameter.words) for token in tokens]
        return values[0] if len(values) == 1 else values

    annotation: Any
    text = parameter.description
    if parameter.pixels:
        annotation = Annotated[list[Path] | None, Parameter(consume_multiple=True, help=text)]
    elif parameter.stored:
        annotation = Annotated[Path, Parameter(help=text, group="Settings")]
    elif parameter.schema.get("type") == "boolean":
        annotation = Annotated[bool, Parameter(help=text, group="Settings")]
    else:
        text += f" Choices: {', '.join(map(str, parameter.words))}." * bool(parameter.words)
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


def _command(method: catalog.Method) -> Callable[..., int]:
    shared = list(inspect.signature(batch.run).parameters.values())[1:]
    own = [
        parameter
        for name, parameter in method.parameters.items()
        if not parameter.geometry and name not in ("image", "mask")
    ]

    def command(files: list[Path], /, *, out: Path, non_zero: bool = False, **given: Any) -> int:
        settings = {
            each.name: given[each.name] for each in own if each.is_setting and each.name in given
        }
        roles = ["mask", "truth", *(each.name for each in own if each.pixels)]
        return batch.run_batch(
            io.Recipe(method.name, settings, non_zero, given.get("use_channel")),
            files,
            out,
            {role: given.get(role) for role in roles},
            given.get("channel"),
            given.get("match", False),
            given.get("scheduler"),
            given.get("keep_names", False),
        )

    flag = inspect.Parameter("non_zero", shared[-1].kind, default=False, annotation=NonZero)
    return with_signature(command, [*shared, flag, *map(option_for, own)], method.summary)


def with_signature(
    command: Callable[..., int], parameters: list[inspect.Parameter], summary: str
) -> Callable[..., int]:
    """The command, showing these parameters and this help."""
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    command.__doc__ = summary
    return command


def __getattr__(name: str) -> Callable[..., int]:
    try:
        return _command(catalog.method(name))
    except SegscopeError:
        raise AttributeError(name) from None
