"""A hierarchy of regions, and the best partition that it holds."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array


@dataclass(frozen=True, eq=False)
class MergeTree:
    """A forest. Its first nodes are the regions, and each later one joins two earlier ones."""

    n_leaves: int
    children: Array
    """(merges, 2): those of node `n_leaves + k` are in row k."""
    causes: Array
    """For each merge, the pair that made it."""
    joins: Array
    """For each pair, the first node that holds both its regions."""

    @classmethod
    def of(cls, n_leaves: int, pairs: Array) -> Self:
        """Kruskal's algorithm: join the regions of the (N, 2) pairs, in their order."""
        links, nodes = np.tile(np.arange(n_leaves), (2, 1))
        sizes = np.ones_like(links)
        when = np.full_like(links, 2 * n_leaves)
        merges = np.empty((n_leaves, 3), np.intp)
        joins = np.empty(len(pairs), np.intp)
        pairs = np.ascontiguousarray(pairs, np.intp)
        count = _join(pairs, links, nodes, sizes, when, merges, joins)
        return cls(n_leaves, merges[:count, :2].copy(), merges[:count, 2], joins)

    def __len__(self) -> int:
        return self.n_leaves + len(self.children)

    def sums(self, values: Array) -> Array:
        """(C, nodes): (C, leaves) or (C, nodes) values, each added up over a node and all below."""
        return self._gathered(values, highest=False)

    def maxima(self, values: Array) -> Array:
        """As `sums`, but the highest of values that are not negative."""
        return self._gathered(values, highest=True)

    def _gathered(self, values: Array, *, highest: bool) -> Array:
        result = np.zeros((len(values), len(self)))
        result[:, : values.shape[1]] = values
        _gather(self.children, highest, result)
        return result

    def best_cut(self, worth: Array) -> Array:
        """Each leaf's node, in the partition of the highest total worth. Ties go to the whole."""
        chosen = np.arange(len(self))
        _cut(self.children, worth.astype(np.float64), np.ones(len(self), bool), chosen)
        return chosen[: self.n_leaves]


@kernel
def _join(
    pairs: Array, links: Array, nodes: Array, sizes: Array, when: Array, merges: Array, joins: Array
) -> int:
    """Union by size. Paths stay as they were made, and so tell `when` two regions met."""
    count = 0
    never = 2 * len(links)
    for pair in range(len(pairs)):
        a = pairs[pair, 0]
        b = pairs[pair, 1]
        while a != b and (when[a] < never or when[b] < never):
            if when[a] > when[b]:
                a, b = b, a
            joins[pair] = when[a]
            a = links[a]
        if a != b:
            if sizes[a] > sizes[b]:
                a, b = b, a
            merges[count, 0] = nodes[a]
            merges[count, 1] = nodes[b]
            merges[count, 2] = pair
            joins[pair] = when[a] = nodes[b] = len(links) + count
            links[a] = b
            sizes[b] += sizes[a]
            count += 1
    return count


@kernel
def _gather(children: Array, highest: bool, values: Array) -> None:
    first = values.shape[1] - len(children)
    for row in range(len(values)):
        for k in range(len(children)):
            a = values[row, children[k, 0]]
            b = values[row, children[k, 1]]
            values[row, first + k] += (a if a > b else b) if highest else a + b


@kernel
def _cut(children: Array, worth: Array, is_whole: Array, chosen: Array) -> None:
    first = len(worth) - len(children)
    for k in range(len(children)):
        parts = worth[children[k, 0]] + worth[children[k, 1]]
        if parts > worth[first + k]:
            worth[first + k] = parts
            is_whole[first + k] = False
    for k in range(len(children) - 1, -1, -1):
        if is_whole[chosen[first + k]]:
            chosen[children[k, 0]] = chosen[children[k, 1]] = chosen[first + k]
