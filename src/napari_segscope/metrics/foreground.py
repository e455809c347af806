"""Recognising labels that together stand for the one class of a binary reference.

In a `Contingency` table, the rows are the ids of the labels and the columns are the ids of the
reference. A cell counts the pixels that one pair of ids shares.
"""

import numpy as np

from napari_segscope.core.kinds import Kind
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.contingency import Contingency
from napari_segscope.ndimage.label_kinds import judge_kind

# The foreground of a black and white mask has this value.
WHITE = 255
# This fraction of the labels must lie in a binary reference to count as its objects. With fewer,
# the reference is more likely one organ among those of an atlas. Chosen by hand.
_LEAST_SHARE_INSIDE = 0.25


def foreground_pairs(table: Contingency) -> dict[int, int]:
    """Pair every label with the reference's only class, if both sides have a background of 0."""
    classes = table.column_ids[table.column_ids != 0].tolist()
    if len(classes) != 1 or 0 not in table.row_ids:
        return {}
    return dict.fromkeys(table.row_ids[table.row_ids != 0].tolist(), classes[0])


def are_objects_of_mask(labels: Array, table: Contingency) -> bool:
    """Return whether (frames, Z, Y, X) labels are the separate objects of a binary reference."""
    pairs = foreground_pairs(table)
    if len(pairs) < 2:
        return False
    found, true = table.cell_ids
    overlaps = (found != 0) & (true != 0)
    n_inside = np.count_nonzero(overlaps & (2 * table.counts > table.cell_sizes[0]))
    frame = labels[len(labels) // 2].squeeze()
    if n_inside < max(2, _LEAST_SHARE_INSIDE * len(pairs)) or frame.ndim < 2:
        return False
    # If the label with the reference's id covers most of it, touching labels are an atlas's organs.
    in_same_id = table.counts[overlaps & (found == true)].sum()
    has_same_id = bool(2 * in_same_id > table.counts[true != 0].sum())
    return judge_kind(frame, is_anatomy=has_same_id) is Kind.OBJECTS


def connected_pieces(mask: Array) -> Array:
    """Number the pieces of a (frames, Z, Y, X) mask, which join at corners but not across time."""
    from scipy import ndimage

    neighbours = np.zeros((3, 3, 3, 3), bool)
    neighbours[1] = True
    return np.asarray(ndimage.label(mask, neighbours)[0])
