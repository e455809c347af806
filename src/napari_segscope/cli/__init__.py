"""The `segscope` command. Commands are imported only when run, so that help comes at once."""

import sys
from collections.abc import Sequence
from importlib.metadata import version
from io import TextIOWrapper

from cyclopts import App, Parameter

from napari_segscope import catalog
from napari_segscope.core.errors import SegscopeError

_COMMANDS = {
    "run": ("batch:run", "Run a saved recipe on files and folders."),
    "train": ("train:train", "Train a model on labelled objects or on strokes."),
    "compare": ("compare:compare", "Rank methods, or the values of one setting, on images."),
    "evaluate": ("evaluate:evaluate", "Score labels against a reference or against the image."),
    "measure": ("measure:measure", "Measure the size, shape and intensity of each label."),
    "agreement": ("annotators:agreement", "Score how well two or more annotators agree."),
    "consensus": ("annotators:consensus", "Merge annotators' labels, by majority or by STAPLE."),
    "review": ("review:review", "Correct, accept or reject a folder's labels, one by one."),
    "export": ("review:export", "Write labels as a data set for another program."),
    "demo": ("demo:demo", "Segment and score a generated brain scan."),
}


def build_app() -> App:
    """Build the command, with a subcommand of `segment` for each method of the catalog."""
    app = App(
        name="segscope",
        help="Segment an image without training data, and score the result.",
        version=version("napari-segscope"),
        default_parameter=Parameter(negative_iterable=(), negative_none=()),
        help_format="plaintext",
        result_action="return_value",
    )
    segment = app.command(App(name="segment", help="Run a method on files and folders."))
    for method in catalog.LABELLING:
        segment.command(
            f"{__name__}.methods:{method.name}", name=_spellings(method), help=method.title
        )
    for name, (target, summary) in _COMMANDS.items():
        app.command(f"{__name__}.{target}", name=name, help=summary)
    for tool in catalog.TOOLS:
        app.command(
            f"{__name__}.tools:{tool.name}",
            name=_spellings(tool),
            help=tool.title,
            group=tool.group,
        )
    return app


def _spellings(entry: catalog.Entry) -> list[str]:
    """Return a command's name with hyphens and, if that differs, with underscores."""
    return list(dict.fromkeys([entry.name.replace("_", "-"), entry.name]))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    # Not every file name fits the terminal's encoding.
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return build_app()(arguments) or 0
    except SegscopeError as error:
        print(error, file=sys.stderr)
        return 1
    except (MemoryError, OSError) as error:
        from napari_segscope.core.text import error_message

        print(error_message(error), file=sys.stderr)
        return 1
