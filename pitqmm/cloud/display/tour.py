"""Where to stand: two views of the whole, and a close-up of the worst spot that can be seen from outside."""

from typing import NamedTuple

import numpy as np

from pitqmm.cloud.display.raster import Camera, front_heights
from pitqmm.cloud.display.scene import Scene
from pitqmm.cloud.display.upright import Pose
from pitqmm.cloud.spatial import Grid

_ZOOM = 4
_FEWEST_ACROSS = 40  # points in a row of the close-up
_SPOT_POINTS = 48  # of the scene's sample
_TURN = 25  # degrees; a box then shows two sides


class Tour(NamedTuple):
    overviews: tuple[Camera, Camera]
    close_up: Camera
    showing: int
    """Which overview shows the close-up's place."""
    damage: float
    """The mean at that place."""


def plan_tour(scene: Scene, pose: Pose, damage: np.ndarray) -> Tour:
    """The second overview is from behind, unless the worst spot needs another. `damage` is (n,) from 0 to 1."""
    points = scene.xyz[scene.sample]
    cameras = [scene.fit(pose.axes(*angles)) for angles in _stations(points, pose)]
    probes = len(scene.probes)
    spots = Grid(points).nearest(points[:probes], min(_SPOT_POINTS, len(points) // 50 + 1))
    means = damage[scene.sample][spots].mean(axis=1)
    seen = np.array([_is_seen(points, camera, scene.sample_spacing)[spots].mean(axis=1) for camera in cameras])
    facing = np.abs(np.array([camera.axes[2] for camera in cameras]) @ scene.probe_normals.T)
    clarity = seen * (0.3 + 0.7 * facing)
    # Of spots that are about as bad, one that faces a camera is taken, if possible in the middle of the first view.
    central = 1 - np.linalg.norm(cameras[0].project(points[:probes], 1)[:, :2] - 0.5, axis=1)
    preference = 0.04 * clarity[0] * central + 0.02 * clarity.max(axis=0)
    spot = int(np.argmax(means * np.minimum(4 * seen.max(axis=0), 1) + preference))
    showing = int(clarity[:2, spot].argmax())
    best = int(np.argmax(clarity[:, spot] + 0.15 * (np.arange(len(cameras)) == showing)))
    second = 1
    if clarity[showing, spot] < 0.5 * clarity[best, spot]:
        showing, second = 1, best
    whole = cameras[showing and second].width
    width = min(max(whole / _ZOOM, _FEWEST_ACROSS * scene.spacing), whole / 1.5)
    close_up = Camera(cameras[best].axes, points[spot], width)
    return Tour((cameras[0], cameras[second]), close_up, showing, float(means[spot]))


def _stations(points: np.ndarray, pose: Pose) -> list[tuple[int, int]]:
    """Azimuths and elevations in degrees. The first two are the usual overviews."""
    if pose.one_sided:
        return [(0, 0), (30, 20)]
    width, height, depth = (points @ pose.axes(0, 0).T).std(axis=0)
    azimuth = 90 - _TURN if depth > 1.5 * width else _TURN
    elevation = 45 if height < 0.4 * min(width, depth) else 15
    around = [(azimuth + turn, elevation) for turn in (0, 180, -60, 60, -120, 120)]
    return around + [(azimuth + turn, tilt) for turn in (0, 180) for tilt in (60, -55)]


def _is_seen(points: np.ndarray, camera: Camera, spacing: float) -> np.ndarray:
    """(n,) bool, from a depth buffer so coarse that the points close it."""
    size = int(np.clip(camera.width / max(2.7 * spacing, 1e-3), 4, 48))
    places = camera.project(points, size)
    columns, rows = np.clip(places[:, :2], 0, size - 1).astype(np.intp).T
    return places[:, 2] >= front_heights(points, camera, size)[rows, columns] - 1.5
