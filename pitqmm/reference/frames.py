"""Detecting a version that is in another coordinate frame than its reference.

A large error alone does not tell a wrong frame from a heavy distortion. A version is refused where a uniform scale,
an offset and one of the 48 flips and swaps of axes remove most of the error in both directions, or where the two
assets are nowhere near each other. Only geometry counts, on a subsample of fixed size.
"""

import itertools
from typing import NamedTuple

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.geometry.kdtree import build_tree
from pitqmm.geometry.search import find_nearest, find_nearest_within
from pitqmm.io.cloud import Cloud
from pitqmm.io.read import Asset
from pitqmm.io.surface import ColouredSurface
from pitqmm.reference.assets import merge_duplicates, to_cloud_or_surface

_SAMPLE_COUNT = 1 << 16
_PROBE_COUNT, _SCREENING_PROBE_COUNT = 1024, 96
_MIN_POINT_COUNT = 100  # fewer points don't determine a frame
_BOX_QUANTILES = (0.002, 0.1)  # the first is robust to differences in density, the second to outliers
_SCREENING_STAGES = ((12, 24), (_SCREENING_PROBE_COUNT, 4))  # the probes, and the transforms that are kept
_ITERATION_COUNT = 12
# Fractions of an asset's size:
_MAX_GAP = 0.1  # distances are clipped here, which bounds the effect of outliers
_MIN_DISPLACEMENT = 0.01  # a smaller misalignment counts as distortion
_SMALL_DISPLACEMENT = 0.05  # below this, a transform must match the shapes to within their point spacing
_MAX_CODING_DISPLACEMENT = 0.15  # the same for a small scale or offset, which smoothing and truncation also cause
_DISJOINT_GAP = 0.2  # a cloud on a grid of 3 bits stays under half of this
_MAX_BOX_SHIFT = 0.1

_SPZ_SIGNS = np.array([1, -1, -1], np.float32)
_AXIS_MATRICES = [
    np.eye(3)[list(order)] * np.array(signs)[:, None]
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]


class _Transform(NamedTuple):
    """version = scale * axes @ reference + offset."""

    axes: np.ndarray
    scale: float
    offset: np.ndarray

    def apply(self, xyz: np.ndarray) -> np.ndarray:
        return self.scale * xyz @ self.axes.T + self.offset

    def invert(self, xyz: np.ndarray) -> np.ndarray:
        return (xyz - self.offset) @ self.axes / self.scale


_IDENTITY = _Transform(np.eye(3), 1.0, np.zeros(3))


def check_frames(reference: Asset | ColouredSurface, version: Asset | ColouredSurface) -> None:
    """Raise PitqmmError, naming the scale, axes or offset, if `version` is not in the frame of `reference`."""
    FrameSample(reference).check_version(version)


class FrameSample:
    """A subsample of an asset. That of a reference checks any number of versions."""

    def __init__(self, asset: Asset | ColouredSurface) -> None:
        asset, rng = to_cloud_or_surface(asset), np.random.default_rng(0)
        if isinstance(asset, Cloud):
            indices = np.sort(rng.choice(len(asset), min(len(asset), _SAMPLE_COUNT), replace=False, shuffle=False))
            xyz = merge_duplicates(Cloud(asset.xyz.take(indices, axis=0))).xyz
        else:
            xyz = asset.sample(_SAMPLE_COUNT, 0).xyz
        self.tree = build_tree(xyz)
        shuffled = self.tree.points[rng.choice(len(xyz), min(len(xyz), 8 * _PROBE_COUNT), replace=False)]
        self.probes = shuffled[:_PROBE_COUNT]
        self.boxes = [np.quantile(shuffled, (quantile, 1 - quantile), axis=0) for quantile in _BOX_QUANTILES]
        self.size = _compute_diagonal(np.quantile(shuffled, (0.02, 0.98), axis=0))
        self.size = min(self.size, 3 * _compute_diagonal(self.boxes[-1])) or self.size  # where outliers exceed 2%
        rows = find_nearest(self.tree, self.probes, 2).rows.reshape(len(self.probes), -1)
        distances = np.linalg.norm(self.tree.points[rows] - self.probes[:, None], axis=2).max(axis=1)
        self.spacing = float(np.minimum(distances, _MAX_GAP * self.size).mean())

    def check_version(self, asset: Asset | ColouredSurface) -> None:
        """As `check_frames`, with this sample as the reference."""
        version = FrameSample(asset)
        if min(len(self.tree.points), len(version.tree.points)) < _MIN_POINT_COUNT or not self.size * version.size:
            return
        if transform := _find_transform(self, version):
            raise PitqmmError(
                f"the coordinate frames differ: {_describe_transform(transform, self, version)}; "
                "transform the version into the reference's frame, or pass --no-frame-check to measure it as it is"
            )
        if _are_disjoint(self, version):
            distance = np.linalg.norm(self.boxes[-1].mean(axis=0) - version.boxes[-1].mean(axis=0))
            raise PitqmmError(
                f"the coordinate frames differ: the version is about {version.size:.3g} across, the reference "
                f"{self.size:.3g}, and their centres are {distance:.3g} apart; "
                "bring both to the same units, position and orientation, or pass --no-frame-check"
            )

    def fits_negated_y_and_z(self, cloud: Cloud) -> bool:
        """Whether negating y and z at least halves the distance between `cloud` and this sample."""
        version, negation = FrameSample(cloud), _IDENTITY._replace(axes=np.diag(_SPZ_SIGNS))
        return 2 * _measure_gaps(self, version, negation).sum() < _measure_gaps(self, version, _IDENTITY).sum()


