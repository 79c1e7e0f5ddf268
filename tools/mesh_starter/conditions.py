"""The conditions of the mesh studies, applied to the parts of a textured mesh."""

import io
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from PIL import Image

from meshqa.learned.distortions import longest_side, noise_unit, quantised
from meshqa.surface import weld_triangles
from pitqmm.io.part import Part
from pitqmm.io.surface import ColouredSurface
from tools.mesh_starter.meshlab import decimate_textured

Parts = list[Part]


def moved(parts: Parts, move: Callable[[np.ndarray], np.ndarray]) -> Parts:
    """The vertices are welded first, so that seams don't open."""
    vertices, faces = weld_triangles(np.concatenate([part.xyz[part.faces] for part in parts], dtype=float))
    each = np.split(move(vertices)[faces], np.cumsum([part.face_count for part in parts[:-1]]))
    results = []
    for part, triangles in zip(parts, each, strict=True):
        xyz = np.zeros(part.xyz.shape)
        xyz[part.faces] = triangles
        results.append(replace(part, xyz=xyz, emission=None))
    return results


def repainted(parts: Parts, paint: Callable[[Image.Image], Image.Image]) -> Parts:
    textures = {id(part.texture): part.texture for part in parts if part.texture is not None}
    painted = {key: np.asarray(paint(Image.fromarray(texture))) for key, texture in textures.items()}
    return [replace(part, texture=painted.get(id(part.texture))) for part in parts]


def position_bits(parts: Parts, bits: float, rng: Generator) -> Parts:
    return moved(parts, lambda xyz: quantised(xyz, bits))


def geometry_noise(parts: Parts, sigma: float, rng: Generator) -> Parts:
    surface = ColouredSurface(parts)
    unit = noise_unit(longest_side(surface.corners.reshape(-1, 3)), surface.area, len(surface.corners))
    return moved(parts, lambda xyz: xyz + rng.normal(0, sigma * unit, xyz.shape))


def faces_kept(parts: Parts, share: float, rng: Generator) -> Parts:
    return [decimate_textured(part, share) for part in parts]


def uv_bits(parts: Parts, bits: float, rng: Generator) -> Parts:
    steps = 2**bits - 1
    return [part if part.uv is None else replace(part, uv=np.rint(part.uv * steps) / steps) for part in parts]


def texture_size(parts: Parts, side: float, rng: Generator) -> Parts:
    """The largest texture gets this side, unless it is smaller already, and the others shrink alike."""
    scale = min(1, side / max(max(part.texture.shape) for part in parts if part.texture is not None))
    resampling = [Image.Resampling.LANCZOS, Image.Resampling.BILINEAR, Image.Resampling.BOX][rng.integers(3)]
    return repainted(parts, lambda image: image.resize([max(round(scale * n), 1) for n in image.size], resampling))


def jpeg_quality(parts: Parts, quality: float, rng: Generator) -> Parts:
    def compress(image: Image.Image) -> Image.Image:
        image.save(stream := io.BytesIO(), "JPEG", quality=round(quality))
        return Image.open(stream)

    return repainted(parts, compress)


def colour_noise(parts: Parts, sigma: float, rng: Generator) -> Parts:
    def noisy(colours: np.ndarray) -> np.ndarray:
        """A small field is repeated, which is faster and looks the same."""
        field = np.rint(sigma * rng.standard_normal(300_007)).astype(np.int16)
        return (colours + np.resize(field, colours.shape)).clip(0, 255).astype(np.uint8)

    parts = [
        part if part.rgb is None or part.texture is not None else replace(part, rgb=noisy(part.rgb)) for part in parts
    ]
    return repainted(parts, lambda image: Image.fromarray(noisy(np.asarray(image))))


CONDITIONS = {
    each.__name__: each
    for each in (faces_kept, geometry_noise, position_bits, uv_bits, texture_size, colour_noise, jpeg_quality)
}
"""In the order in which several are applied."""
