"""A hierarchy of regions, and the best partition that it holds."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array


@dataclass(frozen=True, eq=False)
class MergeTree:
    """A binary forest. The first nodes are the regions, and each later node joins two nodes."""

    n_leaves: int
    children: Array
    """(merges, 2): row k holds the children of node `n_leaves + k`."""
    causes: Array
    """For each merge, the index of the pair that caused the merge."""
    joins: Array
    """For each pair, the first node that holds both its regions."""

    @classmethod
    def of(cls, n_leaves: int, pairs: Array) -> Self:
        """Join the regions of the (N, 2) pairs in the given order, as in Kruskal's algorithm."""
        parents, nodes = np.tile(np.arange(n_leaves), (2, 1))
        sizes = np.ones_like(parents)
        merged_at = np.full_like(parents, 2 * n_leaves)
        merges = np.empty((n_leaves, 3), np.intp)
        joins = np.empty(len(pairs), np.intp)
        pairs = np.ascontiguousarray(pairs, np.intp)
        count = _join(pairs, parents, nodes, sizes, merged_at, merges, joins)
        return cls(n_leaves, merges[:count, :2].copy(), merges[:count, 2], joins)

    def __len__(self) -> int:
        return self.n_leaves + len(self.children)

    def sums(self, values: Array) -> Array:
        """Sum (C, leaves) or (C, nodes) values over each node's subtree. Return (C, nodes)."""
        return self._accumulated(values, highest=False)

    def maxima(self, values: Array) -> Array:
        """Return the maximum over each node's subtree, shaped as in `sums`. Values must be >= 0."""
        return self._accumulated(values, highest=True)

    def _accumulated(self, values: Array, *, highest: bool) -> Array:
        result = np.zeros((len(values), len(self)))
        result[:, : values.shape[1]] = values
        _accumulate(self.children, highest, result)
        return result

    def best_cut(self, scores: Array) -> Array:
        """Return each leaf's node in the partition with the highest total of the nodes' `scores`.

        If a node ties with the best partition of its children, the node is chosen.
        """
        chosen = np.arange(len(self))
        _cut(self.children, scores.astype(np.float64), np.ones(len(self), bool), chosen)
        return chosen[: self.n_leaves]


@kernel
def _join(
    pairs: Array,
    parents: Array,
    nodes: Array,
    sizes: Array,
    merged_at: Array,
    merges: Array,
    joins: Array,
) -> int:
    """Unite the pairs by size, and return the number of merges.

    Paths are not compressed, so `merged_at` along a path tells at which node two regions met.

    `nodes` holds the tree node that each union-find root stands for. `merged_at` holds the node at
    which a region stopped being a root. A row of `merges` is two children and the pair's index.
    """
    count = 0
    never = 2 * len(parents)
    for pair in range(len(pairs)):
        a = pairs[pair, 0]
        b = pairs[pair, 1]
        while a != b and (merged_at[a] < never or merged_at[b] < never):
            if merged_at[a] > merged_at[b]:
                a, b = b, a
            joins[pair] = merged_at[a]
            a = parents[a]
        if a != b:
            if sizes[a] > sizes[b]:
                a, b = b, a
            merges[count, 0] = nodes[a]
            merges[count, 1] = nodes[b]
            merges[count, 2] = pair
            joins[pair] = merged_at[a] = nodes[b] = len(parents) + count
            parents[a] = b
            sizes[b] += sizes[a]
            count += 1
    return count


@kernel
def _accumulate(children: Array, highest: bool, values: Array) -> None:
    first = values.shape[1] - len(children)
    for row in range(len(values)):
        for k in range(len(children)):
            a = values[row, children[k, 0]]
            b = values[row, children[k, 1]]
            if highest:
                values[row, first + k] += a if a > b else b
            else:
                values[row, first + k] += a + b


@kernel
def _cut(children: Array, scores: Array, is_whole: Array, chosen: Array) -> None:
    """Find each subtree's best score from the leaves up, then choose nodes from the top down."""
    first = len(scores) - len(children)
    for k in range(len(children)):
        parts = scores[children[k, 0]] + scores[children[k, 1]]
        if parts > scores[first + k]:
            scores[first + k] = parts
            is_whole[first + k] = False
    for k in range(len(children) - 1, -1, -1):
        if is_whole[chosen[first + k]]:
            chosen[children[k, 0]] = chosen[children[k, 1]] = chosen[first + k]
