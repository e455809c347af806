"""The change in each volume between a subject's first session and each later one."""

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

# Scans may differ in these entities of their names and still be of one protocol.
_OF_THE_VISIT = ("sub", "ses", "run")
_USABLE = ("open", "accepted", "flagged")
# The table with a row an input has the changes of these.
_HEADLINES = ("brain_ml", "ventricles_ml", "lesion_ml")
# Two voxel sizes are the same if no side differs by more than this share.
_SAME_VOXEL = 0.01
# An adult's skull does not grow, so a larger share than this of change is the scans' doing.
_SAME_SKULL = 0.03
_JOINER = " + "
_DECIMALS = 3


class Changes:
    """The sessions of each subject, put in order and compared."""

    def __init__(self, heads: Iterable[Head]) -> None:
        self.heads: list[Head] = []
        """By subject and session, and then those without a subject."""
        self.remarks: dict[str, str] = {}
        """For an input, what a reader must know of its comparison, or why it has none."""
        self._rows: list[dict[str, Any]] = []
        by_subject = _grouped(heads, lambda head: head.bids.subject)
        for subject in sorted(by_subject, key=lambda label: (not label, natural_key(label))):
            self._add_subject(by_subject[subject])
        table = pd.DataFrame(self._rows, columns=COLUMNS)
        self.table = table.round(_DECIMALS)
        """A row for each volume of each comparison, and one for each scan that is in none."""

    def by_input(self) -> pd.DataFrame:
        """The changes in the main totals, by the inputs of each later session."""
        wide: dict[str, dict[str, Any]] = defaultdict(dict)
        for row in self._rows:
            if row.get("measure") in _HEADLINES:
                for name in row["later_inputs"]:
                    wide[name]["compared_with_session"] = row["session_from"]
                    for column in ("change_ml", "change_percent"):
                        wide[name][row["measure"].removesuffix("ml") + column] = row[column]
        return pd.DataFrame(list(wide.values()), index=list(wide))

    def _add_subject(self, heads: list[Head]) -> None:
        by_session = _grouped(heads, lambda head: head.bids.session)
        files = {
            session: next((head.path for head in own if head.path), None)
            for session, own in by_session.items()
        }
        order = order_sessions(files)
        sessions = order.sessions
        heads = sorted(heads, key=lambda e: (sessions.index(e.bids.session), natural_key(e.name)))
        self.heads += heads
        if len(sessions) < 2:
            return
        left_out = [head for head in heads if _why_left_out(head)]
        for head in left_out:
            self._add_uncompared(head, f"Not compared: {_why_left_out(head)}.")
        usable = [head for head in heads if not _why_left_out(head)]
        for alike in _grouped(usable, _protocol).values():
            first, *later = _grouped(alike, lambda head: head.bids.session).values()
            for head in () if later else first:
                self._add_uncompared(head, "Not compared: no other session has a scan like it.")
            for runs in later:
                self._add_comparison(first, runs, order, left_out)

    def _add_uncompared(self, head: Head, reason: str) -> None:
        row = {"subject": head.bids.subject, "contrast": head.contrast, "input_to": head.name}
        self._rows.append(row | {"session_to": head.bids.session, "warnings": reason})

    def _add_comparison(
        self, first: list[Head], later: list[Head], order: SessionOrder, left_out: list[Head]
    ) -> None:
        before = _mean_volumes(first)
        after = _mean_volumes(later)
        remarks = list(_differences(first, later, left_out))
        if order.doubt:
            remarks.append(order.doubt)
        growth = after.get("intracranial_ml", np.nan) / before.get("intracranial_ml", np.nan) - 1
        if abs(growth) > _SAME_SKULL:
            remarks.append(f"The intracranial volumes differ by {abs(growth):.0%}.")
        if remarks:
            opening = f"Against session {first[0].bids.session}:"
            self.remarks |= {head.name: " ".join([opening, *remarks]) for head in later}
        remarks += [f"{e.name} has warnings." for e in (*first, *later) if e.state.warnings]
        comparison = {
            "subject": first[0].bids.subject,
            "contrast": first[0].contrast,
            "session_from": first[0].bids.session,
            "session_to": later[0].bids.session,
            "ordered_by": order.basis,
            "input_from": _JOINER.join(head.name for head in first),
            "input_to": _JOINER.join(head.name for head in later),
            "later_inputs": [head.name for head in later],
            "warnings": " ".join(remarks),
        }
        for measure in (each for each in before if each in after):
            change = after[measure] - before[measure]
            figures = {
                "measure": measure,
                "from_ml": before[measure],
                "to_ml": after[measure],
                "change_ml": change,
                "change_percent": 100 * change / before[measure] if before[measure] else np.nan,
            }
            self._rows.append(comparison | figures)


def _grouped(heads: Iterable[Head], key: Callable[[Head], K]) -> dict[K, list[Head]]:
    groups = defaultdict(list)
    for head in heads:
        groups[key(head)].append(head)
    return groups


def _why_left_out(head: Head) -> str:
    if head.state.status not in _USABLE or head.state.problem:
        status = "rejected" if head.state.status == "rejected" else head.state.problem
        return f"its status is {status}"
    if not head.bids.session:
        return "it has no session"
    return "" if head.totals().get("intracranial_ml") else "it has no volumes"


def _protocol(head: Head) -> Hashable:
    """What two scans must share to be compared."""
    entities = {k: v for k, v in head.bids.entities.items() if k not in _OF_THE_VISIT}
    return head.method, head.contrast, head.bids.suffix.casefold(), frozenset(entities.items())


def _mean_volumes(runs: Sequence[Head]) -> dict[str, float]:
    """The millilitres that all the runs of a session have, by the name of the measure."""
    volumes = [_volumes(head) for head in runs]
    shared = [name for name in volumes[0] if all(name in each for each in volumes)]
    return {name: float(np.mean([each[name] for each in volumes])) for name in shared}


def _volumes(head: Head) -> dict[str, float]:
    """A head's volumes, by their columns in the table with a row an input."""
    totals = head.totals()
    names = (name for name in (*TOTALS, *LESION_COLUMNS) if name.endswith("_ml"))
    volumes = {name: totals[name] for name in names if name in totals}
    # The classes of the other methods are totals themselves.
    if head.method == "structures":
        volumes |= {f"{name} volume_ml": volume for name, volume in head.classes.items()}
    return volumes


def _differences(first: list[Head], later: list[Head], left_out: list[Head]) -> Iterator[str]:
    """A sentence for each thing besides the brain itself that may have changed the volumes."""
    heads = [*first, *later]
    sizes = [sorted(head.facts.voxel_mm) for head in heads if head.facts.voxel_mm]
    if not all(np.allclose(size, sizes[0], rtol=_SAME_VOXEL) for size in sizes):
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
    named = contrast_named(first[0].bids.suffix)
    for head in left_out:
        if contrast_named(head.bids.suffix) == named:
            yield f"{head.name} is left out: {_why_left_out(head)}."
