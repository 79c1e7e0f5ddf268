"""Telling the objects of a scene from each other, from its floor and backdrops, and from stray points."""

from itertools import combinations

import numpy as np
from scipy import ndimage

from pitqmm.render.sampling import SurfaceSample

_GRID_SIDE = 28  # cells; a gap of two of them separates objects
_MAX_STRAY_FRACTION, _MIN_OBJECT_FRACTION = 0.002, 0.02  # of the points, for one connected component
_MAX_OBJECT_COUNT = 12
_PLANE_POINT_COUNT, _PLANE_TRIAL_COUNT, _MAX_PLANE_COUNT = 1500, 96, 5
_PLANE_TOLERANCE = 0.006  # of the scene's diameter
_MIN_PLANE_FRACTION, _MIN_BACKDROP_FRACTION = 0.08, 0.35  # of the area: one plane's, and all the backdrops'

_LATTICE = np.indices((5, 5, 5)).reshape(3, -1).T[63:] - 2.0
_DIRECTIONS = _LATTICE / np.linalg.norm(_LATTICE, axis=1, keepdims=True)


def measure_diameter(xyz: np.ndarray) -> float:
    """The greatest distance between (n, 3) points, at most 4% short."""
    return float(np.ptp(_DIRECTIONS @ (xyz - xyz[0]).T, axis=1).max())


def remove_strays(xyz: np.ndarray) -> np.ndarray:
    """The indices of the points outside tiny connected components. A cloud that is all such components stays whole."""
    kept = np.arange(len(xyz))
    while True:
        labels = _label_components(xyz[kept])
        is_connected = np.bincount(labels)[labels] > max(_MAX_STRAY_FRACTION * len(kept), 1)
        if is_connected.all() or is_connected.mean() < 0.9:
            return kept
        extent, kept = np.ptp(xyz[kept], axis=0).max(), kept[is_connected]
        if np.ptp(xyz[kept], axis=0).max() >= 0.7 * extent:  # otherwise the grid was too coarse to see nearer strays
            return kept


def split_objects(xyz: np.ndarray) -> list[np.ndarray]:
    """The points of each separate object; all of them, unless splitting magnifies the objects."""
    labels = _label_components(xyz)
    counts = np.bincount(labels)
    object_labels = np.flatnonzero(counts >= max(_MIN_OBJECT_FRACTION * len(xyz), 16))
    if not 1 < len(object_labels) <= _MAX_OBJECT_COUNT or counts[object_labels].sum() < 0.9 * len(xyz):
        return [xyz]
    objects = [xyz[labels == label] for label in object_labels]
    diameters = [measure_diameter(points) for points in objects]
    if min(diameters) == 0 or max(diameters) > 0.75 * measure_diameter(xyz):
        return [xyz]
    return [points[remove_strays(points)] for points in objects]


def find_backdrops(sample: SurfaceSample) -> np.ndarray:
    """(k, 4) planes as `Camera.backdrops`, for up to three floors, turntables and walls.

    A backdrop is a large thin slab, with a solid object in front of it that leaves most of it uncovered.
    """
    centre, diameter = sample.xyz.mean(axis=0), measure_diameter(sample.xyz)
    if len(sample.xyz) < 200 or diameter == 0:
        return np.empty((0, 4))
    xyz, areas = (sample.xyz - centre) / diameter, sample.areas / sample.areas.sum()
    candidates = [plane for plane in _fit_planes(xyz, areas) if _is_slab(xyz, areas, plane)]
    best_planes, best_diameter = np.empty((0, 4)), np.inf
    for planes in (np.array(subset) for count in (1, 2, 3) for subset in combinations(candidates, count)):
        if (np.abs(np.triu(planes[:, :3] @ planes[:, :3].T, 1)) > 0.5).any():
            continue
        if (object_diameter := _measure_object_in_front(xyz, areas, planes)) < 0.9 * best_diameter:
            best_planes, best_diameter = planes, object_diameter
    return np.column_stack([best_planes[:, :3], best_planes[:, 3] * diameter - best_planes[:, :3] @ centre])


def _label_components(xyz: np.ndarray) -> np.ndarray:
    """(n,) the connected component of each point, on a grid whose cells grow where there are few points."""
    side, extent = int(np.clip(np.sqrt(len(xyz)) / 2.5, 2, _GRID_SIDE)), np.ptp(xyz, axis=0).max()
    cells = tuple(((xyz - xyz.min(axis=0)) * (side / extent if extent else 0)).astype(np.intp).T)
    is_occupied = np.zeros((side + 1,) * 3, np.bool_)
    is_occupied[cells] = True
    return ndimage.label(is_occupied, np.ones((3, 3, 3)))[0][cells]


