"""`segscope run`, and the part of `segscope segment` that works through the files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import pandas as pd
from cyclopts import Parameter

from napari_segscope import io
from napari_segscope.cli.terminal import errors, output, print_table, progress_bar
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.text import heading_text
from napari_segscope.io import formats
from napari_segscope.io.sites import Site
from napari_segscope.segment.brain.volumes import TOTALS
from napari_segscope.study.batch import Batch, place_of
from napari_segscope.study.batch.heads import LESION_COLUMNS
from napari_segscope.study.batch.outcomes import Outcome
from napari_segscope.study.batch.summary import STATUS_COLUMNS

Files = Annotated[list[Path], Parameter(help="Images, folders or a CSV list of them.")]
Out = Annotated[Path, Parameter(help="The folder for the labels, the table and the report.")]
_PAIRED_BY_NAME = "Files or folders, paired with the inputs by name."
Masks = Annotated[
    list[Path] | None, Parameter(consume_multiple=True, help=f"Masks. {_PAIRED_BY_NAME}")
]
Truths = Annotated[
    list[Path] | None,
    Parameter(consume_multiple=True, help=f"References to score by. {_PAIRED_BY_NAME}"),
]
_PAIRED_BY_SESSION = "Files or folders, paired with the inputs by subject and session, or by name."
Lesions = Annotated[
    list[Path] | None,
    Parameter(
        consume_multiple=True, help=f"Lesions, to count as white matter. {_PAIRED_BY_SESSION}"
    ),
]
T1s = Annotated[
    list[Path] | None,
    Parameter(consume_multiple=True, help=f"T1 scans, for lesions. {_PAIRED_BY_SESSION}"),
]
Channels = Annotated[
    list[Path] | None,
    Parameter(help="A file or folder with a further contrast. Repeat for more."),
]
UseChannel = Annotated[
    str | None, Parameter(help="The one channel to use, by its name or its number from 0.")
]
Match = Annotated[
    bool, Parameter(negative=(), help="Pair classes with the reference's, not id with id.")
]
KeepNames = Annotated[
    bool,
    Parameter(negative=(), help="Name outputs after DICOM folders, which may name patients."),
]
Bids = Annotated[bool, Parameter(negative=(), help="Write the labels as BIDS derivatives.")]
JoinChannels = Annotated[
    bool | None,
    Parameter(help="Whether files that are named like the channels of one site are one image."),
]
Scheduler = Annotated[str | None, Parameter(help="The address of a dask.distributed scheduler.")]


def run(
    recipe: Annotated[Path, Parameter(help="A recipe, as a widget saves it.")],
    files: Files,
    /,
    *,
    out: Out,
    mask: Masks = None,
    truth: Truths = None,
    lesions: Lesions = None,
    t1: T1s = None,
    match: Match = False,
    channel: Channels = None,
    use_channel: UseChannel = None,
    join_channels: JoinChannels = None,
    keep_names: KeepNames = False,
    bids: Bids = False,
    scheduler: Scheduler = None,
) -> int:
    """Run a saved recipe on files and folders."""
    companions = {"mask": mask, "truth": truth, "lesions": lesions, "t1": t1}
    steps = io.Recipe(io.read_recipe(recipe).steps, channel=use_channel)
    return run_batch(
        steps, files, out, companions, channel, match, scheduler, keep_names, bids, join_channels
    )


def run_batch(
    recipe: io.Recipe,
    files: Sequence[Path],
    out: Path,
    companions: Mapping[str, list[Path] | None],
    channels: Sequence[Path] | None,
    match: bool,
    scheduler: str | None,
    keep_names: bool = False,
    bids: bool = False,
    join_channels: bool | None = None,
) -> int:
    """Run a batch, print its messages and results, and return the exit status.

    `companions` holds the further files by their role, such as "mask", or "truth" for references.
    """
    if formats.ending_of(out) in (*formats.READABLE, formats.STL) and not out.is_dir():
        raise SegscopeError(
            f"--out is the folder for all the results, so it cannot be the file {out.name}; give "
            "a name without that ending."
        )
    given = {role: paths for role, paths in companions.items() if paths}
    with progress_bar():
        batch = Batch(
            recipe,
            files,
            out,
            companions=given,
            channels=channels or (),
            match=match,
            keep_names=keep_names,
            bids=bids,
            join_channels=join_channels,
        )
        for outcome in batch.outcomes_as_they_come(scheduler):
            _print_outcome(outcome, batch.sources[outcome.name])
        summary = batch.summarise()
    if len(summary.failures) < len(batch):
        if len(batch) == 1:
            own = summary.table[summary.table["input"] == batch.outcomes[0].name]
            print_table(own.drop(columns=["input", "output", *STATUS_COLUMNS], errors="ignore"))
            _print_totals(summary.subjects, batch.outcomes[0].name)
        written = (
            summary.table_path,
            summary.subjects_path,
            summary.objects_path,
            summary.cells_path,
            summary.changes_path,
        )
        tables = ", ".join(path.name for path in written if path.exists())
        names = f"{tables} and {summary.report_path.name}"
        output.print(f"{summary.sentence} The labels, {names} are in {out}.")
        if "reference_label" in summary.table and not match:
            output.print("Classes were compared id by id. Use --match to pair them first.")
    return 1 if summary.failures else 0


def _print_totals(subjects: pd.DataFrame, name: str) -> None:
    """Print the total volumes of one input, if it is a head scan."""
    subject = subjects[subjects["input"] == name].iloc[0]
    totals = subject.filter([*TOTALS, *LESION_COLUMNS]).dropna()
    if len(totals):
        print_table(totals.rename(heading_text).rename_axis("total").reset_index(name="value"))


def _print_outcome(outcome: Outcome, source: io.Source) -> None:
    """Print an input's message, and its output if that is not simply named after the input."""
    has_own_name = outcome.name == source.name and source.number is None and not source.is_private
    shown = source.path.name if has_own_name else place_of(source)
    if has_own_name and isinstance(source, Site):
        shown = source.name
    if outcome.message:
        is_named = outcome.message.startswith(shown)
        errors.print(outcome.message if is_named else f"{shown}: {outcome.message}")
    if outcome.output and not has_own_name:
        output.print(f"{shown}: {outcome.output.name}")
