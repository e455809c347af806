"""Comparing annotators case by case, so that memory holds only one case.

A case is one image, with the labels of each annotator.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.notes import note, noting
from napari_segscope.core.text import error_message
from napari_segscope.io import formats, label_store
from napari_segscope.metrics.agreement_tables import SCORE_TITLES
from napari_segscope.metrics.annotations import AnnotationKind, Annotations
from napari_segscope.metrics.annotators import Agreement
from napari_segscope.metrics.consensus_rule import Rule, require_method_fits
from napari_segscope.study.annotators.cases import AnnotatedCase, find_cases
from napari_segscope.study.annotators.disputes import Dispute, consensus_outputs, read_dispute
from napari_segscope.study.annotators.report import write_results
from napari_segscope.study.annotators.tables import CaseResult, StudyAgreement
from napari_segscope.study.batch.inputs import listed_paths, require_writable, without_folders
from napari_segscope.study.batch.records import InUseError, Records
from napari_segscope.study.cases import listed, read_labels, remarks_on_history, require_outside

# The kind of a study's labels is judged from this many cases whose kind is evident.
_N_EVIDENT_CASES = 3
# At most this many cases are read in search of those.
_MOST_CASES_JUDGED = 10


def compare_annotators(
    annotators: Sequence[Path],
    out: Path,
    rule: Rule | None = None,
    *,
    images: Path | None = None,
    writes_consensus: bool = True,
) -> StudyAgreement:
    """Score the annotators' agreement on every case, and write the results into `out`.

    Parameters
    ----------
    annotators
        A folder of labels for each annotator or else, for a single case, a file.
    out
        The output folder. A consensus that a person has corrected or judged is never replaced.
    rule
        What the labels hold, and how the consensus is reached.
    images
        The images, on whose grids the results are to lie. Outlines have no grid of their own.
    writes_consensus
        False writes only the tables, the figures and the maps of disagreement.
    """
    paths = listed_paths(annotators)
    out = out.expanduser().resolve()
    _require_apart(out, paths, images)
    progress.report("Pairing the files")
    names, cases = find_cases(paths, images)
    rule = rule or Rule()
    if rule.kind == "auto":
        rule = replace(rule, kind=_kind_of_study(cases))
    require_method_fits(rule.method, rule.kind)

    run = _Run(names, out, rule, writes_consensus)
    results = []
    for index, case in enumerate(cases):
        with progress.one_of(case.name, index, len(cases)):
            results.append(run.result_of(case))
    progress.report("Writing the report", 1)
    remarks = []
    for name in names:
        remarks += remarks_on_history(
            name, [each.files[name] for each in cases if name in each.files]
        )
    earlier = [each for each in consensus_outputs(out) if each not in run.outputs]
    if earlier:
        remarks.append(f"The folder also holds an earlier run's consensus: {listed(earlier)}.")
    study = StudyAgreement(names, rule, results, run.classes, remarks)
    write_results(study, out)
    return study


class _Run:
    """The settings and the class ids that all the cases of one run share."""

    def __init__(self, names: list[str], out: Path, rule: Rule, writes_consensus: bool) -> None:
        self.names = names
        self.out = out
        self.rule = rule
        self.writes_consensus = writes_consensus
        self.classes: dict[int, LabelClass] = {}
        self.outputs: set[str] = set()
        """The consensus's file of each case that this run has merged."""
        self._records = Records(out)

    def result_of(self, case: AnnotatedCase) -> CaseResult:
        """Score one case and save its files. An error goes into the result, and the run goes on."""
        result = CaseResult(case.name, list(case.files), list(case.warnings))
        lacking = [name for name in self.names if name not in case.files]
        if len(case.files) < 2:
            result.warnings.append(f"Only {listed(list(case.files))} has it, so it has no scores.")
            return result
        absences = [f"No labels from {listed(lacking)}."] if lacking else []
        with noting() as notes:
            try:
                annotations = _read(case)
                if annotations.empty:
                    absences.append(f"Left empty by {listed(annotations.empty)}.")
                agreement = Agreement(annotations, self.rule, self.classes)
                self.classes = agreement.classes
                result.take(agreement)
                self._save(case, agreement, result, absences)
            except (SegscopeError, MemoryError) as error:
                result.has_failed = True
                note(without_folders(error_message(error), list(case.files.values())))
        result.warnings += [*absences, *notes]
        return result

    def _save(
        self, case: AnnotatedCase, agreement: Agreement, result: CaseResult, absences: list[str]
    ) -> None:
        suffix = agreement.annotations.grid.labels_suffix
        disagreement = case.output("disagreement", suffix)
        label_store.save(self.out / disagreement, agreement.disagreement)
        if not self.writes_consensus:
            return
        output = case.output("labels", suffix).as_posix()
        self.outputs.add(output)
        path = self.out / output
        try:
            with ExitStack() as holding:
                name = self._review_names.get(output)
                if name is not None:
                    holding.callback(self._records.hold(name).release)
                if not self._may_replace(path, name):
                    note(f"{path.name} has been judged or changed, and stays as it is.")
                    return
                with label_store.staged_save(path, agreement.consensus) as draft:
                    written = label_store.digest_with_classes(draft)
        except InUseError:
            note(f"{path.name} is open in Review, and stays as it is.")
            return
        score = f"{SCORE_TITLES[agreement.main_score]} {agreement.mean_score:.2f}."
        dispute = Dispute(
            output=output,
            written=written,
            disagreement=disagreement.as_posix(),
            score=agreement.mean_score,
            remark=" ".join([score, *absences]),
        )
        dispute.save(self.out)
        result.output = output

    @cached_property
    def _review_names(self) -> dict[str, str]:
        """Review's name for each file of labels that it has opened."""
        records = self._records.without_thumbnails()
        return {record.output: name for name, record in records.items()}

    def _may_replace(self, path: Path, review_name: str | None) -> bool:
        """Whether the file is missing, or is a consensus that nobody has changed or judged."""
        if not path.exists():
            return True
        dispute = read_dispute(self.out, path)
        if dispute is None or dispute.written != label_store.digest_with_classes(path):
            return False
        return review_name is None or self._records.read_verdict(review_name, None).status == "open"


