"""The field that says how labels are paired with the ids of a reference."""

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

# False compares id by id, True pairs by best overlap, and a dict maps labels to reference ids.
Match = bool | dict[int, int]

AUTOMATIC = "automatic"
BY_ID = "id by id"
BY_OVERLAP = "best overlap"
TYPED = "as typed"


@dataclass(frozen=True)
class AutomaticPairing:
    """The facts about the layers from which the pairing is chosen automatically."""

    # This says whether the labels are classes, objects or a mask.
    kind: Kind
    # This is true if a method made the labels, so that their ids are arbitrary.
    computed: bool
    # This is true if a method made any of the references.
    computed_reference: bool
    boolean_reference: bool

    @classmethod
    def of(cls, labels: Layer, references: Sequence[Layer]) -> Self:
        """Read the facts from the layers."""
        computed = any(map(lineage.is_computed, references))
        return cls(
            lineage.kind_of(labels),
            lineage.is_computed(labels),
            computed,
            all(map(_is_boolean, references)),
        )

    def match(self, comparisons: Sequence[Comparison]) -> Match:
        """Return the pairing to use.

        Ids that a person chose are compared as they are. Arbitrary ids are paired by overlap.
        """
        label_ids = comparisons[0].table.row_ids
        reference_ids = np.unique(np.concatenate([each.table.column_ids for each in comparisons]))
        labels = label_ids[label_ids != 0].tolist()
        classes = reference_ids[reference_ids != 0].tolist()
        is_0_only_in_reference = 0 in reference_ids and 0 not in label_ids
        looks_binary = classes == [255] or self.boolean_reference or is_0_only_in_reference
        reference_is_mask = len(classes) == 1 and looks_binary
        if not (reference_is_mask or self.computed or self.computed_reference):
            return len(classes) == 1 and comparisons[0].are_objects_of_mask
        # Against a mask, a single label or many objects all count as its foreground. Two labels may
        # instead be the foreground and the background, so they are paired by overlap.
        are_objects = self.kind is Kind.OBJECTS or (not self.computed and len(labels) > 2)
        if len(classes) == 1 and 0 in label_ids and (are_objects or len(labels) == 1):
            return dict.fromkeys(labels, classes[0])
        return True


def _is_boolean(layer: Layer) -> bool:
    """Return whether the layer was made from a boolean array, which napari views as bytes."""
    base = getattr(layers.pixels(layer), "base", None)
    return isinstance(base, np.ndarray) and base.dtype == bool


class PairingField:
    """A choice of pairing, above an editable line with the pairs of the last run."""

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
        """Return the chosen pairing, or the facts from which to choose it automatically."""
        if self.mode.value == AUTOMATIC:
            return AutomaticPairing.of(labels, references)
        if self.mode.value == TYPED:
            return parse_pairs(self.pairs.value)
        return bool(self.mode.value == BY_OVERLAP)

    def choose(self, match: Match) -> None:
        """Show a pairing as the one to use."""
        if isinstance(match, dict):
            self.mode.value = TYPED
            self.pairs.value = pairs_text(match)
        else:
            self.mode.value = BY_OVERLAP if match else BY_ID

    def show_pairs(self, pairs: dict[int, int]) -> None:
        """Show the pairs that a run chose, unless the user has typed their own."""
        if self.mode.value != TYPED:
            with self.pairs.changed.blocked():
                self.pairs.value = pairs_text(pairs)
            self.pairs.native.setCursorPosition(0)

    def _on_typing(self) -> None:
        self.mode.value = TYPED

    def _forget_shown_pairs(self) -> None:
        self.show_pairs({})
