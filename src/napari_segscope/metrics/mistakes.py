"""Where the labels are wrong, and which classes they confuse."""

import numpy as np
import pandas as pd

from napari_segscope.core.declare import declared
from napari_segscope.core.parameters import Array, Labels, Mask
from napari_segscope.metrics.inputs import Match, Truth
from napari_segscope.metrics.scoring import Scoring
from napari_segscope.ndimage.contingency import Contingency

MISTAKES = {1: "missed", 2: "extra", 3: "wrong class"}
"""The values of an error map."""

# This heads the row and the column in which a confusion matrix sums its smallest classes.
OTHERS = "rest"


@declared
def error_map(labels: Labels, truth: Truth, *, mask: Mask = None, match: Match = False) -> Array:
    """An image of the mistakes: 1 missed, 2 extra, 3 wrong class, and 0 right or outside the mask.

    A missed pixel is 0 only in the labels, and an extra one only in the reference.

    Parameters
    ----------
    truth
        The reference labels. Of several, the first is used.

    Returns
    -------
    ndarray
        uint8, in the shape of the labels.

    Examples
    --------
    >>> error_map([[0, 0, 1, 1, 1]], [[0, 1, 0, 2, 1]]).tolist()
    [[0, 1, 2, 3, 0]]
    """
    comparison = Scoring.of(labels, truth, mask=mask, match=match).required()[0]
    found = comparison.class_image("labels")
    true = comparison.class_image("truth")
    # Where the two differ, the sum is 1 for the reference alone, 2 for the labels, and 3 for both.
    kinds = (true != 0).view(np.uint8) + 2 * (found != 0).view(np.uint8)
    return comparison.window.restore(kinds * (found != true))


def confusion_matrix(table: Contingency, most: int) -> pd.DataFrame:
    """Count the pixels, with a row for each true id and a column for each found one.

    Rows and columns have the same ids. If there are over `most`, the smallest go into `OTHERS`.
    """
    sizes = pd.Series(np.r_[table.row_sizes, table.column_sizes])
    sizes = sizes.groupby(np.r_[table.row_ids, table.column_ids]).max()
    has_others = len(sizes) > most
    ids = sizes.nlargest(most - 1 if has_others else most).index.sort_values()
    names = [*ids.tolist(), OTHERS] if has_others else ids.tolist()
    counts = np.zeros((len(names), len(names)), np.int64)
    # An id that is not among `ids` gets the index -1, which is that of OTHERS.
    found, true = (ids.get_indexer(pd.Index(each)) for each in table.cell_ids)
    np.add.at(counts, (true, found), table.counts)
    return pd.DataFrame(counts, names, names)
