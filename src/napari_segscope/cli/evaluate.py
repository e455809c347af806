"""`segscope evaluate`."""

import json
import math
import sys
from pathlib import Path
from typing import Annotated, Literal

import pandas as pd
from cyclopts import Parameter

from napari_segscope import io
from napari_segscope.cli.options import Flag, Words, names_in, require_suffix
from napari_segscope.cli.terminal import errors, output, print_table, progress_bar
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind
from napari_segscope.core.notes import noting
from napari_segscope.geometry.binding import labels_on
from napari_segscope.geometry.crops import enclosing_grid
from napari_segscope.metrics import evaluation, wording
from napari_segscope.metrics.object_matching import OBJECT_SCORES
from napari_segscope.metrics.scoring import Scoring


def evaluate(
    labels: Path,
    /,
    *,
    truth: list[Path] | None = None,
    image: Path | None = None,
    mask: Path | None = None,
    match: Flag = False,
    pairs: str | None = None,
    metrics: Words = None,
    kind: Literal["auto", "classes", "objects"] = "auto",
    style: Annotated[Literal["table", "csv", "json"], Parameter(name="--format")] = "table",
    out: Path | None = None,
) -> None:
    """Score labels against a reference or against the image.

    Parameters
    ----------
    labels
        The segmentation.
    truth
        Reference labels. Repeat it for several people's, whose scores are averaged.
    image
        The image that was segmented, for the scores that need no reference.
    mask
        Only pixels where this is not zero take part.
    match
        Pair each label with one of the reference first, instead of comparing id with id.
    pairs
        A pairing of your own, from label to reference id, such as 1=0,2=255.
    metrics
        The names of the scores; by default all that apply.
    kind
        What the labels hold. By default many separate things are objects, and scored as wholes.
    style
        How to print the scores.
    out
        Also save them, as .csv, .tsv or .json.
    """
    require_suffix(out, "scores", ".csv", ".tsv", ".json")
    if match and pairs:
        raise SegscopeError("Give --match or --pairs, not both.")
    pairing = wording.parse_pairs(pairs) if pairs else match
    with progress_bar(), noting() as notes:
        given = io.read(labels)
        scoring, unit = _read(given, truth or [], image, mask)
        if pairing or kind == "classes":
            scoring.pair(pairing)
        else:
            are_objects = kind == "objects" or given.label_kind is Kind.OBJECTS
            scoring.pair_where_evident(are_objects=are_objects)
        table = evaluation.evaluate(scoring, metrics=tuple(names_in(metrics)) or None, kind=kind)
    if out and out.suffix.lower() == ".json":
        with io.atomic_path(out) as draft:
            draft.write_text(_json_text(table), encoding="utf-8")
    elif out:
        io.write_table(out, table)

    said = wording.describe(scoring, set(table["metric"]), mask.name if mask else None, unit)
    if scoring.comparisons and not set(table["metric"]) <= set(OBJECT_SCORES):
        said += " " + wording.describe_pairing(scoring.comparisons).replace("→", "=")
        if not any(each.match for each in scoring.comparisons):
            said += " Use --match to pair them first."
    said = " ".join([said, *notes])
    if style == "table":
        print_table(table)
        output.print(f"\n{said}")
    else:
        sys.stdout.write(io.table_text(table) if style == "csv" else _json_text(table))
        errors.print(said)


def _read(
    labels: io.Scan, truths: list[Path], image: Path | None, mask: Path | None
) -> tuple[Scoring, str]:
    """All the files on one grid, and the unit of its distances."""
    given = [labels, *map(io.read, truths)]
    scan = io.read(image) if image else enclosing_grid(given)
    found, *references = (labels_on(each, scan) for each in given)
    # A PNG has no pixel size, but another of the files may.
    sized = (each for each in (scan, *given) if each.unit and each.grid_shape == scan.grid_shape)
    measured = next(sized, scan)
    scoring = Scoring(
        found,
        references or None,
        image=scan.data if image else None,
        channel_axis=scan.channel_axis,
        mask=labels_on(io.read(mask), scan) if mask else None,
        spacing=measured.spacing,
        stack_axis=scan.stack_axis,
    )
    return scoring, wording.length_unit(measured.spacing, measured.unit)


def _json_text(table: pd.DataFrame) -> str:
    """JSON has no infinity. It goes as a string that Python and JavaScript turn into a number."""
    rows = table.to_dict("records")
    for row in rows:
        if math.isinf(row["value"]):
            row["value"] = json.dumps(row["value"])
    return json.dumps(rows, indent=2, allow_nan=False) + "\n"
