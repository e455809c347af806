"""Scoring the folders of a study from start to end, and saying what was done.

A case is one image with its references, and a method is one folder of labels. The protocol holds
the choices that are the same for all cases, and is chosen from a sample of them.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind
from napari_segscope.core.notes import noting
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_each
from napari_segscope.metrics.evaluation import SCORES, needs_image, require_metrics
from napari_segscope.study.batch.inputs import Paths, listed_paths, without_folders
from napari_segscope.study.batch.record_fields import stamp_of
from napari_segscope.study.cases import require_outside
from napari_segscope.study.evaluation import files, statistics
from napari_segscope.study.evaluation.description import describe
from napari_segscope.study.evaluation.finding import (
    Case,
    find_cases,
    methods_with_arbitrary_ids,
)
from napari_segscope.study.evaluation.missing import score_table
from napari_segscope.study.evaluation.protocol import (
    Protocol,
    Sample,
    StudyKind,
    choose_protocol,
)
from napari_segscope.study.evaluation.results import Results
from napari_segscope.study.evaluation.scoring import CaseScores, LoadedCase, score_case

# The protocol is chosen from this many cases with a reference that is not empty.
_N_SAMPLED_CASES = 3


@dataclass(frozen=True)
class ScoredLabels:
    """One method's labels of one case as they were scored, with the other scans of the case."""

    labels: io.Scan
    references: list[io.Scan]
    image: io.Scan | None
    mask: io.Scan | None
    kind: StudyKind
    pairs: dict[int, int]
    """The labels that were scored under another id, each with that id."""
    description: str


@dataclass(frozen=True)
class Study:
    """The scores of a study, and the files that they came from."""

    results: Results
    protocol: Protocol
    cases: Mapping[str, Case]
    folders: Sequence[Path]
    stamps: Mapping[str, str]
    """For each case, the stamp of its files from before they were scored."""

    def save(self, out: str | Path) -> Path:
        """Write the tables, the figures and the report into a folder; return the report's path."""
        require_outside(Path(out), self.folders)
        return files.save(self.results, Path(out).expanduser())

    def read(self, method: str, name: str) -> ScoredLabels:
        """Read a case again, to show it. Labels that are missing or faulty are blank."""
        scores = next(each for each in self.results.cases if each.name == name).methods[method]
        case = self.cases[name]
        has_labels = scores.status in ("scored", "empty")
        own = {method: case.labels[method] if has_labels else None}
        with noting():
            loaded = LoadedCase.read(replace(case, labels=own), self.protocol)
            scoring = loaded.scoring(method, self.protocol)
        grid = loaded.grid

        def as_scan(labels: Array, title: str, like: io.Scan | None = None) -> io.Scan:
            kind = like.label_kind if like else None
            if self.protocol.kind == "objects":
                kind = Kind.OBJECTS
            scan = grid.scan.with_labels(labels, kind, like.classes if like else {})
            return replace(scan, name=f"{name} {title}")

        given = None if method in self.protocol.class_methods else loaded.labels.get(method)
        description = f"Opened {name} of {method}."
        if not has_labels:
            description += f" It has no labels that could be scored. {scores.note}".rstrip()
        if _stamp_of(case) != self.stamps[name]:
            description += " The case's files have changed since they were scored; score again."
        return ScoredLabels(
            as_scan(np.asarray(scoring), method, given),
            [as_scan(each, "reference", loaded.reference) for each in grid.references],
            grid.scan if grid.has_image else None,
            None if grid.mask is None else as_scan(grid.mask, "mask"),
            self.protocol.kind,
            scoring.comparisons[0].renumbered if scoring.comparisons else {},
            description,
        )


