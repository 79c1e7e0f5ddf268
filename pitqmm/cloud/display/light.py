"""Lighting a raster: a lamp above the viewer's left shoulder, and shade in hollows and behind edges."""

import numba
import numpy as np
from scipy import ndimage

from pitqmm.cloud.display.raster import Raster

GROUND = (226, 227, 229)
_LAMP = (-0.42, 0.56, 0.714)  # right, up, and towards the camera


def fitted_normals(raster: Raster, spacing: float) -> np.ndarray:
    """(size, size, 3) float32 in the camera's axes, from planes through the points within about two `spacing` pixels.

    A plane through the points' exact places is not roughened by uneven sampling, as differences of depths are.
    """
    return _fitted_normals(raster.point, raster.position, max(1, round(spacing)))


def lighting(raster: Raster, normals: np.ndarray, spacing: float) -> np.ndarray:
    """(size, size) float32, from 0 in the dark to 1 facing the lamp. `normals` may point either way."""
    facing = (normals @ np.array(_LAMP, np.float32)) * np.sign(normals[..., 2])
    direct = 0.2 + 0.6 * np.maximum(facing, 0) + 0.28 * np.abs(normals[..., 2])
    return direct * _openness(raster, spacing)


def paint(raster: Raster, colours: np.ndarray, light: np.ndarray, relief: float, solid: float) -> np.ndarray:
    """(size, size, 3) uint8 from each pixel's colour. `relief`, from 0 to 1, is how much the light counts.

    Farther than `solid` pixels from its point the surface is only a veil, so that sparseness shows.
    """
    return _paint(raster.point, raster.offset, colours, light, relief, solid)


def _openness(raster: Raster, spacing: float) -> np.ndarray:
    """Less than 1 where the surface lies behind its surroundings, which makes the inside of a hole dark."""
    covered, size = (raster.point >= 0).astype(np.float32), len(raster.point)
    height, openness = raster.position[..., 2] * covered, np.ones_like(covered)
    for share, strength in ((1 / 64, 0.3), (1 / 8, 0.45)):
        window = int(max(share * size, 8 * spacing)) | 1  # a smaller one would outline each point of a slope
        around = ndimage.uniform_filter(height, window) / np.maximum(ndimage.uniform_filter(covered, window), 1e-4)
        openness *= 1 - strength * np.clip((around - height) / window, 0, 1)
    return openness


@numba.njit(cache=True, nogil=True, fastmath=True)
def _fitted_normals(point: np.ndarray, position: np.ndarray, stride: int) -> np.ndarray:
    size, f32 = len(point), np.float32
    normals, limit, ridge = np.zeros((size, size, 3), f32), f32((8 * stride) ** 2), f32(0.02 * stride**2)
    for row in range(size):
        for column in range(size):
            if point[row, column] < 0:
                continue
            x0, y0, z0 = position[row, column, 0], position[row, column, 1], position[row, column, 2]
            n = sx = sy = sz = xx = xy = yy = xz = yz = f32(0)
            for down in range(-2, 3):
                for across in range(-2, 3):
                    r, c = row + down * stride, column + across * stride
                    if 0 <= r < size and 0 <= c < size and point[r, c] >= 0:
                        x, y, z = position[r, c, 0] - x0, position[r, c, 1] - y0, position[r, c, 2] - z0
                        w = max(f32(1) - z * z / limit, f32(0)) / f32(1 + down * down + across * across)
                        n, sx, sy, sz = n + w, sx + w * x, sy + w * y, sz + w * z
                        xx, xy, yy = xx + w * x * x, xy + w * x * y, yy + w * y * y
                        xz, yz = xz + w * x * z, yz + w * y * z
            xx, xy, yy = xx - sx * sx / n + ridge, xy - sx * sy / n, yy - sy * sy / n + ridge
            xz, yz = xz - sx * sz / n, yz - sy * sz / n
            right, up, towards = xy * yz - yy * xz, xx * yz - xy * xz, max(xx * yy - xy * xy, ridge * ridge)
            length = np.sqrt(right * right + up * up + towards * towards)
            normals[row, column, 0], normals[row, column, 1] = right / length, up / length
            normals[row, column, 2] = towards / length
    return normals


@numba.njit(cache=True, nogil=True)
def _paint(
    point: np.ndarray, offset: np.ndarray, colours: np.ndarray, light: np.ndarray, relief: float, solid: float
) -> np.ndarray:
    picture = np.empty(colours.shape, np.uint8)
    for row in range(len(point)):
        for column in range(len(point)):
            opacity = min(max(solid + 0.5 - offset[row, column], 0.2), 1.0) if point[row, column] >= 0 else 0.0
            gain = 1 + relief * (light[row, column] / 0.9 - 1)
            sheen = 16 * light[row, column] ** 4  # shows the shape of black things
            for channel in range(3):
                lit = min(colours[row, column, channel] * gain + sheen, 255.0)
                picture[row, column, channel] = opacity * lit + (1 - opacity) * GROUND[channel] + 0.5
    return picture
