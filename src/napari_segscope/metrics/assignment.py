"""Which label stands for which class of the reference."""

from collections.abc import Mapping

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from napari_segscope.core.contingency import Contingency
from napari_segscope.core.parameters import Array


def best_pairs(table: Contingency) -> dict[int, int]:
    """The one-to-one pairs of overlapping ids that share the most pixels. Ties keep equal ids."""
    found, true = table.cell_ids
    n_rows, n_columns = len(table.row_ids), len(table.column_ids)
    gains = table.counts * (min(n_rows, n_columns) + 1.0) + (found == true)
    alone = np.arange(n_rows)
    graph = csr_array(
        (
            np.r_[gains + 1, np.ones(n_rows)],
            (np.r_[table.rows, alone], np.r_[table.columns, alone + n_columns]),
        )
    )
    rows, columns = min_weight_full_bipartite_matching(graph, maximize=True)
    paired = columns < n_columns
    return dict(
        zip(
            table.row_ids[rows[paired]].tolist(),
            table.column_ids[columns[paired]].tolist(),
            strict=True,
        )
    )


def paired_ids(ids: Array, true_ids: Array, pairs: Mapping[int, int]) -> Array:
    """What each of `ids` becomes, given `pairs`.

    A label without a partner keeps its id, unless that would pass it off as a class of the
    reference: then it gets the next free one. A 0 without a partner stays the ground.
    """
    taken = {*true_ids.tolist(), *pairs.values()} - {0}
    used = taken | set(ids.tolist())
    free = (each for each in range(1, len(used) + len(ids) + 1) if each not in used)
    return np.array(
        [pairs[i] if i in pairs else next(free) if i in taken else i for i in ids.tolist()],
        np.int64,
    )
