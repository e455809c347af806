"""Pairing labels with the ids of a reference for the most overlap: the assignment problem."""

import heapq
import inspect
from collections.abc import Mapping

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.contingency import Contingency

_UNREACHED = np.iinfo(np.int64).max
# The kernel returns after visiting this many cells of the table, so that the run can be cancelled.
_CELLS_PER_CALL = 2**21
# Plain Python solves a table of this many cells in milliseconds, where compiling takes seconds.
_FEW_CELLS = 500


def best_pairs(table: Contingency) -> dict[int, int]:
    """Find the one-to-one pairs of ids that share the most pixels. Ties keep equal ids.

    This is the Hungarian method on the table's cells. SciPy's sparse solver takes time with the
    square of the number of labels, seconds for 50,000, and cannot be cancelled.
    """
    n_rows = len(table.row_ids)
    n_columns = len(table.column_ids)
    # Equal ids earn a bonus of 1, and all bonuses together are worth less than one pixel.
    gains = table.counts * (min(n_rows, n_columns) + 1) + np.equal(*table.cell_ids)
    row_starts = table.rows.searchsorted(np.arange(n_rows + 1))
    cells = (row_starts, table.columns.astype(np.int64), gains)
    partners = np.full(n_rows, -1)
    owners = np.full(n_columns, -1)
    prices = np.zeros(n_rows, np.int64), np.zeros(n_columns, np.int64)
    search = np.full(n_columns, _UNREACHED), np.empty(n_columns, np.int64)
    done = 0
    assign = _assign_rows if len(gains) > _FEW_CELLS else inspect.unwrap(_assign_rows)
    while done < n_rows:
        progress.checkpoint()
        done = assign(done, cells, partners, owners, prices, search)
    paired = np.flatnonzero(partners >= 0)
    found = table.row_ids[paired]
    true = table.column_ids[partners[paired]]
    return dict(zip(found.tolist(), true.tolist(), strict=True))


def paired_ids(ids: Array, true_ids: Array, pairs: Mapping[int, int]) -> Array:
    """Return the new id of each of `ids`, given `pairs`.

    A label without a partner keeps its id, unless that would pass it off as a class of the
    reference: then it gets the next free one. A 0 without a partner stays the background.
    """
    taken = {*true_ids.tolist(), *pairs.values()} - {0}
    used = taken | set(ids.tolist())
    free = (each for each in range(1, len(used) + len(ids) + 1) if each not in used)
    new_ids = []
    for label in ids.tolist():
        if label in pairs:
            new_ids.append(pairs[label])
        elif label in taken:
            new_ids.append(next(free))
        else:
            new_ids.append(label)
    return np.array(new_ids, np.int64)


@kernel
def _assign_rows(
    new: int,
    cells: tuple[Array, Array, Array],
    partners: Array,
    owners: Array,
    prices: tuple[Array, Array],
    search: tuple[Array, Array],
) -> int:
    """Assign rows from `new` on by shortest augmenting paths, and return the next row to assign.

    `partners` holds the column of each row, and `owners` the row of each column, or -1. A path
    ends at a free column, or with a row that gives up its partner. The prices (dual variables) of
    a cell's row and column together are never below its gain, so Dijkstra's search finds the path.
    """
    row_starts, columns, gains = cells
    row_prices, column_prices = prices
    costs, came_from = search
    n_visited = 0
    while new < len(partners) and n_visited < _CELLS_PER_CALL:
        row = new
        cost = 0
        best = 0
        last_row = new
        last_column = -1
        heap = [(_UNREACHED, 0)]
        reached = [0]
        while True:
            cost += row_prices[row]
            if cost < best:
                best = cost
                last_row = row
                last_column = -1
            n_visited += row_starts[row + 1] - row_starts[row]
            for cell in range(row_starts[row], row_starts[row + 1]):
                column = columns[cell]
                through = cost + column_prices[column] - gains[cell]
                if through >= min(best, costs[column]):
                    continue
                if owners[column] < 0:
                    best = through
                    last_row = row
                    last_column = column
                else:
                    costs[column] = through
                    came_from[column] = row
                    reached.append(column)
                    heapq.heappush(heap, (through, column))
            cost, column = heapq.heappop(heap)
            # An entry of the heap is stale if its column has since been reached more cheaply.
            while cost < best and cost > costs[column]:
                cost, column = heapq.heappop(heap)
            if cost >= best:
                break
            row = owners[column]

        # Update the prices of all that the search has reached.
        row_prices[new] = -best
        for column in reached:
            if costs[column] < best:
                column_prices[column] += best - costs[column]
                row_prices[owners[column]] -= best - costs[column]
            costs[column] = _UNREACHED
        # Walk back along the path, and give each row on it its new column.
        while True:
            released = partners[last_row]
            partners[last_row] = last_column
            if last_column >= 0:
                owners[last_column] = last_row
            if last_row == new:
                break
            last_row = came_from[released]
            last_column = released
        new += 1
    return new
