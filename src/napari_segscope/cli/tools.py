"""`segscope register`, `resample` and the like: a command for each tool, from one file to one."""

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
            made = io.Step(tool.name, given).run(inputs, inputs.get("image"))
            is_labels = isinstance(made, Result) or made.is_labels
            n_earlier_notes = len(notes)
            if is_labels and formats.ending_of(out) == formats.SEG:
                io.write_labels(out, made, like=inputs.get("like") or inputs.get("image"))
            else:
                (io.write_labels if is_labels else io.write_image)(out, made)
        said = [made.summary, *notes[n_earlier_notes:]] if isinstance(made, Result) else notes
        output.print(" ".join([*said, f"Wrote {out}."]))
        return 0

    def path(
        name: str, text: str, kind: Any = inspect.Parameter.KEYWORD_ONLY, **default: Any
    ) -> inspect.Parameter:
        return inspect.Parameter(
            name, kind, annotation=Annotated[Path, Parameter(help=text)], **default
        )

    own = [
        path(each.name, each.description, default=each.default) if each.pixels else option_for(each)
        for each in others
    ]
    ends = (
        path("file", first.description, inspect.Parameter.POSITIONAL_ONLY),
        path("out", "The file to write."),
    )
    return with_signature(command, [*ends, *own], tool.summary)


def __getattr__(name: str) -> Callable[..., int]:
    if name not in {tool.name for tool in catalog.TOOLS}:
        raise AttributeError(name)
    return _command(catalog.operation(name))
