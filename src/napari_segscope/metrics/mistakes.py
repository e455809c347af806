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
    found = comparison.class_image(0)
    true = comparison.class_image(1)
    kinds = (true != 0).view(np.uint8) + 2 * (found != 0).view(np.uint8)
    return comparison.window.restore(kinds * (found != true))


def confusion_matrix(table: Contingency, most: int) -> pd.DataFrame:
    """Pixel counts with a row for each true id and a column for each found one.

    Both run over the same ids. Of more than `most`, the smallest are summed as `OTHERS`.
    """
    sizes = pd.Series(np.r_[table.row_sizes, table.column_sizes])
    sizes = sizes.groupby(np.r_[table.row_ids, table.column_ids]).max()
    crowded = len(sizes) > most
    ids = sizes.nlargest(most - crowded).index.sort_values()
    counts = np.zeros((len(ids) + crowded,) * 2, np.int64)
    found, true = (ids.get_indexer(pd.Index(each)) for each in table.cell_ids)  # -1 is OTHERS
    np.add.at(counts, (true, found), table.counts)
    names = ids.tolist() + [OTHERS] * crowded
    return pd.DataFrame(counts, names, names)
