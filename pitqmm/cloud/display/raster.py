"""Which point each pixel shows, with the gaps between the points closed.

Each point is drawn into one pixel of a depth buffer. A morphological closing of that buffer then gives the front
surface: it bridges gaps up to a chosen width, and moves neither the outline nor the rim of a larger hole. Each pixel
takes the point nearest to its place on that surface, so none of the far side shows through. Only the first step
depends on the number of points.
"""

from typing import NamedTuple

import numba
import numpy as np
from scipy import ndimage

# In a squared distance. The first is small, so that a slanted surface does not lose its own points.
_DEPTH_WEIGHT, _BURIED_WEIGHT = 0.1, 8.0


class Camera(NamedTuple):
    """An orthographic camera with a square picture."""

    axes: np.ndarray
    """(3, 3): the picture's right, its up, and the direction towards the camera."""
    centre: np.ndarray
    """(3,) the place in the middle of the picture."""
    width: float
    """Of the picture, in the unit of the points."""

    def matrix(self, size: int) -> np.ndarray:
        """(3, 4) float32, from a place to its column, row and height towards the camera, all in pixels."""
        turn = self.axes * np.array([[1], [-1], [1]]) * size / self.width
        return np.column_stack([turn, np.array([size / 2, size / 2, 0]) - turn @ self.centre]).astype(np.float32)

    def project(self, xyz: np.ndarray, size: int) -> np.ndarray:
        """(n, 3) columns, rows and heights."""
        matrix = self.matrix(size)
        return xyz @ matrix[:, :3].T + matrix[:, 3]


class Radii(NamedTuple):
    """In the unit of the points."""

    usual_gap: float
    """Of the largest gap that the usual density leaves."""
    widest_gap: float
    """Of the largest that is closed."""
    dot: float
    """Of a lone point."""


class Raster(NamedTuple):
    """Lengths are in pixels."""

    point: np.ndarray
    """(size, size) int32: the index of the point shown, or -1 on the ground."""
    position: np.ndarray
    """(size, size, 3) float32: that point's column, row and height."""
    offset: np.ndarray
    """(size, size) float32: how far from the pixel's centre it lies in the picture."""


def rasterise(xyz: np.ndarray, camera: Camera, size: int, radii: Radii) -> Raster:
    point, position = _nearest_to_camera(xyz, camera.matrix(size), size)
    height, scale = position[..., 2], size / camera.width
    reach = int(np.clip(np.ceil(radii.widest_gap * scale), 1, size // 8))
    dot = min(int(radii.dot * scale), reach)
    grown = ndimage.maximum_filter(height, 2 * reach + 1)
    front = ndimage.minimum_filter(grown, 2 * (reach - dot) + 1)
    closed = ndimage.minimum_filter(front, 2 * dot + 1) if dot else front
    # A closing touches each point of a plane, to within a pixel's slope. Points below it are an inner wall's.
    with np.errstate(invalid="ignore"):
        buried = np.maximum(closed - height - (grown - closed) / reach, 0)
    return Raster(*_nearest_to_surface(point, position, front, buried, reach, radii.usual_gap * scale))


def front_heights(xyz: np.ndarray, camera: Camera, size: int) -> np.ndarray:
    """(size, size) float32: the height of each pixel's front-most point, or minus infinity."""
    return _nearest_to_camera(xyz, camera.matrix(size), size)[1][..., 2]


@numba.njit(cache=True, nogil=True)
def _nearest_to_camera(xyz: np.ndarray, matrix: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    point, position = np.full((size, size), -1, np.int32), np.full((size, size, 3), -np.inf, np.float32)
    (ax, ay, az, a), (bx, by, bz, b), (cx, cy, cz, c) = matrix[0], matrix[1], matrix[2]
    for i in range(len(xyz)):
        x, y, z = xyz[i, 0], xyz[i, 1], xyz[i, 2]
        across, down = ax * x + ay * y + az * z + a, bx * x + by * y + bz * z + b
        if 0 <= across < size and 0 <= down < size:
            row, column, height = np.uint32(down), np.uint32(across), cx * x + cy * y + cz * z + c
            if height > position[row, column, 2]:
                point[row, column] = i
                position[row, column, 0], position[row, column, 1], position[row, column, 2] = across, down, height
    return point, position


@numba.njit(cache=True, nogil=True)
def _nearest_to_surface(
    point: np.ndarray, position: np.ndarray, front: np.ndarray, buried: np.ndarray, reach: int, gap: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Search in growing square rings, until no farther ring can hold a nearer point.

    Depth adds to a point's distance. For the floor of a crease it adds `gap` at most, or the crease would be a hole.
    """
    size = len(point)
    shown, placed = np.full((size, size), -1, np.int32), np.zeros((size, size, 3), np.float32)
    offset = np.zeros((size, size), np.float32)
    for row in range(size):
        for column in range(size):
            if front[row, column] == -np.inf:
                continue
            least, best_row, best_column = np.inf, row, column
            for ring in range(reach + 1):
                if least <= ring * ring:
                    break
                for r in range(max(row - ring, 0), min(row + ring + 1, size)):
                    c, step = column - ring, 1 if abs(r - row) == ring else 2 * ring
                    while c <= column + ring:
                        if 0 <= c < size and point[r, c] >= 0:
                            flat = (position[r, c, 0] - column - 0.5) ** 2 + (position[r, c, 1] - row - 0.5) ** 2
                            depth = abs(position[r, c, 2] - front[row, column])
                            penalty = _DEPTH_WEIGHT * depth**2 + _BURIED_WEIGHT * buried[r, c] ** 2
                            distance = flat + (min(penalty, gap**2) if depth < 3 * reach else penalty)
                            if distance < least:
                                least, best_row, best_column, offset[row, column] = distance, r, c, np.sqrt(flat)
                        c += step
            shown[row, column] = point[best_row, best_column]
            for axis in range(3):
                placed[row, column, axis] = position[best_row, best_column, axis]
    return shown, placed, offset
