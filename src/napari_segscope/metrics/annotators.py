"""How well several annotators agree on one image, and the labels that they agree on.

The work is done on `Votes`, and not on pixels. A pattern is one combination of ids that the
annotators gave to a pixel. `votes.ids` has a row for each pattern and a column for each annotator,
and `votes.counts` has the number of pixels with each pattern. `ballots` are those ids, renumbered
to match the consensus.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from statistics import fmean
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from typing_extensions import Doc

from napari_segscope.core import progress
from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind, LabelClass
from napari_segscope.core.label_table import with_names
from napari_segscope.core.parameters import Array, Basic, Pixels
from napari_segscope.geometry.scan import Scan
from napari_segscope.metrics import voting
from napari_segscope.metrics.annotations import AnnotationKind, Annotations
from napari_segscope.metrics.object_matching import Matching, Threshold
from napari_segscope.metrics.partitions import rand_index, variation_of_information
from napari_segscope.metrics.scoring import Scoring
from napari_segscope.ndimage.contingency import Contingency

ConsensusMethod = Literal["majority", "staple"]

AnnotatorsLabels = Annotated[
    Sequence[ArrayLike] | Mapping[str, ArrayLike],
    Pixels("labels", several=True, placed=True),
    Basic(),
    Doc("Two or more people's labels of one image, as a list or by name."),
]
PlacedMask = Annotated[
    ArrayLike | None,
    Pixels("labels", placed=True),
    Doc("Only pixels where this is not zero take part. By default all of them do."),
]
KindSetting = Annotated[
    AnnotationKind,
    Basic(),
    Doc(
        "What the labels hold. Classes are compared by name or id, and a mask is all but 0. The "
        "ids of objects mean nothing, nor do those of partitions, whose regions fill the image."
    ),
]
MethodSetting = Annotated[
    ConsensusMethod,
    Basic(),
    Doc(
        "How the consensus is reached. STAPLE gives more weight to the more reliable annotators; "
        "it needs masks or classes."
    ),
]
KeepTies = Annotated[
    bool, Doc("In a majority vote, also keep what exactly half of the annotators marked.")
]
MatchThreshold = Annotated[
    Threshold, Doc("The least intersection over union at which two objects are the same.")
]

_LABEL_KINDS = {
    "mask": Kind.MASK,
    "classes": Kind.CLASSES,
    "objects": Kind.OBJECTS,
    "partitions": Kind.SUPERPIXELS,
}
SCORE_TITLES = {
    "fleiss_kappa": "Fleiss's kappa",
    "dice": "Dice",
    "object_f1": "Object F1",
    "foreground_dice": "Foreground Dice",
    "rand_index": "Rand index",
    "variation_of_information": "VoI",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision",
    "icc_2_1": "ICC(2,1)",
    "bias": "Bias",
    "lower_limit": "Lower limit",
    "upper_limit": "Upper limit",
}
# Gold, orange, magenta and violet grow darker, and so differ under every common colour blindness.
_DISPUTE_COLOURS = (255, 200, 0), (254, 97, 0), (220, 38, 127), (110, 70, 220)
_MAIN_SCORES = {"objects": "object_f1", "partitions": "rand_index"}


@dataclass(frozen=True)
class Rule:
    """The settings of `consensus`: what the labels hold, and how they are merged."""

    kind: AnnotationKind = "auto"
    method: ConsensusMethod = "majority"
    keep_ties: bool = False
    threshold: float = 0.5

    @property
    def sentence(self) -> str:
        """A description of the consensus for the user. The kind must not be "auto"."""
        most = "at least half" if self.keep_ties else "more than half"
        against = "against it or, with only two annotators, against the other"
        if self.kind == "partitions":
            return "The consensus keeps together what most annotators put in one region."
        if self.kind == "objects":
            return (
                f"The consensus has the objects that {most} of the annotators found, at an IoU of "
                f"{self.threshold:g}. Sensitivity and precision are {against}."
            )
        if self.method == "staple":
            return "The consensus, the sensitivities and the specificities are STAPLE's estimates."
        ties = "what was marked" if self.keep_ties else "background"
        return (
            f"The consensus is a majority vote, in which {ties} wins a tie. Sensitivity and "
            f"specificity are {against}."
        )


class Row(NamedTuple):
    """One score. `annotator` and `other` say whose it is, and `label` its class. None means all."""

    metric: str
    value: float
    annotator: str | None = None
    other: str | None = None
    label: int | None = None


class Agreement:
    """The scores, the consensus and the map of disputes of one image, each worked out once."""

    def __init__(
        self,
        annotations: Annotations,
        rule: Rule,
        known_classes: Mapping[int, LabelClass] | None = None,
    ) -> None:
        self.annotations = annotations
        self.kind = (annotations.evident_kind or "classes") if rule.kind == "auto" else rule.kind
        require_method_fits(rule.method, self.kind)
        self.rule = replace(rule, kind=self.kind)
        self.votes, self.classes = annotations.votes(self.kind, known_classes)

    @property
    def consensus(self) -> Scan:
        """The agreed labels, with their geometry, kind and class names."""
        labels = self.votes.painted(self._outcome.labels)
        return self.annotations.grid.with_labels(labels, _LABEL_KINDS[self.kind], self.classes)

    @property
    def disagreement(self) -> Scan:
        """For each pixel, how many annotators differ from the consensus."""
        n_differing = (self._outcome.ballots != self._outcome.labels[:, None]).sum(axis=1)
        names = {}
        for count in range(1, int(n_differing.max()) + 1):
            colour = _DISPUTE_COLOURS[min(count, len(_DISPUTE_COLOURS)) - 1]
            names[count] = LabelClass(f"{count} differ" if count > 1 else "1 differs", colour)
        counts = self.votes.painted(n_differing)
        return self.annotations.grid.with_labels(counts, Kind.CLASSES, names)

    @property
    def main_score(self) -> str:
        """The name of the pairwise score that suits these labels."""
        return main_score_of(self.kind)

    @property
    def mean_score(self) -> float:
        """The mean of the main score over all pairs of annotators."""
        rows = (row for row in self._rows if row.metric == self.main_score and row.label is None)
        return fmean(row.value for row in rows)

    @property
    def kappa(self) -> float:
        """Fleiss's kappa. It is NaN if every annotator gave every pixel the same label."""
        return next(row.value for row in self._rows if row.metric == "fleiss_kappa")

    def table(self) -> pd.DataFrame:
        """Return a row for each score, with the scores of single classes last."""
        table = pd.DataFrame(self._rows)[["metric", "annotator", "other", "label", "value"]]
        table["label"] = pd.array([row.label for row in self._rows], "Int64")
        return with_names(table, self.classes)

    def pixel_counts(self) -> dict[str, dict[int, int]]:
        """Return each annotator's number of pixels in each class. All objects count as class 1."""
        counts: dict[str, dict[int, int]] = {}
        if self.kind == "partitions":
            return counts
        for name, ids in zip(self.annotations.names, self._class_ids.T, strict=True):
            sizes = pd.Series(self.votes.counts).groupby(ids).sum().drop(0, errors="ignore")
            counts[name] = dict(zip(map(int, sizes.index), map(int, sizes), strict=True))
        return counts

    def object_counts(self) -> dict[str, int]:
        """Return how many ids other than 0 each annotator used."""
        counts = (int(np.count_nonzero(np.unique(ids))) for ids in self.votes.ids.T)
        return dict(zip(self.annotations.names, counts, strict=True))

    @cached_property
    def _outcome(self) -> voting.Outcome:
        progress.report("Finding the consensus")
        if self.kind == "objects":
            return voting.majority_of_objects(self.votes, self.rule.threshold, self.rule.keep_ties)
        if self.kind == "partitions":
            return voting.majority_of_regions(self.votes)
        if self.rule.method == "staple":
            return voting.staple(self.votes)
        return voting.majority_of_classes(self.votes, self.rule.keep_ties)

    @cached_property
    def _class_ids(self) -> Array:
        ids = self.votes.ids
        return (ids != 0).astype(np.int64) if self.kind == "objects" else ids

    @cached_property
    def _rows(self) -> list[Row]:
        progress.report("Comparing the annotators")
        if self.kind == "partitions":
            rows = list(self._partition_rows())
        elif self.kind == "objects":
            rows = list(self._object_rows())
        else:
            rows = list(self._class_rows())
        metrics = list(dict.fromkeys(row.metric for row in rows))
        return sorted(
            rows, key=lambda row: (row.label is not None, row.label, metrics.index(row.metric))
        )

    def _pairs(self) -> Iterator[tuple[int, int, list[str]]]:
        """Yield the two indices and the two names of each pair of annotators."""
        names = self.annotations.names
        for first, second in combinations(range(len(names)), 2):
            progress.checkpoint()
            yield first, second, [names[first], names[second]]

    def _class_rows(self) -> Iterator[Row]:
        ids = self.votes.ids
        counts = self.votes.counts
        classes = np.unique(ids).tolist()
        labels = [label for label in classes if label != 0]
        yield Row("fleiss_kappa", fleiss_kappa(ids, counts))
        for label in labels:
            yield Row("fleiss_kappa", fleiss_kappa(ids == label, counts), label=label)

        for first, second, (name, other) in self._pairs():
            scores = {}
            for label in labels:
                marks = ids[:, [first, second]] == label
                if marks.any():
                    scores[label] = _dice(marks, counts)
                    yield Row("dice", scores[label], name, other, label)
            yield Row("dice", fmean(scores.values()) if scores else 1.0, name, other)

        for annotator, name in enumerate(self.annotations.names):
            own_ids = ids[:, annotator]
            # With two annotators the consensus is their intersection, which each finds in full.
            # So each is scored against the other instead.
            reference = ids[:, 1 - annotator] if ids.shape[1] == 2 else self._outcome.labels
            rates: dict[str, list[float]] = {"sensitivity": [], "specificity": []}
            for label in labels:
                if self._outcome.weights is None:
                    in_class = counts * (reference == label)
                else:
                    in_class = counts * self._outcome.weights[:, classes.index(label)]
                for metric, pixels, is_right in (
                    ("sensitivity", in_class, own_ids == label),
                    ("specificity", counts - in_class, own_ids != label),
                ):
                    # A class that the reference lacks has no sensitivity.
                    if pixels.any():
                        rates[metric].append(float(pixels[is_right].sum() / pixels.sum()))
                        yield Row(metric, rates[metric][-1], name, label=label)
            for metric, values in rates.items():
                if values:
                    yield Row(metric, fmean(values), name)

    def _object_rows(self) -> Iterator[Row]:
        counts = self.votes.counts
        yield Row("fleiss_kappa", fleiss_kappa(self._class_ids, counts))
        for first, second, (name, other) in self._pairs():
            matching = Matching(self.votes.overlaps(first, second), self.rule.threshold)
            yield Row("object_f1", matching.scores()["f1"], name, other)
            marks = self.votes.ids[:, [first, second]] != 0
            yield Row("foreground_dice", _dice(marks, counts), name, other)

        agreed = np.setdiff1d(self._outcome.labels, [0])
        n_drawn = self.object_counts()
        names = self.annotations.names
        for annotator, name in enumerate(names):
            if len(names) == 2:
                n_found = len(Matching(self.votes.overlaps(0, 1), self.rule.threshold).pairs)
                n_to_find = n_drawn[names[1 - annotator]]
            else:
                n_found = len(np.intersect1d(self._outcome.ballots[:, annotator], agreed))
                n_to_find = len(agreed)
            if n_to_find:
                yield Row("sensitivity", n_found / n_to_find, name)
            if n_drawn[name]:
                yield Row("precision", n_found / n_drawn[name], name)

    def _partition_rows(self) -> Iterator[Row]:
        rows = []
        together = []
        for first, second, (name, other) in self._pairs():
            table = self.votes.overlaps(first, second)
            scoring: Any = Scoring.of_table(table)
            rows.append(Row("rand_index", rand_index(scoring, []), name, other))
            distance = variation_of_information(scoring, [])
            rows.append(Row("variation_of_information", distance, name, other))
            together.append(_share_of_pairs_together(table))
        # Each pair of pixels is rated as in one region or in two, which needs no ids.
        observed = fmean(row.value for row in rows if row.metric == "rand_index")
        yield Row("fleiss_kappa", _kappa(observed, [fmean(together), 1 - fmean(together)]))
        yield from rows


