"""The change in each volume between a subject's first session and each later one.

A `Head` is one head scan with its measurements. As in BIDS, a session is one visit of a subject, a
run is a repeated scan within a session, and an entity is a part of a file name such as `ses-1`.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from napari_segscope.io.formats import natural_key
from napari_segscope.io.inference import contrast_named
from napari_segscope.segment.brain.volumes import TOTALS
from napari_segscope.study.batch.heads import LESION_COLUMNS, Head
from napari_segscope.study.batch.sessions import SessionOrder, order_sessions

# These are the columns of the table of changes, in order.
COLUMNS = (
    "subject",
    "contrast",
    "session_from",
    "session_to",
    "measure",
    "from_ml",
    "to_ml",
    "change_ml",
    "change_percent",
    "ordered_by",
    "input_from",
    "input_to",
    "warnings",
)

K = TypeVar("K", bound=Hashable)

# Two scans have the same protocol even if these BIDS entities differ.
_VISIT_ENTITIES = ("sub", "ses", "run")
# Only scans with one of these statuses are compared.
_USABLE_STATUSES = ("open", "accepted", "flagged")
# The changes in these totals are also added to the table that has one row for each input.
_MAIN_TOTALS = ("brain_ml", "ventricles_ml", "lesion_ml")
# Two voxel sizes are the same if no side differs by more than this fraction. Chosen by hand.
_VOXEL_SIZE_TOLERANCE = 0.01
# An adult's skull does not grow, so an intracranial volume that changes by more than this fraction
# points to a difference between the scans. Chosen by hand.
_INTRACRANIAL_TOLERANCE = 0.03
# This separates the names of a session's runs in one cell of the table.
_RUN_SEPARATOR = " + "
_DECIMALS = 3


class Changes:
    """The sessions of each subject, put in order and compared."""

    def __init__(self, heads: Iterable[Head]) -> None:
        self.heads: list[Head] = []
        """The heads, sorted by subject and session. Heads without a subject come last."""
        self.remarks: dict[str, str] = {}
        """The warnings about each input's comparison, by the name of the input."""
        self._rows: list[dict[str, Any]] = []
        by_subject = _group_by(heads, lambda head: head.bids.subject)
        for subject in sorted(by_subject, key=lambda label: (not label, natural_key(label))):
            self._add_subject(by_subject[subject])
        table = pd.DataFrame(self._rows, columns=COLUMNS)
        self.table = table.round(_DECIMALS)
        """The table has a row for each volume of each comparison, and for each uncompared scan."""

    def by_input(self) -> pd.DataFrame:
        """Return the changes in the main totals, with a row for each input of a later session."""
        wide: dict[str, dict[str, Any]] = defaultdict(dict)
        for row in self._rows:
            if row.get("measure") not in _MAIN_TOTALS:
                continue
            prefix = row["measure"].removesuffix("ml")
            for name in row["later_inputs"]:
                wide[name]["compared_with_session"] = row["session_from"]
                for column in ("change_ml", "change_percent"):
                    wide[name][prefix + column] = row[column]
        return pd.DataFrame(list(wide.values()), index=list(wide))

    def _add_subject(self, heads: list[Head]) -> None:
        """Compare each later session of one subject with the first that has the same protocol."""
        by_session = _group_by(heads, lambda head: head.bids.session)
        files = {}
        for session, scans in by_session.items():
            paths = (head.path for head in scans if head.path)
            files[session] = next(paths, None)
        order = order_sessions(files)
        sessions = order.sessions
        heads = sorted(
            heads, key=lambda head: (sessions.index(head.bids.session), natural_key(head.name))
        )
        self.heads += heads
        if len(sessions) < 2:
            return
        left_out = [head for head in heads if _why_left_out(head)]
        for head in left_out:
            self._add_uncompared(head, f"Not compared: {_why_left_out(head)}.")
        usable = [head for head in heads if not _why_left_out(head)]
        for same_protocol in _group_by(usable, _protocol).values():
            first, *later = _group_by(same_protocol, lambda head: head.bids.session).values()
            if not later:
                for head in first:
                    self._add_uncompared(head, "Not compared: no other session has a scan like it.")
            for runs in later:
                self._add_comparison(first, runs, order, left_out)

    def _add_uncompared(self, head: Head, reason: str) -> None:
        row = {"subject": head.bids.subject, "contrast": head.contrast, "input_to": head.name}
        self._rows.append(row | {"session_to": head.bids.session, "warnings": reason})

    def _add_comparison(
        self, first: list[Head], later: list[Head], order: SessionOrder, left_out: list[Head]
    ) -> None:
        """Add a row for each volume that the runs of both sessions have."""
        before = _mean_volumes(first)
        after = _mean_volumes(later)
        remarks = list(_differences(first, later, left_out))
        if order.warning:
            remarks.append(order.warning)
        growth = after.get("intracranial_ml", np.nan) / before.get("intracranial_ml", np.nan) - 1
        if abs(growth) > _INTRACRANIAL_TOLERANCE:
            remarks.append(f"The intracranial volumes differ by {abs(growth):.0%}.")
        if remarks:
            opening = f"Against session {first[0].bids.session}:"
            self.remarks |= {head.name: " ".join([opening, *remarks]) for head in later}
        for head in (*first, *later):
            if head.state.warnings:
                remarks.append(f"{head.name} has warnings.")
        comparison = {
            "subject": first[0].bids.subject,
            "contrast": first[0].contrast,
            "session_from": first[0].bids.session,
            "session_to": later[0].bids.session,
            "ordered_by": order.basis,
            "input_from": _RUN_SEPARATOR.join(head.name for head in first),
            "input_to": _RUN_SEPARATOR.join(head.name for head in later),
            "later_inputs": [head.name for head in later],
            "warnings": " ".join(remarks),
        }
        for measure in [name for name in before if name in after]:
            change = after[measure] - before[measure]
            figures = {
                "measure": measure,
                "from_ml": before[measure],
                "to_ml": after[measure],
                "change_ml": change,
                "change_percent": 100 * change / before[measure] if before[measure] else np.nan,
            }
            self._rows.append(comparison | figures)


