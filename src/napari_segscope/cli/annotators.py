"""`segscope agreement` and `segscope consensus`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from napari_segscope.cli.options import Flag
from napari_segscope.cli.terminal import errors, output, print_table, progress_bar
from napari_segscope.core.signature import parameters_of
from napari_segscope.metrics import annotators as scores
from napari_segscope.metrics.agreement_tables import titled
from napari_segscope.metrics.annotations import AnnotationKind
from napari_segscope.metrics.consensus_rule import ConsensusMethod, Rule
from napari_segscope.study.annotators.report import REPORT
from napari_segscope.study.annotators.running import compare_annotators


def _described(name: str) -> Parameter:
    """Give an option the description that the function has for it."""
    return Parameter(help=parameters_of(scores.consensus)[name].description)


Annotators = Annotated[
    list[Path],
    Parameter(help="A folder of labels for each annotator or else, for a single image, a file."),
]
Out = Annotated[Path, Parameter(help="The folder for the results.")]
Images = Annotated[
    Path | None,
    Parameter(help="The images, on whose grids the results are to lie. Outlines need them."),
]
LabelKind = Annotated[AnnotationKind, _described("kind")]
Method = Annotated[ConsensusMethod, _described("method")]
KeepTies = Annotated[Flag, _described("keep_ties")]
Threshold = Annotated[float, _described("threshold")]


def agreement(
    annotators: Annotators,
    /,
    *,
    out: Out,
    images: Images = None,
    kind: LabelKind = "auto",
    method: Method = "majority",
    keep_ties: KeepTies = False,
    threshold: Threshold = 0.5,
) -> int:
    """Score how well annotators agree, case by case and over the study."""
    rule = Rule(kind, method, keep_ties, threshold)
    return _run(annotators, out, images, rule, writes_consensus=False)


def consensus(
    annotators: Annotators,
    /,
    *,
    out: Out,
    images: Images = None,
    kind: LabelKind = "auto",
    method: Method = "majority",
    keep_ties: KeepTies = False,
    threshold: Threshold = 0.5,
) -> int:
    """Merge annotators' labels by majority vote or by STAPLE, and score how well they agree."""
    rule = Rule(kind, method, keep_ties, threshold)
    return _run(annotators, out, images, rule, writes_consensus=True)


def _run(
    annotators: list[Path], out: Path, images: Path | None, rule: Rule, *, writes_consensus: bool
) -> int:
    parameters_of(scores.consensus)["threshold"].check(rule.threshold)
    with progress_bar():
        study = compare_annotators(
            annotators, out, rule, images=images, writes_consensus=writes_consensus
        )
    if study.scored:
        print_table(titled(study.summary))
    if len(study.scored) > 1 and study.measurements:
        output.print()
        print_table(titled(study.volume_agreement, "statistic"))
    for result in study.results:
        if result.warnings:
            errors.print(f"{result.name}: {' '.join(result.warnings)}")
    output.print(f"\n{study.sentence} {study.rule.sentence} The report is {out / REPORT}.")
    return 1 if any(result.has_failed for result in study.results) else 0
