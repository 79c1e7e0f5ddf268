"""Trilinear texture filtering."""

import numba
import numpy as np
from PIL import Image

from pitqmm.io.part import Sampler, Wrap
from pitqmm.render.fragments import Fragments

_REPEAT, _CLAMP = int(Wrap.REPEAT), int(Wrap.CLAMP)
_MAX_ANISOTROPY = 4


class Mipmap:
    """A (height, width, 1 or 3) uint8 texture, whose smaller levels are built on first use."""

    def __init__(self, pixels: np.ndarray) -> None:
        self._levels = [np.ascontiguousarray(pixels)]
        self._last_level = int(np.log2(max(pixels.shape[:2])))

    def sample_texels(
        self, uv: np.ndarray, sampler: Sampler, fragments: Fragments, projected: np.ndarray | None
    ) -> np.ndarray:
        """(k, channels) float32 from 0 to 255.

        Args:
            uv: (m, 3, 2) contiguous float32, for the corners of the faces.
            projected: (m, 3, 3) corners in pixels, which select the level; None for the full resolution.
        """
        height, width, channel_count = self._levels[0].shape
        levels = np.zeros(len(fragments.faces), np.float32)
        if projected is not None:
            _select_levels(uv, projected, fragments.faces, width, height, self._last_level, levels)
        values = np.zeros((len(levels), channel_count), np.float32)
        wraps = (int(sampler.across), int(sampler.down))
        for level in range(int(levels.min(initial=self._last_level)), int(np.ceil(levels.max(initial=0))) + 1):
            is_nearest = bool(sampler.nearest) and level == 0
            _add_level(self._get_level(level), level, levels, uv, *fragments[:2], wraps, is_nearest, values)
        return values

    def _get_level(self, level: int) -> np.ndarray:
        while len(self._levels) <= level:
            pixels = self._levels[-1]
            image = Image.fromarray(pixels if pixels.shape[2] > 1 else pixels[..., 0])
            size = (max(image.width // 2, 1), max(image.height // 2, 1))
            is_even = image.width % 2 == image.height % 2 == 0
            halved = image.reduce(2) if is_even else image.resize(size, Image.Resampling.BILINEAR)
            self._levels.append(np.atleast_3d(np.array(halved)))
        return self._levels[level]


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _select_levels(
    uv: np.ndarray, corners: np.ndarray, faces: np.ndarray, width: int, height: int, last_level: int, levels: np.ndarray
) -> None:
    """Fill `levels` with the base-2 logarithm of a pixel's size in texels, which is constant over a face."""
    for fragment, face in enumerate(faces):
        if fragment and face == faces[fragment - 1]:
            levels[fragment] = levels[fragment - 1]
            continue
        bx, by = corners[face, 1, 0] - corners[face, 0, 0], corners[face, 1, 1] - corners[face, 0, 1]
        cx, cy = corners[face, 2, 0] - corners[face, 0, 0], corners[face, 2, 1] - corners[face, 0, 1]
        bu, bv = (uv[face, 1, 0] - uv[face, 0, 0]) * width, (uv[face, 1, 1] - uv[face, 0, 1]) * height
        cu, cv = (uv[face, 2, 0] - uv[face, 0, 0]) * width, (uv[face, 2, 1] - uv[face, 0, 1]) * height
        area = bx * cy - by * cx
        squared_norm = (bu * cy - cu * by) ** 2 + (cu * bx - bu * cx) ** 2
        squared_norm += (bv * cy - cv * by) ** 2 + (cv * bx - bv * cx) ** 2
        footprint = max(abs((bu * cv - bv * cu) / area), squared_norm / (area * _MAX_ANISOTROPY) ** 2, 1.0)
        levels[fragment] = min(0.5 * np.log2(footprint), last_level) if footprint < np.inf else last_level


@numba.njit(inline="always")
def _wrap_index(index: int, size: int, wrap: int) -> int:
    if 0 <= index < size:
        return index
    if wrap == _CLAMP:
        return min(max(index, 0), size - 1)
    return index % size if wrap == _REPEAT else min(index % (2 * size), (-1 - index) % (2 * size))


@numba.njit(cache=True, nogil=True, fastmath=True)
def _add_level(
    pixels: np.ndarray,
    level: int,
    levels: np.ndarray,
    uv: np.ndarray,
    faces: np.ndarray,
    weights: np.ndarray,
    wraps: tuple[int, int],
    is_nearest: bool,
    values: np.ndarray,
) -> None:
    """Add one level's bilinear samples to `values`. Faces that stay in the unit square clamp, so edges do not bleed."""
    height, width, channel_count = pixels.shape
    for fragment in range(len(faces)):
        weight = 1 - abs(levels[fragment] - level)
        if weight <= 0:
            continue
        face, u, v, reach = np.uint32(faces[fragment]), 0.0, 0.0, 0.0
        for corner in range(3):
            corner_weight = weights[fragment, corner - 1] if corner else 1 - weights[fragment, 0] - weights[fragment, 1]
            u, v = u + corner_weight * uv[face, corner, 0], v + corner_weight * uv[face, corner, 1]
            reach = max(reach, abs(uv[face, corner, 0] - 0.5), abs(uv[face, corner, 1] - 0.5))
        wrap_u, wrap_v = wraps if reach > 0.501 else (_CLAMP, _CLAMP)
        x, y = u * width - 0.5, (1 - v) * height - 0.5
        if is_nearest:
            x, y = np.floor(x + 0.5), np.floor(y + 0.5)
        column, row = int(np.floor(x)), int(np.floor(y))
        x, y = x - column, y - row
        left, right = np.uint64(_wrap_index(column, width, wrap_u)), np.uint64(_wrap_index(column + 1, width, wrap_u))
        top, bottom = np.uint64(_wrap_index(row, height, wrap_v)), np.uint64(_wrap_index(row + 1, height, wrap_v))
        for channel in range(channel_count):
            upper = pixels[top, left, channel] * (1 - x) + pixels[top, right, channel] * x
            lower = pixels[bottom, left, channel] * (1 - x) + pixels[bottom, right, channel] * x
            values[fragment, channel] += weight * (upper * (1 - y) + lower * y)