def negate_y_and_z(cloud: Cloud) -> Cloud:
    """Convert between the right-down-front axes of splat PLY files and SPZ's right-up-back."""
    return Cloud(cloud.xyz * _SPZ_SIGNS, cloud.rgb, None if cloud.normals is None else cloud.normals * _SPZ_SIGNS)


def _find_transform(reference: FrameSample, version: FrameSample) -> _Transform | None:
    """The simplest transform that explains the error between the samples, if there is one."""
    before = _measure_gaps(reference, version, _IDENTITY)
    if before.max() < _MIN_DISPLACEMENT * reference.size / 4:
        return None
    candidates = _propose_transforms(reference, version)
    unflipped = [transform for transform in candidates if transform.axes is _AXIS_MATRICES[0]]
    for probe_count, kept_count in _SCREENING_STAGES:
        candidates = _sort_by_gap(reference, version, candidates, probe_count)[:kept_count]
    candidates += _sort_by_gap(reference, version, unflipped, _SCREENING_PROBE_COUNT)[:1]
    if min(_measure_gaps(reference, version, start).sum() for start in candidates) > 0.85 * before.sum():
        return None
    refined = [_refine_transform(reference, version, start) for start in candidates]
    results = [(transform, _measure_gaps(reference, version, transform)) for transform in refined]
    limit = 1.2 * min(gaps.sum() for _, gaps in results) + 1e-6 * reference.size  # symmetric shapes have several
    transform, after = min(
        (result for result in results if result[1].sum() <= limit),
        key=lambda result: np.abs(result[0].axes - np.eye(3)).sum(),
    )

    displacement = np.linalg.norm(transform.invert(version.probes) - version.probes, axis=1).mean()
    spacings = np.array([version.spacing / transform.scale, reference.spacing])  # the gaps of an exact match
    if displacement < max(_MIN_DISPLACEMENT * reference.size, *spacings) or before.min() < 1e-6 * reference.size:
        return None
    ratios = after / before
    is_near_identity = transform.axes is _AXIS_MATRICES[0] and 0.8 < transform.scale < 1.25
    if displacement < (_MAX_CODING_DISPLACEMENT if is_near_identity else _SMALL_DISPLACEMENT) * reference.size:
        is_explained = (after < 1.2 * spacings).all() and ratios.max() < 0.6
    else:
        is_explained = ratios.min() < 1 / 3 and ratios.max() < 0.75
    return transform if is_explained else None


def _propose_transforms(reference: FrameSample, version: FrameSample) -> list[_Transform]:
    """For each flip and swap of axes: that alone, and with the scale and offset that align each pair of boxes."""
    transforms = [_Transform(axes, 1.0, np.zeros(3)) for axes in _AXIS_MATRICES[1:]]
    for reference_box, version_box in zip(reference.boxes, version.boxes, strict=True):
        diagonals = _compute_diagonal(version_box), _compute_diagonal(reference_box)
        scale = diagonals[0] / diagonals[1] if all(diagonals) else 1.0
        for axes in _AXIS_MATRICES:
            transforms.append(
                _Transform(axes, scale, version_box.mean(axis=0) - scale * axes @ reference_box.mean(axis=0))
            )
    return transforms


