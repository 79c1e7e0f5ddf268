"""Sampling coloured clouds from meshes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numba
import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.io.cloud import GREY, Cloud, check_point_count
from pitqmm.io.colours import SRGB_TO_LINEAR, encode_srgb
from pitqmm.io.instances import expand_instances, subsample_instances
from pitqmm.io.part import Part, Wrap, compute_cofactors

_REPEAT, _CLAMP, _MIRROR = map(int, (Wrap.REPEAT, Wrap.CLAMP, Wrap.MIRROR))


class NoAreaError(PitqmmError):
    """All the faces of a mesh are lines or points."""


class _Triangles(NamedTuple):
    """The faces that have an area: their parts, their (m, 3, 3) corners and their (m,) areas."""

    parts: list[Part]
    corners: np.ndarray
    areas: np.ndarray


class ColouredSurface:
    """Triangles with their colours. Those that have no area, or a corner that is not finite, are left out.

    `parts`, `corners` and `colours` expand every instance. `sample` does not, and `subsample_instances` bounds them.

    Attributes:
        area: in the square of the mesh's unit.
        vertex_count, face_count: the size of the mesh as it was given, with the faces that were left out.
    """

    def __init__(self, parts: Sequence[Part]) -> None:
        self._source_parts = list(parts)
        self._plain = _collect_triangles([part for part in parts if part.instances is None])
        self._instanced = [(part, _measure_instances(part)) for part in parts if part.instances is not None]
        self.area = float(self._plain.areas.sum()) + sum(area for _, area in self._instanced)
        if not self.area:
            raise NoAreaError("none of the faces has an area; export the mesh again, or its vertices alone")
        # Materials share their vertices.
        self.vertex_count = sum({id(part.xyz): len(part.xyz) for part in parts if part.instances is None}.values())
        self.vertex_count += sum(len(part.xyz) * part.instance_count for part, _ in self._instanced)
        self.face_count = sum(part.face_count * part.instance_count for part in parts)

    @cached_property
    def _expanded(self) -> _Triangles:
        return _collect_triangles(expand_instances(self._source_parts)) if self._instanced else self._plain

    @property
    def parts(self) -> list[Part]:
        """Those that have faces, without the faces that were left out."""
        return self._expanded.parts

    @property
    def corners(self) -> np.ndarray:
        """(m, 3, 3) float64, the triangles that were kept, in the order of the parts and their faces."""
        return self._expanded.corners

    @property
    def has_colour(self) -> bool:
        return any(part.has_colour for part in self._plain.parts + [part for part, area in self._instanced if area])

    def subsample_instances(self) -> "ColouredSurface":
        """The surface with no more copies than `subsample_instances` keeps; itself if it has no instances."""
        return ColouredSurface(subsample_instances(self._source_parts)) if self._instanced else self

    def sample(self, count: int, seed: int) -> Cloud:
        """`count` independent float64 points, uniform by area. They come in the order of their faces, not shuffled."""
        if count < 1 or seed < 0:
            raise PitqmmError("the number of points must be at least 1, and the seed can't be negative")
        check_point_count(count)
        rng = np.random.default_rng(seed)
        areas = np.append(self._plain.areas, [area for _, area in self._instanced])
        counts, instanced_counts = np.split(rng.multinomial(count, areas / self.area), [len(self._plain.areas)])
        draws = rng.random((count, 2), np.float32)
        xyz, rgb = np.empty((count, 3)), np.full((count, 3), GREY, np.uint8) if self.has_colour else None
        start = counts.sum()
        _sample_triangles(self._plain, counts, draws, xyz, rgb)
        for (part, area), part_count in zip(self._instanced, instanced_counts, strict=True):
            if part_count:
                rows = slice(start, start := start + part_count)
                offsets = np.sort(rng.random(part_count)) * area
                _sample_instances(part, offsets, draws[rows], xyz[rows], None if rgb is None else rgb[rows])
        return Cloud(xyz, rgb)

    def colours(self, counts: np.ndarray, draws: np.ndarray) -> np.ndarray | None:
        """The (n, 3) uint8 colours of points on the surface, or None if it has no colour.

        Args:
            counts: (m,) integers, how many of the points lie on each triangle of `corners`.
            draws: (n, 2) float32 from 0 to 1, in the order of the triangles. With `low` and `high` the lesser and the
                greater of a pair, the weights of the three corners are 1 - high, low and high - low.
        """
        if not self.has_colour:
            return None
        rgb = np.full((len(draws), 3), GREY, np.uint8)
        _paint_parts(self.parts, counts, draws, rgb)
        return rgb


def _collect_triangles(parts: Sequence[Part]) -> _Triangles:
    kept_parts, triangles, areas = [], [], []
    for part in parts:
        corners = part.xyz[part.faces].astype(np.float64, copy=False)
        with np.errstate(invalid="ignore", over="ignore"):
            area = np.linalg.norm(_compute_edge_products(corners), axis=1)
        if (kept := np.isfinite(area) & (area > 0)).any():
            kept_parts.append(replace(part) if kept.all() else part.select(kept))
            triangles.append(corners if kept.all() else corners[kept])
            areas.append(area[kept] / 2)
    if not kept_parts:
        return _Triangles([], np.empty((0, 3, 3)), np.empty(0))
    return _Triangles(
        kept_parts, triangles[0] if len(triangles) == 1 else np.concatenate(triangles), np.concatenate(areas)
    )


def _compute_edge_products(corners: np.ndarray) -> np.ndarray:
    """(m, 3) normals of (m, 3, 3) triangles, twice as long as their areas."""
    return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])


def _sample_triangles(
    triangles: _Triangles, counts: np.ndarray, draws: np.ndarray, xyz: np.ndarray, rgb: np.ndarray | None
) -> None:
    """Fill the first `counts.sum()` rows of `xyz` and `rgb`. The arguments are those of `ColouredSurface.colours`."""
    _interpolate(triangles.corners, counts, draws, xyz)
    if rgb is not None:
        _paint_parts(triangles.parts, counts, draws, rgb)


def _measure_instances(part: Part) -> float:
    """The area of all the instances of `part`."""
    return _locate_offsets(part, _collect_triangles([part]), np.empty(0))[0]


def _sample_instances(
    part: Part, offsets: np.ndarray, draws: np.ndarray, xyz: np.ndarray, rgb: np.ndarray | None
) -> None:
    """Fill `xyz` and `rgb` with the points at the ascending `offsets` into the cumulative area of the instances."""
    assert part.instances is not None
    triangles = _collect_triangles([part])
    _, instance_indices, face_indices = _locate_offsets(part, triangles, offsets)
    _sample_triangles(triangles, np.bincount(face_indices, minlength=len(triangles.areas)), draws, xyz, rgb)
    instance_indices, local = instance_indices[np.argsort(face_indices, kind="stable")], xyz.copy()
    for axis in range(3):
        matrix_rows = part.instances[instance_indices, axis]
        xyz[:, axis] = np.einsum("ni,ni->n", matrix_rows[:, :3], local) + matrix_rows[:, 3]


def _locate_offsets(part: Part, triangles: _Triangles, offsets: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The area of the instances of `part`, and the instance and face at each ascending offset into that area."""
    assert part.instances is not None
    instance_indices, face_indices = np.zeros((2, len(offsets)), np.int64)
    with np.errstate(invalid="ignore", over="ignore"):
        cofactors = compute_cofactors(part.instances[:, :3, :3])
    cofactors[~np.isfinite(part.instances).all(axis=(1, 2))] = 0
    area_vectors = _compute_edge_products(triangles.corners) / 2
    area = _accumulate_areas(area_vectors, np.ascontiguousarray(cofactors), offsets, instance_indices, face_indices)
    return area, instance_indices, face_indices


