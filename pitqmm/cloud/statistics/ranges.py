"""The out-of-distribution check: a few measures of a whole cloud, against their range in a model's training set."""

from collections.abc import Mapping, Sequence

import numpy as np

from pitqmm.cloud.patches import Patch
from pitqmm.cloud.statistics.local import group_statistics, values_of

Ranges = Mapping[str, tuple[float, float]]

_MARGIN = 1.5
_MARKS = {
    "spacing": ("much denser", "much sparser"),
    "thickness": ("much flatter", ""),
    "bulk": ("much more spread out by stray or distant points", ""),
}
"""For a measure far below its range, and far above it."""


def range_measures(patches: Sequence[Patch]) -> dict[str, float]:
    """The points' usual spacing; the least extent against the greatest; and the usual distance from the middle."""
    groups = [(patch.xyz[patch.groups[:64]], patch.rgb[patch.groups[:64]]) for patch in patches]
    spacing = np.median([values_of(group_statistics(xyz, rgb), "spacing (near)") for xyz, rgb in groups])
    centres = np.concatenate([xyz[:, 0] for xyz, _ in groups])
    centres -= np.median(centres, axis=0)
    extents = np.linalg.svd(centres - centres.mean(axis=0), compute_uv=False)
    values = spacing, extents[-1] / max(extents[0], 1e-12), np.median(np.linalg.norm(centres, axis=1))
    return dict(zip(_MARKS, map(float, values), strict=True))


def ranges_of(clouds: Sequence[Mapping[str, float]]) -> dict[str, tuple[float, float]]:
    """From the 3rd to the 97th percentile, so that a few odd training clouds don't widen the range."""
    columns = {name: [each[name] for each in clouds] for name in _MARKS if clouds}
    return {name: tuple(np.percentile(values, [3, 97]).tolist()) for name, values in columns.items()}


def out_of_range(patches: Sequence[Patch], ranges: Ranges) -> tuple[str, ...]:
    """In words, how the cloud is far outside the ranges; nothing if it is not."""
    values, marks = range_measures(patches) if ranges else {}, []
    if values and not values["bulk"]:
        return ("much smaller",)
    for name, (low, high) in ranges.items():
        if not low / _MARGIN <= values[name] <= high * _MARGIN:
            marks.append(_MARKS[name][values[name] > high])
    return tuple(filter(None, marks))
