"""The six pictures of a file in the report: two views and a close-up, each lit and as a heat map."""

from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from pitqmm.cloud.display.raster import Camera
from pitqmm.cloud.display.scene import Scene, View
from pitqmm.cloud.display.tour import plan_tour
from pitqmm.cloud.display.upright import Pose, guess_pose
from pitqmm.common.heatmaps import heat_colours
from pitqmm.scoring.results import HeatMap

_SIZE = 448
_CLAY = (178, 171, 160)
_SLIGHT = 0.15  # damage; a clean cloud stays under it
_EDGES = [(a, b) for a, b in combinations(range(8), 2) if (a ^ b).bit_count() == 1]


class Pair(NamedTuple):
    caption: str
    lit: Image.Image
    heat: Image.Image


def draw_pictures(
    heat_map: HeatMap, suffix: str = "", is_mesh: bool = False, box: ArrayLike | None = None
) -> list[Pair]:
    """`suffix` is the file's. `box` is a least and a greatest corner to outline, in the file's coordinates."""
    cloud, scene = heat_map.cloud, Scene(heat_map.cloud, is_mesh)
    pose = guess_pose(scene, suffix)
    tour = plan_tour(scene, pose, heat_map.damage)
    captions = [_caption(camera, pose) for camera in tour.overviews]
    captions.append("The worst spot" if tour.damage >= _SLIGHT else "Close-up")
    colours = None if cloud.rgb is None or (cloud.rgb[scene.sample] == cloud.rgb[0]).all() else cloud.rgb
    views = (scene.view(camera, _SIZE) for camera in (*tour.overviews, tour.close_up))
    pairs = [
        Pair(caption, _lit(view, colours), _heat(view, heat_map.damage))
        for caption, view in zip(captions, views, strict=True)
    ]
    _mark_close_up(pairs[tour.showing].heat, tour.overviews[tour.showing], tour.close_up)
    if box is not None:
        centre, size = scene.frame
        corners = (np.array(list(product(*np.transpose(box)))) - centre) / size
        for pair, camera in zip(pairs, tour.overviews, strict=False):
            _mark_box(pair.lit, camera, corners)
    return pairs


def _lit(view: View, colours: np.ndarray | None) -> Image.Image:
    """Captured colours hold their own light and shade, so they get less of ours than clay does."""
    if colours is None:
        return view.picture(np.full((_SIZE, _SIZE, 3), _CLAY, np.uint8), relief=1.0)
    return view.picture(view.at_pixels(colours), relief=0.6)


def _heat(view: View, damage: np.ndarray) -> Image.Image:
    palette = heat_colours(np.linspace(0, 1, 256))
    steps = (view.at_pixels(damage).clip(0, 1) * 255 + 0.5).astype(np.uint8)
    return view.picture(palette.take(steps, axis=0), relief=0.4)


def _caption(camera: Camera, pose: Pose) -> str:
    right, _, towards = camera.axes
    if pose.one_sided:
        return "From the sensor" if towards @ pose.front > 0.99 else "From beside the sensor"
    rise = towards @ pose.up
    height = " and above" if rise > 0.5 else " and below" if rise < -0.5 else ""
    return f"From {_axis_name(np.cross(right, pose.up))}{height}, with {_axis_name(pose.up)} up"


def _axis_name(direction: np.ndarray) -> str:
    axis = int(np.abs(direction).argmax())
    return ("+" if direction[axis] > 0 else "\N{MINUS SIGN}") + "XYZ"[axis]


def _mark_close_up(picture: Image.Image, camera: Camera, close_up: Camera) -> None:
    x, y, _ = camera.project(close_up.centre, _SIZE).tolist()
    draw, radius = ImageDraw.Draw(picture), _SIZE * close_up.width / camera.width / 2
    for colour, margin, width in (("black", 1, 6), ("white", 0, 4)):
        reach = radius + margin
        draw.rectangle((x - reach, y - reach, x + reach, y + reach), outline=colour, width=width)


def _mark_box(picture: Image.Image, camera: Camera, corners: np.ndarray) -> None:
    """A stray may stretch the box far beyond the picture, so it is cut to twice the cloud's size."""
    draw, places = ImageDraw.Draw(picture), camera.project(corners.clip(-1, 1), _SIZE)[:, :2].tolist()
    for a, b in _EDGES:
        draw.line([*places[a], *places[b]], fill="#ff3fb4", width=2)