@numba.njit(cache=True, nogil=True)
def _accumulate_areas(
    area_vectors: np.ndarray,
    cofactors: np.ndarray,
    offsets: np.ndarray,
    instance_indices: np.ndarray,
    face_indices: np.ndarray,
) -> float:
    total, point = 0.0, 0
    for instance in range(len(cofactors)):
        matrix = cofactors[instance]
        for face in range(len(area_vectors)):
            x, y, z = area_vectors[face, 0], area_vectors[face, 1], area_vectors[face, 2]
            square = 0.0
            for axis in range(3):
                square += (matrix[axis, 0] * x + matrix[axis, 1] * y + matrix[axis, 2] * z) ** 2
            if not 0 < square < np.inf:
                continue
            total += np.sqrt(square)
            while point < len(offsets) and offsets[point] <= total:
                instance_indices[point], face_indices[point] = instance, face
                point += 1
    return total


def _paint_parts(parts: Sequence[Part], counts: np.ndarray, draws: np.ndarray, rgb: np.ndarray) -> None:
    start = 0
    for part in parts:
        own, counts = counts[: part.face_count], counts[part.face_count :]
        stop = start + own.sum()
        _paint(part.select(own > 0), own[own > 0], draws[start:stop], rgb[start:stop])
        start = stop


