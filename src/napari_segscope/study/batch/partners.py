"""Pairing a head scan with a partner: the lesions or the T1 from another scan of its session.

A partner has the role "lesions" or "t1". A session, or visit, is one BIDS `ses-` of a subject.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import noting
from napari_segscope.io import bids
from napari_segscope.io.dicom.series import Series
from napari_segscope.io.inference import COMPANION_ROLES, Role, contrast_named, is_named_as
from napari_segscope.study.anatomical import anatomical_scans
from napari_segscope.study.batch.inputs import records_above
from napari_segscope.study.batch.naming import new_file_name
from napari_segscope.study.batch.pairing import (
    PARTNER_ROLES,
    AmbiguousCompanionError,
    Companion,
    as_companion,
    given_name,
    pair,
)
from napari_segscope.study.batch.record_fields import Record
from napari_segscope.study.batch.records import Records
from napari_segscope.study.batch.state import content_in_place, state_or_broken

# These BIDS entities identify a session of a subject.
_VISIT_ENTITIES = ("sub", "ses")


def candidates(role: str, sources: Sequence[io.Source], given: Sequence[Path]) -> list[io.Source]:
    """Return the sources that can have the role. A file that the user named always can."""
    named = [each for each in sources if each.path in given]
    found = [each for each in sources if each.path not in given]
    if role == "t1":
        return named + _t1_scans(found, given)
    return named + _lesion_labels(found)


def _t1_scans(sources: list[io.Source], given: Sequence[Path]) -> list[io.Source]:
    """Return the scans that are named as T1, or else the scans whose names give no contrast."""
    with noting():
        scans = anatomical_scans(sources, given)
    scans = [each for each in scans if not is_named_as(given_name(each), *COMPANION_ROLES)]
    named = [each for each in scans if contrast_named(given_name(each)) == "T1"]
    return named or [each for each in scans if not contrast_named(given_name(each))]


def _lesion_labels(sources: list[io.Source]) -> list[io.Source]:
    """Return the lesions from batches or named as lesions, or else any labels, or else all."""
    outputs: set[Path] = set()
    lesions: set[Path] = set()
    for records in records_above(sources):
        outputs |= records.outputs()
        # An empty method means that a reviewer drew the labels.
        for record in records.without_thumbnails().values():
            if record.method in ("lesions", ""):
                lesions.add(records.out / record.output)
    others = [each for each in sources if each.path.resolve() not in outputs]
    found = [each for each in sources if each.path.resolve() in lesions]
    found += [each for each in others if re.search("(?i)lesion|wmh", given_name(each))]
    others = [each for each in others if "brain" not in given_name(each).casefold()]
    marked = [each for each in others if is_named_as(given_name(each), Role.MASK, Role.LABELS)]
    return found or marked or others


def pair_partners(
    inputs: Sequence[io.Source], partners: Sequence[io.Source], role: str
) -> list[Companion]:
    """Pair like `pair`, but by BIDS session or by DICOM study where both files have one.

    Lesions that a batch found are paired through the FLAIR in which they were found.
    """
    by_visit = defaultdict(list)
    for partner in partners:
        name = bids.name_of(partner)
        if name.subject:
            by_visit[name.subject, name.session].append(partner)
    origins = origins_of(partners) if role == "lesions" else list(partners)
    partner_of = {origin.anchor: each for origin, each in zip(origins, partners, strict=True)}
    by_dicom_study = defaultdict(list)
    for origin, partner in zip(origins, partners, strict=True):
        by_dicom_study[_study_uid(origin)].append(partner)

    paired: list[Companion] = []
    for source, by_name in zip(inputs, pair(inputs, origins, role), strict=True):
        name = bids.name_of(source)
        if name.subject and (by_visit or not partners):
            paired.append(_closest(name, by_visit.get((name.subject, name.session), []), role))
        elif (
            role == "lesions"
            and _study_uid(source)
            and len(by_dicom_study[_study_uid(source)]) == 1
        ):
            paired.append(as_companion(by_dicom_study[_study_uid(source)][0], source, role))
        elif isinstance(by_name, io.Source):
            paired.append(as_companion(partner_of[by_name.anchor], source, role))
        else:
            paired.append(by_name)
    return paired


def origins_of(labels: Sequence[io.Source]) -> list[io.Source]:
    """Return the scan from which a batch made each labels file, or else the file itself."""
    origins = {}
    for records in records_above(labels):
        for name, record in records.without_thumbnails().items():
            scan = records.find_source(record)
            # A record points to the target of a link, and the name of the target may be
            # meaningless.
            if scan is not None and not new_file_name(name, scan):
                origins[records.out / record.output] = scan
    return [origins.get(each.path.resolve(), each) for each in labels]


def _study_uid(source: io.Source) -> str:
    return source.study_uid if isinstance(source, Series) else ""


def _closest(name: bids.BidsName, partners: list[io.Source], role: str) -> Companion:
    """Return the file of a session that shares the most entities, such as the run, with `name`."""
    title = PARTNER_ROLES[role]
    if not partners:
        visit = "_".join(
            f"{key}-{name.entities[key]}" for key in _VISIT_ENTITIES if key in name.entities
        )
        return SegscopeError(f"There is no {title} of {visit}; add one, or run this scan without.")
    shared = [len(name.entities.items() & bids.name_of(each).entities.items()) for each in partners]
    best = [each for each, count in zip(partners, shared, strict=True) if count == max(shared)]
    if len(best) > 1:
        return AmbiguousCompanionError(
            f"Its {title} is ambiguous: {best[0].name} and {best[1].name} are both of its session; "
            f"say which in a CSV list with the columns input and {role}."
        )
    return best[0]


def refuse_unusable(lesions: Sequence[Companion]) -> list[Companion]:
    """Replace lesions that are rejected, failed or out of date with an error that says so."""
    statuses = _unusable_statuses([each for each in lesions if isinstance(each, io.Source)])

    def checked(companion: Companion) -> Companion:
        if not isinstance(companion, io.Source):
            return companion
        status = statuses.get(companion.path.resolve())
        if status:
            return SegscopeError(
                f"Its lesions have the status {status}; correct and accept them in Review, or run "
                "this scan without."
            )
        return companion

    return [checked(each) for each in lesions]


def outdated_lesions(records: Records, stored: Mapping[str, Record]) -> dict[str, str]:
    """Return a warning for each input whose lesions were changed or rejected after its run."""
    partners = {name: each.partners.get("lesions") for name, each in stored.items()}
    found = {name: records.find_source(each) for name, each in partners.items() if each}
    sources = {name: source for name, source in found.items() if source}
    statuses = _unusable_statuses(list(sources.values()))
    remarks = {}
    for name, source in sources.items():
        status = statuses.get(source.path.resolve())
        if status:
            remarks[name] = f"The lesions that it was labelled with now have the status {status}."
        elif records.content_now(source) != stored[name].partners["lesions"].content:
            remarks[name] = (
                "Its lesions have changed since it was labelled; run the batch again, after "
                "flagging it if it is accepted."
            )
    return remarks


def require_other_folder(out: Records, given: Sequence[Path]) -> None:
    """Refuse to write into the folder of the batch whose lesions are to be used."""
    is_given = any(out.out.is_relative_to(path.resolve()) for path in given)
    if is_given and any(each.method == "lesions" for each in out.without_thumbnails().values()):
        raise SegscopeError(
            f"{out.out.name} holds the lesions and their tables; choose another output folder."
        )


def _unusable_statuses(labels: Sequence[io.Source]) -> dict[Path, str]:
    """Return the status of each unusable output of the batches that wrote these labels."""
    statuses = {}
    for records in records_above(labels):
        for name, record in records.without_thumbnails().items():
            state = state_or_broken(records, name, record, content_in_place(records, record))
            if state.status in ("rejected", "failed", "changed"):
                statuses[records.out / record.output] = state.status
    return statuses
