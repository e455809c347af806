"""The settings by which several annotators' labels are merged."""

from dataclasses import dataclass
from typing import Literal

from napari_segscope.core.errors import SegscopeError
from napari_segscope.metrics.annotations import AnnotationKind

ConsensusMethod = Literal["majority", "staple"]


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


def require_method_fits(method: ConsensusMethod, kind: AnnotationKind) -> None:
    """Refuse STAPLE for labels whose ids mean nothing."""
    if method == "staple" and kind in ("objects", "partitions"):
        raise SegscopeError(
            f"STAPLE needs masks or classes, but these labels are {kind}; choose the method "
            "majority, or the kind mask or classes."
        )