def _fit_planes(xyz: np.ndarray, areas: np.ndarray) -> list[np.ndarray]:
    """The largest planes by RANSAC, each in both orientations and moved forward past its own roughness."""
    rng, planes = np.random.default_rng(0), []
    points = xyz[rng.choice(len(xyz), _PLANE_POINT_COUNT, p=areas)]
    for _ in range(_MAX_PLANE_COUNT):
        if len(points) < _MIN_PLANE_FRACTION * _PLANE_POINT_COUNT:
            break
        a, b, c = points[rng.integers(len(points), size=(3, _PLANE_TRIAL_COUNT))]
        normals = np.cross(b - a, c - a)
        limits = _PLANE_TOLERANCE * np.linalg.norm(normals, axis=1, keepdims=True)
        is_inlier = np.abs(normals @ points.T - (normals * a).sum(axis=1, keepdims=True)) < limits
        is_inlier = is_inlier[is_inlier.sum(axis=1).argmax()]
        if is_inlier.sum() < _MIN_PLANE_FRACTION * _PLANE_POINT_COUNT:
            break
        inliers = points[is_inlier]
        for _ in range(3):  # drops the foot of the object, which would tilt the plane
            centre, normal = inliers.mean(axis=0), np.linalg.eigh(np.cov(inliers.T)).eigenvectors[:, 0]
            residuals = np.abs((points - centre) @ normal)
            thickness = 6 * np.median(residuals[residuals < 3 * _PLANE_TOLERANCE]) + 1e-4
            inliers = points[residuals < thickness]
        if thickness < 2 * _PLANE_TOLERANCE:  # otherwise the plane only grazes a curved surface
            planes += [np.append(sign * normal, -sign * normal @ centre - thickness) for sign in (1, -1)]
        points = points[~is_inlier]
    return planes


def _is_slab(xyz: np.ndarray, areas: np.ndarray, plane: np.ndarray) -> bool:
    """Whether what lies behind the plane is thin, and largely in the plane, and what is in front of it is higher."""
    heights = xyz @ plane[:3] + plane[3]
    low, high = np.quantile(heights, [0.005, 0.998])
    is_behind = heights < 0
    face_area = areas[is_behind & (heights > -3 * _PLANE_TOLERANCE)].sum()
    return bool(-low < min(0.2, 0.5 * high) and face_area > 0.3 * areas[is_behind].sum())


def _measure_object_in_front(xyz: np.ndarray, areas: np.ndarray, planes: np.ndarray) -> float:
    """The diameter of what lies in front of `planes`, or infinity if they are no backdrops."""
    heights = xyz @ planes[:, :3].T + planes[:, 3]
    is_object = (heights > 0).all(axis=1)
    if is_object.sum() < 50 or areas[~is_object].sum() < _MIN_BACKDROP_FRACTION:
        return np.inf
    points = xyz[is_object][remove_strays(xyz[is_object])]
    objects = split_objects(points)
    for plane, plane_heights in zip(planes, heights.T, strict=True):
        if any((part @ plane[:3] + plane[3]).max() < 0.1 * measure_diameter(part) for part in objects):
            return np.inf
        slab, slab_areas = xyz[plane_heights <= 0], areas[plane_heights <= 0]
        is_covered = np.any([_is_in_footprint(slab, part, plane[:3]) for part in objects], axis=0)
        if slab_areas[is_covered].sum() > 0.5 * slab_areas.sum():
            return np.inf
    return measure_diameter(points)


def _is_in_footprint(xyz: np.ndarray, object_points: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """(n,) bool: inside an octagon around the object as seen along `normal`, with a margin of 5% of its diameter."""
    u, v = np.linalg.svd(normal[None])[2][1:]
    directions = np.array([u, v, (u + v) / np.sqrt(2), (u - v) / np.sqrt(2)])
    footprint, projected = directions @ object_points.T, xyz @ directions.T
    margin = 0.05 * np.ptp(footprint, axis=1).max()
    return ((projected > footprint.min(axis=1) - margin) & (projected < footprint.max(axis=1) + margin)).all(axis=1)