def _paint(part: Part, counts: np.ndarray, draws: np.ndarray, out: np.ndarray) -> None:
    if part.texture is not None and part.uv is not None:
        uv = np.nan_to_num(part.uv.astype(np.float64), posinf=0, neginf=0)
        across, down, nearest = part.sampler
        texture, wraps = np.ascontiguousarray(part.texture), (int(across), int(down))
        _look_up(uv, texture, part.texture_table, wraps, nearest, counts, draws, out)
        if part.tinted and part.rgb is not None:
            tint = np.empty_like(out)
            _interpolate(part.rgb[part.faces] + 0.5, counts, draws, tint)
            out[:] = encode_srgb(SRGB_TO_LINEAR[out] * SRGB_TO_LINEAR[tint])
    elif part.rgb is not None:
        _interpolate(part.rgb[part.faces] + 0.5, counts, draws, out)  # storing truncates, so the half rounds
    elif part.face_rgb is not None:
        out[:] = np.repeat(part.face_rgb, counts, axis=0)
    if part.emission:
        emitted = np.zeros_like(out)
        _paint(part.emission, counts, draws, emitted)
        np.maximum(out, emitted, out=out)


@numba.njit(inline="always")
def _blend(corners: np.ndarray, face: int, axis: int, draws: np.ndarray, point: int) -> float:
    """A value inside a face. A draw from the unit square is folded into the triangle below its diagonal."""
    s, t = draws[point, 0], draws[point, 1]
    low, high = min(s, t), max(s, t)
    first = corners[face, 0, axis]
    return first + low * (corners[face, 1, axis] - first) + (high - low) * (corners[face, 2, axis] - first)


@numba.njit(cache=True, nogil=True)
def _interpolate(corners: np.ndarray, counts: np.ndarray, draws: np.ndarray, out: np.ndarray) -> None:
    point = 0
    for face, count in enumerate(counts):
        for _ in range(count):
            for axis in range(3):
                out[point, axis] = _blend(corners, face, axis, draws, point)
            point += 1


@numba.njit(inline="always")
def _texels(position: float, size: int, wrap: int, nearest: bool) -> tuple[int, int, float]:
    """The two texels around a coordinate, and the weight of the second."""
    if wrap == _REPEAT:
        position -= np.floor(position)
    elif wrap == _MIRROR:
        position = 1 - abs(position % 2 - 1)
    position = min(max(position, 0.0), 1.0) * size - 0.5
    first = min(max(int(np.floor(position)), -1), size - 1)
    before, after = (size - 1, 0) if wrap == _REPEAT else (0, size - 1)
    weight = np.floor(position - first + 0.5) if nearest else position - first
    return first if first >= 0 else before, first + 1 if first + 1 < size else after, weight


@numba.njit(cache=True, nogil=True)
def _look_up(
    uv: np.ndarray,
    texture: np.ndarray,
    table: np.ndarray | None,
    wraps: tuple[int, int],
    nearest: bool,
    counts: np.ndarray,
    draws: np.ndarray,
    out: np.ndarray,
) -> None:
    """Colours from a texture. It wraps only for faces that leave it; for the others, its edges don't bleed."""
    point = 0
    for face, count in enumerate(counts):
        leaves = uv[face].min() < -1e-3 or uv[face].max() > 1 + 1e-3
        wrap_u = wraps[0] if leaves else _CLAMP
        wrap_v = wraps[1] if leaves else _CLAMP
        for _ in range(count):
            left, right, across = _texels(_blend(uv, face, 0, draws, point), texture.shape[1], wrap_u, nearest)
            top, bottom, down = _texels(1 - _blend(uv, face, 1, draws, point), texture.shape[0], wrap_v, nearest)
            for channel in range(3):
                top_left, top_right = texture[top, left, channel], texture[top, right, channel]
                bottom_left, bottom_right = texture[bottom, left, channel], texture[bottom, right, channel]
                if table is not None:  # resolved at compile time
                    top_left, top_right = table[top_left, channel], table[top_right, channel]
                    bottom_left, bottom_right = table[bottom_left, channel], table[bottom_right, channel]
                upper = top_left * (1 - across) + top_right * across
                lower = bottom_left * (1 - across) + bottom_right * across
                out[point, channel] = upper * (1 - down) + lower * down + 0.5
            point += 1
