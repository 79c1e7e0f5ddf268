"""The pictures of a comparison: the original, the version and its damage, from two sides and at the worst spot."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from pitqmm.common.heatmaps import heat_colours
from pitqmm.reference.distortion import CELL_SIZE
from pitqmm.reference.heat_map import sample_damage
from pitqmm.render.camera import Camera, View
from pitqmm.render.lighting import draw_view

_PICTURE_SIZE, _ZOOM = 640, 4
_SPOT_SIGMA = 2.5  # cells
_MIN_SPOT_DAMAGE = 0.05


class PictureSet(NamedTuple):
    caption: str
    original: Image.Image
    version: Image.Image
    heat: Image.Image


class Shot(NamedTuple):
    """A picture's `camera`, which is a zoom of the `map_camera` whose cells have the `damage`."""

    caption: str
    camera: Camera
    map_camera: Camera
    damage: np.ndarray


def plan_shots(cameras: Sequence[Camera], damages: Sequence[np.ndarray], coverages: Sequence[np.ndarray]) -> list[Shot]:
    """The first camera, the one that shows the worst spot or else the second, and a close-up of that spot."""
    worst, x, y, spot_damage = _find_worst_spot(damages, coverages)
    close_up = cameras[worst].zoom_to(x, y, max(cameras[worst].shape) / _ZOOM, _PICTURE_SIZE)
    return [
        Shot("First view", _crop_to_square(cameras[0]), cameras[0], damages[0]),
        Shot("Second view", _crop_to_square(cameras[worst or 1]), cameras[worst or 1], damages[worst or 1]),
        Shot(
            "The worst spot" if spot_damage >= _MIN_SPOT_DAMAGE else "Close-up",
            close_up,
            cameras[worst],
            damages[worst],
        ),
    ]


def draw_picture_set(shot: Shot, original: View, version: View, relief: float) -> PictureSet:
    heat = _draw_heat(original, version, shot.map_camera, shot.damage)
    return PictureSet(shot.caption, draw_view(original, relief), draw_view(version, relief), heat)


def _crop_to_square(camera: Camera) -> Camera:
    return camera.zoom_to(camera.shape[1] / 2, camera.shape[0] / 2, max(camera.shape), _PICTURE_SIZE)


def _find_worst_spot(damages: Sequence[np.ndarray], coverages: Sequence[np.ndarray]) -> tuple[int, float, float, float]:
    """The view's index, the spot's x and y in pixels, and its mean damage. Ties go to the middle of the first view."""
    spots = []
    for index, (damage, coverage) in enumerate(zip(damages, coverages, strict=True)):
        means = gaussian_filter(damage * coverage, _SPOT_SIGMA)
        priorities = means + 0.01 * gaussian_filter(coverage, 3 * _SPOT_SIGMA) + 0.01 * (index == 0)
        row, column = divmod(int(priorities.argmax()), damage.shape[1])
        x, y = (column + 0.5) * CELL_SIZE, (row + 0.5) * CELL_SIZE
        spots.append((priorities[row, column], (index, x, y, float(means[row, column]))))
    return max(spots)[1]


def _draw_heat(original: View, version: View, map_camera: Camera, damage: np.ndarray) -> Image.Image:
    """What only the original covers is drawn too, so that holes and missing parts have a colour."""
    rows, columns = np.indices(version.camera.shape) + 0.5
    scale = version.camera.pixel_size / map_camera.pixel_size
    x = (columns - version.camera.origin[0]) * scale + map_camera.origin[0]
    y = (rows - version.camera.origin[1]) * scale + map_camera.origin[1]
    union = version._replace(
        normal=np.where((version.coverage > 0)[..., None], version.normal, original.normal),
        coverage=np.maximum(original.coverage, version.coverage),
    )
    colours = heat_colours(sample_damage(damage, x, y).ravel()).reshape(version.colour.shape)
    return draw_view(union, 0.5, colours)
