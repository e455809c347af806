"""Renumbering labels to agree with a reference."""

import numpy as np

from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array, Labels, Mask
from napari_segscope.metrics.assignment import paired_ids
from napari_segscope.metrics.inputs import Truth
from napari_segscope.metrics.scoring import Scoring
from napari_segscope.ndimage.contingency import distinct_ids, renumber
from napari_segscope.ndimage.label_arrays import as_label_array


@declared
def match_labels(labels: Labels, truth: Truth, *, mask: Mask = None) -> Array:
    """Renumber labels so that they agree with the reference on as many pixels as possible.

    Each label is paired with at most one id of the reference that it overlaps, and 0 takes part
    like any other. A label left over keeps its id if the reference does not use it, and else gets
    a free one. Numbered objects all get the id of a binary reference's foreground. The pairs are
    chosen inside the mask, and the whole image is renumbered.

    Parameters
    ----------
    truth
        The reference labels.

    Returns
    -------
    ndarray
        The labels under their new ids.

    Examples
    --------
    >>> match_labels([[1, 1, 2, 2]], [[0, 0, 0, 255]]).tolist()
    [[0, 0, 255, 255]]
    """
    comparisons = Scoring(labels, truth, mask=mask).required()
    if len(comparisons) > 1:
        raise SegscopeError("Labels can be renumbered after only one reference; give one.")
    given = np.asarray(labels)
    whole = as_label_array("labels", given)
    ids = distinct_ids(whole)
    new = paired_ids(ids, comparisons[0].table.column_ids, comparisons[0].best_pairs)
    # The result keeps the type of the labels, unless the new ids need a wider one.
    for dtype in (whole.dtype, np.int32):
        if np.array_equal(new.astype(dtype), new):
            return renumber(whole, ids, new.astype(dtype))
    return renumber(whole, ids, new.astype(np.int64))
