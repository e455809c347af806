"""Which label stands for which class of the reference."""

import heapq
import inspect
from collections.abc import Mapping

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.contingency import Contingency

_FAR = np.iinfo(np.int64).max
_CELLS_PER_CALL = 2**21
_FEW_CELLS = 500
"""Python pairs a table of no more in milliseconds, where compiling would take seconds."""


def best_pairs(table: Contingency) -> dict[int, int]:
    """The one-to-one pairs of overlapping ids that share the most pixels. Ties keep equal ids.

    This is the Hungarian method on the table's cells. SciPy's sparse solver takes time with the
    square of the number of labels, seconds for 50,000, and cannot be cancelled.
    """
    n_rows = len(table.row_ids)
    n_columns = len(table.column_ids)
    gains = table.counts * (min(n_rows, n_columns) + 1) + np.equal(*table.cell_ids)
    cells = table.rows.searchsorted(np.arange(n_rows + 1)), table.columns.astype(np.int64), gains
    partners = np.full(n_rows, -1)
    owners = np.full(n_columns, -1)
    prices = np.zeros(n_rows, np.int64), np.zeros(n_columns, np.int64)
    search = np.full(n_columns, _FAR), np.empty(n_columns, np.int64)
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


@kernel
def _assign_rows(
    new: int,
    cells: tuple[Array, Array, Array],
    partners: Array,
    owners: Array,
    prices: tuple[Array, Array],
    search: tuple[Array, Array],
) -> int:
    """Add rows from `new` on, each along the cheapest chain of swaps; return the next to add.

    A chain ends at a free column, or with a row that gives up its partner. The prices of a cell's
    row and column together are never below its gain, which lets Dijkstra's search find the chain.
    """
    first, columns, gains = cells
    row_prices, column_prices = prices
    costs, came_from = search
    n_visited = 0
    while new < len(partners) and n_visited < _CELLS_PER_CALL:
        row = new
        cost = 0
        best = 0
        last_row = new
        last_column = -1
        heap = [(_FAR, 0)]
        reached = [0]
        while True:
            cost += row_prices[row]
            if cost < best:
                best = cost
                last_row = row
                last_column = -1
            n_visited += first[row + 1] - first[row]
            for cell in range(first[row], first[row + 1]):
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
            while cost < best and cost > costs[column]:  # reached more cheaply since
                cost, column = heapq.heappop(heap)
            if cost >= best:
                break
            row = owners[column]

        row_prices[new] = -best
        for column in reached:
            if costs[column] < best:
                column_prices[column] += best - costs[column]
                row_prices[owners[column]] -= best - costs[column]
            costs[column] = _FAR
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
