"""Saying in sentences how a study was scored, so that a paper can report it.

A case is one image of the study. Each private function gives the sentences on one topic.
"""

from collections.abc import Iterator, Sequence

import pandas as pd

from napari_segscope.metrics.object_matching import OBJECT_COUNTS
from napari_segscope.metrics.wording import LENGTHS
from napari_segscope.study.cases import listed
from napari_segscope.study.evaluation.protocol import Protocol, compares_ids
from napari_segscope.study.evaluation.scoring import CaseScores
from napari_segscope.study.evaluation.statistics import CONFIDENCE, N_RESAMPLES


def describe(
    cases: Sequence[CaseScores], scores: pd.DataFrame, protocol: Protocol, n_references: int
) -> list[str]:
    """Describe the cases, the pairing, every score that was filled in, and the statistics."""
    counted = "1 case" if len(cases) == 1 else f"{len(cases):,} cases"
    if n_references:
        sentences = [f"Scored {counted} as {protocol.kind}."]
        sentences += _describe_pairing(cases, protocol)
    else:
        sentences = [f"Scored {counted} from the images alone, with no reference."]
    if n_references > 1:
        sentences.append(f"Each score is the mean over {n_references} references.")
        if not set(OBJECT_COUNTS).isdisjoint(protocol.metrics):
            sentences.append("Objects are counted against the first reference.")
    if not LENGTHS.isdisjoint(protocol.metrics):
        sentences.append(_describe_units(cases))
    sentences += _describe_failures(cases)
    sentences += _describe_rules(scores)
    sentences += _describe_inapplicable(cases, protocol)
    sentences += _describe_remarks(cases)
    if len(cases) > 1:
        sentences.append(
            f"Intervals are {CONFIDENCE:.0%} percentile bootstrap intervals of the mean, from "
            f"{N_RESAMPLES:,} resamples of the cases."
        )
    if len(cases[0].methods) > 1:
        sentences.append(
            "Methods are compared case by case with Wilcoxon's two-sided signed-rank test, "
            "corrected by Holm's method over the pairs of methods within each score."
        )
    return sentences


def _describe_pairing(cases: Sequence[CaseScores], protocol: Protocol) -> Iterator[str]:
    has_class_metrics = any(map(compares_ids, protocol.metrics))
    if protocol.class_methods:
        yield (
            f"The labels of {listed(sorted(protocol.class_methods))} are classes, so the connected "
            "pieces of their foreground count as objects. Where they have no background, the "
            "class with the best Dice is the foreground."
        )
    if protocol.kind == "objects" and has_class_metrics:
        yield "Metrics for classes compare all objects together."
    if protocol.kind != "classes" or not has_class_metrics:
        return
    ways: dict[str, list[str]] = {}
    for method, match in protocol.matches.items():
        if isinstance(match, dict):
            way = "were paired with the reference's as given"
        elif method in protocol.foreground_methods:
            way = "all count as the reference's one class"
        elif match:
            way = "were paired with the reference's by best overlap, in each case"
        else:
            way = "were compared with the reference's id by id"
        ways.setdefault(way, []).append(method)
    for way, methods in ways.items():
        yield f"The labels of {listed(methods)} {way}."
    classes = {label for case in cases for label in case.classes}
    for method in protocol.matches:
        found = {label for case in cases for _, label in case.methods[method].values}
        unknown = sorted(label for label in found if label is not None and label not in classes)
        if unknown:
            names = listed([str(label) for label in unknown])
            yield (
                f"{method} has labels that no reference holds ({names}), and they get no row. If "
                "its ids differ from the reference's, pair them."
            )


def _describe_units(cases: Sequence[CaseScores]) -> str:
    units = sorted({case.unit for case in cases})
    if len(units) == 1:
        return f"Distances are in {units[0]}."
    unsized = listed([case.name for case in cases if case.unit != "mm"])
    return f"Distances mix {' and '.join(units)}, since these have no pixel size: {unsized}."


def _describe_failures(cases: Sequence[CaseScores]) -> Iterator[str]:
    for method in cases[0].methods:
        for status, words in (("missing", "has no file for"), ("empty", "found nothing in")):
            names = [case.name for case in cases if case.methods[method].status == status]
            if names:
                yield f"{method} {words} {len(names):,} of the cases: {listed(names)}."
        failed = [case for case in cases if case.methods[method].status == "failed"]
        if failed:
            yield (
                f"The file of {method} could not be scored in {len(failed):,} of the cases, which "
                f"count as missing: {listed([case.name for case in failed])}. "
                f"{failed[0].methods[method].note}"
            )


def _describe_rules(scores: pd.DataFrame) -> Iterator[str]:
    """Describe each rule by which a score that could not be measured was filled in."""
    rules = set(scores["rule"])
    if "missing" in rules:
        yield (
            "A missing case stays in the mean with the worst value of each metric, as Metrics "
            "Reloaded advises. For a metric without a bound, that is the worst value in the study."
        )
    is_filled_distance = scores["metric"].isin(LENGTHS) & scores["rule"].isin(["missing", "empty"])
    if is_filled_distance.any():
        yield "Where a case or a class is missing on one side, a distance is the image diagonal."
    if "both_empty" in rules:
        metric = scores.query("rule == 'both_empty'")["metric"].iloc[0]
        own = scores[scores["metric"] == metric]
        if own["label"].notna().any():
            own = own.dropna(subset="label")
        share = (own["rule"] == "both_empty").mean()
        yield (
            "Where neither the labels nor the reference has a class, it gets the best value. That "
            f"holds for {100 * share:.3g}% of the values of {metric}."
        )


def _describe_inapplicable(cases: Sequence[CaseScores], protocol: Protocol) -> Iterator[str]:
    """Name the cases for which no method has some score, such as a distance in a time series."""
    metrics_by_cases: dict[str, list[str]] = {}
    for metric in protocol.metrics:
        names = [case.name for case in cases if metric not in case.metrics]
        if 0 < len(names) < len(cases):
            metrics_by_cases.setdefault(listed(names), []).append(metric)
    for case_names, metrics in metrics_by_cases.items():
        yield f"For every method, {listed(metrics)} is undefined and left out in {case_names}."


def _describe_remarks(cases: Sequence[CaseScores]) -> Iterator[str]:
    """Point to the notes on steps that the user did not ask for, such as resampling."""
    remarks = []
    for case in cases:
        own = [each.note for each in case.methods.values() if each.status != "failed"]
        remark = next(filter(None, [*case.notes, *own]), "")
        if remark:
            remarks.append(remark)
    if remarks:
        yield f"The table of cases has a note on {len(remarks):,} of them, such as: {remarks[0]}"