def _require_apart(out: Path, annotators: Sequence[Path], images: Path | None) -> None:
    """Keep the results and the inputs in different folders, so that none replaces another."""
    if formats.ending_of(out):
        raise SegscopeError(f"The results need a folder, but {out.name} is the name of a file.")
    inputs = [*annotators, images] if images else annotators
    require_outside(out, inputs)
    for path in inputs:
        if path.resolve().is_relative_to(out):
            raise SegscopeError(
                f"The results cannot go into {out.name}, which holds {path.name}; choose a folder "
                "of their own."
            )
    require_writable(out)


def _read(case: AnnotatedCase) -> Annotations:
    scans: dict[str, io.Scan] = {}
    for annotator, source in case.files.items():
        try:
            scans[annotator] = read_labels(source)
        except SegscopeError as error:
            raise SegscopeError(f"From {annotator}: {error}") from error
    if case.image is not None:
        return Annotations(scans, like=case.image.read())
    if all(scan.needs_image for scan in scans.values()):
        raise SegscopeError("Outlines do not tell the size of their image; give the images too.")
    return Annotations(scans)


def _kind_of_study(cases: Sequence[AnnotatedCase]) -> AnnotationKind:
    """Choose one kind for all cases, since scores of different kinds cannot be averaged."""
    kinds: Counter[AnnotationKind] = Counter()
    shared = [case for case in cases if len(case.files) > 1]
    for case in shared[:_MOST_CASES_JUDGED]:
        # A case that cannot be read is reported when its turn comes.
        with suppress(SegscopeError, MemoryError), noting():
            kind = _read(case).evident_kind
            if kind is not None:
                kinds[kind] += 1
        if kinds.total() == _N_EVIDENT_CASES:
            break
    return max(kinds, key=lambda each: kinds[each], default="classes")