def main_score_of(kind: AnnotationKind) -> str:
    """The name of the pairwise score that suits a kind of labels."""
    return _MAIN_SCORES.get(kind, "dice")


def require_method_fits(method: ConsensusMethod, kind: AnnotationKind) -> None:
    """Refuse STAPLE for labels whose ids mean nothing."""
    if method == "staple" and kind in ("objects", "partitions"):
        raise SegscopeError(
            f"STAPLE needs masks or classes, but these labels are {kind}; choose the method "
            "majority, or the kind mask or classes."
        )


def fleiss_kappa(ratings: Array, counts: Array) -> float:
    """Return Fleiss's kappa.

    `ratings` has a column for each annotator. Its row i stands for `counts[i]` rated items.
    """
    shares = counts / counts.sum()
    pairs = combinations(ratings.T, 2)
    observed = fmean(shares[first == second].sum() for first, second in pairs)
    categories = np.unique(ratings, return_inverse=True)[1].ravel()
    n_annotators = ratings.shape[1]
    frequencies = np.bincount(categories, np.repeat(shares, n_annotators)) / n_annotators
    return _kappa(observed, frequencies)


def _kappa(observed: float, frequencies: ArrayLike) -> float:
    if np.count_nonzero(frequencies) < 2:
        return float("nan")
    by_chance = float(np.square(frequencies).sum())
    return (observed - by_chance) / (1 - by_chance)