def evaluate_folders(
    methods: Paths,
    truth: Paths = (),
    *,
    images: Path | None = None,
    masks: Path | None = None,
    metrics: Sequence[str] | None = None,
    kind: StudyKind | Literal["auto"] = "auto",
    match: bool | dict[int, int] | None = None,
    only_with_images: bool = False,
) -> Study:
    """Score one or more folders of labels, case by case.

    Parameters
    ----------
    methods
        A folder of labels for each method, which is named after its folder.
    truth
        A folder of reference labels, or one for each of several people.
    images, masks
        Folders of the images, for the metrics that need no reference, and of the pixels to score.
    metrics
        The names of the scores; by default all that apply.
    kind
        What the labels hold.
    match
        How classes are paired with the reference's, as for any metric. By default, only those of
        a batch's clustering are paired by overlap.
    only_with_images
        Leave out every case that lacks its image, even if no score needs the image.
    """
    method_folders = listed_paths(methods)
    truth_folders = listed_paths(truth)
    require_metrics(metrics or (), has_truth=bool(truth_folders), has_image=images is not None)
    progress.report("Listing the files")
    image_metrics = [name for name in metrics or () if name in SCORES and needs_image(name)]
    needs_images = only_with_images or not truth_folders or bool(image_metrics)
    with noting() as notes:
        cases = find_cases(method_folders, truth_folders, images, masks, needs_images=needs_images)
    stamps = {case.name: _stamp_of(case) for case in cases}
    arbitrary = methods_with_arbitrary_ids(cases)
    matches = {name: name in arbitrary if match is None else match for name in cases[0].labels}
    # The notes from reading the samples are dropped, because scoring makes them again.
    with noting():
        protocol = choose_protocol(_samples(cases), kind, metrics, matches)
    scored, faults = _score_all(cases, protocol)
    notes += [f"Left out for every method: {fault}" for fault in faults]
    progress.report("Working out the statistics", 1)
    scores = score_table(scored, protocol.metrics)
    if scores.empty:
        raise SegscopeError("None of these metrics can be worked out for these labels.")
    results = Results(
        scores,
        statistics.summarise(scores),
        statistics.paired_differences(scores),
        scored,
        [*describe(scored, scores, protocol, len(truth_folders)), *notes],
        is_chosen=bool(metrics),
        n_unreadable=len(cases) - len(scored),
    )
    folders = [*method_folders, *truth_folders, *filter(None, (images, masks))]
    return Study(results, protocol, {case.name: case for case in cases}, folders, stamps)


def _stamp_of(case: Case) -> str:
    return " ".join(map(stamp_of, case.sources))


def _samples(cases: Sequence[Case]) -> list[Sample]:
    """Read the first cases, until each method has been seen against a few references."""
    samples: list[Sample] = []
    seen = dict.fromkeys(cases[0].labels, 0)
    fallback: list[Sample] = []
    for case in cases:
        wanted = [method for method, count in seen.items() if count < _N_SAMPLED_CASES]
        if not case.references or not any(case.labels[method] for method in wanted):
            continue
        progress.checkpoint()
        try:
            found = LoadedCase.read(case).samples()
        except SegscopeError:
            # The fault is reported when the case is scored.
            continue
        fallback = fallback or found
        for sample in found:
            if sample.method in wanted and sample.scoring.comparisons[0].table.column_ids.any():
                samples.append(sample)
                seen[sample.method] += 1
    return samples or fallback


def _score_all(cases: Sequence[Case], protocol: Protocol) -> tuple[list[CaseScores], list[str]]:
    """Score as many cases at a time as there are cores, and say why any could not be."""
    started = itertools.count()

    def score(case: Case) -> CaseScores | str:
        progress.report(f"Scoring {len(cases):,} cases", next(started) / len(cases))
        try:
            with progress.muted():
                return score_case(case, protocol)
        except SegscopeError as error:
            return f"{case.name}: {without_folders(str(error), case.sources)}"

    outcomes = run_each(score, cases)
    faults = [each for each in outcomes if isinstance(each, str)]
    if len(faults) == len(cases):
        raise SegscopeError(f"No case could be scored. {faults[0]}")
    return [each for each in outcomes if isinstance(each, CaseScores)], faults
