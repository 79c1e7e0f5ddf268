"""Rasterising triangles into lists of fragments, and interpolating the corners' values at them."""

from collections.abc import Iterator
from typing import NamedTuple

import numba
import numpy as np

from pitqmm.render.camera import Camera

DEPTH_TOLERANCE = 0.004
"""In pixels. Fragments nearer to each other than this are coplanar."""
_BATCH_SIZE = 1 << 15  # small enough for the shader's temporaries to stay in cache
_EDGE_OFFSET = (1.3e-5, 3.7e-5)  # pixels; keeps regular edges off the pixel centres, which would blend twice


class Fragments(NamedTuple):
    """Points on the faces of one part.

    Attributes:
        faces: (k,) int32.
        weights: (k, 2) float32, the barycentric weights of each face's second and third corner.
        pixels: (k,) int32, flat indices into the image.
        depths: (k,) float32.
    """

    faces: np.ndarray
    weights: np.ndarray
    pixels: np.ndarray
    depths: np.ndarray

    @classmethod
    def allocate_batch(cls, pixel_count: int) -> "Fragments":
        """Room for a batch, and for the one face of up to `pixel_count` fragments that completes it."""
        size = _BATCH_SIZE + pixel_count
        return cls(
            np.empty(size, np.int32),
            np.empty((size, 2), np.float32),
            np.empty(size, np.int32),
            np.empty(size, np.float32),
        )

    def select_rows(self, rows: np.ndarray) -> "Fragments":
        return Fragments(*(array.take(rows, axis=0) for array in self))

    def interpolate_values(self, corner_values: np.ndarray) -> np.ndarray:
        """(k, channels) float32 from (m, 3, channels) contiguous float32."""
        return _interpolate_values(corner_values, self.faces, self.weights)


def rasterise_faces(
    corners: np.ndarray, camera: Camera, depth: np.ndarray, is_opaque: bool, cull_back_faces: bool, buffers: Fragments
) -> Iterator[Fragments]:
    """The fragments of (m, 3, 3) projected triangles that are not behind `depth`, in batches that overwrite `buffers`.

    Opaque triangles first update `depth`, so that their hidden fragments are never shaded.
    """
    sphere = (*camera.origin, camera.bounds.radius / camera.pixel_size)
    if is_opaque:
        _rasterise(corners, 0, sphere, cull_back_faces, depth, True, *buffers)
    next_face = 0
    while next_face < len(corners):
        next_face, count = _rasterise(corners, next_face, sphere, cull_back_faces, depth, False, *buffers)
        if count:
            yield Fragments(*(buffer[:count] for buffer in buffers))


@numba.njit(inline="always")
def _clip_span(low: float, high: float, value: float, slope: float) -> tuple[float, float]:
    """The part of the interval of x in which `value + slope * x` is not negative."""
    value += 1e-9  # a pixel centre on a shared edge belongs to both faces, and never to neither
    if slope > 0:
        return max(low, -value / slope), high
    if slope < 0:
        return low, min(high, -value / slope)
    return (low, high) if value >= 0 else (1.0, 0.0)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _rasterise(
    corners: np.ndarray,
    first_face: int,
    sphere: tuple[float, float, float],
    cull_back_faces: bool,
    depth: np.ndarray,
    is_depth_pass: bool,
    faces: np.ndarray,
    weights: np.ndarray,
    pixels: np.ndarray,
    depths: np.ndarray,
) -> tuple[int, int]:
    """Update `depth`, or append fragments until a batch is full. Returns the next face and the fragment count."""
    (height, width), count = depth.shape, 0
    for face in range(first_face, len(corners)):
        if count >= _BATCH_SIZE:
            return face, count
        ax, ay, az = corners[face, 0, 0], corners[face, 0, 1], corners[face, 0, 2]
        bx, by, bz = corners[face, 1, 0] - ax, corners[face, 1, 1] - ay, corners[face, 1, 2] - az
        cx, cy, cz = corners[face, 2, 0] - ax, corners[face, 2, 1] - ay, corners[face, 2, 2] - az
        ax, ay = ax + _EDGE_OFFSET[0], ay + _EDGE_OFFSET[1]
        area = bx * cy - by * cx  # negative for a front face, since y points down
        if not (1e-12 < abs(area) < 1e30 and abs(az + bz + cz) < 1e30) or (cull_back_faces and area > 0):
            continue
        top, bottom = max(ay + min(0.0, by, cy), 0.0), min(ay + max(0.0, by, cy), float(height))
        left, right = max(ax + min(0.0, bx, cx), 0.0), min(ax + max(0.0, bx, cx), float(width))
        if top > bottom or left > right:
            continue
        b_slope, c_slope = cy / area, -by / area
        for row in range(int(np.ceil(top - 0.5)), int(np.floor(bottom - 0.5)) + 1):
            b_start, c_start = (ay - row - 0.5) * cx / area - ax * b_slope, (row + 0.5 - ay) * bx / area - ax * c_slope
            low, high = _clip_span(left, right, b_start, b_slope)
            low, high = _clip_span(low, high, c_start, c_slope)
            low, high = _clip_span(low, high, 1 - b_start - c_start, -b_slope - c_slope)
            if low > high:
                continue
            squared_reach = sphere[2] ** 2 - (row + 0.5 - sphere[1]) ** 2
            for column in range(int(np.ceil(low - 0.5)), int(np.floor(high - 0.5)) + 1):
                b, c = b_start + b_slope * (column + 0.5), c_start + c_slope * (column + 0.5)
                z = az + b * bz + c * cz
                if z > depth[row, column] + DEPTH_TOLERANCE or z * z + (column + 0.5 - sphere[0]) ** 2 > squared_reach:
                    continue
                if is_depth_pass:
                    depth[row, column] = min(depth[row, column], z)
                else:
                    faces[count], pixels[count], depths[count] = face, row * width + column, z
                    weights[count, 0], weights[count, 1] = b, c
                    count += 1
    return len(corners), count


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _interpolate_values(corner_values: np.ndarray, faces: np.ndarray, weights: np.ndarray) -> np.ndarray:
    values = np.empty((len(faces), corner_values.shape[2]), np.float32)
    for fragment in range(len(faces)):
        face, b, c = np.uint32(faces[fragment]), weights[fragment, 0], weights[fragment, 1]
        for channel in range(corner_values.shape[2]):
            first = corner_values[face, 0, channel]
            values[fragment, channel] = (
                first + b * (corner_values[face, 1, channel] - first) + c * (corner_values[face, 2, channel] - first)
            )
    return values
