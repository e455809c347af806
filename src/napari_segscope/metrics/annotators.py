"""How well several annotators agree on one image, and the labels that they agree on.

The work is done on `Votes`, and not on pixels. A pattern is one combination of ids that the
annotators gave to a pixel. `votes.ids` has a row for each pattern and a column for each annotator,
and `votes.counts` has the number of pixels with each pattern. `ballots` are those ids, renumbered
to match the consensus.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import Annotated

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from typing_extensions import Doc

from napari_segscope.core import progress
from napari_segscope.core.declare import declared
from napari_segscope.core.kinds import Kind, LabelClass
from napari_segscope.core.label_table import with_names
from napari_segscope.core.parameters import Array, Basic, Pixels
from napari_segscope.geometry.scan import Scan
from napari_segscope.metrics import voting
from napari_segscope.metrics.agreement_colours import disagreement_classes
from napari_segscope.metrics.agreement_scores import (
    Row,
    class_rows,
    count_objects,
    object_rows,
    partition_rows,
)
from napari_segscope.metrics.agreement_tables import without_repeats
from napari_segscope.metrics.annotations import AnnotationKind, Annotations
from napari_segscope.metrics.consensus_rule import ConsensusMethod, Rule, require_method_fits
from napari_segscope.metrics.object_matching import Threshold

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
_MAIN_SCORES = {"objects": "object_f1", "partitions": "rand_index"}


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
        names = disagreement_classes(int(n_differing.max()))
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
        class_ids = self.votes.ids != 0 if self.kind == "objects" else self.votes.ids
        for name, ids in zip(self.annotations.names, class_ids.astype(np.int64).T, strict=True):
            sizes = pd.Series(self.votes.counts).groupby(ids).sum().drop(0, errors="ignore")
            counts[name] = dict(zip(map(int, sizes.index), map(int, sizes), strict=True))
        return counts

    def object_counts(self) -> dict[str, int]:
        """Return how many ids other than 0 each annotator used."""
        return dict(zip(self.annotations.names, count_objects(self.votes), strict=True))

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
    def _rows(self) -> list[Row]:
        progress.report("Comparing the annotators")
        names = self.annotations.names
        if self.kind == "partitions":
            rows = list(partition_rows(self.votes, names))
        elif self.kind == "objects":
            rows = list(object_rows(self.votes, names, self._outcome, self.rule.threshold))
        else:
            rows = list(class_rows(self.votes, names, self._outcome))
        metrics = list(dict.fromkeys(row.metric for row in rows))
        return sorted(
            rows, key=lambda row: (row.label is not None, row.label, metrics.index(row.metric))
        )


def main_score_of(kind: AnnotationKind) -> str:
    """The name of the pairwise score that suits a kind of labels."""
    return _MAIN_SCORES.get(kind, "dice")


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