def _group_by(heads: Iterable[Head], key: Callable[[Head], K]) -> dict[K, list[Head]]:
    groups = defaultdict(list)
    for head in heads:
        groups[key(head)].append(head)
    return groups


def _why_left_out(head: Head) -> str:
    """Return the reason why a head cannot be compared, or an empty string if it can be."""
    if head.state.status not in _USABLE_STATUSES or head.state.problem:
        status = "rejected" if head.state.status == "rejected" else head.state.problem
        return f"its status is {status}"
    if not head.bids.session:
        return "it has no session"
    return "" if head.totals().get("intracranial_ml") else "it has no volumes"


def _protocol(head: Head) -> Hashable:
    """Return the properties that two scans must share to be compared."""
    entities = {
        key: value for key, value in head.bids.entities.items() if key not in _VISIT_ENTITIES
    }
    return head.method, head.contrast, head.bids.suffix.casefold(), frozenset(entities.items())


def _mean_volumes(runs: Sequence[Head]) -> dict[str, float]:
    """Return the mean, in millilitres, of each volume that all the runs of a session have."""
    volumes = [_volumes(head) for head in runs]
    shared = [name for name in volumes[0] if all(name in each for each in volumes)]
    return {name: float(np.mean([each[name] for each in volumes])) for name in shared}


def _volumes(head: Head) -> dict[str, float]:
    """Return a head's volumes, under their column names in the table of subjects."""
    totals = head.totals()
    names = (name for name in (*TOTALS, *LESION_COLUMNS) if name.endswith("_ml"))
    volumes = {name: totals[name] for name in names if name in totals}
    # The classes of the other methods are totals themselves.
    if head.method == "structures":
        volumes |= {f"{name} volume_ml": volume for name, volume in head.classes.items()}
    return volumes


def _differences(first: list[Head], later: list[Head], left_out: list[Head]) -> Iterator[str]:
    """Yield a sentence for each cause, other than the brain, that may have changed the volumes."""
    heads = [*first, *later]
    sizes = [sorted(head.facts.voxel_mm) for head in heads if head.facts.voxel_mm]
    if not all(np.allclose(size, sizes[0], rtol=_VOXEL_SIZE_TOLERANCE) for size in sizes):
        shown = " and ".join(dict.fromkeys(head.voxel_size for head in heads))
        yield f"The voxel sizes differ: {shown} mm."
    if len({head.has_merged_tissues for head in heads}) > 1:
        yield "Grey and white matter were parted in only some of the scans."
    records = [head.record for head in heads if head.record]
    if len({(each.recipe, each.version, *sorted(each.given)) for each in records}) > 1:
        yield "The scans were labelled with different settings, inputs or versions."
    for runs in (first, later):
        if len(runs) > 1:
            yield f"Session {runs[0].bids.session} is the mean of {len(runs)} runs."
    for head in heads:
        if head.state.status == "flagged":
            yield f"{head.name} is flagged."
    contrast = contrast_named(first[0].bids.suffix)
    for head in left_out:
        if contrast_named(head.bids.suffix) == contrast:
            yield f"{head.name} is left out: {_why_left_out(head)}."
