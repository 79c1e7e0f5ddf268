"""A small sample of an asset's visible surface, from which its frame is computed."""

from typing import NamedTuple

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.io.cloud import Cloud
from pitqmm.io.part import Part
from pitqmm.io.read import Asset
from pitqmm.render.fragments import Fragments
from pitqmm.render.materials import MIN_ALPHA, MipmapCache, Shader

_SAMPLE_COUNT = 12_000
_MIN_RELATIVE_ALPHA = 0.2  # of the greatest alpha; a soft shadow under an object does not set the frame


class SurfaceSample(NamedTuple):
    """(n, 3) float64 points in random order, and the (n,) relative area of the surface that each stands for."""

    xyz: np.ndarray
    areas: np.ndarray


def sample_visible_surface(asset: Asset) -> SurfaceSample:
    rng = np.random.default_rng(0)
    if isinstance(asset, Cloud):
        xyz = asset.xyz[rng.choice(len(asset), min(len(asset), _SAMPLE_COUNT), replace=False)].astype(np.float64)
        xyz = xyz[np.sort(np.unique(xyz, axis=0, return_index=True)[1])]  # a sensor's repeated zeros are one stray
        return SurfaceSample(xyz, np.ones(len(xyz)))
    with np.errstate(invalid="ignore", over="ignore"):
        xyz, areas = _sample_mesh(asset, rng)
    if not len(xyz):
        raise PitqmmError("the mesh has no visible surface: all its faces are transparent or have no area")
    order = rng.permutation(len(xyz))
    return SurfaceSample(xyz[order], areas[order])


def _sample_mesh(parts: list[Part], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Half of the points are drawn by area and half by face, so that an object on a vast floor is sampled too."""
    mipmaps = MipmapCache()
    shaders = [Shader(part, mipmaps) for part in parts]
    face_areas = [_measure_visible_areas(part, shader, rng) for part, shader in zip(parts, shaders, strict=True)]
    total_area = sum(areas.sum() * part.instance_count for part, areas in zip(parts, face_areas, strict=True))
    total_count = sum(
        np.count_nonzero(areas) * part.instance_count for part, areas in zip(parts, face_areas, strict=True)
    )
    points, point_areas, alphas = [np.empty((0, 3))], [np.empty(0)], [np.empty(0)]
    for part, shader, areas in zip(parts, shaders, face_areas, strict=True):
        if not areas.any():
            continue
        expected_counts = _SAMPLE_COUNT / 2 * part.instance_count * (areas / total_area + (areas > 0) / total_count)
        cumulative = np.cumsum(expected_counts)
        faces = np.searchsorted(cumulative, np.arange(rng.random(), cumulative[-1]), side="right")
        fragments = _draw_fragments(faces, rng)
        corners = shader.corners[faces]
        xyz = corners[:, 0] + np.einsum("ki,kij->kj", fragments.weights, corners[:, 1:] - corners[:, :1])
        if part.instances is not None:
            transforms = part.instances[rng.integers(part.instance_count, size=len(xyz))]
            xyz = np.einsum("kij,kj->ki", transforms[:, :3, :3], xyz) + transforms[:, :3, 3]
        points.append(xyz)
        point_areas.append(part.instance_count * areas[faces] / expected_counts[faces])
        alphas.append(shader.compute_alpha(fragments, None) * np.isfinite(xyz).all(axis=1))
    alpha = np.concatenate(alphas)
    is_visible = alpha >= max(MIN_ALPHA, _MIN_RELATIVE_ALPHA * alpha.max(initial=0))
    return np.concatenate(points)[is_visible], (np.concatenate(point_areas) * alpha)[is_visible]


def _measure_visible_areas(part: Part, shader: Shader, rng: np.random.Generator) -> np.ndarray:
    """(m,) twice the area of the faces, averaged over instances; 0 for invalid faces, and for a transparent part."""
    areas = np.nan_to_num(np.linalg.norm(shader.area_vectors, axis=1), posinf=0)
    if part.instances is not None:
        areas *= np.mean(np.abs(np.linalg.det(part.instances[:, :3, :3])) ** (2 / 3))
    probes = _draw_fragments(np.linspace(0, len(areas) - 1, 1024).round(), rng)
    return areas * (shader.compute_alpha(probes, None) >= MIN_ALPHA).any()


def _draw_fragments(faces: np.ndarray, rng: np.random.Generator) -> Fragments:
    """A uniformly random point on each of `faces`."""
    weights = rng.dirichlet(np.ones(3), len(faces))[:, :2].astype(np.float32)
    return Fragments(faces.astype(np.int32), weights, np.empty(0, np.int32), np.empty(0, np.float32))
