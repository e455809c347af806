"""`segscope register`, `resample` and the other tools, which each read and write one file."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from napari_segscope import catalog, io
from napari_segscope.cli.options import option_for, with_signature
from napari_segscope.cli.terminal import output, progress_bar
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import noting
from napari_segscope.core.result import Result
from napari_segscope.geometry.crops import common_grid
from napari_segscope.io import formats
from napari_segscope.io.inference import as_labels_if_they_are


def _command(tool: catalog.Operation) -> Callable[..., int]:
    """Make a tool's command, whose options are the tool's parameters."""
    first, *others = (each for each in tool.parameters.values() if not each.geometry)

    def command(file: Path, /, *, out: Path, **given: Any) -> int:
        files = {each.name: given.pop(each.name, None) for each in others if each.pixels}
        files = {tool.first: file} | {name: path for name, path in files.items() if path}
        if out.exists() and any(out.samefile(path) for path in files.values() if path.exists()):
            raise SegscopeError(f"{out.name} is one of the inputs; give --out another name.")
        if tool.takes is catalog.Takes.LABELS:
            formats.require_label_ending(out)
        with progress_bar(), noting() as notes:
            inputs = {name: as_labels_if_they_are(io.read(path)) for name, path in files.items()}
            grid = common_grid(list(inputs.values()))
            inputs = {name: each.drawn_on(grid) for name, each in inputs.items()}
            result = io.Step(tool.name, given).run(inputs, inputs.get("image"))
            is_labels = isinstance(result, Result) or result.is_labels
            n_earlier_notes = len(notes)
            if is_labels and formats.ending_of(out) == formats.SEG:
                io.write_labels(out, result, like=inputs.get("like") or inputs.get("image"))
            elif is_labels:
                io.write_labels(out, result)
            else:
                io.write_image(out, result)
        # A result's summary repeats the notes from before it was saved.
        sentences = (
            [result.summary, *notes[n_earlier_notes:]] if isinstance(result, Result) else notes
        )
        output.print(" ".join([*sentences, f"Wrote {out}."]))
        return 0

    def path_option(
        name: str, text: str, kind: Any = inspect.Parameter.KEYWORD_ONLY, **default: Any
    ) -> inspect.Parameter:
        return inspect.Parameter(
            name, kind, annotation=Annotated[Path, Parameter(help=text)], **default
        )

    own = [
        path_option(each.name, each.description, default=each.default)
        if each.pixels
        else option_for(each)
        for each in others
    ]
    input_and_output = (
        path_option("file", first.description, inspect.Parameter.POSITIONAL_ONLY),
        path_option("out", "The file to write."),
    )
    return with_signature(command, [*input_and_output, *own], tool.summary)


def __getattr__(name: str) -> Callable[..., int]:
    """Make a command when it is asked for, since reading its parameters imports its tool."""
    if name not in {tool.name for tool in catalog.TOOLS}:
        raise AttributeError(name)
    return _command(catalog.operation(name))
