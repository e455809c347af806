"""The field that says how labels are paired with a reference, and what "automatic" means."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from magicgui.widgets import ComboBox, LineEdit
from napari.layers import Layer

from napari_segscope.core.kinds import Kind
from napari_segscope.metrics.scoring import Comparison
from napari_segscope.metrics.wording import pairs_text, parse_pairs
from napari_segscope.widgets.adapters import layers, lineage
from napari_segscope.widgets.base.form import Form
from napari_segscope.widgets.base.parts import allow_shrinking

Match = bool | dict[int, int]

AUTOMATIC = "automatic"
BY_ID = "id by id"
BY_OVERLAP = "best overlap"
TYPED = "as typed"


@dataclass(frozen=True)
class AutomaticPairing:
    """What the layers tell about how their ids came about."""

    kind: Kind
    computed: bool
    computed_reference: bool
    boolean_reference: bool

    @classmethod
    def of(cls, labels: Layer, references: Sequence[Layer]) -> Self:
        """Read it from the layers."""
        computed = any(map(lineage.is_computed, references))
        return cls(
            lineage.kind_of(labels),
            lineage.is_computed(labels),
            computed,
            all(map(_is_boolean, references)),
        )

    def match(self, comparisons: Sequence[Comparison]) -> Match:
        """Ids that people chose are compared as they are; those that mean nothing are paired."""
        found = comparisons[0].table.row_ids
        true = np.unique(np.concatenate([each.table.column_ids for each in comparisons]))
        labels = found[found != 0].tolist()
        classes = true[true != 0].tolist()
        is_mask = len(classes) == 1 and (
            classes == [255] or self.boolean_reference or (0 in true and 0 not in found)
        )
        if not (is_mask or self.computed or self.computed_reference):
            return len(classes) == 1 and comparisons[0].numbers_a_mask
        # Two labels may be the two sides of a mask. One, or many objects, are its foreground.
        objects = self.kind is Kind.OBJECTS or (not self.computed and len(labels) > 2)
        if len(classes) == 1 and 0 in found and (objects or len(labels) == 1):
            return dict.fromkeys(labels, classes[0])
        return True


def _is_boolean(layer: Layer) -> bool:
    """Napari keeps a boolean mask as a view of it in bytes."""
    base = getattr(layers.pixels(layer), "base", None)
    return isinstance(base, np.ndarray) and base.dtype == bool


class PairingField:
    """A choice of pairing over a line with the pairs of the last run, which can be typed over."""

    def __init__(self, form: Form) -> None:
        self.mode = ComboBox(
            choices=[AUTOMATIC, BY_ID, BY_OVERLAP, TYPED],
            tooltip="Automatic pairs the labels of a method, and any labels with a black and white "
            "mask. It compares two painted layers id by id.",
        )
        self.pairs = LineEdit(
            tooltip="Each label with its id in the reference. Labels not listed keep their ids."
        )
        self.pairs.native.setPlaceholderText("such as 1=0, 2=255")
        self.pairs.native.setMaxLength(2**30)
        self.pairs.native.textEdited.connect(self._on_typing)
        for name, field in (("pairing", self.mode), ("pairs", self.pairs)):
            allow_shrinking(field)
            form.add(name, field, basic=True)
        form.changed.connect(self._forget_shown_pairs)

    def chosen(self, labels: Layer, references: Sequence[Layer]) -> Match | AutomaticPairing:
        """The pairing to use, or what it can be worked out from."""
        if self.mode.value == AUTOMATIC:
            return AutomaticPairing.of(labels, references)
        if self.mode.value == TYPED:
            return parse_pairs(self.pairs.value)
        return bool(self.mode.value == BY_OVERLAP)

    def choose(self, match: Match) -> None:
        """Show a pairing as the one to use."""
        self.mode.value = TYPED if isinstance(match, dict) else BY_OVERLAP if match else BY_ID
        if isinstance(match, dict):
            self.pairs.value = pairs_text(match)

    def show_pairs(self, pairs: dict[int, int]) -> None:
        """Show the pairs that a run chose; typed ones stay."""
        if self.mode.value != TYPED:
            with self.pairs.changed.blocked():
                self.pairs.value = pairs_text(pairs)
            self.pairs.native.setCursorPosition(0)

    def _on_typing(self) -> None:
        self.mode.value = TYPED

    def _forget_shown_pairs(self) -> None:
        self.show_pairs({})
