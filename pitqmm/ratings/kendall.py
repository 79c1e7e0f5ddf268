"""The numerator of Kendall's tau, for many weightings of the same clouds. Apart, since it loads Numba."""

import numba
import numpy as np

_LANES = 32
"""Resamples that share one pass over the clouds."""


def pair_balance(x: np.ndarray, y: np.ndarray, groups: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(resamples,) concordant less discordant ordered pairs, in O(n log n) for each resample.

    `groups` holds the column of each of the (n,) clouds in the (resamples, contents) `counts`.
    """
    order = np.argsort(x)
    ends = np.cumsum(np.unique(x, return_counts=True)[1])
    y_ranks, groups = np.unique(y, return_inverse=True)[1][order], groups[order]
    lanes = (np.ascontiguousarray(counts[start : start + _LANES].T) for start in range(0, len(counts), _LANES))
    return 2 * np.concatenate([_count_pairs(ends, y_ranks, groups, weights) for weights in lanes])


@numba.njit(cache=True)
def _count_pairs(ends: np.ndarray, y_ranks: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The clouds come in order of x, and `ends` closes each run of equal x. `weights` is (contents, lanes).

    A Fenwick tree over the ranks of y holds the weight of the clouds with a lower x.
    """
    levels, lanes = y_ranks.max() + 1, weights.shape[1]
    tree, tied = np.zeros((levels + 1, lanes)), np.zeros((levels, lanes))
    total, below, balance = np.zeros(lanes), np.zeros(lanes), np.zeros(lanes)
    start = 0
    for end in ends:
        for cloud in range(start, end):
            below[:] = 0
            node = rank = y_ranks[cloud]
            while node:
                for lane in range(lanes):
                    below[lane] += tree[node, lane]
                node &= node - 1
            for lane in range(lanes):
                above = total[lane] - tied[rank, lane] - below[lane]
                balance[lane] += weights[groups[cloud], lane] * (below[lane] - above)
        for cloud in range(start, end):
            weight, rank = weights[groups[cloud]], y_ranks[cloud]
            for lane in range(lanes):
                total[lane] += weight[lane]
                tied[rank, lane] += weight[lane]
            node = rank + 1
            while node <= levels:
                for lane in range(lanes):
                    tree[node, lane] += weight[lane]
                node += node & -node
        start = end
    return balance