def _dice(marks: Array, counts: Array) -> float:
    """The Dice of two columns that say whether each pattern is marked."""
    total = counts @ marks.sum(axis=1)
    return float(2 * counts[marks.all(axis=1)].sum() / total) if total else 1.0


def _share_of_pairs_together(table: Contingency) -> float:
    """The share of pairs of pixels that lie in one region, as the mean over both partitions."""
    sizes = np.concatenate([table.row_sizes, table.column_sizes])
    n_pairs = table.total * (table.total - 1.0)
    return float((sizes * (sizes - 1)).sum() / (2 * n_pairs)) if n_pairs else 1.0


def titled(table: pd.DataFrame, column: str = "metric") -> pd.DataFrame:
    """Return the table with the names of its scores in words."""
    return table.assign(**{column: table[column].map(SCORE_TITLES)})


def without_repeats(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows of a single class, which only repeat the rows for all classes together."""
    if table["label"].nunique() > 1:
        return table
    overall = table[table["label"].isna()].reset_index(drop=True)
    return overall.drop(columns=["label", "name"], errors="ignore")


@declared
def agreement(
    annotations: AnnotatorsLabels,
    *,
    kind: KindSetting = "auto",
    method: MethodSetting = "majority",
    keep_ties: KeepTies = False,
    threshold: MatchThreshold = 0.5,
    mask: PlacedMask = None,
) -> pd.DataFrame:
    """Score how well two or more annotators agree on one image.

    All of them together get `fleiss_kappa`, over pixels or, for partitions, over pairs of pixels.
    Each pair gets `dice`, `object_f1` or `rand_index`. Each annotator gets a `sensitivity` and a
    `specificity` against the consensus or, for objects, a `sensitivity` and a `precision`. Of
    only two annotators in a majority vote, each is scored against the other.

    Returns
    -------
    DataFrame
        The columns `metric`, `annotator`, `other` and `value`. With several classes it also has
        `label`, which is blank for all classes together.

    References
    ----------
    Fleiss, "Measuring nominal scale agreement among many raters", 1971.

    Examples
    --------
    >>> table = agreement({"anna": [[1, 1, 1, 0]], "ben": [[1, 0, 0, 0]]})
    >>> table.query("metric == 'dice'")
      metric annotator other  value
    1   dice      anna   ben    0.5
    """
    found = Agreement(Annotations(annotations, mask), Rule(kind, method, keep_ties, threshold))
    return without_repeats(found.table())


@declared
def consensus(
    annotations: AnnotatorsLabels,
    *,
    kind: KindSetting = "auto",
    method: MethodSetting = "majority",
    keep_ties: KeepTies = False,
    threshold: MatchThreshold = 0.5,
    mask: PlacedMask = None,
) -> Array:
    """Merge two or more annotators' labels, by majority vote or by STAPLE.

    By majority, a pixel gets the class with the most votes. Background wins a tie unless most
    annotators marked the pixel, and of two classes the lower id does. An object is kept if most
    annotators found it, with the pixels that most of those gave it. In partitions, pixels share a
    region if most annotators put them in one.

    STAPLE departs from the paper in two ways. What nobody marked stays background, and with more
    than seven classes a pixel can only get one that some annotator gave it.

    Returns
    -------
    ndarray
        Labels on the grid of the first annotator, widened if that is a crop.

    References
    ----------
    Warfield, Zou and Wells, "Simultaneous truth and performance level estimation (STAPLE)", 2004.

    Examples
    --------
    >>> consensus([[[1, 1, 1, 0]], [[1, 1, 0, 0]], [[0, 1, 0, 1]]]).tolist()
    [[1, 1, 0, 0]]
    """
    found = Agreement(Annotations(annotations, mask), Rule(kind, method, keep_ties, threshold))
    return found.consensus.data