def _sort_by_gap(
    reference: FrameSample, version: FrameSample, transforms: list[_Transform], probe_count: int
) -> list[_Transform]:
    return sorted(transforms, key=lambda transform: _measure_gaps(reference, version, transform, probe_count).sum())


def _match_probes(
    reference: FrameSample, version: FrameSample, transform: _Transform, probe_count: int
) -> tuple[tuple[np.ndarray, np.ndarray], ...]:
    """Clipped distances in the reference's units, and rows: from the reference to the version, and back."""
    radius = _MAX_GAP * reference.size
    distances, rows = find_nearest_within(
        version.tree, transform.apply(reference.probes[:probe_count]), radius * transform.scale
    )
    backward = find_nearest_within(reference.tree, transform.invert(version.probes[:probe_count]), radius)
    return (distances / transform.scale, rows), backward


def _measure_gaps(
    reference: FrameSample, version: FrameSample, transform: _Transform, probe_count: int = _PROBE_COUNT
) -> np.ndarray:
    """The mean clipped distance of each direction of `_match_probes`."""
    return np.array([distances.mean() for distances, _ in _match_probes(reference, version, transform, probe_count)])


def _refine_transform(reference: FrameSample, version: FrameSample, transform: _Transform) -> _Transform:
    """Iterative closest points in both directions, over the scale and the offset."""
    for _ in range(_ITERATION_COUNT):
        forward, backward = _match_probes(reference, version, transform, _PROBE_COUNT // 4)
        forward_inliers, backward_inliers = (
            np.flatnonzero((rows >= 0) & (distances <= 3 * np.median(distances)))
            for distances, rows in (forward, backward)
        )
        source = np.concatenate(
            [reference.probes[forward_inliers], reference.tree.points[backward[1][backward_inliers]]]
        )
        target = np.concatenate([version.tree.points[forward[1][forward_inliers]], version.probes[backward_inliers]])
        if len(source) < 2 or not (source.var(axis=0).sum() and target.var(axis=0).sum()):
            break
        scale = float(np.sqrt(target.var(axis=0).sum() / source.var(axis=0).sum()))
        transform = _Transform(
            transform.axes, scale, target.mean(axis=0) - scale * transform.axes @ source.mean(axis=0)
        )
    return transform


def _are_disjoint(reference: FrameSample, version: FrameSample) -> bool:
    """Whether most points of each are far from the other. A crop lies on the whole, so it is far in one direction."""
    reference_box, version_box = reference.tree.boxes[0], version.tree.boxes[0]
    if np.abs(reference_box - version_box).max() < _MAX_BOX_SHIFT * np.ptp(reference_box, axis=0).max():
        return False  # whatever their densities
    return all(
        np.median(find_nearest_within(target.tree, source.probes[:_SCREENING_PROBE_COUNT], radius)[1]) < 0
        for source, target in ((reference, version), (version, reference))
        for radius in [_DISJOINT_GAP * min(reference.size, version.size)]
    )


def _describe_transform(transform: _Transform, reference: FrameSample, version: FrameSample) -> str:
    causes = []
    if abs(transform.scale - 1) > _MIN_DISPLACEMENT:
        causes.append(f"the scales differ (the version is about {transform.scale:.3g} times the reference's size)")
    else:  # the estimate's error, times the distance from the origin, would show as an offset
        centre = reference.probes.mean(axis=0)
        transform = _Transform(transform.axes, 1.0, transform.apply(centre) - transform.axes @ centre)
    if not (transform.axes == np.eye(3)).all():
        names = ", ".join("-" * int(row.sum() < 0) + "xyz"[np.abs(row).argmax()] for row in transform.axes)
        causes.append(f"the axes are flipped or swapped (the version's x, y, z are the reference's {names})")
    if not causes or np.linalg.norm(transform.offset) > 2 * _MIN_DISPLACEMENT * version.size:
        decimals = 2 - int(np.floor(np.log10(version.size)))
        offset = ", ".join(f"{round(value, decimals) + 0.0:.10g}" for value in transform.offset.tolist())
        causes.append(f"the version is offset by about ({offset})")
    return ", and ".join(causes)


def _compute_diagonal(box: np.ndarray) -> float:
    return float(np.linalg.norm(box[1] - box[0]))
