"""The command `segscope evaluate`, for one file of labels or for whole folders."""

import json
import math
import sys
from pathlib import Path
from typing import Annotated, Literal

import pandas as pd
from cyclopts import Parameter

from napari_segscope import io
from napari_segscope.cli.options import Words, names_in, require_output_folder, require_suffix
from napari_segscope.cli.terminal import errors, output, print_table, progress_bar
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind
from napari_segscope.core.notes import noting
from napari_segscope.geometry.binding import labels_on
from napari_segscope.io.errors import require_present
from napari_segscope.metrics import evaluation, wording
from napari_segscope.metrics.object_matching import OBJECT_SCORES
from napari_segscope.study.cases import is_folder_of_cases
from napari_segscope.study.evaluation.reading import ScoringGrid

Style = Literal["table", "csv", "json"]


def evaluate(
    labels: list[Path],
    /,
    *,
    truth: list[Path] | None = None,
    image: Path | None = None,
    mask: Path | None = None,
    match: bool | None = None,
    pairs: str | None = None,
    metrics: Words = None,
    kind: Literal["auto", "classes", "objects", "regions"] = "auto",
    style: Annotated[Style, Parameter(name="--format")] = "table",
    out: Path | None = None,
) -> int:
    """Score labels, or whole folders of them, against a reference or against the image.

    Parameters
    ----------
    labels
        A segmentation, or a folder of them for each method.
    truth
        Reference labels, or a folder of them. Repeat it for several people's, whose scores are
        averaged.
    image
        The image that was segmented, or a folder of them, for the scores that need no reference.
    mask
        Only pixels where this is not zero take part. It may be a folder too.
    match
        Pair each label with one of the reference first, instead of comparing id with id. That is
        the default for a folder that a batch has clustered.
    pairs
        A pairing of your own, from label to reference id, such as 1=0,2=255.
    metrics
        The names of the scores; by default all that apply.
    kind
        What the labels hold. By default many separate things are objects, and scored as wholes.
        Regions, such as superpixels, are scored without regard to their ids.
    style
        How to print the scores.
    out
        Also save them, as .csv, .tsv or .json. For folders, give a folder for the tables, the
        figures and the report.
    """
    if match and pairs:
        raise SegscopeError("Give --match or --pairs, not both.")
    pairing = wording.parse_pairs(pairs) if pairs else match
    names = names_in(metrics)
    truths = truth or []
    for path in labels:
        require_present(path)
    if len(labels) == 1 and not is_folder_of_cases(labels[0]):
        _evaluate_file(labels[0], truths, image, mask, pairing or False, names, kind, style, out)
        return 0
    if not all(path.is_dir() for path in labels):
        raise SegscopeError("Give one file of labels, or a folder of labels for each method.")
    require_output_folder(out, [*labels, *truths, image, mask])

    # SciPy's statistics and matplotlib are slow to load, and one file needs neither.
    from napari_segscope.cli.study import print_study
    from napari_segscope.study.evaluation.study import evaluate_folders

    with progress_bar():
        study = evaluate_folders(
            labels, truths, images=image, masks=mask, metrics=names, kind=kind, match=pairing
        )
        if out:
            study.save(out)
    if style == "table":
        print_study(study.results, out)
    else:
        _print_for_programs(study.results.summary, style, " ".join(study.results.sentences))
    return 1 if study.results.has_faults else 0


def _evaluate_file(
    labels: Path,
    truths: list[Path],
    image: Path | None,
    mask: Path | None,
    pairing: bool | dict[int, int],
    names: list[str],
    kind: Literal["auto", "classes", "objects", "regions"],
    style: Style,
    out: Path | None,
) -> None:
    require_suffix(out, "scores", ".csv", ".tsv", ".json")
    for path in filter(None, (*truths, image, mask)):
        if is_folder_of_cases(path):
            raise SegscopeError(
                f"{path.name} is a folder of many files, but {labels.name} is one; give files for "
                "all, or folders for all."
            )
    if kind == "regions":
        raise SegscopeError("The kind regions is for folders; for one file, name the --metrics.")
    with progress_bar(), noting() as notes:
        given = io.read(labels)
        grid = ScoringGrid.of(
            [given],
            [io.read(path) for path in truths],
            io.read(image) if image else None,
            io.read(mask) if mask else None,
        )
        scoring = grid.scoring(labels_on(given, grid.scan))
        if pairing or kind == "classes":
            scoring.pair(pairing)
        else:
            are_objects = kind == "objects" or given.label_kind is Kind.OBJECTS
            scoring.pair_where_evident(are_objects=are_objects)
        table = evaluation.evaluate(scoring, metrics=tuple(names) or None, kind=kind)
    if out and out.suffix.lower() == ".json":
        with io.atomic_path(out) as draft:
            draft.write_text(_json_text(table), encoding="utf-8")
    elif out:
        io.write_table(out, table)

    scored = set(table["metric"])
    sentences = [wording.describe(scoring, scored, mask.name if mask else None, grid.unit)]
    if scoring.comparisons and not scored <= set(OBJECT_SCORES):
        sentences.append(wording.describe_pairing(scoring.comparisons).replace("→", "="))
        if not any(each.match for each in scoring.comparisons):
            sentences.append("Use --match to pair them first.")
    description = " ".join([*sentences, *notes])
    if style == "table":
        print_table(table)
        output.print(f"\n{description}")
    else:
        _print_for_programs(table, style, description)


def _print_for_programs(table: pd.DataFrame, style: Style, description: str) -> None:
    """Print CSV or JSON alone on standard output, so that another program can read it."""
    sys.stdout.write(io.table_text(table) if style == "csv" else _json_text(table))
    errors.print(description)


def _json_text(table: pd.DataFrame) -> str:
    """Return the rows as JSON, which has neither infinity nor NaN.

    Infinity goes as a string that Python and JavaScript turn into a number, and NaN as null.
    """
    rows = table.to_dict("records")
    for row in rows:
        for name, value in row.items():
            if isinstance(value, float) and math.isinf(value):
                row[name] = json.dumps(value)
            elif isinstance(value, float) and math.isnan(value):
                row[name] = None
    return json.dumps(rows, indent=2, allow_nan=False) + "\n"
