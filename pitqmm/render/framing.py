"""Choosing the cameras for an asset."""

from dataclasses import replace

import numpy as np

from pitqmm.cloud.display.scene import Scene
from pitqmm.cloud.display.upright import Pose, guess_pose
from pitqmm.common.errors import PitqmmError
from pitqmm.io.cloud import Cloud
from pitqmm.io.read import Asset
from pitqmm.render.camera import SIZE_MULTIPLE, Camera, Sphere
from pitqmm.render.sampling import SurfaceSample, sample_visible_surface
from pitqmm.render.segmentation import find_backdrops, measure_diameter, remove_strays, split_objects
from pitqmm.render.settings import RenderSettings

_STATIONS = ((25, 1), (205, -1), (145, 1), (85, -1), (265, 1), (325, -1))
"""The azimuth in degrees and the sign of the elevation. Any first three see most of an object."""
_MARGIN = 0.03  # of the diameter, on each side of an image
_MIN_BACKDROP_SINE = 0.3  # of the angle at which a backdrop is seen


def frame_asset(asset: Asset, settings: RenderSettings | None = None) -> list[Camera]:
    """Six cameras around each object, or three where there are over two objects; the first looks at the front.

    Floors, backdrops, strays and invisible surfaces do not set an object's frame. Where the objects leave out more
    than strays, two more cameras show the whole scene.
    """
    settings, sample = settings or RenderSettings(), sample_visible_surface(asset)
    kept = remove_strays(sample.xyz)
    scene, strays = sample.xyz[kept], np.delete(sample.xyz, kept, axis=0)
    if measure_diameter(scene) == 0:
        raise PitqmmError("it has no extent: nearly all of its points have the same coordinates")
    backdrops, pose = find_backdrops(SurfaceSample(scene, sample.areas[kept])), guess_pose(Scene(Cloud(scene)))
    foreground = scene[(scene @ backdrops[:, :3].T + backdrops[:, 3] > 0).all(axis=1)]
    objects = split_objects(foreground[remove_strays(foreground)] if len(backdrops) else scene)
    axes = [_orient_camera(pose, azimuth, sign * settings.elevation, backdrops) for azimuth, sign in _STATIONS]
    object_axes = axes if len(objects) <= 2 else axes[:3]
    has_remainder = sum(map(len, objects)) < 0.995 * len(scene)
    weight = (1 - settings.scene_weight * has_remainder) / (len(objects) * len(object_axes))
    cameras = [
        replace(camera, weight=weight, backdrops=backdrops)
        for points in sorted(objects, key=len, reverse=True)
        for camera in _fit_cameras(points, strays, object_axes, settings.resolution)
    ]
    if has_remainder:
        scene_cameras = _fit_cameras(scene, strays, axes[:2], settings.resolution)
        cameras += [replace(camera, weight=settings.scene_weight / 2) for camera in scene_cameras]
    return cameras


def _fit_cameras(xyz: np.ndarray, strays: np.ndarray, orientations: list[np.ndarray], resolution: int) -> list[Camera]:
    """A camera for each of the (3, 3) `orientations`, in which the diameter of (n, 3) `xyz` spans `resolution` pixels.

    Nearby `strays` may be small parts, so they widen the images, but they do not change the scale.
    """
    centre, diameter = (xyz.min(axis=0) + xyz.max(axis=0)) / 2, measure_diameter(xyz)
    bounds = Sphere(tuple(centre.tolist()), 1.25 * float(np.linalg.norm(xyz - centre, axis=1).max()))
    xyz, cameras = np.concatenate([xyz, strays[np.linalg.norm(strays - centre, axis=1) < bounds.radius]]), []
    for axes in orientations:
        camera = Camera(axes, bounds, (0.0, 0.0), diameter / resolution, (0, 0))
        projected = np.ascontiguousarray(camera.project_points(xyz)[:, :2].T)
        low, high = projected.min(axis=1), projected.max(axis=1)
        size = np.ceil((high - low + 2 * _MARGIN * resolution) / SIZE_MULTIPLE).astype(int) * SIZE_MULTIPLE
        origin = (size - low - high) / 2
        cameras.append(replace(camera, origin=tuple(origin.tolist()), shape=tuple(size[::-1].tolist())))
    return cameras


def _orient_camera(pose: Pose, azimuth: float, elevation: float, backdrops: np.ndarray) -> np.ndarray:
    """`Camera.axes`. A viewpoint behind a backdrop is mirrored to its front, and a floor sets the up direction."""
    towards, up = pose.axes(azimuth, elevation)[2], pose.up
    for normal in backdrops[:, :3]:
        towards = towards + (max(abs(towards @ normal), _MIN_BACKDROP_SINE) - towards @ normal) * normal
    towards = towards / np.linalg.norm(towards)
    if len(backdrops) == 1 and abs(backdrops[0, :3] @ towards) < 0.95 and abs(backdrops[0, :3] @ up) > 0.3:
        up = backdrops[0, :3]
    right = np.cross(up if abs(up @ towards) < 0.99 else pose.front, towards)
    right /= np.linalg.norm(right)
    return np.array([right, np.cross(towards, right), towards])
